"""A corrected request, and effects that the provider has not finished."""

import contextlib

import pytest

from otel_effects import Match, Probe, Refused, current_operation, effect, report, run
from otel_effects.core.aggregate import KEPT_INCIDENTAL
from otel_effects.core.decisions import Choice, evidence_version, warning_for
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.store.url import open_store
from tests.support.cli import cli
from tests.support.finding import as_otlp
from tests.support.in_process import InProcess
from tests.support.world import refused


@pytest.fixture(autouse=True)
def job(world):
    with run("job") as job:
        yield job


def failing(call, *arguments):
    with contextlib.suppress(TimeoutError):
        call(*arguments)
        pytest.fail("the call succeeded")


def summary(world):
    return [(a.verdict, a.state) for a in world.assessments()]


def absent(world, provider, tool_class="one_shot", **options):
    charge = provider.tool(tool_class, **options)
    provider.fail("drop")
    failing(charge, "A1", 1)
    world.wait(31)
    return charge


def test_a_correction_is_a_new_operation_once_the_first_is_absent(world, provider):
    charge = provider.tool()
    provider.fail("drop")
    failing(charge, "A1", 1)
    early = refused(charge, "A1", 100)
    assert (early.error, early.retry_after) == ("request_changed", 30)
    world.wait(31)
    charge("A1", 100)
    world.wait(3600)
    first, second = provider.requests
    assert first["operation"] != second["operation"]
    assert summary(world) == [("verified_not_applied", "done"), ("verified_applied", "done")]
    assert refused(charge, "A1", 100).error == "already_applied"
    assert refused(charge, "A1", 1).error == "request_changed"


def test_a_keyed_tool_supersedes_only_if_told_and_then_with_a_new_key(world, provider):
    refusal = refused(absent(world, provider, "keyed"), "A1", 100)
    assert (refusal.error, "`supersede`" in refusal.message) == ("request_changed", True)
    provider.tool("keyed", supersede=True)("A1", 100)
    assert len({request["key"] for request in provider.requests}) == 2


def test_supersede_can_be_turned_off(world, provider):
    assert refused(absent(world, provider, supersede=False), "A1", 100).error == "request_changed"


def test_attempts_count_across_corrections(world, provider):
    charge = absent(world, provider, max_attempts=3)
    for amount in (2, 3):
        provider.fail("drop")
        failing(charge, "A1", amount)
        world.wait(31)
    assert refused(charge, "A1", 4).error == "needs_approval"
    assert len(provider.requests) == 3


def test_an_irreversible_write_is_not_corrected_without_a_person(world, provider):
    assert refused(absent(world, provider, irreversible=True), "A1", 2).error == "needs_approval"


def test_both_go_to_a_person_if_the_first_applies_after_all(world, provider):
    absent(world, provider)("A1", 100)
    provider.write(provider.requests[0]["operation"], 1)
    world.wait(3600)
    assert summary(world) == [("verified_applied", "needs_human")] * 2
    world.resolve("applied")
    assert [state for _, state in summary(world)] == ["needs_human", "done"]


class Desk:
    """A provider whose tickets can be found only by their order."""

    def __init__(self, *, with_hash=False, **options):
        self.tickets, self.drop = [], False

        def find(op):
            return [Match(ref, made if with_hash else None) for ref, made in self.tickets]

        probe = Probe(find, authority="authoritative")

        @effect("one_shot", identity=["order"], settle=30, probe=probe, **options)
        def open_ticket(order, text):
            self.last_hash = current_operation().request_hash
            if self.drop:
                self.drop = False
                raise TimeoutError
            return self.add(self.last_hash)

        self.open = open_ticket

    def add(self, request_hash):
        self.tickets.append((f"t{len(self.tickets)}", request_hash))
        return self.tickets[-1][0]

    def mistype(self, world):
        self.drop = True
        failing(self.open, "A1", "tpyo")
        world.wait(31)
        return self.last_hash


@pytest.mark.parametrize("tie", [{"ref": str}, {"with_hash": True}])
def test_a_ref_or_a_hash_ties_a_business_keys_match_to_the_correction(world, tie):
    desk = Desk(**tie)
    desk.mistype(world)
    desk.open("A1", "typo")
    world.wait(3600)
    assert summary(world) == [("verified_not_applied", "done"), ("verified_applied", "done")]


