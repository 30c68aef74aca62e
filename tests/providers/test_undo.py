"""The ready contracts' `compensate`, judged by what the provider holds afterwards."""

import pytest

from otel_effects.contracts.registry import MARK
from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ActKind
from otel_effects.ledger.acts import Signature, record_act
from otel_effects.providers import StripeContract
from tests.providers.rigs.steps import DUPLICATE, FOUND, VOUCHED, settled
from tests.providers.rigs.stripe import GOOD_CARD
from tests.providers.rigs.wire import answer
from tests.support.cli import cli


def on(*names):
    return pytest.mark.parametrize("rig", names, indirect=True)


def act(world, kind, *refs):
    signature = Signature(by="on-call", confirmed=True)
    record_act(
        world.engine.ledger, world.records()[0].subject.id, Choice(kind, refs=refs), signature
    )


def undo_the_last(world, rig, *faults):
    """Returns the ref, and the assessments of the operation and of its undo a minute later."""
    ref = world.assessments()[0].history.done_refs[-1]
    rig.faults += faults
    act(world, ActKind.UNDO, ref)
    world.wait(60)
    return ref, *world.assessments()


def duplicate(world, rig, **options):
    rig.faults.append("apply_twice")
    write = rig.tool(**options)
    getattr(write, MARK).from_factory = False  # As a tool at the top of its module is.
    write("one")
    assert settled(world) == DUPLICATE


def refunds(rig):
    return rig.direct.v1.refunds.list().data


def still_in_place(rig):
    if hasattr(rig, "issues"):
        return [str(issue["number"]) for issue in rig.issues if issue["state"] == "open"]
    if hasattr(rig, "messages"):
        return [message["ts"] for message in rig.messages]
    refunded = [refund.charge for refund in refunds(rig)]
    assert len(refunded) == len(set(refunded))  # localstripe would refund a charge twice.
    return [charge["id"] for charge in rig.charges() if charge["id"] not in refunded]


@on("stripe", "slack", "github")
@pytest.mark.parametrize("fault", [None, "lose_response"])
def test_the_surplus_effect_is_undone_once_and_verified(world, rig, fault):
    duplicate(world, rig, **VOUCHED)
    ref, first, undo = undo_the_last(world, rig, fault)
    assert still_in_place(rig) == [kept for kept in first.history.refs if kept != ref]
    assert (first.ruling, (undo.verdict, undo.reason), len(rig.writes)) == ("closed", FOUND, 2)


@on("stripe", "slack", "github")
def test_a_refusal_leaves_the_operation_to_a_person_and_is_not_repeated(world, rig):
    duplicate(world, rig)
    error = "cant_delete_message" if hasattr(rig, "messages") else {"code": "charge_disputed"}
    _, _, undo = undo_the_last(world, rig, answer({"ok": False, "error": error}, 403))
    world.wait(3600)
    assert (undo.reason, world.assessments()[0].state) == ("refused", "needs_human")
    assert (len(still_in_place(rig)), len(rig.writes)) == (2, 2)


@on("stripe", "slack", "github")
def test_an_undo_that_never_arrived_is_not_taken_for_done(world, rig):
    duplicate(world, rig)
    _, first, undo = undo_the_last(world, rig, "drop_request")
    assert (first.ruling, undo.verdict, len(still_in_place(rig))) == (None, "indeterminate", 2)


@on("stripe")
def test_with_a_settle_a_refund_that_never_arrived_is_sent_again_with_its_key(world, rig):
    duplicate(world, rig, settle="10s")
    _, first, _ = undo_the_last(world, rig, "drop_request")
    charge, dropped, sent = (request.headers["Idempotency-Key"] for request in rig.writes)
    assert (first.ruling, len(refunds(rig))) == ("closed", 1)
    assert charge != dropped == sent
    assert refunds(rig)[0].metadata["effect_operation_id"] == world.records()[1].subject.id


@on("stripe")
def test_the_clients_own_retries_do_not_repeat_a_refund(world, rig):
    rig.client = rig.connect(rig.url, retries=2)
    duplicate(world, rig)
    _, first, _ = undo_the_last(world, rig, "lose_response")
    assert (first.ruling, len(rig.writes), len(refunds(rig))) == ("closed", 2, 1)


@on("stripe")
def test_a_payment_intent_is_refunded_through_the_service_that_is_given(world, rig):
    card = {"number": GOOD_CARD, "exp_month": 12, "exp_year": 2099, "cvc": "123"}
    method = rig.direct.v1.payment_methods.create(params={"type": "card", "card": card})
    v1 = rig.client.v1
    payments = StripeContract(lambda _: v1.payment_intents, refunds=v1.refunds, identity="all")
    params = {"amount": 5, "currency": "eur", "payment_method": method.id, "confirm": True}
    paid = payments(lambda: v1.payment_intents.create(**payments.stamp(params)))()
    assert settled(world) == FOUND
    _, first, _ = undo_the_last(world, rig, "lose_response")
    assert (first.ruling, [r.payment_intent for r in refunds(rig)]) == ("closed", [paid.id])


@on("stripe_accounts")
def test_a_refund_goes_to_the_account_of_the_call_and_counts_once_it_has_succeeded(world, rig):
    rig.tool()("one", stripe_account="acct_1")
    assert settled(world) == FOUND
    rig.coming = {"status": "pending"}
    _, first, undo = undo_the_last(world, rig)
    payment, refund = rig.objects
    assert (first.ruling, undo.reason) == (None, "effect_pending")
    assert (refund["object"], refund["account"]) == ("refund", payment["account"])
    refund["status"] = "succeeded"
    world.wait(300)
    assert (world.assessments()[0].ruling, len(rig.objects)) == ("closed", 2)


@on("stripe_accounts")
def test_only_payments_are_refunded_and_the_users_own_undo_replaces_ours(rig):
    v1 = rig.client.v1
    assert "compensate" not in StripeContract(v1.payouts).options
    for own in (None, print):
        options = StripeContract(v1.charges, compensate=own).options
        assert (options["compensate"], options["compensation_probe"]) == (own, None)


@on("github")
def test_an_issue_without_the_marker_is_left_open(world, rig):
    duplicate(world, rig)
    rig.issues[-1]["body"] = "Somebody else's."
    _, first, undo = undo_the_last(world, rig)
    assert (first.ruling, undo.reason, still_in_place(rig)) == (None, "refused", ["1", "2"])


@on("slack")
def test_a_deleted_message_counts_neither_as_a_false_success_nor_against_the_probe(world, rig):
    rig.reads_fail = True  # So no probe has seen the message by the time that it is deleted.
    rig.tool(**VOUCHED)("one")
    assert undo_the_last(world, rig)[1].ruling == "closed"
    rig.reads_fail = False
    act(world, ActKind.WITHDRAW)
    act(world, ActKind.PROBE_AGAIN)
    world.wait(60)
    first = world.assessments()[0]
    assert (rig.held(), first.history.readings[-1].matches) == ([], 0)
    assert (first.verdict, first.retryable) == ("indeterminate", False)
    probes = cli("probes", "list", "--json", "--store", world.url).objects
    assert not any(probe["missed"] or probe["suspect"] for probe in probes)
