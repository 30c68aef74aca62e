"""Makes one attempt of an MCP client's record of a call and its server's."""

from typing import NamedTuple

from msgspec.structs import replace

from otel_effects.core.advice import Assessment
from otel_effects.core.evidence import WRITES, Attempt, ToolClass, Transport
from otel_effects.core.history import History
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.runtime.guard.request import Request
from otel_effects.store.record import Record

WAITING = "waiting"  # For `Record.served`: a server guards the operation, and has accepted no call.


class Found(NamedTuple):
    """The operation that a request meets."""

    record: Record
    so_far: Assessment
    evidence_id: str | None = None  # The MCP client's id for this attempt, if the server adopts it.
    shared: bool = False  # The client's receipt is in this ledger.
    is_current: bool = True  # False if a later operation may have taken its place.


def is_left_to_server(request: Request, record: Record) -> bool:
    """Whether the request is a client's with no contract, and a server guards its operation."""
    return bool(record.served) and record.subject.tool_class in WRITES and not request.tool.declared


def clients_operation(request: Request, transaction: LedgerTransaction) -> Record | None:
    """The MCP client's operation, so that one call has one id on both sides."""
    remote = request.remote
    if remote is None:
        return None
    record = transaction.get(remote.operation_id)
    if record is None:
        return request.new_record(remote.operation_id)
    if record.tenant and request.tenant and record.tenant != request.tenant:
        return None
    # Naming an operation is not enough to join it: the caller must be the one that began this call.
    began_it = any(known.id == remote.evidence_id for known in record.evidence)
    return record if began_it and not remote.is_delivered_again(record.served) else None


def has_other_calls(request: Request, record: Record) -> bool:
    """Whether the client's operation holds earlier calls, which a new operation must not inherit.

    The server may have answered them from another operation, unknown to the client.
    """
    this_call = request.remote and request.remote.evidence_id
    served = (record.served or "").partition("/")[0] not in ("", this_call)
    return served or any(a.id != this_call for a in History(record.evidence).live)


def with_client_receipt(request: Request, record: Record, transaction: LedgerTransaction) -> Found:
    """Leave out the client's receipt for this call, or the call would be refused as in flight."""
    remote = request.remote
    if remote is None or remote.operation_id != record.subject.id:
        return Found(record, transaction.assess(record))
    own = next((known for known in record.evidence if known.id == remote.evidence_id), None)
    shared = isinstance(own, Attempt) and own.transport in (Transport.PENDING, Transport.PAUSED)
    if (own and not shared) or remote.is_delivered_again(record.served):
        # The request is late, or has been delivered twice, so it is another attempt.
        return Found(record, transaction.assess(record))
    record.evidence = [known for known in record.evidence if known is not own]
    if request.tool.declared and not request.problem:
        _apply_contract(request, record, transaction, shared=shared)
    record.served = remote.delivery
    return Found(record, transaction.assess(record), remote.evidence_id, shared)


def _apply_contract(
    request: Request, record: Record, transaction: LedgerTransaction, *, shared: bool
) -> None:
    """Give the server's terms to earlier failures that only a client with no contract recorded.

    Without a `settle` no probe could clear them, and the operation would be refused for ever.
    """
    contract, remote = request.tool.contract, request.remote
    if record.evidence and record.subject.tool_class is ToolClass.UNKNOWN:
        request.update(record, has_applied=True)  # From now on the client writes only placeholders.
    for attempt in History(record.evidence).live:
        failed = attempt.transport in (Transport.ERROR, Transport.NO_RESPONSE)
        if remote and failed and attempt.tool_class is ToolClass.UNKNOWN:
            same = attempt.request_hash == remote.request_hash
            declared = replace(
                attempt,
                tool_class=contract.tool_class,
                terms=contract.terms,
                request_hash=request.request_hash if same else attempt.request_hash,
            )
            request.update(record, has_applied=True)
            if shared:
                # The guard may probe before it decides, and must then find the client's call again.
                record.add(_held_place(request, remote.evidence_id, transaction.now))
            record.served = WAITING
            transaction.add(record, declared)
            record.evidence = [e for e in record.evidence if e.id != remote.evidence_id]


def excuse_client(request: Request, record: Record, transaction: LedgerTransaction) -> None:
    """Keep a call out of an earlier operation in which its MCP client is recording it.

    A client with no contract names one operation for all equal calls of a run. Its record of a
    repeat on purpose would look like a blind retry there, so ours replaces that record.
    """
    remote = request.remote
    if remote is None or remote.declared or remote.operation_id == record.subject.id:
        return
    named = transaction.get(remote.operation_id)
    if named is None or not named.served or named.tenant != request.tenant:
        return
    known = next((known for known in named.evidence if known.id == remote.evidence_id), None)
    if known is None or (isinstance(known, Attempt) and known.tool_class is ToolClass.UNKNOWN):
        transaction.add(named, _placeholder(request, remote.evidence_id, transaction.now))


def set_receipt_aside(request: Request, found: Found, transaction: LedgerTransaction) -> None:
    """While a served call waits, other waiters must not take its client's receipt for a call."""
    assert found.evidence_id is not None
    found.record.add(_held_place(request, found.evidence_id, transaction.now))
    found.record.served = WAITING
    transaction.save(found.record)
    if found.is_current:
        transaction.sql.make_current(request.intent, found.record.subject.id)


def _held_place(request: Request, evidence_id: str, now: float) -> Attempt:
    """A placeholder that gives way to the client's own record of the call."""
    return replace(_placeholder(request, evidence_id, now), tool_class=ToolClass.UNKNOWN)


def _placeholder(request: Request, evidence_id: str, now: float) -> Attempt:
    return Attempt(
        id=evidence_id,
        start=now,
        end=now,
        transport=Transport.PAUSED,
        request_hash=request.request_hash,
        tool_class=request.tool.contract.tool_class,
    )
