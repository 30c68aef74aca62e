"""Failures that have been reported against agent frameworks and idempotency libraries."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_effects import Match, Probe, check_operation, current_operation, effect, run
from otel_effects.core import identity
from otel_effects.runtime.engine import using
from tests.support.world import refused


def test_a_second_worker_is_refused_while_the_first_is_about_to_commit(world, provider):
    entered, release = threading.Event(), threading.Event()
    probe = Probe(provider.find, authority="authoritative")

    @effect("one_shot", identity=["order"], scope="service", settle=0, probe=probe)
    def charge(order):
        entered.set()
        release.wait()
        provider.write(current_operation().id, 100)

    with ThreadPoolExecutor(1) as worker_a:
        first = worker_a.submit(charge, "A1")
        entered.wait()
        try:
            with world.another_process() as worker_b, using(worker_b.engine):
                refusal = refused(charge, "A1")
                looked = check_operation(refusal.operation_id)
        finally:
            release.set()
        first.result()

    assert (refusal.error, refusal.retryable) == ("in_flight", True)
    assert refusal.retry_after > 0
    assert (looked["verdict"], looked["reason"]) == ("indeterminate", "in_flight")
    assert len(provider.effects) == 1


def test_a_tool_that_stores_its_row_and_then_raises(world, provider):
    charge = provider.tool()
    provider.fail("crash")
    with run("r"):
        with pytest.raises(RuntimeError, match="500"):
            charge("A1")
        assert world.verdict == ("indeterminate", "outcome_unknown")
        for _ in range(2):
            refusal = refused(charge, "A1")
            assert (refusal.error, refusal.verified, refusal.ref) == (
                "already_applied",
                True,
                "ch_1",
            )
    assert world.verdict == ("verified_applied", "probe")
    assert len(provider.effects) == 1


def test_a_keyed_tool_that_takes_the_key_and_never_sends_it(world, provider):
    probe = Probe(provider.find, authority="authoritative")

    @effect("keyed", identity=["order"], key_window="24h", settle=30, probe=probe)
    def charge(order):
        op = current_operation()
        assert op.idempotency_key
        return provider.write(op.id, 100)

    provider.fail("lose")
    provider.lookup_down = True
    with run("r"):
        with pytest.raises(TimeoutError):
            charge("A1")
        charge("A1")
    world.wait(60)
    assert world.only.verdict == "indeterminate"

    provider.lookup_down = False
    world.wait(60)
    assert world.verdict == ("duplicate_effect", "multiple_effects")


def test_a_client_library_that_resends_inside_one_call(world, provider):
    @effect("one_shot", identity="all", probe=Probe(provider.find, authority="authoritative"))
    def charge(order):
        for _ in range(2):
            provider.write(current_operation().id, 100)

    charge("A1")
    world.reconcile()
    assert world.only.verdict == "duplicate_effect"
    assert len(world.only.history.attempts) == 1


def test_a_tool_that_swallows_an_error_and_says_done(world, provider):
    provider.fail("discard")
    with run("r") as this_run:
        provider.tool()("A1")
    world.wait(29)
    assert (world.only.verdict, this_run.health()) == ("indeterminate", "waiting")
    world.wait(2)
    assert (world.only.verdict, this_run.health()) == ("false_success", "unhealthy")


@pytest.mark.parametrize("tool_class", ["one_shot", "keyed"])
def test_a_provider_that_creates_the_object_with_another_amount(world, provider, tool_class):
    def find(op):
        order = op.kept["order"]
        return [
            Match(e["id"], op.hash_of(order=order, amount=e["amount"])) for e in provider.effects
        ]

    charge = provider.tool(tool_class, keep=["order"], probe=Probe(find, authority="authoritative"))
    provider.fail("lose")
    with run("r"):
        with pytest.raises(TimeoutError):
            charge("A1", 100)
        provider.effects[0]["amount"] = 999
        for _ in range(4):
            assert refused(charge, "A1", 100).error == "needs_approval"
            assert world.verdict == ("indeterminate", "hash_mismatch")
            world.wait(400)
    assert world.only.state == "needs_human"
    assert len(provider.requests) == 1


def test_a_repeat_within_a_run_is_refused_and_one_in_another_run_is_made(world, provider):
    insert = provider.tool()
    with run("first"):
        insert("row")
        assert [refused(insert, "row").error for _ in range(5)] == ["already_applied"] * 5
    assert len(provider.effects) == 1
    for name in ("second", "third"):
        with run(name):
            insert("row")
    assert len(provider.effects) == 3


def test_one_request_has_one_hash_however_it_is_written(world):
    @effect("read")
    def order(items, options, amount=5):
        return current_operation().request_hash

    options = {"gift": {"wrap": True, "note": "hi"}, "speed": 1}
    reordered = {"speed": 1, "gift": {"note": "hi", "wrap": True}}
    same = {
        order([1, 2], options),
        order(options=reordered, items=[1, 2]),
        order([1, 2], options, 5),
    }
    assert len(same) == 1
    assert len(same | {order([2, 1], options), order([1, 2], options, 6)}) == 3


def test_different_tools_runs_and_tenants_do_not_block_each_other(world, provider):
    charge, refund = provider.tool(), provider.tool(name="refund")
    invoice = provider.tool(name="invoice", scope="service")
    with run("one"):
        charge("A1")
        refund("A1")
    with run("two"):
        charge("A1")
    for tenant in ("acme", "globex"):
        with run("one", tenant=tenant):
            invoice("A1")
    assert len(provider.effects) == 5
    with run("three", tenant="acme"):
        assert refused(invoice, "A1").error == "already_applied"


def test_a_missing_identity_is_refused_by_name(world, provider):
    charge = provider.tool()
    with run("r"):
        for _ in range(2):
            refusal = refused(charge, None)
            assert refusal.error == "invalid_arguments"
            assert "`order`" in refusal.message
    assert provider.requests == []


def test_with_no_run_a_retry_after_the_reconciler_has_verified_is_refused(world, provider):
    charge = provider.tool()
    provider.fail("lose")
    with pytest.raises(TimeoutError):
        charge("A1")
    world.wait(60)
    assert world.only.verdict == "verified_applied"
    assert [refused(charge, "A1").error for _ in range(2)] == ["already_applied"] * 2
    assert len(provider.effects) == 1


def test_an_upsert_that_writes_a_then_b_then_a(world):
    table, writes = {}, []

    def find(op):
        return [op.kept["row"]] if table.get(op.kept["row"]) == op.kept["text"] else []

    probe = Probe(find, authority="authoritative")

    @effect("upsert", identity=["row"], keep=["row", "text"], settle=30, probe=probe)
    def put(row, text):
        table[row] = text
        writes.append(text)

    with run("r") as this_run:
        for text in "ABA":
            put("r1", text)
    world.wait(2000)
    assert writes == ["A", "B", "A"]
    assert "false_success" not in [assessment.verdict for assessment in world.assessments()]
    assert this_run.health() == "healthy"


def explode(*_, **__):
    raise RuntimeError("ours")


class BrokenSpan:
    get_span_context = is_recording = set_attributes = end = explode


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("broken", ["tracer", "span", "hasher", "ref", "ledger"])
def test_in_observe_our_failures_never_reach_the_caller(world, monkeypatch, broken, raises):
    calls, result, error = [], object(), ValueError("theirs")
    tracer = world.engine.emitter.tracer
    target = {
        "tracer": (tracer, "start_span", explode),
        "span": (tracer, "start_span", lambda *_, **__: BrokenSpan()),
        "hasher": (identity, "canonical", explode),
        "ledger": (world.store, "write", explode),
    }
    if broken in target:
        monkeypatch.setattr(*target[broken])

    @effect("one_shot", mode="observe", ref=explode if broken == "ref" else None)
    def send(text):
        calls.append(text)
        if raises:
            raise error
        return result

    if raises:
        with pytest.raises(ValueError, match="theirs") as caught:
            send("hi")
        assert caught.value is error
        assert error.__context__ is None
    else:
        assert send("hi") is result
    assert calls == ["hi"]
