import asyncio
import os
import subprocess
import sys

import pytest

from otel_effects import Match, NotApplied, Probe, current_operation, effect, run
from otel_effects.contracts.errors import ContractError
from otel_effects.core.decisions import objection_to, refs_on_offer
from otel_effects.core.evidence import ActKind
from otel_effects.ledger.acts import NeedsConfirming, NotResolved, in_ledger
from otel_effects.runtime.engine import using
from tests.support.cli import cli
from tests.support.launcher import ROOT
from tests.support.world import eventually, refused


class Refunds:
    """With `hides`, the provider's list of charges leaves out those that are refunded."""

    def __init__(self, provider, *, hides=False):
        self.made, self.faults, self._provider, self._hides = [], [], provider, hides

    def refund(self, op, ref):
        if (fault := self.faults.pop(0) if self.faults else None) == "reject":
            raise NotApplied
        if fault not in ("drop", "lie"):
            self.made.append((op.kept["order"], ref, current_operation().id))
            self._provider.effects = [
                e for e in self._provider.effects if e["id"] != ref or not self._hides
            ]
        if fault in ("drop", "lose"):
            raise TimeoutError

    def find(self, op):
        return [
            f"re_{ref}"
            for _, ref, undo in self.made
            if (undo, ref) == (op.id, op.kept["undone_ref"])
        ]

    @property
    def refs(self):
        return [ref for _, ref, _ in self.made]


def charge_twice(world, provider, refunds, *, probed=True, **options):
    probe = Probe(refunds.find, authority="authoritative") if probed else None
    options = {"compensate": refunds.refund, "compensation_probe": probe} | options
    charge = provider.tool(keep=["order"], scope="service", **options)
    charge("A1")
    provider.effects.append(provider.effects[0] | {"id": "ch_2"})
    world.wait(3600)
    return charge


def statuses(world):
    return [(so_far.verdict, so_far.state) for so_far in world.assessments()]


def offer(world):
    """Why the first operation cannot be undone, or else the refs that can be picked."""
    record = world.records()[0]
    with world.store.read() as transaction:
        own = in_ledger(transaction, record, world.clock())
    return objection_to(ActKind.UNDO, own.assessment, own, world.clock()) or refs_on_offer(own)


@pytest.fixture
def refunds(provider):
    return Refunds(provider)


@pytest.mark.parametrize("fault", [None, "lose", "drop"])
def test_the_surplus_is_refunded_once_and_the_duplicate_is_closed(world, provider, refunds, fault):
    with run("chat", tenant="acme") as chat:
        charge = charge_twice(world, provider, refunds)
        assert not refunds.made  # Nothing is undone without a person.
        refunds.faults = [fault]
        world.act("undo", refs=["ch_2"])
        assert world.only.state == "waiting"
        world.wait(3600)
        assert refused(charge, "A1").error == "closed"
    first, undo = world.records()
    assert refunds.made == [("A1", "ch_2", undo.subject.id)]
    assert statuses(world) == [("duplicate_effect", "done"), ("verified_applied", "done")]
    assert (undo.subject.tool, undo.tenant, chat.health()) == ("charge.undo", "acme", "healthy")
    for one, other in zip(world.assessments(), (undo, first), strict=True):
        assert [link.operation_id for link in one.history.undo_links] == [other.subject.id]


def test_with_no_probe_of_its_own_it_is_verified_by_the_refs_absence(world, provider):
    refunds = Refunds(provider, hides=True)
    charge_twice(world, provider, refunds, probed=False)
    refunds.faults = ["lose"]
    world.act("undo", refs=["ch_2"])
    world.wait(60)
    assert statuses(world) == [("duplicate_effect", "done"), ("verified_applied", "done")]


@pytest.mark.parametrize(
    ("fault", "probed", "verdict"),
    [("lose", False, "indeterminate"), ("lie", True, "false_success")],
)
def test_an_undo_that_is_not_known_to_be_through_goes_to_a_person(
    world, provider, refunds, fault, probed, verdict
):
    charge_twice(world, provider, refunds, probed=probed)
    refunds.faults = [fault]
    world.act("undo", refs=["ch_2"])
    world.wait(3600)
    assert statuses(world) == [("duplicate_effect", "needs_human"), (verdict, "needs_human")]
    assert refunds.refs == ["ch_2"] * (fault == "lose")
    world.act("applied" if fault == "lose" else "not_applied", place=1)
    world.wait(120)
    assert (refunds.refs, world.assessments()[0].ruling) == (["ch_2"], "closed")


def test_a_refund_that_is_turned_down_is_tried_again_only_if_a_person_asks(
    world, provider, refunds
):
    charge_twice(world, provider, refunds)
    refunds.faults = ["reject"]
    world.act("undo", refs=["ch_2"])
    world.wait(3600)
    assert (refunds.refs, world.assessments()[0].state) == ([], "needs_human")
    assert offer(world) == ["ch_2"]
    world.act("undo", refs=["ch_2"], place=0)
    world.wait(60)
    assert (refunds.refs, world.assessments()[0].ruling) == (["ch_2"], "closed")


