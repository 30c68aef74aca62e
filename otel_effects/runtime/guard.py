"""Ties a request to its operation, decides, and writes the receipt: all in one transaction."""

import secrets
from dataclasses import dataclass, replace

from otel_effects.core.admission import (
    MAX_DISPATCHES,
    Refusal,
    next_key,
    next_number,
    refusal_for,
)
from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import Attempt, Resolution, Ruling, ToolClass, Transport
from otel_effects.core.history import History
from otel_effects.core.verdict import Verdict
from otel_effects.runtime import refusals
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.ledger import Edit, Ended, Ledger
from otel_effects.runtime.prober import Prober, wants_fresh_look
from otel_effects.runtime.request import Request, random_id
from otel_effects.store.errors import StoreError
from otel_effects.store.record import Record
from otel_effects.telemetry.clock import TICK
from otel_effects.telemetry.contain import contained, warn_once

SUPERSEDED = "a later upsert"
# After a failure, observed calls leave the ledger alone for this long, so they do not each wait.
_OBSERVE_PAUSE = 30.0
_VERIFIED = (Verdict.VERIFIED_APPLIED, Verdict.VERIFIED_NOT_APPLIED)


@dataclass(frozen=True, slots=True)
class Admission:
    """`attempt` is pending, or blocked if there is a `refusal`."""

    record: Record
    attempt: Attempt
    key: str
    refusal: Refused | None = None


class Guard:
    def __init__(self, ledger: Ledger, prober: Prober) -> None:
        self._ledger = ledger
        self._prober = prober
        self._observe_from = 0.0

    @property
    def observing(self) -> bool:
        return self._ledger.clock() >= self._observe_from

    def admit(self, request: Request) -> Admission:
        """May wait for the disk and for a probe. Does not raise."""
        contract = request.tool.contract
        if contract.tool_class is ToolClass.READ:
            return self.unrecorded(request)
        if request.problem:
            if contract.enforced:
                return self._refuse_unrecorded(request, Refusal.INVALID_ARGUMENTS)
            warn_once(f"{contract.name}: retries cannot be recognised. {request.problem}")
        try:
            if contract.enforced or self.observing:
                return self._admit(request)
        except Exception as error:  # noqa: BLE001  Whatever went wrong, there is no receipt.
            self.ledger_failed(error)
        if contract.enforced:
            return self._refuse_unrecorded(request, Refusal.LEDGER_UNAVAILABLE)
        return self.unrecorded(request)

    def ledger_failed(self, error: Exception) -> None:
        self._observe_from = self._ledger.clock() + _OBSERVE_PAUSE
        cause = error if isinstance(error, StoreError) else type(error).__name__
        warn_once(f"the ledger failed; enforced tools are refused, observed ones go on: {cause}")

    def unrecorded(self, request: Request) -> Admission:
        record = request.new_record()
        key = request.given_key or record.subject.id
        return Admission(record, _attempt(request, self._ledger.clock()), key)

    def _refuse_unrecorded(self, request: Request, code: Refusal) -> Admission:
        admission = self.unrecorded(request)
        word = refusals.invalid_arguments if request.problem else refusals.ledger_unavailable
        blocked = replace(admission.attempt, transport=Transport.BLOCKED, error_type=code.value)
        # It reaches the ledger when it can, so that the run is not taken for healthy.
        self._ledger.defer(Ended(admission.record, blocked, request.run_id))
        refusal = word(request, admission.record.subject.id)
        return replace(admission, attempt=blocked, refusal=refusal)

    def _admit(self, request: Request) -> Admission:
        outcome = self._transact(request, probed=False)
        if isinstance(outcome, Record):
            with contained("probing before a retry"):
                self._prober.look_now(outcome.subject.id, request.tool)
            outcome = self._transact(request, probed=True)
        assert isinstance(outcome, Admission)
        return outcome

    def _transact(self, request: Request, *, probed: bool) -> Admission | Record:
        """The decision, or the record if it should be probed first."""
        contract = request.tool.contract
        with self._ledger.edit(durable=contract.enforced) as edit:
            record, so_far = self._operation_for(request, edit)
            if contract.enforced and contract.probe and not probed and wants_fresh_look(so_far):
                return record
            attempt = _attempt(request, _not_before(so_far.history, edit.now))
            code = refusal_for(attempt, so_far) if contract.enforced else None
            if code:
                blocked = replace(attempt, transport=Transport.BLOCKED, error_type=code.value)
                refusal = refusals.refusal(code, request, record.subject.id, so_far, edit.now)
                admission = Admission(record, blocked, record.subject.id, refusal)
            else:
                admission = self._claim(request, record, attempt, so_far.history, edit)
            record.add(admission.attempt)
            edit.save(record)
            if request.run_id is not None:
                edit.transaction.join_run(record.subject.id, request.run_id)
        if not code:
            self._ledger.running[attempt.id] = record.subject.id
        return admission

    def _claim(
        self, request: Request, record: Record, attempt: Attempt, history: History, edit: Edit
    ) -> Admission:
        contract = request.tool.contract
        if not edit.take_over(record) and contract.enforced and history.live:
            edit.emit_again(record)  # Were the clearing probe's span lost, this would look blind.
        if not history.live:
            record.kept = request.kept
        record.subject = replace(record.subject, tool_class=contract.tool_class)
        record.lease = max(record.lease if history.pending else 0, self._ledger.settings.lease)
        record.call_id, record.received = request.call_id, False

        key = request.given_key or next_key(record.subject.id, history)
        if contract.key_argument:
            sends_key = contract.enforced or request.given_key is not None
        else:
            sends_key = contract.tool_class is ToolClass.KEYED
        receipt = replace(attempt, number=next_number(history), key=key if sends_key else None)
        return Admission(record, receipt, key)

    def _operation_for(self, request: Request, edit: Edit) -> tuple[Record, Assessment]:
        current = edit.current(request.intent)
        if current is None:
            # A webhook, or a call made while the ledger was down, may have left a record.
            current = None if request.allows_repeats else edit.get(request.intent)
            current = current or request.new_record()
            current.intent = request.intent
        so_far = edit.assess(current)
        if not _starts_afresh(request, current, so_far, edit.now):
            return current, so_far

        current.intent = None
        if current.subject.tool_class is ToolClass.UPSERT and not so_far.ruling:
            # Its content is about to be overwritten, which a probe would take for a lost write.
            at = max(edit.now, current.evidence[-1].start)
            edit.add(
                current,
                Resolution(id=random_id(), start=at, end=at, ruling=Ruling.CLOSED, by=SUPERSEDED),
            )
        else:
            edit.save(current)
        successor = request.new_record(random_id())
        successor.intent = request.intent
        return successor, edit.assess(successor)


