"""On a shared ledger a run's health is the agent's own. From spans it is never `healthy`."""

from contextlib import closing, suppress

import pytest

from otel_effects import NotApplied, run
from otel_effects.runtime.engine import using
from otel_effects.store.url import open_store
from otel_effects_processor.web import run_health
from otel_effects_processor.web.queries import OperationQueries
from tests.support.finding import as_otlp, ids, processor_of, search
from tests.support.in_process import InProcess
from tests.support.processor import attempt, probe
from tests.support.world import World, refused, sql


@pytest.fixture
def shop(store_url):
    with World(store_url) as world, using(world.engine):
        yield world


def duplicate(provider, charge, order):
    charge(order)
    provider.write(provider.requests[-1]["operation"], 100)


def act(world, provider):
    """Returns the runs, with the health that each must have."""
    charge, once = provider.tool(), provider.tool(name="once", scope="service")
    with run("outer") as outer:
        charge("A1")
        with run("inner") as inner:
            duplicate(provider, charge, "A2")
    with run("earlier") as earlier:
        duplicate(provider, once, "B1")
    world.wait(100)
    with run("later") as later:
        refused(once, "B1")
    with run("shared", tenant="acme") as acme:
        charge("C1")
    with run("shared", tenant="zenith") as zenith:
        duplicate(provider, charge, "C1")
    with run("declined") as declined:
        charge("D1")
        provider.fail("reject")
        with suppress(NotApplied):
            charge("D2")
    world.wait(100)
    with run("busy") as busy:
        charge("E1")
    unhealthy = outer, inner, earlier, later, zenith, declined
    return dict.fromkeys(unhealthy, "unhealthy") | {acme: "healthy", busy: "waiting"}


def parts(processor, run_id):
    return OperationQueries(processor.deps).run(run_id).parts


def test_on_a_shared_ledger_it_is_what_the_agent_says(shop, provider):
    runs, processor = act(shop, provider), processor_of(shop)
    for _ in range(2):  # Before the processor has copied anything, and with all the spans.
        for one, health in runs.items():
            (part,) = (part for part in parts(processor, one.id) if part.tenant == one.tenant)
            assert (part.health, one.health(), part.from_ledger) == (health, health, True)
        assert processor.send(*as_otlp(shop)) == 0
        processor.wait(0)
    (part,) = parts(processor, " Declined")
    rows = [(row.view.assessment.verdict, row.decides) for row in part.rows]
    assert rows == [("verified_not_applied", True), ("verified_applied", False)]


def test_from_spans_it_is_the_same_but_never_healthy(provider, store_url, tmp_path):
    with World(tmp_path / "own.db") as world, using(world.engine):
        runs = act(world, provider)
    with closing(open_store(store_url)) as store:
        processor = InProcess(store)
        processor.now = world.clock()
        assert processor.send(*as_otlp(world)) == 0
        for one, health in runs.items():
            if one.tenant is None:
                assert [part.health for part in parts(processor, one.id)] == [health]
        tenants = parts(processor, "shared")
        assert [part.health for part in tenants] == ["unhealthy", "unverified"]
        assert "never shown as healthy" in tenants[1].unknowns[0]
        assert search(processor, run_id="outer").counts.total == 2
        assert ids(search(processor, q="LATER")) == ids(search(processor, run_id="earlier"))
    assert not [span for span in world.spans() if "acme" in str(dict(span.attributes))]


def test_a_duplicate_comes_first_however_many_undeclared_calls_follow(pipeline, monkeypatch):
    monkeypatch.setattr(run_health, "MAX_RUN", 5)
    job = {"effect.run.id": "job"}
    pipeline.send(attempt("twice", 0, "ok", more=job), probe("twice", 1, 2))
    pipeline.send(*(attempt(f"u{n}", 2 + n, "ok", cls="unknown", more=job) for n in range(20)))
    (part,) = parts(pipeline, "job")
    assert (part.health, part.writes, part.undeclared, part.left_out) == ("unhealthy", 1, 20, 16)
    assert [(row.view.record.subject.id, row.decides) for row in part.rows[:2]] == [
        ("twice", True),
        ("u19", False),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_refusal_on_an_earlier_runs_operation_counts_whichever_span_comes_first(pipeline, order):
    first = attempt("op", 0, "no_response", more={"effect.run.id": "earlier"})
    for span in [first, attempt("op", 9, "blocked", more={"effect.run.id": "later"})][::order]:
        pipeline.send(span)
    for run_id in ("earlier", "later"):
        assert [part.health for part in parts(pipeline, run_id)] == ["unhealthy"]


@pytest.mark.parametrize("runs", [{"ids": 7}, {"ids": ["a", "b"], "tenants": ["-"]}])
def test_unreadable_runs_cost_no_evidence(pipeline, runs):
    more = {f"effect.run.{name}": value for name, value in runs.items()}
    assert pipeline.send(attempt("op", 0, "ok", more=more)) == 0
    assert (len(pipeline.operations()), parts(pipeline, "a")) == (1, [])


def test_it_says_what_the_ledger_leaves_out(shop, provider):
    with run("job") as job:
        provider.tool()("A1")
    shop.wait(100)
    processor, operation_id = processor_of(shop), shop.records()[0].subject.id
    processor.send(probe(operation_id, 90, 2, more={"effect.probe.refs": ["ch_1", "ch_9"]}))
    (part,) = parts(processor, "job")
    assert part.health == job.health() == "healthy"
    assert "the run would be unhealthy" in part.unknowns[0]

    sql(shop.url, "UPDATE effect_operations SET record = 'damaged'")
    view = OperationQueries(processor.deps).run("job")
    assert (view.parts[0].health, view.damaged) == (job.health(), [operation_id])
    assert job.health() == "unverified"
