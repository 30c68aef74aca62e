"""An object created through Stripe's v1 API."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from otel_effects.contracts.durations import Duration
from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.contracts.probe import Match, Status
from otel_effects.contracts.results import ResultView
from otel_effects.contracts.template import arguments_of, templates_of
from otel_effects.core.evidence import Transport
from otel_effects.providers.base import Authority, ReadyContract, per_operation, probe_of
from otel_effects.providers.notes import add_note, notes_of
from otel_effects.providers.probing import (
    OPERATION_ID,
    earliest,
    history_of,
    marked_id,
    match_of,
    pages,
)
from otel_effects.providers.stripe_accounts import account_in, has_key_of, reading
from otel_effects.providers.stripe_objects import (
    is_decline,
    is_declined_intent,
    kind_of,
    listings_of,
    plain,
    status_of,
)
from otel_effects.providers.stripe_refunds import Refunds, refunds_for
from otel_effects.runtime.context import current_operation
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.reconcile.reports import report
from otel_effects.telemetry.diagnostics import contained

_Result = TypeVar("_Result")
_PAGE = 100
# After this event a Checkout Session looks the same as one whose payment is still under way.
_CHECKOUT_FAILED = "checkout.session.async_payment_failed"


class StripeContract(ReadyContract):
    """A `keyed` write, found again by its metadata.

    The contract sets no `settle`, since Stripe may finish the work of a 500 at any later time.

    Args:
        service: The service that the tool creates with, such as `client.v1.payment_intents`, or a
            function of the operation that returns the service.
        where: Filters that shorten the list, such as `{"customer": "{customer_id}"}`.
        search: Use the search index, which lags, in place of the list.
        authority: `authoritative` vouches that nobody deletes the object or edits its metadata.
        lag: How stale the read may be.
        refunds: `client.v1.refunds`, or a function that returns it, for undoing a payment. It is
            needed only if `service` is a function or a wrapper.
        options: Any option of `effect`. With `pending=False` an object is done once it exists, for
            a tool that leaves the payment to the customer.
    """

    def __init__(
        self,
        service: Any,
        /,
        *,
        where: Mapping[str, str] | None = None,
        search: bool = False,
        authority: Authority = "partial",
        lag: Duration = 0,
        refunds: Any = None,
        **options: Any,
    ) -> None:
        self._service = per_operation(
            service, "list", "a service of a StripeClient, such as client.v1.payment_intents"
        )
        self._kind = kind_of(service)
        self._awaits_payment = options.get("pending") is not False
        self._where = templates_of("where", where or None)
        self._objects = self._search if search else self._list
        probe = probe_of(self._find, authority, lag)
        probe._doubts_rejections = True  # A declined intent can still be paid.
        if search and (where or probe.authority == "authoritative"):
            raise ContractError(
                "search: takes no `where`, and is never authoritative because its index lags"
            )
        defaults = {
            "key_window": "24h",
            "probe": probe,
            "keep": arguments_of(self._where.values()),
            "ref": self._ref,
            "rejected": partial(is_decline, self._kind),
        }
        if refund_service := refunds_for(service, refunds):
            undo = Refunds(self._service, refund_service)
            defaults["compensate"] = undo.create
            defaults["compensation_probe"] = probe_of(undo.find, "authoritative", lag)
        super().__init__("keyed", defaults, options, self._recover)

    def stamp(
        self, params: Mapping[str, Any], options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The keyword arguments for `create`, with the operation's metadata and key added.

        If `options` choose an account, the probe will look there.
        """
        operation, options = current_operation(), dict(options or {})
        if not options.get("idempotency_key"):
            options["idempotency_key"] = operation.idempotency_key
        if account := account_in(options):
            add_note(operation, account)
        metadata = {**(params.get("metadata") or {}), **operation.metadata}
        return {"params": {**params, "metadata": metadata}, "options": options}

    def receipt(self, created: _Result, /) -> _Result:
        """Return what `create` returned, having noted whether Stripe replayed it."""
        with contained("reading Stripe's replay header"):
            self._note_replay(created)
        return created

    def report(self, event: Any, event_type: str | Collection[str]) -> bool:
        """Record the status in a webhook's event, if it is about an operation's object.

        `event_type` is the type, or the types, to record. It must be given because Stripe copies
        metadata to related objects, which would pass for duplicates.
        """
        event = plain(event)
        if event.get("type") not in ([event_type] if isinstance(event_type, str) else event_type):
            return False
        found = plain(event["data"]["object"])
        operation_id = marked_id(found.get("metadata"))
        status = "failed" if event["type"] == _CHECKOUT_FAILED else self._status(self._kind, found)
        if operation_id is None or status is None:
            return False
        report(operation_id, found["id"], status)
        return True

    def _status(self, kind: str | None, found: Mapping[str, Any]) -> Status | None:
        status = status_of(kind, found)
        return "done" if status == "pending" and not self._awaits_payment else status

    def _ref(self, result: Any) -> Match | None:
        """The id of a stamped Stripe object. Any other id would be counted as a second effect."""
        is_stripes = type(result).__module__.partition(".")[0] == "stripe"
        view = ResultView(plain(result) if is_stripes else result)
        found = {name: view.at(name) for name in ("id", "object", "status", "payment_status")}
        stamped = isinstance(found["object"], str) and marked_id(view.at("metadata"))
        if not (stamped and isinstance(found["id"], str)):
            return None
        return Match(found["id"], status=self._status(self._kind, found) or "pending")

    def _note_replay(self, created: Any) -> None:
        operation, found = current_operation(), plain(created)
        headers = {name.lower(): value for name, value in created.last_response.headers.items()}
        match = match_of(operation, found["id"], found.get("metadata"))
        replayed = headers.get("idempotent-replayed") == "true"
        if replayed and match and match.request_hash and self._status(self._kind, found) == "done":
            operation.replayed(match.request_hash)

    def _find(self, operation: Operation) -> list[Match]:
        service, accounts = self._service(operation), notes_of(operation)
        objects = {
            found["id"]: found
            for account in accounts
            for found in self._objects(service, operation, reading(account))
        }
        if any(call.transport is Transport.REJECTED for call in history_of(operation).attempts):
            # The caller has heard of the decline, so that intent must not block the retry.
            objects = {ref: each for ref, each in objects.items() if not is_declined_intent(each)}
        matches = []
        for ref, found in objects.items():
            if match := match_of(operation, ref, found.get("metadata")):
                if (status := self._status(kind_of(service), found)) is None:
                    raise Inconclusive("the object was cancelled, perhaps before it took effect")
                matches.append(Match(ref, match.request_hash, status))
        if not matches and not all(has_key_of(service, account) for account in accounts):
            raise Inconclusive("the call had an API key of its own; give the contract its client")
        return matches

    def _recover(self, operation: Operation, ref: str) -> object:
        return self._service(operation).retrieve(ref, **reading(notes_of(operation)[-1]))

    def _list(
        self, service: Any, operation: Operation, account: Mapping[str, Any]
    ) -> Iterator[Mapping[str, Any]]:
        where: dict[str, Any] = {name: text.fill(operation) for name, text in self._where.items()}
        where |= {"created": {"gt": earliest(operation)}, "limit": _PAGE}
        for listing in listings_of(kind_of(service)):
            params = listing | where
            for _ in pages():
                page = plain(service.list(params=params, **account))
                yield from page["data"]
                if not page["has_more"]:
                    break
                params = params | {"starting_after": page["data"][-1]["id"]}

    def _search(
        self, service: Any, operation: Operation, account: Mapping[str, Any]
    ) -> Iterator[Mapping[str, Any]]:
        params = {"query": f"metadata['{OPERATION_ID}']:'{operation.id}'", "limit": _PAGE}
        page = plain(service.search(params=params, **account))
        if page["has_more"]:
            raise Inconclusive("the search has more than a page of results")
        yield from page["data"]