def test_a_hash_rules_out_the_superseded_request_though_an_earlier_effect_shares_it(world):
    desk = Desk(with_hash=True, repeats="1m")
    desk.open("A1", "typo")
    world.wait(61)
    desk.mistype(world)
    desk.open("A1", "typo")
    world.wait(3600)
    verdicts = [verdict for verdict, _ in summary(world)]
    assert verdicts == ["verified_applied", "verified_not_applied", "verified_applied"]


def test_a_match_that_nothing_ties_leaves_both_indeterminate(world):
    desk = Desk()
    desk.mistype(world)
    desk.open("A1", "typo")
    world.wait(3600)
    assert summary(world) == [("indeterminate", "unverified")] * 2


def test_a_late_first_effect_is_not_taken_for_the_lost_correction(world):
    desk = Desk(max_attempts=5)
    first = desk.mistype(world)
    desk.drop = True
    failing(desk.open, "A1", "typo")
    world.wait(31)
    desk.add(first)
    world.wait(3600)
    assert summary(world)[1] == ("indeterminate", "needs_human")


@pytest.mark.parametrize("tie", [{}, {"ref": str}, {"with_hash": True}])
def test_two_effects_after_a_correction_reach_a_person(world, tie):
    desk = Desk(**tie)
    first = desk.mistype(world)
    desk.open("A1", "typo")
    desk.add(first)
    world.wait(3600)
    assert [state for _, state in summary(world)] == ["needs_human"] * 2


@pytest.mark.parametrize("tie", [{}, {"ref": str}])
def test_repeats_on_purpose_ignore_each_others_effects(world, tie):
    desk = Desk(repeats="1m", **tie)
    for _ in range(3):
        desk.open("A1", "reminder")
        world.skip(61)
    world.wait(3600)
    assert summary(world) == [("verified_applied", "done")] * 3


class Payouts:
    """A provider that carries out its requests later."""

    def __init__(self, tool_class="one_shot", **options):
        self.status, self.sent = {}, []

        def find(op):
            mine = [ref for ref, sender in self.sent if sender == op.id]
            return [Match(ref, status=self.status[ref]) for ref in mine]

        defaults = {"settle": 30, "probe": Probe(find, authority="authoritative"), "ref": str}

        @effect(tool_class, identity=["order"], **defaults | options)
        def pay(order):
            ref = f"p{len(self.sent)}"
            self.sent.append((ref, current_operation().id))
            self.status[ref] = "pending"
            return ref

        self.pay = pay


def test_a_pending_effect_allows_no_retry_and_is_no_progress(world, job):
    payouts = Payouts()
    payouts.pay("A1")
    world.wait(120)
    assert (*world.verdict, job.health()) == ("indeterminate", "effect_pending", "waiting")
    assert refused(payouts.pay, "A1").error == "in_flight"
    assert "effect.probe.matches" not in world.spans("probe")[-1].attributes
    payouts.status["p0"] = "done"
    world.wait(120)
    assert (*world.verdict, job.health()) == ("verified_applied", "probe", "healthy")


def delivered_twice(world, **options):
    """The effect that the caller heard of is still pending, and its twin is done."""
    payouts = Payouts(**options)
    payouts.pay("A1")
    payouts.sent.append(("p1", payouts.sent[0][1]))
    payouts.status["p1"] = "done"
    world.wait(5)
    return payouts


@pytest.mark.parametrize("on_repeat", ["refuse", "return"])
def test_a_repeat_is_told_of_the_done_effect_and_not_of_its_pending_twin(world, on_repeat):
    refusal = refused(delivered_twice(world, on_repeat=on_repeat).pay, "A1")
    assert (refusal.error, refusal.ref) == ("already_applied", "p1")


def test_a_twin_that_is_still_pending_at_the_deadline_calls_a_person(world):
    delivered_twice(world)
    assert summary(world) == [("verified_applied", "done")]
    world.wait(3600)
    assert summary(world) == [("verified_applied", "needs_human")]


