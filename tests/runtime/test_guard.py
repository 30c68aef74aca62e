import contextlib
import contextvars
import dataclasses
import json
import pickle
import random

import pytest

from otel_effects import NotApplied, Probe, Refused, current_operation, effect, run
from otel_effects.core.admission import MAX_DISPATCHES
from otel_effects.ledger.acts import NotResolved
from otel_effects.runtime.engine import Engine, using
from tests.support.provider import Provider
from tests.support.world import World, eventually, refused


@pytest.fixture(autouse=True)
def this_run(world):
    with run("r") as this_run:
        yield this_run


def fails(call, *args, **kwargs):
    with pytest.raises((TimeoutError, NotApplied, RuntimeError)):
        call(*args, **kwargs)


def test_the_receipt_is_committed_before_the_body_runs(world):
    @effect("one_shot", identity="all")
    def send():
        with world.another_process() as other:
            return other.verdict

    assert send() == ("indeterminate", "in_flight")


def test_a_dropped_request_is_sent_again_only_after_its_absence_is_verified(world, provider):
    charge = provider.tool()
    provider.fail("drop")
    fails(charge, "A1")
    refusal = refused(charge, "A1")
    assert (refusal.error, refusal.retryable) == ("outcome_unknown", False)
    world.skip(refusal.retry_after - 1)
    assert refused(charge, "A1").error == "outcome_unknown"
    world.skip(1)
    charge("A1")
    world.reconcile()
    assert (len(provider.effects), world.only.verdict) == (1, "verified_applied")


def test_the_evidence_that_allowed_a_retry_is_emitted_again(world, provider):
    charge = provider.tool()
    provider.fail("drop")
    fails(charge, "A1")
    world.wait(40)
    world.exporter.clear()
    charge("A1")
    copies = [s.attributes for s in world.spans() if s.attributes.get("effect.evidence.copy")]
    assert copies[0]["effect.transport"] == "no_response"
    assert copies[-1]["effect.probe.matches"] == 0


@pytest.mark.parametrize("weakness", ["no settle", "partial", "heuristic", "down", "no probe"])
def test_finding_nothing_does_not_unlock_a_retry_unless_it_is_proof(world, provider, weakness):
    options = {
        "no settle": {"settle": None},
        "partial": {"probe": Probe(provider.find, authority="partial")},
        "heuristic": {"probe": Probe(provider.find, authority="heuristic")},
        "down": {},
        "no probe": {"probe": None},
    }
    charge = provider.tool(**options[weakness])
    provider.lookup_down = weakness == "down"
    provider.fail("drop")
    fails(charge, "A1")
    world.wait(600)
    assert refused(charge, "A1").error == "outcome_unknown"
    world.wait(600)
    assert refused(charge, "A1").error == "needs_approval"
    assert len(provider.requests) == 1


def test_a_keyed_call_is_resent_with_its_key_and_verified_by_the_replay(world, provider):
    @effect("keyed", identity=["order"], key_window="24h")
    def charge(order):
        op = current_operation()
        provider.write(op.id, 100, op.idempotency_key)
        if provider.replayed:
            op.replayed(op.request_hash)

    provider.fail("lose")
    fails(charge, "A1")
    charge("A1")
    assert [r["key"] for r in provider.requests] == [world.records()[0].subject.id] * 2
    assert (len(provider.effects), world.verdict) == (1, ("verified_applied", "receipt"))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"resend": False}, "outcome_unknown"),
        ({"key_window": 80}, "outcome_unknown"),
        ({"irreversible": True}, "needs_approval"),
        ({"max_attempts": 1}, "needs_approval"),
    ],
)
def test_the_contract_can_forbid_a_resend(world, provider, options, error):
    charge = provider.tool("keyed", probe=None, **options)
    provider.fail("lose")
    fails(charge, "A1")
    world.skip(60)
    assert refused(charge, "A1").error == error


