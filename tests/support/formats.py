"""A store with something in every table, and all that can be read from one.

`python -m tests.support.formats` writes the current format to tests/data/stores. A format in
`RELEASED` must never be written again.
"""

import contextlib
import json
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

from otel_effects import NotApplied, Refused, report, run
from otel_effects.core.advice import assess
from otel_effects.core.patterns.findings import Finding
from otel_effects.ledger.serialize import in_detail
from otel_effects.runtime.engine import using
from otel_effects.store import combined, migrations
from otel_effects.store.sql import decode, marks
from otel_effects.telemetry.otlp_json import spans_of
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.metrics.stored import StoreCollector
from otel_effects_processor.pipeline.batch import Batch
from otel_effects_processor.pipeline.ingest import ingest
from otel_effects_processor.storage import notices, signed_out
from otel_effects_processor.storage.outbox import VerdictSpan
from otel_effects_processor.storage.traces import StoredSpan
from otel_effects_processor.workers import deadlines, patterns, upgrade
from tests.support import misbehaviour, otlp
from tests.support.desk import HOME, ME, make_desk
from tests.support.evidence import DATA
from tests.support.processor import attempt, probe
from tests.support.provider import Provider
from tests.support.world import World, sql, sqlite_path

RELEASED = {1}
FOLDER = DATA / "stores"
LATER = otlp.LAST_YEAR + 600.0
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rootpage"


def restore(version, url, scratch):
    """For PostgreSQL, the file's rows go into the schema of that version."""
    path = shutil.copy(FOLDER / f"format-{version}.db", sqlite_path(url) or scratch)
    if sqlite_path(url):
        return
    then = {number: steps for number, steps in migrations.MIGRATIONS.items() if number <= version}
    with (
        mock.patch.dict(migrations.MIGRATIONS, then, clear=True),
        World(url) as world,
        world.store.write() as session,
    ):
        for (table,) in sql(f"sqlite:///{path}", TABLES):
            rows = sql(f"sqlite:///{path}", f"SELECT * FROM {table}")
            if table.endswith(("_format1", "_backfill")):  # Only a migrated store has rows here.
                continue
            assert rows, f"the fixture has nothing in {table}"
            insert = f"INSERT INTO {table} VALUES ({marks(rows[0])}) ON CONFLICT DO NOTHING"
            session.executemany(insert, rows)


def deps_of(world):
    settings, contracts = world.engine.settings, Contracts({}, None)
    parts = {"store": world.store, "settings": settings, "contracts": contracts}
    return Dependencies(
        **parts, grace=1, forwards=True, clock=world.clock, router=lambda *_: "on-call"
    )


def tools(provider):
    charge = provider.tool("keyed", keep=["order"], outcome=lambda op: True, scope="service")
    return charge, provider.tool(name="refund", probe=None), make_desk([]).bind(ME)


def _act(world):
    charge, refund, desk = tools(provider := Provider())
    with run("outer", tenant="acme"), run("chat"):
        provider.fail(None, "lose", "reject", "drop")
        for call in (charge, "A1"), (charge, "A2"), (charge, "A3"), (refund, "A4"), (refund, "A4"):
            with contextlib.suppress(NotApplied, Refused, TimeoutError):
                call[0](call[1])
        world.wait(100)
        world.resolve("closed")
        report(provider.requests[0]["operation"], "ch_1")
    _correct_and_replay(world)
    world.engine.ledger.heartbeat("shop")
    world.clock.now = LATER - 30
    for _ in range(3):
        desk.call("set_address", HOME)


def mail_tool(provider):
    return provider.tool(name="mail", on_repeat="return")


def _correct_and_replay(world):
    """What format 2 has added: statuses, links and a stored result."""
    mail = mail_tool(provider := Provider())
    with run("mails"):
        provider.fail("drop")
        with contextlib.suppress(TimeoutError):
            mail("M1", 1)
        world.wait(40)
        report(provider.requests[0]["operation"], "bounced", status="failed")
        for _ in range(2):
            mail("M1", 2)
        world.wait(40)


def _hear(world, *spans):
    deps = deps_of(world)
    batch = Batch(deps.contracts, world.clock())
    for span in spans_of(otlp.request(*spans)):
        batch.add(span)
    ingest(deps, batch)


def _fill(world):
    _act(world)
    foreign = [otlp.tool_span("send", {"to": "a"}, n * 2, trace=9, failed=not n) for n in range(2)]
    unreadable = attempt("gap", 0, "rejected"), attempt("gap", 1, "unheard of")
    _hear(world, attempt("go", 0, "ok"), probe("go", 1, 2), *unreadable, *foreign)
    _hear(world, *misbehaviour.storm(count=10))
    for _ in range(3):
        world.skip(2)
        deadlines.sweep(deps_of(world))
        patterns.examine(deps_of(world))
    _hear(world, misbehaviour.call("get_order", 300))
    notices.claim(world.store, "on-call", world.clock(), lease=60)
    with world.store.write() as session:
        signed_out.add(session, "a session", LATER)


def contents(world):
    """As JSON, at a fixed time."""
    deps = deps_of(world)
    while upgrade.move_format1_rows(deps):
        pass
    found = {"operations": [], "metrics": []}
    for record in combined.records(world.store):
        found["operations"] += [in_detail(record, assess(record.evidence, LATER)) | record.kept]
    for family in StoreCollector(deps).collect():
        stored = [s for s in family.samples if "source" in s.labels and "oldest" not in s.name]
        found["metrics"] += sorted(
            [s.name, json.dumps(s.labels, sort_keys=True), s.value] for s in stored
        )
    for table, kind, read in (
        ("effect_outbox", VerdictSpan, lambda span: span.attributes),
        ("effect_findings", Finding, lambda finding: [finding.id, finding.started]),
    ):
        rows = sorted(sql(world.url, f"SELECT id, record FROM {table}"))
        found[table] = [read(decode(kind, *row)) for row in rows]
    traces = defaultdict(list)
    for row in sorted(sql(world.url, "SELECT id, record FROM effect_tool_spans")):
        ids = decode(StoredSpan, *row).call.span
        traces[ids.trace].append(ids.span)
    found["effect_traces"] = list(traces.values())
    return json.loads(json.dumps(found))


def main():
    version = max(migrations.MIGRATIONS)
    assert version not in RELEASED, "add a migration first"
    (target := FOLDER / f"format-{version}.db").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder, World(Path(folder, "store.db")) as world:
        with using(world.engine):
            _fill(world)
        sql(world.url, f"VACUUM INTO '{target}'")
        target.with_suffix(".json").write_text(json.dumps(contents(world), indent=1) + "\n")


if __name__ == "__main__":
    main()
