"""Records what a person does about an operation. The page, the API and the commands use this."""

import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from otel_effects.core.advice import Assessment, assess
from otel_effects.core.decisions import (
    Choice,
    InLedger,
    NotAllowed,
    decide,
    evidence_version,
    warning_for,
)
from otel_effects.core.evidence import ActKind, Relation, ResolutionKind, merge
from otel_effects.core.identity import derived_id, random_id
from otel_effects.ledger.ledger import Ledger, LedgerTransaction
from otel_effects.store.combined import as_one
from otel_effects.store.errors import StoreError, UnreadableRecord
from otel_effects.store.observed import (
    amend,
    bring_back_from_the_future,
    note_ruling,
    observed_by_id,
    with_every_span,
)
from otel_effects.store.record import Record
from otel_effects.store.transaction import Transaction
from otel_effects.telemetry.clock import now_or_after

MAX_BY = 256
MAX_NOTE = 4096
MAX_AT_ONCE = 1000
# These override or embed a direction, and would reorder the text that is shown after them.
_OVERRIDES = frozenset("\u202a\u202b\u202c\u202d\u202e")


class NotResolved(Exception):
    """Nothing was recorded. The message says why, and what to do."""


class EvidenceChanged(NotResolved):
    """The operation is no longer as the person saw it."""


class AlreadyRecorded(NotResolved):
    """The same form has been submitted before, and has had its effect."""


class NeedsConfirming(NotResolved):
    """The evidence speaks against the act. It is recorded once the person has confirmed it."""


