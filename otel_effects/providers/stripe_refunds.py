"""Undoes a Stripe charge or payment intent by refunding all that is left of it."""

from collections.abc import Callable, Iterator
from typing import Any

from otel_effects.contracts.errors import Inconclusive
from otel_effects.contracts.probe import Match
from otel_effects.providers.base import per_operation
from otel_effects.providers.notes import Note, add_note, notes_of
from otel_effects.providers.probing import match_of
from otel_effects.providers.stripe_accounts import options_for, reading
from otel_effects.providers.stripe_objects import kind_of, plain, status_of
from otel_effects.runtime.context import current_operation
from otel_effects.runtime.errors import NotApplied
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.reconcile.undo import REF

_Service = Callable[[Operation], Any]
_REFUNDABLE = "charge", "payment_intent"
_PAGE = 100
# Stripe answers with these before it has moved any money.
_REFUSALS = 400, 401, 403, 404


def refunds_for(service: Any, given: Any) -> _Service | None:
    """The refund service that goes with `service`. None if its objects cannot be refunded."""
    if given is not None:
        return per_operation(given, "list", "client.v1.refunds", what="refunds")
    if kind_of(service) not in _REFUNDABLE:
        return None

    def of_the_same_client(_: Operation) -> Any:
        from stripe import RefundService

        return RefundService(service._requestor)

    return of_the_same_client


class Refunds:
    def __init__(self, payments: _Service, refunds: _Service) -> None:
        self._payments, self._refunds = payments, refunds

    def create(self, operation: Operation, ref: str) -> None:
        from stripe import StripeError

        undo = current_operation()
        if account := self._account_of(operation, ref):
            add_note(undo, account)
        # With the client's retries off, a refusal speaks for the only request that was made.
        options = {"idempotency_key": undo.idempotency_key, "max_network_retries": 0}
        try:
            self._refunds(operation).create(
                params={**_payment(ref), "metadata": undo.metadata},
                options=options_for(account) | options,
            )
        except StripeError as error:
            if error.http_status in _REFUSALS:
                raise NotApplied("Stripe has refused the refund") from error
            raise

    def find(self, undo: Operation) -> Iterator[Match]:
        """A refund cannot be deleted, and the list of one payment's refunds does not lag."""
        params = {**_payment(undo.kept[REF]), "limit": _PAGE}
        page = plain(self._refunds(undo).list(params=params, **reading(notes_of(undo)[-1])))
        if page["has_more"]:
            raise Inconclusive("the payment has more than a page of refunds")
        for refund in page["data"]:
            if match := match_of(undo, refund["id"], refund.get("metadata")):
                yield Match(match.ref, match.request_hash, status_of("refund", refund) or "pending")

    def _account_of(self, operation: Operation, ref: str) -> Note:
        """The operation's attempts may have gone to several accounts, of which one holds `ref`."""
        from stripe import StripeError

        *others, last = notes_of(operation)
        for account in others:
            try:
                self._payments(operation).retrieve(ref, **reading(account))
            except StripeError:
                continue
            return account
        return last


def _payment(ref: str) -> dict[str, str]:
    return {"payment_intent" if ref.startswith("pi_") else "charge": ref}
