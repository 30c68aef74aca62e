"""What Stripe's objects and declines say about an effect, and what its lists leave out."""

import re
from collections.abc import Mapping
from typing import Any

from otel_effects.contracts.paths import dig
from otel_effects.contracts.probe import Status

# For each kind of object: the statuses that are done, and those that have failed for good. Any
# other is pending. A declined intent is pending too, since it can be confirmed again.
_LIFECYCLES = {
    # `requires_capture` is the hold that a manual capture asks for.
    "payment_intent": ({"succeeded", "requires_capture"}, {"canceled"}),
    "setup_intent": ({"succeeded"}, {"canceled"}),
    # A subscription that ends before its first payment is `incomplete_expired`, never `canceled`.
    "subscription": (
        {"active", "trialing", "past_due", "unpaid", "paused", "canceled"},
        {"incomplete_expired"},
    ),
    "refund": ({"succeeded"}, {"failed", "canceled"}),
    "payout": ({"paid"}, {"failed", "canceled"}),
    "topup": ({"succeeded"}, {"failed", "canceled", "reversed"}),
    "invoice": ({"paid"}, {"void"}),
    "checkout.session": ({"complete"}, {"expired"}),
    "treasury.inbound_transfer": ({"succeeded"}, {"failed", "canceled"}),
    "treasury.outbound_payment": ({"posted"}, {"failed", "canceled", "returned"}),
    "treasury.outbound_transfer": ({"posted"}, {"failed", "canceled", "returned"}),
}
_UNDER_WAY = re.compile("pending|processing|requires_.*|awaiting_.*")
# The filters that together list every object, for the kinds whose plain list hides some.
_LISTINGS: dict[str | None, list[dict[str, object]]] = {
    "subscription": [{"status": "all"}],
    "price": [{"active": True}, {"active": False}],
}
_INTENTS = "payment_intent", "setup_intent"
_DECLINED = "requires_payment_method"
# After these, Stripe's docs have the customer come back and complete the same intent.
_AWAITS_CUSTOMER = "authentication_required", "invoice_payment_intent_requires_action"


def plain(found: Any) -> Mapping[str, Any]:
    fields: Mapping[str, Any] = found.to_dict() if hasattr(found, "to_dict") else found
    return fields


def kind_of(service: object) -> str | None:
    """The `object` of what a service creates, such as `checkout.session`. None for a wrapper."""
    for service_class in type(service).__mro__:
        if found := re.fullmatch(r"stripe\.((?:\w+\.)*)_(\w+)_service", service_class.__module__):
            return None if found[2] == "stripe" else found[1] + found[2]
    return None


def listings_of(kind: str | None) -> list[dict[str, object]]:
    return _LISTINGS.get(kind, [{}])


def status_of(kind: str | None, found: Mapping[str, Any]) -> Status | None:
    """None for a cancelled object that does not say whether it had taken effect before."""
    kind, status = kind or found.get("object"), found.get("status")
    if not isinstance(status, str):
        return "done"
    if kind in _LIFECYCLES:
        done, failed = _LIFECYCLES[kind]
        if status in failed:
            return "failed"
        # A Checkout Session is complete before a bank debit is paid.
        return "done" if status in done and found.get("payment_status") != "unpaid" else "pending"
    if status == "canceled":
        return None
    if status == "failed":
        return "failed"
    return "pending" if _UNDER_WAY.fullmatch(status) else "done"


def is_decline(kind: str | None, error: object) -> bool:
    """Whether `error` is a decline after which the caller may try again, as with another card.

    Stripe stores a decline under the key. A 400, 401 or 429 comes before the key is looked up, so
    an earlier request of a hidden retry may still have applied.
    """
    from stripe import CardError

    if not isinstance(error, CardError) or error.code in _AWAITS_CUSTOMER or kind == "invoice":
        return False
    named = (dig(error.json_body, f"error.{name}") for name in _INTENTS)
    intents = [intent for intent in named if isinstance(intent, Mapping)]
    return all(intent.get("status") in (_DECLINED, "canceled") for intent in intents)


def is_declined_intent(found: Mapping[str, Any]) -> bool:
    """Whether an intent is as a decline left it. Any update clears its error."""
    error = found.get("last_payment_error") or found.get("last_setup_error")
    declined = found.get("status") == _DECLINED and isinstance(error, Mapping)
    return declined and dig(error, "code") not in _AWAITS_CUSTOMER
