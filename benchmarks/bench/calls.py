"""What one tool call costs. All contenders share one SDK, whose exporter drops the spans."""

import contextlib
import hashlib
import io
import itertools
import json
import os
import sqlite3

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from benchmarks.bench.timing import Row, interleave, per_call
from otel_effects import effect, run
from otel_effects.instrumentation import ToolCall, intercept

_numbers = itertools.count()


class Counting(SpanProcessor):
    ended = 0

    def on_end(self, span):
        self.ended += 1


def body(order: str, amount: int, currency: str, express: bool) -> str:
    return "done"


def arguments():
    return {"order": f"A{next(_numbers)}", "amount": 4200, "currency": "EUR", "express": False}


def bare_span():
    """Returns the hash, for a row to be stored under."""
    given = arguments()
    digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
    attributes = dict.fromkeys(_NAMES, "value") | {"hash": digest}
    with _tracer.start_as_current_span("execute_tool bare", attributes=attributes):
        body(**given)
    return digest


_NAMES = [f"attribute.{number}" for number in range(10)]
_tracer = trace.get_tracer("bench")


def bare_receipt(path, *, synced):
    db = sqlite3.connect(path, isolation_level=None)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("CREATE TABLE calls (id TEXT PRIMARY KEY, state TEXT)")
    syncing = sqlite3.connect(path, isolation_level=None)
    syncing.execute("PRAGMA synchronous = FULL")

    def call():
        digest = bare_span()
        (syncing if synced else db).execute("INSERT INTO calls VALUES (?, 'pending')", (digest,))
        db.execute("UPDATE calls SET state = 'ok' WHERE id = ?", (digest,))

    return call


def openllmetry():
    os.environ |= {"TRACELOOP_TELEMETRY": "false", "TRACELOOP_METRICS_ENABLED": "false"}
    from traceloop.sdk import Traceloop
    from traceloop.sdk.decorators import tool

    with contextlib.redirect_stdout(io.StringIO()):
        Traceloop.init(
            api_endpoint="http://127.0.0.1:9",
            telemetry_enabled=False,
            processor=SpanProcessor(),
            instruments=set(),
        )
    return tool(name="theirs")(body)


@contextlib.contextmanager
def dbos(path):
    from dbos import DBOS

    settings = {"system_database_url": f"sqlite:///{path}", "enable_otlp": False}
    DBOS(config={"name": "bench", "log_level": "ERROR", **settings})
    step = DBOS.step()(body)

    @DBOS.workflow()
    def workflow(**given):
        return step(**given)

    DBOS.launch()
    try:
        yield workflow
    finally:
        DBOS.destroy()


def hooked(name, *, read_only):
    """As a framework's adapter makes the call."""

    def call(**given):
        proceed = lambda _: body(**given)  # noqa: E731
        seen = ToolCall(
            framework="bench",
            name=name,
            arguments=given,
            proceed=proceed,
            refuse=str,
            read_only=read_only,
        )
        return intercept(seen)

    return call


def measure(folder):
    os.environ["OTEL_EFFECTS_STORE"] = f"sqlite:///{folder}/ledger.db"
    provider, spans = TracerProvider(), Counting()
    provider.add_span_processor(spans)
    trace.set_tracer_provider(provider)

    def timed(tool, times):
        def measured():
            before = spans.ended
            seconds = per_call(lambda: tool(**arguments()), times)()
            assert spans.ended - before == times, "a contender must make one span for each call"
            return seconds

        return measured

    write = {"identity": ["order"]}
    contenders = {
        "theirs": timed(openllmetry(), 1000),
        "read": timed(effect("read", name="read")(body), 1000),
        "hooked read": timed(hooked("hinted", read_only=True), 1000),
        "unsynced": per_call(bare_receipt(folder / "unsynced.db", synced=False), 500),
        "observed": timed(effect("one_shot", name="observed", mode="observe", **write)(body), 500),
        "undeclared": timed(hooked("undeclared", read_only=False), 500),
        "synced": per_call(bare_receipt(folder / "synced.db", synced=True), 200),
        "enforced": timed(effect("one_shot", name="enforced", **write)(body), 200),
    }
    with dbos(folder / "dbos.db") as workflow, run("bench"):
        contenders["dbos"] = per_call(lambda: workflow(**arguments()), 20)
        found = interleave(contenders, rounds=21)

    theirs = "OpenLLMetry's `@tool`", found["theirs"]
    unsynced = "A bare span, an unsynced insert and an update", found["unsynced"]
    synced = "A bare span, a synced insert and an update", found["synced"]
    yield Row("A `read`, with `@effect`", found["read"], *theirs, at_most=0.8)
    yield Row("A `read`, through an adapter", found["hooked read"], *theirs, at_most=0.8)
    yield Row("An observed write", found["observed"], *unsynced, at_most=3)
    yield Row("An undeclared call, through an adapter", found["undeclared"], *unsynced, at_most=3)
    yield Row("An enforced write", found["enforced"], *synced, at_most=1.6)
    yield Row("An enforced write", found["enforced"], "A DBOS workflow", found["dbos"], at_least=8)