def test_a_contract_tightened_since_the_first_attempt_holds(world, provider):
    provider.fail("lose")
    fails(provider.tool("keyed", probe=None), "A1")
    assert refused(provider.tool("one_shot", probe=None), "A1").error == "outcome_unknown"


def test_a_keyed_attempt_that_never_took_its_key_is_retried_only_once_cleared(world, provider):
    outage = [ConnectionError()]
    probe = Probe(provider.find, authority="authoritative")

    @effect("keyed", identity=["order"], key_window="24h", settle=30, probe=probe)
    def charge(order):
        if outage:
            raise outage.pop()
        op = current_operation()
        provider.write(op.id, 100, op.idempotency_key)

    with pytest.raises(ConnectionError):
        charge("A1")
    assert refused(charge, "A1").error == "outcome_unknown"
    world.wait(40)
    charge("A1")
    world.reconcile()
    assert [bool(attempt.key) for attempt in world.only.history.attempts] == [False, True]
    assert world.only.verdict == "verified_applied"


def test_a_rejection_frees_the_request_and_brings_a_new_key(world, provider, this_run):
    charge = provider.tool("keyed")
    provider.fail("reject")
    fails(charge, "A1", -5)
    assert (world.only.next, this_run.health()) == ("fix_request", "unhealthy")
    charge("A1", 5)
    world.reconcile()
    assert len({request["key"] for request in provider.requests}) == 2
    assert this_run.health() == "healthy"


def test_a_rejection_after_a_timeout_keeps_the_key(world, provider):
    charge = provider.tool("keyed", probe=None)
    provider.fail("lose", "reject")
    fails(charge, "A1")
    fails(charge, "A1")
    charge("A1")
    assert len({request["key"] for request in provider.requests}) == len(provider.effects) == 1


def test_a_reworded_retry_is_told_what_became_of_the_first(world, provider):
    charge = provider.tool("keyed")
    provider.fail("lose")
    fails(charge, "A1", 100)
    refusal = refused(charge, "A1", 101)
    assert refusal.error == "request_changed"
    assert "found at the provider" in refusal.message


def test_an_acknowledged_call_is_not_called_verified(world, provider):
    charge = provider.tool(probe=None)
    charge("A1")
    refusal = refused(charge, "A1")
    assert (refusal.error, refusal.verified, refusal.ref) == ("already_applied", False, "ch_1")


def test_only_vouched_exceptions_prove_that_nothing_happened(world):
    class CardDeclined(Exception):
        pass

    class ReadTimeout(Exception):
        pass

    @effect("one_shot", identity=["name"], ignore=["error"], rejects=[CardDeclined])
    def charge(name, error):
        raise error

    wrapped = RuntimeError()
    wrapped.__cause__ = ReadTimeout()
    errors = [CardDeclined(), ConnectionRefusedError(), wrapped, KeyboardInterrupt(), ValueError()]
    for index, error in enumerate(errors):
        with pytest.raises(type(error)):
            charge(index, error)
    seen = [assessment.history.attempts[0].transport for assessment in world.assessments()]
    assert seen == ["rejected", "no_response", "no_response", "no_response", "error"]


def test_an_inner_tools_rejection_does_not_speak_for_the_outer_tool(world, provider):
    charge = provider.tool()

    @effect("one_shot", identity="all")
    def checkout():
        charge("A1")

    provider.fail("reject")
    fails(checkout)
    assert [a.verdict for a in world.assessments()] == ["indeterminate", "verified_not_applied"]


def test_an_interrupt_is_a_pause_and_not_a_failure(world):
    class GraphInterrupt(Exception):
        __module__ = "langgraph.errors"

    answers = []

    @effect("one_shot", identity="all")
    def send():
        if not answers:
            raise GraphInterrupt

    with pytest.raises(GraphInterrupt):
        send()
    answers.append("approved")
    send()
    assert [attempt.number for attempt in world.only.history.attempts] == [1]


def test_an_applications_own_exception_is_no_pause_whatever_its_name(world):
    class ApprovalRequired(RuntimeError):
        pass

    @effect("one_shot", identity="all")
    def send():
        raise ApprovalRequired

    fails(send)
    assert refused(send).error == "outcome_unknown"