def test_a_refund_that_fails_later_is_sent_again_only_after_a_ruling(world, provider, refunds):
    def find(undo):
        made = range(len(refunds.made))
        return [Match(f"re_{n}", status="done" if n else "failed") for n in made]

    probe = Probe(find, authority="authoritative")
    charge_twice(world, provider, refunds, compensation_probe=probe)
    world.act("undo", refs=["ch_2"])
    world.wait(3600)
    assert (refunds.refs, world.assessments()[0].state) == (["ch_2"], "needs_human")
    with pytest.raises(NotResolved, match="resolve that operation"):
        world.act("undo", refs=["ch_2"], place=0)
    world.act("not_applied", place=1)
    world.wait(3600)
    assert statuses(world) == [("duplicate_effect", "done"), ("verified_applied", "done")]
    assert refunds.refs == ["ch_2", "ch_2"]


@pytest.mark.parametrize(("ruling", "way"), [(None, "resolve that"), ("closed", "withdraw that")])
def test_an_undo_that_would_send_nothing_is_refused(world, provider, refunds, ruling, way):
    charge_twice(world, provider, refunds, probed=False)
    refunds.faults = ["drop"]
    world.act("undo", refs=["ch_2"])
    world.wait(3600)
    if ruling:
        world.act(ruling, place=1)
    with pytest.raises(NotResolved, match=f"{world.records()[1].subject.id}.*{way}") as refusal:
        world.act("undo", refs=["ch_2"], place=0)
    assert offer(world) == str(refusal.value)
    world.act("closed", place=0)
    world.act("withdraw", place=0)
    assert offer(world) == ["ch_1"]


def test_an_undo_that_is_through_is_never_shown_as_withdrawn(world, provider, refunds):
    def undos():
        exported = cli("ops", "export", "--store", world.url, "--tool", "charge").objects[0]
        acts = (record for record in exported["evidence"] if record.get("act") == "undo")
        return [(act["description"].rpartition("; ")[2], act["withdrawn"]) for act in acts]

    charge_twice(world, provider, refunds)
    world.act("undo", refs=["ch_1"])
    world.act("withdraw")
    world.act("undo", refs=["ch_2"])
    world.wait(60)
    assert undos() == [("no longer in force", True), ("carried out", False)]
    world.act("withdraw", place=0)
    assert undos() == [("no longer in force", True), ("carried out", False)]


def test_an_undo_cannot_be_allowed_again(world, provider, refunds):
    charge_twice(world, provider, refunds)
    refunds.faults = ["reject"]
    world.act("undo", refs=["ch_2"])
    world.wait(3600)
    with pytest.raises(NotResolved, match="is an undo"):
        world.act("allow_again", place=1)


def test_an_undo_that_a_person_rules_applied_is_through(world, provider, refunds):
    twice = Probe(lambda undo: ["re_1", "re_2"], authority="authoritative")
    charge_twice(world, provider, refunds, compensate=lambda *_: 1 / 0, compensation_probe=twice)
    world.act("undo", refs=["ch_2"])
    world.wait(3600)
    world.act("applied", place=1)
    world.wait(120)
    assert world.assessments()[0].ruling == "closed"


def test_an_undo_after_a_mistaken_ruling_returns_to_the_queue(world, provider, refunds):
    charge_twice(world, provider, refunds)
    world.act("not_applied")
    world.act("probe_again")
    world.reconcile()
    world.act("undo", refs=["ch_2"])
    world.skip(3600)
    assert world.only.state == "needs_human"


def test_a_tool_that_may_be_another_accounts_undoes_nothing(world, provider, refunds):
    charge_twice(world, provider, refunds)
    world.act("undo", refs=["ch_2"])
    with world.another_process() as other, using(other.engine):
        other.skip(3600)
        other.reconcile()
    assert not refunds.made
    world.wait(60)
    assert refunds.refs == ["ch_2"]


def test_every_warning_is_shown_before_an_undo(world, provider, refunds):
    charge_twice(world, provider, refunds, probed=False, compensate=None)
    with pytest.raises(NeedsConfirming, match=r"no `compensate`.*every effect"):
        world.act("undo", refs=["ch_1", "ch_2"], confirmed=False)