def test_recover_rebuilds_the_done_effect_and_not_its_pending_twin(world):
    payouts = delivered_twice(world, on_repeat="return", recover=lambda op, ref: ref)
    assert payouts.pay("A1") == "p1"


def test_a_partial_effect_calls_a_person_at_once(world, job):
    payouts = Payouts()
    payouts.pay("A1")
    payouts.status["p0"] = "partial"
    world.wait(1)
    assert (*world.verdict, job.health()) == ("indeterminate", "effect_partial", "unhealthy")
    assert refused(payouts.pay, "A1").error == "needs_approval"


@pytest.mark.parametrize("options", [{}, {"tool_class": "keyed", "key_window": "1d"}])
def test_the_retry_of_a_failed_effect_is_a_new_operation(world, options):
    payouts = Payouts(**options)
    payouts.pay("A1")
    payouts.status["p0"] = "failed"
    world.wait(1)
    assert world.verdict == ("verified_not_applied", "effect_failed")
    payouts.status[payouts.pay("A1")] = "done"
    world.wait(3600)
    assert len({sender for _, sender in payouts.sent}) == 2
    assert summary(world) == [("verified_not_applied", "done"), ("verified_applied", "done")]


def test_an_attempt_that_no_ref_ties_to_the_failure_must_be_cleared_first(world):
    payouts = Payouts(ref=None)
    payouts.pay("A1")
    payouts.status["p0"] = "failed"
    world.wait(1)
    assert refused(payouts.pay, "A1").error == "outcome_unknown"
    world.wait(30)
    assert payouts.pay("A1") == "p1"


def test_news_of_a_failure_counts_after_the_deadline(world):
    payouts = Payouts()
    payouts.status[payouts.pay("A1")] = "done"
    world.wait(3600)
    report(payouts.sent[0][1], "p0", status="failed")
    report(payouts.sent[0][1], "p0")
    assert world.verdict == ("verified_not_applied", "effect_failed")


def test_a_result_can_say_that_its_effect_is_pending(world):
    payouts = Payouts(probe=None, ref=lambda ref: Match(ref, status="pending"))
    payouts.pay("A1")
    assert refused(payouts.pay, "A1").error == "in_flight"
    report(payouts.sent[0][1], "p0")
    assert refused(payouts.pay, "A1").verified


def test_a_wrong_status_is_named():
    with pytest.raises(ValueError, match="pending, done, failed, partial"):
        Match("p0", status="finished")


def test_an_outcome_that_has_failed_for_good_calls_a_person_at_once(world, provider):
    checks = []
    provider.tool(outcome=lambda op: checks.append(op) or "failed")("A1")
    world.wait(60)
    assert (summary(world), len(checks)) == ([("verified_applied", "needs_human")], 1)


def test_a_batch_that_stopped_part_way_is_not_already_applied(world, provider):
    rows = []
    charge = provider.tool(outcome=lambda op: len(rows) == 5)
    provider.fail("crash")
    with pytest.raises(RuntimeError):
        charge("A1")
    refusal = refused(charge, "A1")
    assert (refusal.error, "part-way" in refusal.message) == ("outcome_unknown", True)
    rows += range(5)
    world.wait(5)
    assert refused(charge, "A1").error == "already_applied"


def test_a_success_whose_outcome_is_not_met_is_not_said_to_be_done(world, provider):
    charge = provider.tool(outcome=lambda op: False)
    charge("A1")
    world.wait(5)
    message = refused(charge, "A1").message
    assert ("outcome is not met" in message, "verified as done" in message) == (True, False)


def test_an_earlier_failed_effect_does_not_explain_a_later_false_success(world, provider):
    declined = Probe(lambda _: [Match("ch_0", status="failed")], authority="authoritative")
    charge = provider.tool("keyed", probe=declined)
    provider.fail("drop")
    failing(charge, "A1", 1)
    assert charge("A1", 1)["id"] == "ch_1"
    world.wait(60)
    assert summary(world) == [("false_success", "needs_human")]