def test_an_exception_that_cannot_be_written_to_reaches_the_caller(world):
    @dataclasses.dataclass(frozen=True)
    class ApiError(Exception):
        status: int

    @effect("one_shot", identity="all")
    def send():
        raise ApiError(500)

    with pytest.raises(ApiError), run("inner"):
        send()


def test_a_run_may_be_left_in_another_context(world):
    def stream():
        with run("inner"):
            yield 1

    steps = stream()
    assert [contextvars.copy_context().run(next, steps, None) for _ in range(2)] == [1, None]


def test_repeats_allow_makes_a_new_operation_after_a_received_success(world, provider):
    charge = provider.tool(repeats="allow")
    charge("A1")
    provider.fail("lose")
    fails(charge, "A1")
    assert refused(charge, "A1").error == "already_applied"
    world.wait(1000)
    charge("A1")
    assert len({effect["operation"] for effect in provider.effects}) == 3


def test_repeats_allow_stays_blocked_by_an_unresolved_operation(world, provider):
    charge = provider.tool(repeats="allow", probe=None)
    provider.fail("lose")
    fails(charge, "A1")
    world.wait(10**6)
    assert refused(charge, "A1").error == "needs_approval"


class TestResolution:
    @pytest.fixture
    def charge(self, world, provider):
        charge = provider.tool("keyed", probe=None, resend=False)
        provider.fail("drop")
        fails(charge, "A1")
        return charge

    @pytest.mark.parametrize(
        ("ruling", "error"), [("applied", "already_applied"), ("closed", "closed")]
    )
    def test_applied_and_closed_refuse_further_calls(self, world, charge, this_run, ruling, error):
        world.resolve(ruling)
        assert (refused(charge, "A1").error, this_run.health()) == (error, "healthy")

    def test_not_applied_must_wait_for_the_request_to_settle(self, world, charge):
        with pytest.raises(NotResolved, match="30 s"):
            world.resolve("not_applied")

    def test_not_applied_unlocks_the_call_with_a_new_key(self, world, charge, provider):
        world.skip(2000)
        world.resolve("not_applied")
        world.skip(-500)  # The agent's clock is behind the operator's.
        charge("A1", 200)
        assert provider.requests[0]["key"] != provider.requests[1]["key"]
        assert refused(charge, "A1", 200).error == "already_applied"

    def test_not_applied_is_refused_while_an_attempt_runs(self, world):
        @effect("one_shot", identity="all")
        def send():
            with pytest.raises(NotResolved, match="still running"):
                world.resolve("not_applied")

        send()


class TestBrokenLedger:
    def test_enforce_refuses_and_the_run_is_not_healthy(self, world, provider, this_run):
        charge = provider.tool()
        this_run.health()
        with world.locked_out():
            refusal = refused(charge, "A1")
            assert this_run.health() == "unverified"
        assert (refusal.error, refusal.retryable, provider.requests) == (
            "ledger_unavailable",
            True,
            [],
        )
        charge("another order")
        world.reconcile()
        assert this_run.health() == "unhealthy"
        charge("A1")
        world.reconcile()
        assert this_run.health() == "healthy"

    def test_observe_warns_once_and_catches_up_later(self, world, provider, this_run, caplog):
        charge = provider.tool(mode="observe")
        this_run.health()
        provider.fail("drop")
        with world.locked_out():
            fails(charge, "A1")
            charge("A1")
        assert len(caplog.records) == 1
        assert world.verdict == ("unsafe_retry", "blind_retry")

    def test_a_failure_after_dispatch_keeps_the_result_and_the_evidence(self, world):
        with contextlib.ExitStack() as outage:

            @effect("one_shot", identity="all")
            def send():
                outage.enter_context(world.locked_out())
                return "sent"

            assert send() == "sent"
        assert refused(send).error == "already_applied"

    @pytest.mark.parametrize(
        ("variable", "value"), [("OTEL_EFFECTS_LEASE", "soon"), ("OTEL_EFFECTS_STORE", "db")]
    )
    def test_a_wrong_setting_refuses_and_is_logged(
        self, provider, monkeypatch, caplog, variable, value
    ):
        monkeypatch.setenv(variable, value)
        with contextlib.closing(Engine.from_environment()) as engine, using(engine):
            assert refused(provider.tool(), "A1").error == "ledger_unavailable"
            # A background thread may be the first to meet it, and so the one to log it.
            eventually(lambda: variable in caplog.text or "store URL" in caplog.text)