class MaybeRecorded(StoreError):
    """The store failed during the commit. After any other `StoreError`, nothing was recorded."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Signature:
    """Who acts, why, and on what they have seen.

    Attributes:
        version: The `evidence_version` of what the person saw. None skips the check.
        form_id: Names one filling of a form, so that submitting it twice records one act.
        confirmed: The person has read the act's warning, if it has one.
    """

    by: str
    note: str | None = None
    version: str | None = None
    form_id: str | None = None
    confirmed: bool = False

    def checked(self) -> "Signature":
        """Raises `NotResolved`. A note of only spaces is no note."""
        check_author(self.by)
        note = (self.note or "").replace("\r\n", "\n").strip()
        if len(note) > MAX_NOTE:
            raise NotResolved(f"the note has {len(note)} characters, and may have {MAX_NOTE}")
        if not _is_text("".join(note.split())):
            raise NotResolved("the note must be printable text; remove its control characters")
        return replace(self, by=self.by.strip(), note=note or None)


def check_author(by: str) -> None:
    if not by.strip() or len(by) > MAX_BY or not _is_text(by):
        raise NotResolved(f"say who is resolving it, in at most {MAX_BY} printable characters")


def record_act(
    ledger: Ledger, operation_id: str, choice: Choice, signature: Signature
) -> tuple[Record, Assessment]:
    """It goes to the ledger if this store holds the operation's, and else to the processor's
    account of it. Raises `NotResolved`."""
    signature = signature.checked()
    changed = None
    # The objection is raised after the commit: a lease found expired here must stay recorded.
    try:
        with ledger.transaction(durable=True) as transaction:
            try:
                changed = _record(transaction, operation_id, choice, signature)
                return changed, transaction.assess(changed)
            except NotResolved as error:
                objection = error
    except StoreError as error:
        if changed is None:
            raise
        raise MaybeRecorded(f"{error}; look whether it was recorded") from error
    raise objection


def record_acts(
    ledger: Ledger, versions: Mapping[str, str | None], choice: Choice, signature: Signature
) -> Iterator[tuple[str, NotResolved | None]]:
    """Act on many operations, each checked against the version of it that the person saw.

    Yields each id, with the reason if that operation was skipped. Raises `NotResolved` at once if
    the request itself is wrong.
    """
    if not (isinstance(choice.kind, ResolutionKind) or choice.kind is ActKind.PROBE_AGAIN):
        raise NotResolved("only resolving and probing again work on many operations at once")
    if not 0 < len(versions) <= MAX_AT_ONCE:
        raise NotResolved(f"choose from 1 to {MAX_AT_ONCE} operations")
    signature = signature.checked()

    def outcome(operation_id: str) -> tuple[str, NotResolved | None]:
        try:
            record_act(
                ledger, operation_id, choice, replace(signature, version=versions[operation_id])
            )
        except NotResolved as objection:
            return operation_id, objection
        except UnreadableRecord as error:
            return operation_id, NotResolved(str(error))
        return operation_id, None

    return map(outcome, versions)


def in_ledger(transaction: Transaction, record: Record, now: float) -> InLedger:
    """Other operations are read with no lock, since none may be locked after an observation."""
    assessment = assess(record.evidence, now)
    undos: dict[str, tuple[str, Assessment]] = {}
    for link in assessment.history.undo_links:
        # A damaged undo must not keep a person from ruling. Nothing sends it again.
        with suppress(UnreadableRecord):
            undo = link.relation is Relation.UNDONE_BY and transaction.peek(link.operation_id)
            if undo:
                undos |= dict.fromkeys(link.refs, (link.operation_id, assess(undo.evidence, now)))
    current = transaction.mapped_to(record.intent or record.subject.id)
    return InLedger(assessment, undos, current if current != record.subject.id else None)


def _record(
    transaction: LedgerTransaction, operation_id: str, choice: Choice, signature: Signature
) -> Record:
    record = transaction.get(operation_id)
    transaction.sql.lock("observed", [operation_id])
    observed = observed_by_id(transaction.sql, operation_id)
    if record is None and observed is None:
        raise NotResolved("there is no such operation")
    known = transaction.assess(as_one(record, observed))
    act_id = (
        derived_id(operation_id, ascii(signature.form_id)) if signature.form_id else random_id()
    )
    if any(earlier.id == act_id for earlier in known.history.evidence):
        raise AlreadyRecorded("this has been recorded already")
    if signature.version not in (None, evidence_version(known.history)):
        raise EvidenceChanged(
            "new evidence has arrived since you looked; read it, and then decide again"
        )

    if record and observed and bring_back_from_the_future(observed, transaction.now):
        amend(transaction.sql, observed, transaction.now)
        known = transaction.assess(as_one(record, observed))
    evidence = known.history.evidence
    # An act comes after all that the person saw, even if this machine's clock is behind.
    at = now_or_after(transaction.now, evidence[-1].start)
    own = in_ledger(transaction.sql, record, transaction.now) if record else None
    # `known` leaves out spans that would keep the operation from a person. They may tell of an
    # effect, though, and `not_applied` would set them aside unseen.
    heard = known
    if record and observed and choice.kind is ResolutionKind.NOT_APPLIED:
        heard = assess(with_every_span(record.evidence, observed), transaction.now)
    try:
        decision = decide(choice, known, own, transaction.now)
        if heard is not known:
            decide(choice, heard, own, transaction.now)
    except NotAllowed as objection:
        raise NotResolved(str(objection)) from None
    if not signature.confirmed and (
        warning := warning_for(choice, known) or warning_for(choice, heard)
    ):
        raise NeedsConfirming(warning)
    signed = decision(id=act_id, start=at, end=at, by=signature.by, note=signature.note)
    if record:
        if choice.kind is ActKind.UNDO:  # An earlier undo that failed is polled only seldom.
            record.claimed_until = 0.0
        transaction.add(record, signed)
    if observed:
        note_ruling(observed, evidence)
        if record is None:
            observed.from_spans = merge([*observed.from_spans, signed])
        amend(transaction.sql, observed, transaction.now)
    return as_one(record, observed)


def _is_text(text: str) -> bool:
    """Unlike `isprintable`, this allows joiners, every kind of space, and the newest emoji."""
    forbidden = "Cc", "Cs", "Zl", "Zp"
    return not any(c in _OVERRIDES or unicodedata.category(c) in forbidden for c in text)