def test_a_successors_false_ref_does_not_hand_its_real_effect_to_the_first(world):
    held, answers = [], iter([TimeoutError, TimeoutError, "made-up"])
    by_order = Probe(lambda _: held, authority="authoritative")
    options = {"key_window": "24h", "supersede": True, "max_attempts": 5, "ref": str}

    @effect("keyed", identity=["order"], settle=30, probe=by_order, **options)
    def charge(order, amount):
        assert current_operation().idempotency_key
        if (answer := next(answers)) is TimeoutError:
            raise answer
        return answer

    failing(charge, "A1", 1)
    world.wait(31)
    failing(charge, "A1", 100)
    charge("A1", 100)
    held.append("ch_1")
    world.wait(3600)
    assert [verdict for verdict, _ in summary(world)] == ["indeterminate"] * 2


def failed(ref):
    return Match(ref, status="failed")


def pending(ref):
    return Match(ref, status="pending")


def corrected(world, at_first, later, *, mistakes=1, after=31, **options):
    """A tool whose mistyped calls are verified absent, and whose next call returns `ch_1`.

    Its probe on a business key then finds `at_first`, and from 5 s on `later`.
    """
    sent_at = []

    def find(_):
        if not sent_at:
            return []
        return later if world.clock() >= sent_at[0] + 5 else at_first

    options |= {"probe": Probe(find, authority="authoritative"), "confirm": 60, "max_attempts": 5}

    @effect("one_shot", identity=["order"], settle=30, **options)
    def charge(order, amount):
        if amount != 100:
            raise TimeoutError
        sent_at.append(world.clock())
        return "ch_1"

    for amount in range(mistakes):
        failing(charge, "A1", amount)
        world.wait(after)
    return charge


@pytest.mark.parametrize(("tie", "seconds"), [({"ref": str}, 60), ({}, 0)])
def test_confirm_outlasts_a_stray_effect_if_a_ref_can_tell_it_from_the_calls(world, tie, seconds):
    charge, start = corrected(world, ["stray"], ["stray"], **tie), world.clock()
    assert charge("A1", 100) == "ch_1"
    assert world.clock() - start == pytest.approx(seconds, abs=1)


@pytest.mark.parametrize(
    ("at_first", "own"),
    [
        (["stray"], failed("ch_1")),
        (["stray"], pending("ch_1")),
        ([], Match("ch_1", status="FAILED")),
        ([pending("stray"), failed("ch_1")], failed("ch_1")),
    ],
)
def test_a_stray_effect_does_not_verify_a_correction_that_has_no_ref(world, at_first, own):
    corrected(world, at_first, ["stray", own])("A1", 100)
    world.wait(3600)
    assert summary(world) == [("indeterminate", "unverified"), ("indeterminate", "needs_human")]


@pytest.mark.parametrize("at_first", [["stray"], [pending("stray"), pending("ch_1")]])
def test_the_first_requests_own_probe_takes_a_stray_beside_a_failed_correction(world, at_first):
    charge = corrected(world, at_first, ["stray", failed("ch_1")], ref=str)
    assert [refused(charge, "A1", 100).error for _ in range(2)] == ["outcome_unknown"] * 2
    world.wait(3600)
    assert refused(charge, "A1", 100).error == "needs_approval"
    assert summary(world) == [
        ("verified_applied", "needs_human"),
        ("verified_not_applied", "needs_human"),
    ]


@pytest.mark.parametrize("mistakes", [1, 2])
@pytest.mark.parametrize(
    "stray",
    ["stray", pending("stray"), Match("stray", status="partial"), Match("stray", "f" * 64)],
    ids=["done", "pending", "partial", "of another request"],
)
def test_a_stray_beside_a_failed_correction_is_nobodys_and_allows_no_retry(world, stray, mistakes):
    found = [stray, failed("ch_1")]
    charge = corrected(world, [], found, mistakes=mistakes, after=3600, ref=str, on_repeat="return")
    assert refused(charge, "A1", 100).error == "outcome_unknown"
    report(world.records()[-1].subject.id, "ch_1", status="failed")
    assert refused(charge, "A1", 100).error == "outcome_unknown"
    found.clear()  # A listing may show only what is recent.
    world.wait(40)
    assert refused(charge, "A1", 100).error == "outcome_unknown"
    world.wait(3600)
    assert refused(charge, "A1", 100).error == "needs_approval"
    earlier = [("indeterminate", "unverified")] * mistakes
    assert summary(world) == [*earlier, ("indeterminate", "needs_human")]


