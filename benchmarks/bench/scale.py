"""The same work on a store of 1,000,000 operations and on one of 100,000.

A thousand real operations are made, and their rows are copied under new ids. Each is in both the
ledger and the processor's account, and one in a hundred needs a person. It takes 4 GB of disk.
"""

import itertools
import re
import secrets
import sqlite3
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.bench import ingest, traffic
from benchmarks.bench.timing import Row, as_time, interleave, per_call
from otel_effects import Probe, effect, run
from otel_effects.ledger.settings import Settings
from otel_effects.runtime.engine import Engine, using
from otel_effects.store import terms
from otel_effects.store.url import open_store
from otel_effects_processor.workers import deadlines
from tests.support.processor import Processor

SMALL, LARGE, SEED = 100_000, 1_000_000, 1000
RUN = "the-nightly-job-of-100-operations"
LARGE_CUSTOMER = "acme"  # It has one order in a hundred, so 10,000 in the large store.
_numbers = itertools.count()


def _find(op):
    order = op.kept["order"]
    return [f"a{order}", f"b{order}"] if order % 100 == 0 else [f"a{order}"]


@effect(
    "one_shot",
    identity="all",
    keep=["order", "customer", "currency"],
    deadline=0,
    probe=Probe(_find, authority="partial"),
)
def seeded(order, customer, currency="EUR"): ...


@effect("one_shot", identity="all")
def charge(order): ...


def engine_at(path):
    return Engine(open_store(f"sqlite:///{path}"), Settings(), service="bench", background=False)


def fill(path, operations):
    with closing(engine_at(path)) as engine, using(engine):
        for order in range(SEED):
            with run(RUN if order < 100 else secrets.token_hex(16)):
                seeded(order, LARGE_CUSTOMER if order % 100 == 1 else f"customer {order}")
        engine.reconciler.drain()
    deps = ingest.deps_at(path, grace=0)
    while deadlines.sweep(deps):
        pass
    deps.store.close()

    copies = operations // SEED - 1
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        db.executescript("PRAGMA cache_size = -1000000; PRAGMA temp_store = MEMORY")
        # Building an index at the end is far quicker than adding to it at random places.
        made = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
        indexes = db.execute(made).fetchall()
        for name, _ in indexes:
            db.execute(f"DROP INDEX {name}")
        db.execute("CREATE TEMP TABLE ids (old, new, run, shift)")
        db.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
            "INSERT INTO ids SELECT id, lower(hex(randomblob(16))), lower(hex(randomblob(16))), "
            "i * 10 FROM n, effect_operations ORDER BY 2",
            [copies],
        )
        shared = terms.term("EUR"), terms.term(LARGE_CUSTOMER)
        changed = {
            "id": "new",
            "run_id": "run",
            "started_at": "started_at - shift",
            "place": "place + CASE WHEN place < 0 THEN shift ELSE -shift END",
            "operation_id": "new",
            # Only the currency and the large customer are terms of more than one copy.
            "term": f"CASE WHEN term IN {shared} THEN term ELSE random() END",
            "record": "replace(replace(record, old, new), run_id, run)",
        }
        db.execute("CREATE TEMP TABLE seed_terms AS SELECT * FROM effect_terms")
        db.execute("CREATE TEMP TABLE seed_members AS SELECT * FROM effect_kind_members")
        for table, source in (
            ("effect_operations", "effect_operations ON id = old"),
            ("effect_observations", "effect_observations ON id = old"),
            ("effect_terms", "seed_terms ON operation_id = old ORDER BY 4, 1"),
            ("effect_kind_members", "seed_members ON operation_id = old ORDER BY 1, 2"),
        ):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(column, column) for column in columns)
            db.execute(f"INSERT INTO {table} SELECT {values} FROM ids CROSS JOIN {source}")
        for _, statement in indexes:
            db.execute(statement)
        for table in ("effect_totals", "effect_kinds"):
            db.execute(f"UPDATE {table} SET total = total * ?", [copies + 1])
        assert db.execute("SELECT COUNT(*) FROM effect_observations").fetchone() == (operations,)


def peak_megabytes(processor):
    status = Path(f"/proc/{processor.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000


def guarded_calls(engine):
    with using(engine):
        return per_call(lambda: charge(next(_numbers)), 100)()


def searches(client):
    """The first page of each, which is checked to have the right rows."""
    (found,) = client.get("/api/v1/operations?q=a777").json()["operations"]
    wanted = {
        "A search for a ref": ({"q": "A777"}, 1),
        "A search for a kept number": ({"q": "777"}, 1),
        "A search for an id's start": ({"q": found["operation_id"][:12]}, 1),
        "A search that finds nothing": ({"q": "nothing"}, 0),
        "A search that finds one in a hundred": ({"q": LARGE_CUSTOMER}, 50),
        "A search that finds everything": ({"q": "eur"}, 50),
        "A filter by state": ({"state": "needs_human"}, 50),
        "A filter by service, tool and verdict, newest first": (
            {
                "service": "bench",
                "tool": "Seeded",
                "verdict": "duplicate_effect",
                "order": "newest",
            },
            50,
        ),
        "A filter that allows nothing": ({"tool": "seeded", "verdict": "false_success"}, 0),
        "A filter by run": ({"run_id": RUN}, 50),
        "A search that finds everything, among the open": (
            {"q": "eur", "state": "needs_human"},
            50,
        ),
    }
    for name, (query, rows) in wanted.items():
        query = {"order": "urgent", "limit": 50} | query
        get = partial(client.get, "/api/v1/operations", params=query)
        assert len(get().json()["operations"]) == rows, name
        yield name, per_call(lambda get=get: get().raise_for_status(), 3)


def measure(folder):
    work, processors = {}, {}
    with ExitStack() as stack:
        for size in (SMALL, LARGE):
            fill(path := folder / f"{size}.db", size)
            processor = Processor(folder, f"sqlite:///{path}", "--grace", "10s")
            processors[size] = stack.enter_context(processor)

            def get(address, client=processor.client):
                return per_call(lambda: client.get(address).raise_for_status(), 10)

            engine = stack.enter_context(closing(engine_at(path)))
            work[size] = {
                "A `/metrics` scrape": get("/metrics"),
                "The queue page": get("/"),
                **dict(searches(processor.client)),
                "An enforced call": partial(guarded_calls, engine),
                "Ingest, for each span": traffic.per_span(
                    partial(traffic.post, processor), traffic.evidence, requests=1
                ),
            }
        for name in work[SMALL]:
            found = interleave({size: work[size][name] for size in work}, rounds=21)
            title = f"{name}, with {LARGE:,} operations"
            yield Row(title, found[LARGE], f"With {SMALL:,}", found[SMALL], 1.3, show=as_time)
        small, large = ([peak_megabytes(processors[size])] for size in (SMALL, LARGE))
    megabytes = "{:.0f} MB".format
    title = "The processor's peak memory in that run"
    yield Row(title, large, f"With {SMALL:,}", small, at_most=1.3, show=megabytes)
    yield Row(title, large, "The limit", [300], at_most=1, show=megabytes)
