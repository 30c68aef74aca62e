"""Ties a request to its operation, decides, and writes the receipt: all in one transaction."""

import secrets
import time
from collections.abc import Callable

from msgspec.structs import replace

from otel_effects.core.admission import Refusal, next_key, next_number, refusal_for
from otel_effects.core.advice import Assessment
from otel_effects.core.evidence import WRITES, Attempt, SpanId, ToolClass, Transport
from otel_effects.core.history import History
from otel_effects.core.identity import derived_id
from otel_effects.ledger.ledger import AttemptEnd, Ledger, LedgerTransaction
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard import refusals, waiting
from otel_effects.runtime.guard.callers import digest_for_receipt
from otel_effects.runtime.guard.decisions import (
    Decision,
    Dispatch,
    ProbeFirst,
    Progress,
    Refuse,
    Replay,
    Step,
    Wait,
)
from otel_effects.runtime.guard.fallback import Fallback
from otel_effects.runtime.guard.matching import (
    make_current,
    note_turn,
    operation_for,
    second_opinions,
)
from otel_effects.runtime.guard.repeats import cause_of_new_operation, tells_of_success
from otel_effects.runtime.guard.replay import replay
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.guard.rounds import take_over_round
from otel_effects.runtime.guard.served import (
    Found,
    excuse_client,
    is_left_to_server,
    set_receipt_aside,
)
from otel_effects.store.transaction import RunKey
from otel_effects.telemetry.clock import now_or_after
from otel_effects.telemetry.diagnostics import warn