@pytest.mark.parametrize(
    ("found", "reason"),
    [(["stray", failed("ch_1")], "unattributed"), ([pending("stray"), Match("ch_1")], "probe")],
)
def test_spans_alone_keep_a_stray_when_a_webhook_follows(world, tmp_path, found, reason):
    with contextlib.suppress(Refused):
        corrected(world, [], found, after=3600, ref=str)("A1", 100)
    world.wait(3600)
    report(world.records()[-1].subject.id, "ch_1", status=found[1].status)
    with contextlib.closing(open_store(f"sqlite:///{tmp_path}/spans.db")) as store:
        processor = InProcess(store)
        processor.now = world.clock()
        processor.send(*as_otlp(world))
        from_spans = {(each["reason"], each["state"]) for each in processor.operations()}
    from_ledger = {(each.reason, each.state) for each in world.assessments()}
    assert from_spans == from_ledger == {("unattributed", "unverified"), (reason, "needs_human")}


def test_a_reader_that_knows_no_unattributed_refs_claims_no_absence_beside_one(world):
    refused(corrected(world, [], ["stray", failed("ch_1")], after=3600, ref=str), "A1", 100)
    spans = [span for span in world.spans() if "effect.probe.unattributed" in span.attributes]
    assert {span.attributes["effect.probe.pending"] for span in spans} == {("stray",)}
    assert not any("effect.probe.matches" in span.attributes for span in spans)


def test_a_retry_goes_out_once_a_pending_stray_has_failed(world):
    found = [pending("stray"), failed("ch_1")]
    charge = corrected(world, found, found, after=3600, ref=str)
    assert refused(charge, "A1", 100).error == "outcome_unknown"
    world.wait(40)
    found[0] = failed("stray")
    world.wait(120)
    assert summary(world) == [("verified_not_applied", "done")] * 2
    found.clear()
    with contextlib.suppress(Refused):
        charge("A1", 100)
    assert len(world.assessments()[2].history.dispatched) == 1


def test_a_stray_outlasts_the_trimming_of_old_probes(world):
    found = ["stray", failed("ch_1")]
    charge = corrected(world, found, found, after=3600, ref=str, deadline="1d")
    refused(charge, "A1", 100)
    found.remove("stray")
    for _ in range(2 * KEPT_INCIDENTAL):
        world.wait(10)
        assert refused(charge, "A1", 100).error == "outcome_unknown"


def test_a_person_sees_a_new_stray_before_ruling_and_is_warned_of_it(world):
    found = [failed("ch_1")]
    refused(corrected(world, found, found, after=3600, ref=str), "A1", 100)
    world.wait(40)
    before = world.assessments()[1]
    found.append("stray")
    world.wait(3600)
    after = world.assessments()[1]
    assert evidence_version(before.history) != evidence_version(after.history)
    for kind in ActKind.APPROVE, ResolutionKind.NOT_APPLIED:
        assert warning_for(Choice(kind), before) is None
        assert "may be this operation's" in warning_for(Choice(kind), after)
    approve = "ops", "approve", world.records()[1].subject.id, "--by", "Ann", "--store", world.url
    assert "pass --yes" in cli(*approve).complaint
    assert cli(*approve, "--yes").code == 0
    assert world.assessments()[1].history.open_approval


@pytest.mark.parametrize("status", ["pending", "partial"])
def test_a_correction_with_no_ref_calls_a_person_if_the_only_match_is_unfinished(world, status):
    found = [Match("ch_1", status=status)]
    charge = corrected(world, found, found, after=3600, repeats="1h")
    charge("A1", 100)
    world.wait(7200)
    assert summary(world)[1] == ("indeterminate", "needs_human")
    assert refused(charge, "A1", 100).error == "needs_approval"


def test_not_applied_sets_aside_the_strays_that_its_maker_saw_and_no_other(world):
    found = ["stray", failed("ch_1")]
    charge = corrected(world, found, found, after=3600, ref=str)
    refused(charge, "A1", 100)
    world.wait(3600)
    for new, state in ([], "done"), ([pending("another")], "needs_human"):
        found[:] = ["stray", *new]
        for act in "not_applied", "probe_again":
            world.act(act)
            world.wait(1)
        assert world.assessments()[1].state == state
    world.act("not_applied")
    world.wait(1)
    found.clear()
    with contextlib.suppress(Refused):
        charge("A1", 100)
    assert len(world.assessments()[1].history.dispatched) == 2