def test_two_people_make_one_refund(world, provider, refunds):
    charge_twice(world, provider, refunds)
    world.act("undo", refs=["ch_2"])
    for ref in ("ch_1", "ch_2"):
        with pytest.raises(NotResolved, match="has asked to undo ch_2 already"):
            world.act("undo", refs=[ref])
    world.wait(60)
    with pytest.raises(NotResolved, match="resolved as closed"):
        world.act("undo", refs=["ch_1"], place=0)
    world.act("withdraw", place=0)
    with pytest.raises(NeedsConfirming, match="every effect"):
        world.act("undo", refs=["ch_1"], place=0, confirmed=False)
    world.act("undo", refs=["ch_2"], place=0)
    world.wait(60)
    assert refunds.refs == ["ch_2"]


def test_it_can_be_withdrawn_only_until_it_has_begun(world, provider, refunds):
    charge_twice(world, provider, refunds)
    world.act("undo", refs=["ch_2"])
    world.act("withdraw")
    world.wait(60)
    assert statuses(world) == [("duplicate_effect", "needs_human")]
    refunds.faults = ["drop"]
    world.act("undo", refs=["ch_2"])
    world.reconcile()
    with pytest.raises(NotResolved, match="has begun"):
        world.act("withdraw", place=0)
    world.act("closed", place=0)
    world.wait(3600)
    assert not refunds.made


def test_only_a_ref_that_the_ledger_holds_can_be_picked(world, provider, refunds):
    charge_twice(world, provider, refunds)
    with pytest.raises(NotResolved, match="ch_1, ch_2"):
        world.act("undo", refs=["ch_3"])


def test_an_async_compensate(world, provider, refunds):
    async def refund(op, ref):
        await asyncio.sleep(0)
        refunds.refund(op, ref)

    charge_twice(world, provider, refunds, compensate=refund)
    world.act("undo", refs=["ch_1"])
    world.wait(60)
    assert statuses(world)[1] == ("verified_applied", "done")


def test_a_process_that_is_exiting_begins_no_undo(world, provider, refunds):
    charge_twice(world, provider, refunds)
    world.act("undo", refs=["ch_2"])
    world.engine.prober.undoer.is_stopping = True
    world.reconcile()
    assert not refunds.made


def test_options_that_make_no_sense_are_refused():
    with pytest.raises(ContractError, match="no effect to undo"):
        effect("read", compensate=print)(lambda: None)
    probe = Probe(print, authority="partial")
    with pytest.raises(ContractError, match="compensation_probe"):
        effect("upsert", identity="all", compensation_probe=probe)(lambda: None)


SHOP = """
import os, pathlib, signal
from otel_effects import Probe, current_operation, effect

refunds = pathlib.Path("refunds")

def refund(op, ref):
    is_first = not pathlib.Path("killed").exists()
    pathlib.Path("killed").touch()
    if is_first and os.environ["KILL"] == "before":
        os.kill(os.getpid(), signal.SIGKILL)
    with refunds.open("a") as file:
        file.write(f"{ref} {current_operation().id}\\n")
    if is_first:
        os.kill(os.getpid(), signal.SIGKILL)

def find_refund(op):
    return ["re_1"] if refunds.exists() and op.id in refunds.read_text() else []

@effect(
    "one_shot", identity=["order"], scope="service", settle=0.1, compensate=refund,
    probe=Probe(lambda op: ["ch_1", "ch_2"], authority="authoritative"),
    compensation_probe=Probe(find_refund, authority="authoritative"),
)
def charge(order): ...
"""


@pytest.mark.slow
@pytest.mark.parametrize("kill", ["before", "after"])
def test_a_kill_in_the_middle_makes_one_refund(store_url, tmp_path, monkeypatch, kill):
    (tmp_path / "shop.py").write_text(SHOP)
    monkeypatch.setenv("OTEL_EFFECTS_STORE", store_url)
    env = os.environ | {"KILL": kill, "OTEL_EFFECTS_LEASE": "1s", "PYTHONPATH": str(ROOT)}
    options = {"env": env, "cwd": tmp_path, "stderr": subprocess.DEVNULL}
    reconcile = [sys.executable, "-m", "otel_effects", "reconcile", "--app", "shop"]
    subprocess.run([sys.executable, "-c", "import shop; shop.charge('A1')"], check=True, **options)
    subprocess.run([*reconcile, "--once"], stdout=subprocess.DEVNULL, **options)
    (duplicate,) = cli("ops", "list", "--json").objects
    cli("ops", "undo", duplicate["operation_id"], "--ref", "ch_2", "--by", "on-call")
    assert subprocess.run(reconcile, **options).returncode == -9

    def ends():
        return {(op["verdict"], op["state"]) for op in cli("ops", "list", "--json").objects}

    with (
        subprocess.Popen(reconcile, **options) as one,
        subprocess.Popen(reconcile, **options) as two,
    ):
        try:
            eventually(
                lambda: ends() == {("duplicate_effect", "done"), ("verified_applied", "done")}
            )
        finally:
            one.kill()
            two.kill()
    assert [line.split()[0] for line in (tmp_path / "refunds").read_text().splitlines()] == ["ch_2"]