class Guard:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.fallback = Fallback()

    def admit(
        self,
        request: Request,
        parent: SpanId | None,
        *,
        since: float,
        progress: Progress,
        on_receipt: Callable[[Dispatch], None],
    ) -> Decision | Step:
        """Decide on a write. Raises nothing but an interruption.

        Args:
            request: What the caller asks for.
            parent: The caller's span.
            since: When the caller began to wait, by `time.monotonic()`.
            progress: What the steps that the caller has taken so far have brought.
            on_receipt: Called before the receipt is committed. A caller that is interrupted from
                then on knows that it has an attempt to end.
        """
        contract, ledger = request.tool.contract, self._ledger
        if request.problem and contract.enforced:
            unsent = self.unrecorded(request, parent)
            refusal = refusals.invalid_arguments(request, unsent.record.subject.id)
            return self._block(request, unsent, refusal)
        if request.problem:
            warn(f"{contract.name}: retries cannot be recognised. {request.problem}")

        receipt = None
        try:
            if contract.enforced or not ledger.failed_lately:
                with ledger.transaction(durable=contract.enforced, since=since) as transaction:
                    decision = self._decide(request, parent, progress, transaction)
                    if isinstance(decision, Dispatch):
                        on_receipt(receipt := decision)
                        ledger.leases[receipt.attempt.id] = receipt.record.subject.id
                return decision
        except Exception as error:  # noqa: BLE001  Without a sure receipt, the cause is no matter.
            ledger.note_failure(error)

        # A commit that failed may still have been applied, so its receipt is ended like any other.
        if contract.enforced:
            unsent = receipt or self.unrecorded(request, parent)
            refusal = refusals.ledger_unavailable(contract.name, unsent.record.subject.id)
            return self._block(request, unsent, refusal)
        return receipt or self.unrecorded(request, parent, *self.fallback.next_attempt(request))

    def unrecorded(
        self,
        request: Request,
        parent: SpanId | None,
        operation_id: str | None = None,
        number: int | None = None,
    ) -> Dispatch:
        """A dispatch with no receipt in the ledger."""
        record = request.new_record(operation_id)
        attempt = replace(_attempt(request, parent, self._ledger.clock()), number=number)
        return Dispatch(record, attempt, request.given_key or record.subject.id)

    def turn_away(self, request: Request, parent: SpanId | None, refusal: Refused) -> Refuse:
        """Record a call that the gate has refused.

        Its arguments may name another caller's operation. So it gets an operation of its own, or
        stays in the one that its MCP client has recorded.
        """
        remote = request.remote
        own_id = remote.operation_id if remote else derived_id(request.intent, "turned away")
        unsent = self.unrecorded(request, parent, own_id)
        unsent.record.permanent, unsent.record.kept = False, {}
        if remote:
            unsent = replace(unsent, attempt=replace(unsent.attempt, id=remote.evidence_id))
        recorded = request.tool.contract.tool_class in WRITES and not remote
        return self._block(request, unsent, refusal, recorded=recorded)

    def _block(
        self, request: Request, unsent: Dispatch, refusal: Refused, *, recorded: bool = True
    ) -> Refuse:
        blocked = replace(
            unsent.attempt, transport=Transport.BLOCKED, error_type=refusal.error, number=None
        )
        if recorded:  # The ledger gets it when it can, so that the run is not taken for healthy.
            self._ledger.defer(AttemptEnd(unsent.record, blocked, request.runs))
        return Refuse(unsent.record, blocked, refusal)

    def confirmation(
        self, request: Request, operation_id: str, progress: Progress
    ) -> Refused | Step | None:
        """For a caller whose success is held back: a step, a refusal, or None to let it go."""
        contract = request.tool.contract
        try:
            with self._ledger.transaction(since=time.monotonic()) as transaction:
                record = transaction.get(operation_id)
        except Exception as error:  # noqa: BLE001  Our own failure must not cost the result.
            self._ledger.note_failure(error)
            return None
        if record is None:
            return None
        so_far, now = transaction.assess(record), transaction.now
        progress.first_asked_at = progress.first_asked_at or now
        if refusal := refusals.unconfirmed(request, operation_id, so_far):
            return refusal
        until = waiting.end_of_confirm(contract, so_far)
        if until and (probe := waiting.probe_first(contract, record, so_far, progress, now)):
            return probe
        return waiting.sleep_until(until, record, so_far, progress, now) if now < until else None

    def _decide(
        self,
        request: Request,
        parent: SpanId | None,
        progress: Progress,
        transaction: LedgerTransaction,
    ) -> Decision | Step:
        found = operation_for(request, progress, transaction)
        if isinstance(found, ProbeFirst):
            return found
        start = _not_before(found.so_far.history, transaction.now)
        attempt = _attempt(request, parent, start, found.evidence_id)
        if request.continues and (rounds := take_over_round(found, attempt, transaction)):
            receipt = replace(self._claim(request, *rounds, transaction), resumes=True)
            self._record(request, rounds[0], receipt, transaction)
            return receipt
        answer = None
        if request.tool.contract.enforced:
            answer = self._hold_back(request, found, attempt, progress, transaction)
        if answer is None or isinstance(answer, Refuse | Replay):
            decision = answer or self._claim(request, found, attempt, transaction)
            self._record(request, found, decision, transaction)
            return decision
        if found.shared and isinstance(answer, Wait):
            set_receipt_aside(request, found, transaction)
        return answer

    def _hold_back(
        self,
        request: Request,
        found: Found,
        attempt: Attempt,
        progress: Progress,
        transaction: LedgerTransaction,
    ) -> Refuse | Replay | Step | None:
        """What an enforced call gets in place of being dispatched, if anything."""
        contract, record, now = request.tool.contract, found.record, transaction.now
        progress.first_asked_at = progress.first_asked_at or now
        if record.evidence and (
            probe := waiting.probe_first(contract, record, found.so_far, progress, now)
        ):
            return probe
        code, so_far = _objection(found, attempt, transaction)
        if code is None:
            return None
        if now < (until := waiting.waits_until(code, contract, so_far, progress)):
            running = any(other.id in self._ledger.leases for other in so_far.history.pending)
            wait = waiting.sleep_until(until, record, so_far, progress, now)
            return replace(wait, for_call=running)
        # Spans are untrusted, so a result is replayed only on the ledger's own evidence.
        if code is Refusal.ALREADY_APPLIED and so_far is found.so_far:
            secret = self._ledger.settings.hash_key
            if answer := replay(request, record, attempt, progress, transaction, secret):
                return answer
        if code is Refusal.REQUEST_CHANGED and _may_call_again(request, found, progress, now):
            refusal = refusals.call_again(request, record.subject.id, so_far)
        else:
            refusal = refusals.refusal(code, request, record.subject.id, so_far, now)
        blocked = replace(attempt, transport=Transport.BLOCKED, error_type=refusal.error)
        return Refuse(record, blocked, refusal)

    def _record(
        self, request: Request, found: Found, decision: Decision, transaction: LedgerTransaction
    ) -> None:
        """Save the decision's attempt, and tie its operation to the intent, turn and runs."""
        record, runs = found.record, request.runs
        if not record.evidence and not found.shared:  # A new row names its own run.
            runs = set(runs) - {RunKey(request.run_id or "", request.tenant)}
        record.add(decision.attempt)
        if request.counted_turn:
            note_turn(request, found, transaction)
        if tells_of_success(request, decision.attempt, found.so_far, transaction.now):
            # An MCP client that shares our ledger is the one who knows whether the answer arrived.
            record.told, record.received = found.shared, record.received or not found.shared
        if found.is_current and request.intent != record.subject.id:
            record.intent = request.intent
        stored = transaction.save(record)
        if isinstance(decision, Dispatch):
            decision.stored = stored
        if found.is_current:
            make_current(request, decision, transaction)
        transaction.sql.join_runs(record, runs)
        if request.remote:
            excuse_client(request, record, transaction)

    def _claim(
        self, request: Request, found: Found, attempt: Attempt, transaction: LedgerTransaction
    ) -> Dispatch:
        """Make the receipt of a call that may go out."""
        contract, record, history = request.tool.contract, found.record, found.so_far.history
        if is_left_to_server(request, record):
            # An MCP server guards this operation, and will replace the placeholder if the call
            # reaches it. A receipt would look like a blind retry until then.
            placeholder = replace(attempt, transport=Transport.PAUSED)
            return Dispatch(record, placeholder, record.subject.id)
        if not transaction.take_over(record) and contract.enforced and history.live:
            # If the span of the probe that allows this retry was lost, the retry would look blind.
            transaction.emit_again(record)
        if request.tool.declared and (record.evidence or found.shared):
            request.update(record, has_applied=bool(history.live))
        record.own_hash = request.own_hash or record.own_hash
        record.lease = max(record.lease if history.pending else 0, self._ledger.settings.lease)
        record.call_id, record.received, record.told = request.call_id, False, False
        record.repeats_after = contract.repeats if isinstance(contract.repeats, float) else 0.0
        if contract.probe and contract.probe._tool:
            record.principal = request.principal
        record.caller = digest_for_receipt(
            request.caller, record, history, self._ledger.settings.hash_key
        )

        key = request.given_key or next_key(record.subject.id, history)
        if contract.key_argument:
            sends_key = contract.enforced or request.given_key is not None
        else:
            sends_key = contract.tool_class is ToolClass.KEYED
        receipt = replace(attempt, number=next_number(history), key=key if sends_key else None)
        return Dispatch(record, receipt, key, found.shared)


