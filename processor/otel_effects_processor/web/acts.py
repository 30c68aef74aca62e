"""The acts of a person, for both the API and the page. The rules are in `core/decisions.py`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_effects.core.decisions import Choice, objection_to, refs_on_offer, requests_in
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.ledger.acts import (
    AlreadyRecorded,
    EvidenceChanged,
    MaybeRecorded,
    NeedsConfirming,
    NotResolved,
    Signature,
    in_ledger,
    record_act,
    record_acts,
)
from otel_effects.ledger.ledger import Ledger
from otel_effects.store.errors import StoreError
from otel_effects.store.sql import pages
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.log import log_failure
from otel_effects_processor.web.queries import OperationView
from otel_effects_processor.workers import ledger_sync

KINDS: tuple[ResolutionKind | ActKind, ...] = (*ResolutionKind, *ActKind)


class Skipped(NamedTuple):
    operation_id: str
    reason: str
    message: str


@dataclass(slots=True)
class Tally:
    """What became of an act on many operations."""

    recorded: list[str] = field(default_factory=list)
    repeated: int = 0  # How many of those the same form had recorded before.
    skipped: list[Skipped] = field(default_factory=list)


class Possibilities(NamedTuple):
    objections: dict[ResolutionKind | ActKind, str | None]  # None for an act that is possible.
    refs: list[str]  # Those that can be picked for an undo.
    requests: list[str]  # The hashes that an approval can name, the latest first.


class Acts:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._ledger = Ledger(deps.store, deps.settings, deps.clock, emitter=None)

    def expire_lease(self, operation_id: str) -> None:
        """End an attempt whose process has died. If no reconciler is left to do that, the attempt
        would count as running for ever, and the page would offer no act that waits for it."""
        with suppress(StoreError):
            with self._deps.store.read() as transaction:
                record = transaction.peek(operation_id)
            now = self._deps.clock()
            if record and any(attempt.end + record.lease <= now for attempt in record.pending):
                with self._ledger.transaction() as writing:
                    writing.get(operation_id)

    def possible_for(self, view: OperationView) -> Possibilities:
        now = self._deps.clock()
        with self._deps.store.read() as transaction:
            record = transaction.peek(view.record.subject.id)
            own = in_ledger(transaction, record, now) if record else None
        objections = {kind: objection_to(kind, view.assessment, own, now) for kind in KINDS}
        refs = refs_on_offer(own) if own and not objections[ActKind.UNDO] else []
        # For an agent with a separate ledger, the page puts a request from spans into the command.
        history = own.history if own and view.in_ledger else view.assessment.history
        return Possibilities(objections, refs, requests_in(history))

    def record(self, operation_id: str, choice: Choice, signature: Signature) -> bool:
        """False if the same form had recorded it before. Raises `NotResolved`."""
        if choice.kind is ActKind.APPROVE and not (choice.request or "").strip():
            raise NotResolved("give the `request` that you approve, by its hash")
        try:
            record_act(self._ledger, operation_id, choice, signature)
        except AlreadyRecorded:
            return False
        self._show_in_listings([operation_id])
        return True

    def record_many(
        self, versions: Mapping[str, str | None], choice: Choice, signature: Signature
    ) -> Tally:
        """Raises `NotResolved` if the request is wrong, and `StoreError` if nothing was tried."""
        tally = Tally()
        try:
            for operation_id, objection in record_acts(self._ledger, versions, choice, signature):
                if objection is None or isinstance(objection, AlreadyRecorded):
                    tally.recorded.append(operation_id)
                    tally.repeated += objection is not None
                else:
                    tally.skipped.append(Skipped(operation_id, code_of(objection), str(objection)))
        except StoreError as error:
            if not (done := len(tally.recorded) + len(tally.skipped)):
                raise
            log_failure("recording an act", error)
            for place, operation_id in enumerate(list(versions)[done:]):
                why = store_failure(error if place == 0 else None)
                tally.skipped.append(Skipped(operation_id, "store_unavailable", why))
        else:
            self._show_in_listings(tally.recorded)
        return tally

    def _show_in_listings(self, operation_ids: list[str]) -> None:
        # The acts are committed even if this copy fails, and a worker then makes it. An error here
        # would only make the operator enter them twice.
        with suppress(StoreError):
            for page in pages(operation_ids):
                ledger_sync.copy_changes(self._deps, list(page))


def code_of(objection: NotResolved) -> str:
    if isinstance(objection, EvidenceChanged):
        return "evidence_changed"
    return "needs_confirming" if isinstance(objection, NeedsConfirming) else "not_allowed"


def store_failure(error: StoreError | None) -> str:
    if isinstance(error, MaybeRecorded):
        return "the store failed while it was saving, so this may or may not be recorded"
    return "the store is locked or unavailable"