def test_the_default_ledger_under_kubernetes_is_warned_of(provider, monkeypatch, caplog):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "set")
    with contextlib.closing(Engine.from_environment()) as engine, using(engine):
        provider.tool()("A1")
    assert "other replicas" in caplog.text


def test_a_refusal_names_check_operation_only_if_the_agent_has_it(world, provider):
    charge = provider.tool()
    provider.fail("drop")
    fails(charge, "A1")
    without = refused(charge, "A1")
    with run("r", tools=["charge", "check_operation"]):
        refusal = refused(charge, "A1")
    assert (without.permitted, without.next) == ([], None)
    assert refusal.to_dict() == json.loads(str(pickle.loads(pickle.dumps(refusal))))
    assert refusal.to_dict() == {
        "error": "outcome_unknown",
        "message": refusal.message,
        "retryable": False,
        "permitted": ["check_operation"],
        "next": "check_operation",
        "operation_id": world.records()[0].subject.id,
        "retry_after": 30,
    }


def test_a_retry_storm_grows_neither_the_record_nor_the_load_on_the_provider(world, provider):
    charge = provider.tool(settle=600)
    provider.fail("drop")
    fails(charge, "A1")
    for _ in range(500):
        refused(charge, "A1")
        world.skip(0.1)
    (record,) = world.records()
    assert (record.refusals, len(record.evidence) < 50, provider.lookups < 70) == (500, True, True)


def test_an_observed_operation_that_is_full_continues_as_a_new_one(world, provider):
    charge = provider.tool(mode="observe", probe=None, ref=None)
    for _ in range(MAX_DISPATCHES + 1):
        charge("A1")
    assert [len(a.history.attempts) for a in world.assessments()] == [MAX_DISPATCHES, 1]


@pytest.mark.parametrize("seed", range(40))
def test_the_guards_own_dispatches_are_never_unsafe(tmp_path, seed):
    """An agent retries and rewords at random, and the provider fails at random."""
    rng, provider = random.Random(seed), Provider()
    charge = provider.tool(
        rng.choice(["keyed", "one_shot"]),
        key_window=rng.choice([50, 400, 86400]),
        settle=rng.choice([None, 0, 30, 30]),
        max_attempts=rng.choice([None, 6]),
        probe=Probe(
            provider.find,
            authority=rng.choice(["authoritative", "authoritative", "partial"]),
            lag=rng.choice([0, 20]),
        ),
    )
    provider.fail(
        *rng.choices(["drop", "drop", "drop", "lose", "reject", "crash", "discard"], k=12)
    )
    with World(tmp_path / "random.db") as world, using(world.engine):
        for _ in range(40):
            provider.lookup_down = rng.random() < 0.4
            with contextlib.suppress(Refused, TimeoutError, NotApplied, RuntimeError):
                charge(rng.choice("ABC"), rng.choice([100] * 5 + [101]))
            rng.choice([world.skip, world.wait])(rng.choice([0, 1, 20, 40, 200]))
            for record, assessment in zip(world.records(), world.assessments(), strict=True):
                effects = sum(e["operation"] == record.subject.id for e in provider.effects)
                assert assessment.verdict != "unsafe_retry"
                assert effects <= 1
                if assessment.verdict.startswith("verified"):
                    assert effects == (assessment.verdict == "verified_applied")
    assert len(provider.requests) >= 3
