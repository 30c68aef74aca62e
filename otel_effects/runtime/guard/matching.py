"""Which operation a request belongs to: the current one of its intent, or a new one."""

from collections.abc import Iterator

from otel_effects.core.advice import Assessment, assess
from otel_effects.core.evidence import Relation, Resolution, ResolutionKind, ToolClass
from otel_effects.core.identity import derived_id, random_id
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.ledger.links import link
from otel_effects.ledger.suspicion import assess_with_suspicion
from otel_effects.runtime.guard.decisions import Decision, Dispatch, ProbeFirst, Progress
from otel_effects.runtime.guard.repeats import (
    A_LATER_UPSERT,
    Cause,
    cause_of_new_operation,
    is_done_already,
    is_unresolved,
    outlasts_its_run,
)
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.guard.served import (
    Found,
    clients_operation,
    has_other_calls,
    is_left_to_server,
    with_client_receipt,
)
from otel_effects.runtime.reconcile.on_demand import LONGEST_PROBE_WAIT
from otel_effects.store.observed import combine, is_reported_ruling, observed_by_id
from otel_effects.store.record import Record


def operation_for(
    request: Request, progress: Progress, transaction: LedgerTransaction
) -> Found | ProbeFirst:
    """A waiter, and a turn that is replayed, get the operation that they have met before."""
    if others := {request.shared_intent, *(f.id for f in request.former_intents)} - {None}:
        transaction.sql.lock("intent", [request.intent, *filter(None, others)])
    met = progress.bound_to or (request.counted_turn and _operation_of_turn(request, transaction))
    if met and (found := _operation_met_before(met, request, transaction)):
        return found

    current = (
        _left_open_by_another_run(request, transaction)
        or transaction.current(request.intent)
        or _of_former_intent(request, transaction)
    )
    if current is None:
        new = clients_operation(request, transaction) or request.new_record()
        return with_client_receipt(request, new, transaction)

    found = with_client_receipt(request, current, transaction)
    if progress.bound_to:
        return found
    so_far, contract = found.so_far, request.tool.contract
    cause = cause_of_new_operation(request, current, so_far, transaction.now, same_turn=bool(met))
    if cause is None or (cause is Cause.CORRECTION and _absence_is_doubted(current, transaction)):
        return found
    if cause is Cause.CORRECTION and is_left_to_server(request, current):
        return found  # A client with no contract hashes in its own way, so it cannot tell a change.
    ref_unknown = so_far.reason is Reason.ACKNOWLEDGED and not so_far.history.refs
    if ref_unknown and _is_linked(request, cause) and contract.enforced and not progress.probed:
        # Learn the earlier effect's ref now: once there are two, a probe cannot tell them apart.
        return ProbeFirst(current.subject.id, LONGEST_PROBE_WAIT)
    return _begin_after(request, found, cause, transaction)


def make_current(request: Request, decision: Decision, transaction: LedgerTransaction) -> None:
    """Have the next call with this intent meet the decision's operation."""
    operation_id = decision.record.subject.id
    transaction.sql.make_current(request.intent, operation_id)
    if isinstance(decision, Dispatch) and request.shared_intent:
        transaction.sql.make_current(request.shared_intent, operation_id)


def note_turn(request: Request, found: Found, transaction: LedgerTransaction) -> None:
    """Map the request's turn to its operation, which the caller then saves."""
    turn, record = request.counted_turn, found.record
    assert turn is not None
    mapped = _operation_of_turn(request, transaction)
    if not found.is_current and mapped not in (None, record.subject.id):
        return  # A waiter is still bound to an operation that its turn has since superseded.
    if record.turn == turn.id or mapped != record.subject.id:
        if record.turn != turn.id:
            record.turn, record.turn_is_open = turn.id, turn.operations is not None
        elif turn.operations is not None and not record.received:
            # A finished turn that is only replayed stays finished. One with work left opens again.
            record.turn_is_open = True
        transaction.save(record)
        transaction.sql.make_current(_turn_intent(request), record.subject.id)
    if turn.operations is not None:
        turn.operations.add(record.subject.id)