def _starts_afresh(request: Request, record: Record, so_far: Assessment, now: float) -> bool:
    """Whether this call is a new operation, and not another attempt at the current one."""
    history, enforced = so_far.history, request.tool.contract.enforced
    if len(history.dispatched) >= MAX_DISPATCHES:
        harmless = not (history.live or history.sightings or so_far.ruling)
        if harmless or not enforced:
            return True
    if not history.live or (history.pending and enforced):
        return False
    upsert = request.tool.contract.tool_class is ToolClass.UPSERT
    if upsert and history.live[-1].request_hash != request.request_hash:
        return True
    if not request.allows_repeats or history.pending:
        return False
    if record.received and (request.call_id is None or request.call_id != record.call_id):
        return True
    settled = so_far.state is State.DONE and (so_far.verdict in _VERIFIED or bool(so_far.ruling))
    return settled and history.deadline is not None and now >= history.deadline


def _not_before(history: History, now: float) -> float:
    """An attempt follows the evidence that allowed it, even if this machine's clock is behind."""
    if history.ruled_out_at is not None:
        now = max(now, round(history.ruled_out_at + TICK, 6))
    return max(now, history.evidence[-1].start) if history.evidence else now


def _attempt(request: Request, start: float) -> Attempt:
    contract = request.tool.contract
    return Attempt(
        id=secrets.token_hex(8),
        start=start,
        end=start,
        span=request.parent,
        transport=Transport.PENDING,
        request_hash=request.request_hash,
        tool_class=contract.tool_class,
        terms=contract.terms,
    )
