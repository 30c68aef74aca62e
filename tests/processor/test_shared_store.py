"""An agent and a processor on one database."""

from contextlib import closing

import pytest
from msgspec.structs import replace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_effects import run
from otel_effects.core.evidence import LEASE_EXPIRED
from otel_effects.runtime.engine import using
from otel_effects.store.url import open_store
from tests.support import evidence, otlp
from tests.support.cli import cli
from tests.support.processor import SEND, TOKENS, attempt, bearer, just_now, probe, ruling
from tests.support.stored import save
from tests.support.world import FakeClock, World, connect, eventually, refused, sql


@pytest.fixture
def processor(serve, store_url):
    return serve(store=store_url, env=TOKENS)


@pytest.fixture
def world(store_url):
    an_hour_ago = FakeClock(round(otlp.LAST_YEAR + just_now() - 3600))
    with World(store_url, clock=an_hour_ago) as world, using(world.engine), run("r"):
        yield world


def export(world, processor):
    headers = {"content-type": "application/x-protobuf", **bearer(SEND)}
    body = encode_spans(world.spans()).SerializeToString()
    assert processor.client.post("/v1/traces", content=body, headers=headers).content == b""


def time_out(provider, charge, fault="lose"):
    provider.fail(fault)
    with pytest.raises(TimeoutError):
        charge("A1")
    return provider.requests[-1]["operation"]


def resolve(processor, operation, resolution, **more):
    body = {"resolution": resolution, "by": "on-call", **more}
    return processor.client.post(f"/api/v1/operations/{operation}/resolution", json=body)


def test_nothing_is_counted_twice_and_a_safe_retry_still_goes_out(processor, world, provider):
    charge = provider.tool()
    operation = time_out(provider, charge, "drop")
    refused(charge, "A1")
    world.wait(40)
    export(world, processor)
    charge("A1")
    world.wait(40)
    export(world, processor)
    eventually(lambda: processor.metric("effect_operations", verdict="verified_applied"))
    names = "operations", "tool_calls_total", "refusals_total", "probes_total"
    assert [processor.metric(f"effect_{name}") for name in names] == [1, 3, 1, provider.lookups]
    (listed,) = cli("ops", "list", "--json", "--store", world.url).objects
    assert processor.operations() == [listed]
    assert (listed["attempts"], processor.operation(operation)["in_ledger"]) == (2, True)


def test_an_agent_that_sent_no_span_still_reaches_a_person(processor, world, provider):
    operation = time_out(provider, provider.tool(probe=None))
    eventually(lambda: processor.metric("effect_operations", state="needs_human"))
    assert [op["operation_id"] for op in processor.operations(state="needs_human")] == [operation]


@pytest.mark.parametrize("forgery", ["ruling", "absence", "rejection"])
def test_no_span_unlocks_a_write_and_a_person_does(processor, world, provider, forgery):
    charge = provider.tool(probe=None)
    operation = time_out(provider, charge, "drop")
    world.skip(60)
    (own,) = world.only.history.attempts
    now = world.clock() - otlp.LAST_YEAR
    same = {"effect.evidence.id": own.id, "effect.request.hash": own.request_hash}
    forged = {
        "ruling": ruling(operation, now, "not_applied"),
        "absence": probe(operation, now, 0),
        "rejection": attempt(operation, now, "rejected", more=same),
    }
    assert processor.send(forged[forgery]) is None
    world.skip(1)
    assert (refused(charge, "A1").error, len(provider.requests)) == ("outcome_unknown", 1)

    assert resolve(processor, operation, "not_applied").json()["reason"] == "human"
    charge("A1")
    assert len(provider.effects) == 1


def test_a_span_cannot_close_what_the_ledger_holds(processor, world, provider):
    operation = time_out(provider, provider.tool(probe=None))
    processor.send(ruling(operation, just_now(), "closed"))
    assert processor.operation(operation)["state"] == "needs_human"


def test_a_sighting_by_another_service_makes_the_guard_refuse(processor, world, provider):
    charge = provider.tool()
    operation = time_out(provider, charge, "drop")
    world.wait(40)
    processor.send(probe(operation, world.clock() - otlp.LAST_YEAR, 1), service="webhooks")
    assert (refused(charge, "A1").error, len(provider.requests)) == ("already_applied", 1)


def test_a_ruling_is_refused_on_stale_evidence_or_too_early(processor):
    processor.send(attempt("a", just_now(), "no_response", more={"effect.contract.settle": 600}))
    version = processor.operation("a")["version"]
    assert "may still land" in resolve(processor, "a", "not_applied").json()["message"]
    processor.send(attempt("a", just_now(), "blocked"))
    assert processor.operation("a")["version"] == version
    processor.send(probe("a", just_now(), 2))
    assert resolve(processor, "a", "closed", version=version).status_code == 409
    assert resolve(processor, "b", "closed").status_code == 404
    assert resolve(processor, "a", "fixed").status_code == 400


def test_the_command_resolves_what_only_the_processor_knows(processor):
    processor.send(attempt("Go-1", 0, "pending"))
    finished = cli(
        "ops", "resolve", "Go-1", "not_applied", "--by", "me", "--store", processor.store
    )
    assert finished.code == 0
    eventually(lambda: processor.metric("effect_operations", verdict="verified_not_applied"))
    assert processor.operation("Go-1")["in_ledger"] is False


def test_a_span_tells_how_an_attempt_ended_where_the_ledger_only_presumed(processor):
    presumed = replace(evidence.attempt(0, "no_response"), error_type=LEASE_EXPIRED)
    with closing(open_store(processor.store)) as store:
        save(store, "a", presumed)
    processor.send(attempt("a", 0, "ok", more={"effect.evidence.id": presumed.id}))
    assert processor.operation("a")["reason"] == "acknowledged"


def test_a_receipt_that_was_withdrawn_leaves_no_operation_behind(serve, store_url):
    processor = serve("--grace", "1h", store=store_url)
    with closing(open_store(store_url)) as store:
        save(store, "a", evidence.attempt(0, "pending"))
        eventually(lambda: processor.metric("effect_operations"))
        with store.write() as transaction:
            transaction.delete("a")
    processor.kill()
    processor.start("--grace", "0")
    eventually(lambda: not processor.operations(), 10)
    assert processor.metric("effect_operations") == processor.metric("effect_verdicts_total") == 0


def test_a_processor_that_is_held_up_does_not_hold_the_ledger(serve, postgres):
    url = serve(store=postgres.new_database()).store
    with connect(url) as other_replica, closing(open_store(url)) as store:
        other_replica.execute("BEGIN; LOCK effect_totals IN EXCLUSIVE MODE")
        save(store, "a")
        eventually(lambda: sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert sql(url, "SELECT id FROM effect_operations FOR UPDATE NOWAIT") == [("a",)]


def test_a_ruling_that_was_recorded_is_not_reported_as_failed(serve, postgres):
    processor = serve(store=postgres.new_database(), env=TOKENS)
    processor.send(attempt("a", 0, "no_response"))
    sql(processor.store, "ALTER TABLE effect_totals RENAME TO out_of_reach")
    assert resolve(processor, "a", "not_applied").json()["reason"] == "human"