def _objection(
    found: Found, attempt: Attempt, transaction: LedgerTransaction
) -> tuple[Refusal | None, Assessment]:
    """Why the attempt must not go out, if it must not, and the assessment that says so."""
    own_code = refusal_for(attempt, found.so_far)
    if own_code and not found.so_far.retryable:
        return own_code, found.so_far
    # The ledger alone would allow this call, or would invite the caller to make another.
    for opinion in second_opinions(found.record, transaction, without=attempt.id):
        if code := refusal_for(attempt, opinion):
            return code, opinion
    return own_code, found.so_far


def _may_call_again(request: Request, found: Found, progress: Progress, now: float) -> bool:
    """Whether the call would start a new operation, if it were not a waiter."""
    if not (progress.bound_to and found.is_current):
        return False
    same_turn = request.counted_turn is not None
    cause = cause_of_new_operation(request, found.record, found.so_far, now, same_turn=same_turn)
    return cause is not None


def _not_before(history: History, now: float) -> float:
    """An attempt follows the evidence that allowed it, even if this machine's clock is behind."""
    if history.ruled_out_at is not None:
        now = now_or_after(now, history.ruled_out_at)
    return max(now, history.evidence[-1].start) if history.evidence else now


def _attempt(
    request: Request, parent: SpanId | None, start: float, evidence_id: str | None = None
) -> Attempt:
    contract = request.tool.contract
    return Attempt(
        id=evidence_id or secrets.token_hex(8),
        start=start,
        end=start,
        span=parent,
        transport=Transport.PENDING,
        request_hash=request.request_hash,
        tool_class=contract.tool_class,
        terms=contract.terms,
        stamped=request.stamped,
    )
