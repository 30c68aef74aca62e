import contextlib

import pytest

from otel_effects import Match, Probe, run
from otel_effects.core.decisions import Choice, evidence_version
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.core.explain import timeline
from otel_effects.ledger.acts import (
    AlreadyRecorded,
    EvidenceChanged,
    NeedsConfirming,
    NotResolved,
    Signature,
    record_act,
    record_acts,
)
from tests.support.world import refused


@pytest.fixture(autouse=True)
def in_a_run(world):
    with run("chat"):
        yield


def lose(provider, call, fault, *arguments):
    provider.fail(fault)
    with contextlib.suppress(TimeoutError):
        call("A1", *arguments)


def status(world, place=0):
    so_far = world.assessments()[place]
    return so_far.verdict, so_far.state


@pytest.fixture
def unknown(world, provider):
    """A tool with no probe, whose call has had no effect and is with a person."""
    lose(provider, charge := provider.tool(probe=None), "drop")
    world.wait(3600)
    return charge


@pytest.fixture
def duplicate(world, provider):
    (charge := provider.tool())("A1")
    provider.effects.append(provider.effects[0] | {"id": "ch_2"})
    world.wait(3600)
    return charge


@pytest.mark.parametrize("ruling", list(ResolutionKind))
def test_a_withdrawn_ruling_leaves_the_verdict_to_the_evidence(world, unknown, ruling):
    world.act(ruling)
    world.act("withdraw")
    assert status(world) == ("indeterminate", "needs_human")
    assert refused(unknown, "A1").error == "needs_approval"
    assert [entry.detail for entry in timeline(world.only.history)][1:3] == [
        f"{ruling} by on-call; no longer in force",
        "withdrawn by on-call",
    ]
    with pytest.raises(NotResolved, match="no ruling"):
        world.act("withdraw")


@pytest.mark.parametrize("second", ["closed", "applied"])
def test_a_second_ruling_does_not_hide_a_duplicate_behind_a_mistaken_one(world, duplicate, second):
    world.act("not_applied")
    world.act(second)
    assert (*status(world), world.only.history.refs) == (
        "duplicate_effect",
        "done",
        ["ch_1", "ch_2"],
    )
    world.act("withdraw")
    assert status(world) == ("duplicate_effect", "needs_human")
    assert refused(duplicate, "A1").error == "needs_approval"


def test_closing_keeps_an_absence_that_nothing_contradicts(world, unknown):
    world.act("not_applied")
    world.act("closed")
    assert status(world) == ("verified_not_applied", "done")
    world.act("withdraw")
    assert refused(unknown, "A1").error == "needs_approval"


def test_a_ruling_that_a_retry_relied_on_stays_and_the_operation_opens_again(world, unknown):
    world.act("not_applied")
    unknown("A1")
    world.act("withdraw")
    assert (*world.verdict, world.only.state) == ("indeterminate", "acknowledged", "needs_human")
    assert "may exist twice" in refused(unknown, "A1").message
    world.act("closed")
    assert world.only.state == "done"


@pytest.mark.parametrize("ruling", ["applied", "not_applied"])
def test_a_ruling_against_the_probe_must_be_confirmed(world, duplicate, ruling):
    with pytest.raises(NeedsConfirming, match="2 effect"):
        world.act(ruling, confirmed=False)
    world.act("closed", confirmed=False)


def test_ruling_out_a_reported_success_must_be_confirmed(world, provider):
    provider.tool(probe=None)("A1")
    world.wait(3600)
    with pytest.raises(NeedsConfirming, match="the tool has reported an effect"):
        world.act("not_applied", confirmed=False)
    world.act("applied", confirmed=False)


def test_ruling_out_a_pending_effect_must_be_confirmed(world, provider):
    pending = Probe(lambda _: [Match("ch_1", status="pending")], authority="authoritative")
    lose(provider, provider.tool(probe=pending), "lose")
    world.wait(3600)
    with pytest.raises(NeedsConfirming, match="pending or partial"):
        world.act("not_applied", confirmed=False)


def test_applied_against_a_proof_of_absence_must_be_confirmed(world, provider):
    provider.tool()("A1")
    provider.effects.clear()
    world.wait(3600)
    assert world.only.verdict == "false_success"
    with pytest.raises(NeedsConfirming, match="proved that there is no effect"):
        world.act("applied", confirmed=False)
    world.act("not_applied", confirmed=False)


def test_probing_again_looks_once_after_the_deadline(world, provider):
    lose(provider, provider.tool(probe=Probe(provider.find, authority="partial")), "drop")
    world.wait(3600)
    before = provider.lookups
    world.act("probe_again")
    world.wait(3600)
    assert (provider.lookups - before, world.only.state) == (1, "needs_human")
    provider.effects.append({"id": "late", "operation": world.records()[0].subject.id})
    world.act("probe_again")
    world.reconcile()
    assert status(world) == ("verified_applied", "done")


def test_probing_again_finds_what_a_mistaken_ruling_has_set_aside(world, provider):
    (charge := provider.tool())("A1")
    world.wait(3600)
    world.act("not_applied")
    world.act("probe_again")
    world.reconcile()
    assert refused(charge, "A1").error == "already_applied"


def test_a_probe_that_was_asked_for_ends_with_the_operation(world, duplicate, provider):
    before = provider.lookups
    world.act("probe_again")
    world.act("closed")
    world.wait(60)
    assert provider.lookups == before
    with pytest.raises(NotResolved, match="closed"):
        world.act("probe_again")


def test_probing_again_needs_a_probe(world, unknown):
    with pytest.raises(NotResolved, match="no probe"):
        world.act("probe_again")


