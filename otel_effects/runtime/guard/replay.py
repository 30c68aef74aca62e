"""Answers a repeat with the first call's result, where the contract says `on_repeat: return`."""

from msgspec.structs import replace

from otel_effects.core.evidence import Attempt, Transport
from otel_effects.core.history import History
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.runtime.guard.callers import is_same_caller, warn_of_shared_account
from otel_effects.runtime.guard.decisions import ProbeFirst, Progress, RecoverFirst, Replay
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.guard.results import from_recovered, from_stored
from otel_effects.runtime.reconcile.on_demand import LONGEST_PROBE_WAIT
from otel_effects.store.record import Record
from otel_effects.store.results import result_of
from otel_effects.telemetry.diagnostics import warn


def replay(
    request: Request,
    record: Record,
    call: Attempt,
    progress: Progress,
    transaction: LedgerTransaction,
    secret: bytes | None,
) -> Replay | RecoverFirst | ProbeFirst | None:
    """For a call that would be refused `already_applied`. None leaves it refused."""
    contract, form, history = request.tool.contract, progress.form, History(record.evidence)
    hashes = {attempt.request_hash for attempt in history.live}
    equal = hashes == {request.request_hash} and not request.unhashed
    if form is None or not equal or record.tenant != request.tenant:
        return None
    replayed = replace(call, transport=Transport.BLOCKED, replayed=True)

    stored = result_of(transaction.sql, record.subject.id)
    refs = history.done_refs
    standing = [attempt.id for attempt in history.uncleared if attempt.ref in (None, *refs)]
    if stored and stored.attempt_id not in standing:
        stored = None  # Its attempt is cleared or set aside, or its effect is not done.
    if not is_same_caller(request.caller, secret, stored.caller if stored else record.caller):
        return None
    warn_of_shared_account(contract.name, request.tool.receiver)
    if stored and (rebuilt := from_stored(stored, form)):
        return Replay(record, replayed, rebuilt[0], stored.awaited)

    if progress.recovered and (rebuilt := from_recovered(progress.recovered[0], form)):
        return Replay(record, replayed, rebuilt[0], stored.awaited if stored else form.awaited)
    if contract.recover is None:
        warn(
            f"{contract.name}: a repeat was refused, because no result is stored for it; add "
            "`recover` to rebuild the result from the provider"
        )
    elif refs and not progress.tried_recover:
        return RecoverFirst(record, refs[0])
    elif not refs and contract.probe and not progress.probed:
        return ProbeFirst(record.subject.id, LONGEST_PROBE_WAIT)
    return None