def second_opinions(
    record: Record, transaction: LedgerTransaction, without: str | None = None
) -> Iterator[Assessment]:
    """The operation in the light of what its record does not hold: the spans that a processor on
    this store has received, and a suspicion that has since fallen on its probe.

    Neither is evidence of the ledger's own, so each can add a refusal but never remove one.
    """
    if observed := observed_by_id(transaction.sql, record.subject.id):
        received = [e for e in observed.from_spans if e.id != without and not is_reported_ruling(e)]
        yield assess(combine(record.evidence, received), transaction.now)
    if record.evidence and (doubted := assess_with_suspicion(record, transaction)):
        yield doubted


def _turn_intent(request: Request) -> str:
    assert request.turn is not None
    return derived_id(request.intent, request.run_id, request.turn.id)


def _operation_of_turn(request: Request, transaction: LedgerTransaction) -> str | None:
    transaction.sql.lock("intent", [request.intent])
    return transaction.sql.mapped_to(_turn_intent(request))


def _operation_met_before(
    operation_id: str, request: Request, transaction: LedgerTransaction
) -> Found | None:
    """None if the operation is gone, or is still the current one of the request's intent."""
    transaction.sql.lock("intent", [request.intent])
    current_id = transaction.sql.mapped_to(request.intent) or request.intent
    if operation_id == current_id or (record := transaction.get(operation_id)) is None:
        return None
    # An operation of a former intent becomes this intent's, or a replay would miss it.
    is_current = transaction.sql.peek(current_id) is None
    return with_client_receipt(request, record, transaction)._replace(is_current=is_current)


def _left_open_by_another_run(request: Request, transaction: LedgerTransaction) -> Record | None:
    """A host that reconnects or restarts is in a new implicit run, and may be retrying."""
    if request.shared_intent is None or not (record := transaction.current(request.shared_intent)):
        return None
    if not outlasts_its_run(record, transaction.assess(record), transaction.now):
        return None
    # The other run's operation may allow a retry, which would repeat this run's own success.
    own = transaction.current(request.intent)
    if own and is_done_already(request, own, transaction.assess(own), transaction.now):
        return None
    return record


def _of_former_intent(request: Request, transaction: LedgerTransaction) -> Record | None:
    """The operation that the same call began under a former intent, if that still blocks."""
    for intent in request.former_intents:
        record = transaction.current(intent.id)
        # Since format 2, an operation with no tenant is that of a caller who has none.
        if record is None or (intent.lacks_tenant and record.format > 1):
            continue
        so_far = transaction.assess(record)
        if intent.lacks_run and not is_unresolved(record, so_far, transaction.now):
            continue
        if so_far.history.live or so_far.ruling:
            return record
    return None


def _absence_is_doubted(record: Record, transaction: LedgerTransaction) -> bool:
    opinions = second_opinions(record, transaction)
    return any(opinion.verdict is not Verdict.VERIFIED_NOT_APPLIED for opinion in opinions)


def _is_linked(request: Request, cause: Cause) -> bool:
    """A repeat is linked for the sake of a probe, which may see the earlier effect too."""
    contract = request.tool.contract
    if cause is Cause.REPEAT and contract.tool_class is not ToolClass.UPSERT:
        return contract.repeats is not None and contract.probe is not None
    return cause is Cause.CORRECTION


def _begin_after(
    request: Request, earlier: Found, cause: Cause, transaction: LedgerTransaction
) -> Found:
    """Start the operation that comes after `earlier`."""
    current, so_far = earlier.record, earlier.so_far
    if current.subject.tool_class is ToolClass.UPSERT and not so_far.ruling:
        # The new upsert overwrites the old one's content, which a probe would take for a loss.
        at = max(transaction.now, current.evidence[-1].start)
        closed = Resolution(
            id=random_id(), start=at, end=at, ruling=ResolutionKind.CLOSED, by=A_LATER_UPSERT
        )
        transaction.add(current, closed)
    adopted = clients_operation(request, transaction)
    is_taken = adopted and (
        adopted.subject.id == current.subject.id or has_other_calls(request, adopted)
    )
    record = adopted if adopted and not is_taken else request.new_record(random_id())
    found = with_client_receipt(request, record, transaction)
    if not _is_linked(request, cause):
        return found
    if cause is Cause.CORRECTION:
        link(transaction, current, record, Relation.SUPERSEDES, so_far.history.spent)
    else:
        link(transaction, current, record, Relation.FOLLOWS, 0)
    return found._replace(so_far=transaction.assess(record))