@pytest.mark.parametrize("tool_class", ["one_shot", "keyed"])
def test_allowing_again_lets_one_new_operation_out(world, provider, tool_class):
    (charge := provider.tool(tool_class))("A1")
    world.act("allow_again")
    assert charge("A1")["id"] == "ch_2"
    assert refused(charge, "A1").ref == "ch_2"
    world.wait(60)
    assert [status(world, place) for place in (0, 1)] == [("verified_applied", "done")] * 2
    with pytest.raises(NotResolved, match="has come after it"):
        world.act("allow_again", place=0)


def test_only_the_latest_of_unlinked_operations_can_be_allowed_again(world, provider):
    charge = provider.tool(probe=None, repeats="1h")
    for _ in range(3):
        world.wait(7200)
        charge("A1")
    assert not any(so_far.history.links for so_far in world.assessments())
    latest = world.records()[2].subject.id
    for place in (0, 1):
        with pytest.raises(NotResolved, match=f"operation {latest} has come after it"):
            world.act("allow_again", place=place)
    refused(charge, "A1")
    world.act("allow_again", place=2)
    charge("A1")
    assert len(provider.effects) == 4


def test_no_act_unlocks_a_write_while_an_attempt_runs(world, provider):
    objections = []

    def write(*arguments):
        for kind in ("allow_again", "approve", "not_applied"):
            with pytest.raises(NotResolved) as raised:
                world.act(kind)
            objections.append("still running" in str(raised.value))
        return {"id": "ch_1"}

    provider.write = write
    provider.tool()("A1")
    assert objections == [True] * 3


def test_an_approval_is_for_one_dispatch_of_one_request(world, unknown, provider):
    refused(unknown, "A1", 7)
    reworded = world.only.history.refusals[0].request_hash
    with pytest.raises(NotResolved, match=f"name one of the requests.*{reworded[:8]}"):
        world.act("approve")
    world.act("approve", request=reworded)
    assert status(world) == ("indeterminate", "waiting")
    assert refused(unknown, "A1", 100).error == "needs_approval"
    lose(provider, unknown, "lose", 7)
    assert refused(unknown, "A1", 7).error == "request_changed"
    assert ([effect["amount"] for effect in provider.effects], world.only.verdict) == (
        [7],
        "indeterminate",
    )


def test_an_approval_gets_an_irreversible_write_done(world, provider):
    lose(provider, charge := provider.tool(irreversible=True), "drop")
    world.wait(60)
    assert refused(charge, "A1").error == "needs_approval"
    world.act("approve", request=world.only.history.live[0].request_hash[:8].upper())
    charge("A1")
    world.wait(60)
    assert status(world) == ("verified_applied", "done")


def test_an_approval_lapses_when_the_effect_shows(world, provider):
    provider.lookup_down = True
    lose(provider, charge := provider.tool(), "lose")
    world.act("approve")
    provider.lookup_down = False
    assert refused(charge, "A1").error == "already_applied"
    with pytest.raises(NotResolved, match="allow it again"):
        world.act("approve")


def test_an_approval_that_nobody_uses_goes_back_to_a_person(world, unknown):
    world.act("approve")
    world.wait(3600)
    assert world.only.state == "needs_human"
    assert unknown("A1")["id"] == "ch_1"


@pytest.mark.parametrize("allowed", ["approve", "allow_again"])
@pytest.mark.parametrize("then", ["withdraw", "closed", "applied"])
def test_what_is_allowed_and_not_used_can_be_taken_back(world, unknown, provider, allowed, then):
    world.act(allowed)
    world.act(then)
    refused(unknown, "A1")
    assert not provider.effects


def test_a_form_counts_once_and_never_over_a_colleagues_ruling(world, unknown):
    seen = evidence_version(world.only.history)
    world.act("not_applied", version=seen, form_id="mine")
    world.act("withdraw")
    with pytest.raises(AlreadyRecorded):
        world.act("not_applied", form_id="mine")
    with pytest.raises(EvidenceChanged):
        world.act("not_applied", version=seen, form_id="another")


def test_an_act_on_many_skips_those_whose_evidence_has_changed(world, provider):
    charge = provider.tool(probe=None)
    for order in "abc":
        charge(order)
    seen = {
        record.subject.id: evidence_version(so_far.history)
        for record, so_far in zip(world.records(), world.assessments(), strict=True)
    }
    changed = world.act("closed", place=1)[0].subject.id
    ledger, signature = world.engine.ledger, Signature(by="on-call")
    outcomes = dict(record_acts(ledger, seen, Choice(ResolutionKind.APPLIED), signature))
    assert [name for name, objection in outcomes.items() if objection] == [changed]
    assert [so_far.ruling for so_far in world.assessments()] == ["applied", "closed", "applied"]
    with pytest.raises(NotResolved, match="only resolving and probing"):
        record_acts(ledger, seen, Choice(ActKind.APPROVE), signature)


@pytest.mark.parametrize(
    "text", ["👩\u200d🚒", "می\u200cگویم", "on\u00a0call", "当番\u3000係", "\U0001faff", "<b>&'"]
)
def test_names_and_notes_may_be_in_any_script(world, unknown, text):
    signature = Signature(by=text, note=f"{text}\r\n" * 400)
    operation_id = world.records()[0].subject.id
    record_act(world.engine.ledger, operation_id, Choice(ResolutionKind.CLOSED), signature)
    (ruling,) = world.only.history.resolutions
    assert (ruling.by, ruling.note) == (text, "\n".join([text] * 400))


@pytest.mark.parametrize(
    ("by", "note"),
    [(" ", None), ("a\nb", None), ("a\u202e", None), ("a", "\x00"), ("a", "x" * 4097)],
)
def test_what_is_not_text_is_refused(by, note):
    with pytest.raises(NotResolved):
        Signature(by=by, note=note).checked()