def test_a_resend_whose_effect_failed_accounts_for_the_lost_attempt_with_its_key(world):
    found, answers = [], [(None, []), ("ch_1", [failed("ch_1")]), (None, ["ch_2"])]
    probe = Probe(lambda _: found, authority="authoritative")

    @effect("keyed", identity=["order"], settle=30, key_window="1d", probe=probe, ref=str)
    def charge(order):
        assert current_operation().idempotency_key
        ref, made = answers.pop(0)
        found.extend(made)
        if not ref:
            raise TimeoutError
        return ref

    failing(charge, "A1")
    charge("A1")
    world.wait(60)
    failing(charge, "A1")
    world.wait(3600)
    assert summary(world) == [("verified_not_applied", "done"), ("verified_applied", "done")]


def test_a_repeat_is_done_though_a_stale_answer_once_showed_the_effect_before_it(world):
    found, answers = [], [None, "m2"]
    probe = Probe(lambda _: found, authority="partial")

    @effect("one_shot", identity=["to"], settle=30, probe=probe, ref=str, repeats="allow")
    def send(to):
        if not (ref := answers.pop(0)):
            raise TimeoutError
        return ref

    failing(send, "ann")
    world.wait(3600)
    world.resolve("applied")
    world.wait(3600)
    found[:] = ["m1"]
    send("ann")
    world.wait(5)
    found[:] = ["m2"]
    world.wait(3600)
    assert summary(world) == [("verified_applied", "done")] * 2


def test_one_failed_effect_does_not_account_for_two_lost_attempts(world):
    found = []
    probe = Probe(lambda _: found, authority="authoritative")

    @effect("one_shot", identity=["order"], settle=30, probe=probe, ref=str, max_attempts=5)
    def charge(order, amount):
        raise TimeoutError

    for amount, made, seconds in (1, [], 31), (1, [failed("ch_0")], 3600), (100, ["late"], 3600):
        failing(charge, "A1", amount)
        found += made
        world.wait(seconds)
    assert summary(world)[1] == ("indeterminate", "needs_human")


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        (["stray", pending("ch_1")], "indeterminate"),
        ([pending("stray"), "ch_1"], "verified_applied"),
    ],
)
def test_a_stray_calls_a_person_if_it_or_the_correction_stays_pending(world, found, verdict):
    corrected(world, [], found, after=3600, ref=str)("A1", 100)
    world.wait(3600)
    assert summary(world) == [("indeterminate", "unverified"), (verdict, "needs_human")]


@pytest.mark.parametrize("after", [31, 3600])  # Before and after the first request's last look.
def test_a_stray_may_be_the_corrections_own_lost_attempt(world, after):
    found, answers = [], [None, None, "ch_1"]
    probe = Probe(lambda _: found, authority="authoritative")

    @effect("one_shot", identity=["order"], settle=30, probe=probe, ref=str, max_attempts=5)
    def charge(order, amount):
        if not (ref := answers.pop(0)):
            raise TimeoutError
        found.extend(["stray", failed(ref)])
        return ref

    for amount, seconds in (1, after), (100, 31):
        failing(charge, "A1", amount)
        world.wait(seconds)
    charge("A1", 100)
    world.wait(3600)
    assert summary(world) == [("indeterminate", "unverified"), ("indeterminate", "needs_human")]


def test_a_failed_match_does_not_make_two_repeats_a_duplicate(world):
    made, start = [], world.clock()

    def find(_):
        return [failed("declined"), *made] if world.clock() > start + 4 else []

    probe = Probe(find, authority="authoritative", lag=5)

    @effect("one_shot", identity=["order"], settle=30, repeats="allow", probe=probe)
    def charge(order):
        made.append(f"ch_{len(made)}")

    charge("A1")
    charge("A1")
    world.wait(3600)
    assert summary(world) == [("indeterminate", "unverified")] * 2
