"""Runs probes and outcome checks, one worker to an operation, and records what they find."""

import secrets
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from otel_effects.contracts.errors import Inconclusive
from otel_effects.contracts.probe import Match
from otel_effects.contracts.registry import Tool, declared_tools
from otel_effects.core.admission import next_key
from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import (
    Act,
    Authority,
    Outcome,
    Relation,
    ResolutionKind,
    SpanId,
)
from otel_effects.core.history import History
from otel_effects.core.verdict import Reason
from otel_effects.ledger.ledger import Ledger, LedgerTransaction
from otel_effects.ledger.links import add_reading
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.reconcile.attribution import attribute
from otel_effects.runtime.reconcile.capacity import Capacity
from otel_effects.runtime.reconcile.readings import (
    OUTCOME_FAILED,
    Unreadable,
    add_possible_match,
    add_report,
    matches_in,
    outcome_in,
    reading_of,
)
from otel_effects.runtime.reconcile.session_context import session_context
from otel_effects.runtime.reconcile.sessions import Choice, Owner, ProbeSessions
from otel_effects.runtime.reconcile.undo import SUFFIX, Undoer
from otel_effects.runtime.workers import resolve, spawn
from otel_effects.store.record import Record
from otel_effects.telemetry.diagnostics import warn

_Result = TypeVar("_Result")
_Work = Callable[[], None]  # Calls the user's code, so it runs outside any transaction.

MIN_PROBE_INTERVAL = 1.0  # However fast an agent retries, the provider is asked no faster.
CHECK_TIMEOUT = 30.0  # For an outcome check and for `recover`.
_MAX_REMEMBERED_TOOLS = 10_000
_SESSION_GRACE = 600.0  # How long past its deadline an operation keeps the session of its call.


def _is_due(moment: float | None, now: float) -> bool:
    return moment is not None and moment <= now


class Check(Enum):
    DONE = auto()
    CLAIMED = auto()  # Another worker is probing the operation.
    NO_TOOL = auto()  # No tool in this process is known to be the operation's.
    NO_SESSION = auto()  # The probe is another tool, and the operation's caller is not here.


class Prober:
    def __init__(self, ledger: Ledger, capacity: Capacity) -> None:
        self._ledger = ledger
        self.capacity = capacity
        self.undoer = Undoer(ledger, self._operation_of, self._may_be_other_account)
        self.sessions = ProbeSessions(on_offer=self._stop_waiting)
        # The operations whose probe is due and waits for a session, and whose session that is.
        self.waiting: dict[str, Owner] = {}
        # A factory can declare several tools of one name, each with a probe of its own account.
        self._owners: OrderedDict[str, Tool] = OrderedDict()

    def remember(self, operation_id: str, tool: Tool, *, is_retry: bool = False) -> None:
        """Call this inside the call that dispatches or retries the operation."""
        self.note_session(operation_id, tool, is_retry=is_retry)
        self._owners[operation_id] = tool
        if len(self._owners) > _MAX_REMEMBERED_TOOLS:
            self._owners.popitem(last=False)

    def note_session(self, operation_id: str, tool: Tool, *, is_retry: bool) -> None:
        """Make the current call's session the operation's.

        A retry may come through another server, so it replaces only a session that has closed.
        """
        contract, probe = tool.contract, tool.contract.probe
        if probe is None or probe._tool is None:
            return
        call = session_context(contract.name)
        if call is None or (
            is_retry and self.sessions.bound(call.owner, operation_id, probe._tool)
        ):
            return
        needed = (contract.settle or 0) + probe.lag + contract.deadline + _SESSION_GRACE
        self.sessions.bind(call.owner, operation_id, call.session, self._ledger.clock() + needed)

    def owns(self, operation_id: str) -> bool:
        """Whether a tool in this process has dispatched or retried the operation."""
        return operation_id in self._owners

    def tools(self) -> dict[str, Tool]:
        """The declared tools, and the undo of each that has one."""
        declared = declared_tools()
        undos = {name + SUFFIX: self.undoer.tool_for(tool) for name, tool in declared.items()}
        return {**{name: undo for name, undo in undos.items() if undo}, **declared}

    def tool_of(self, record: Record) -> Tool | None:
        """The tool that may probe the operation. None if that could be another account's."""
        if owner := self._owners.get(record.subject.id):
            return owner
        tool = self.tools().get(record.subject.tool)
        return None if tool is None or tool.has_namesake else tool

    def _may_be_other_account(self, tool: Tool, operation_id: str) -> bool:
        """Whether a factory may yet make the tool that sent the operation, for another account.

        An effect that `tool` finds is then still the operation's, but an absence proves nothing.
        """
        return tool.may_be_per_account and not self.owns(operation_id)

    def _stop_waiting(self, owner: Owner) -> None:
        for operation_id, awaited in self.waiting.copy().items():
            if awaited == owner:
                self.waiting.pop(operation_id, None)

    def recover(self, record: Record, ref: str, tool: Tool) -> tuple[object] | None:
        """The result that the tool's `recover` rebuilds, in a tuple. None if that fails."""
        function = tool.contract.recover
        assert function is not None
        if self.capacity.is_paused(tool.contract.name, record.tenant, self._ledger.clock()):
            return None
        operation = self._operation(record, History(record.evidence), tool)
        return self._call(
            tool, "recover", lambda op: function(op, ref), operation, CHECK_TIMEOUT, _wrapped
        )

    def note_skipped_probe(self, transaction: LedgerTransaction, record: Record) -> None:
        """Record a failed probe if the back-off has let an unknown outcome go to a person.

        The evidence then shows why it did, and a later absence stays with that person.
        """
        with self.capacity.backoff(record.subject.tool) as backoff:
            held_back_until = backoff.held_back_until(record.tenant)
        if not held_back_until:
            return
        so_far, tool, now = transaction.assess(record), self.tool_of(record), transaction.now
        if so_far.state is not State.NEEDS_HUMAN or so_far.reason is not Reason.OUTCOME_UNKNOWN:
            return
        was_held_back = _is_due(so_far.probe_at, held_back_until)
        has_failed = any(last.matches is None for last in so_far.history.readings[-1:])
        if tool and (probe := tool.contract.probe) and was_held_back and not has_failed:
            details = {"span": _last_span(record), "authority": probe.authority, "lag": probe.lag}
            skipped = reading_of(None, id=secrets.token_hex(8), start=now, end=now, **details)
            transaction.add(record, skipped)

    def check(self, operation_id: str, *, eager: bool = False) -> Check:
        """Run the undo, the probe or the outcome check that is due. `eager` probes before it is
        due. The work is claimed in a transaction, and is done once that has ended."""
        with self._ledger.transaction() as transaction:
            work = self._claim_work(transaction, operation_id, eager=eager)
        if isinstance(work, Check):
            return work
        work()
        return Check.DONE

    def _claim_work(
        self, transaction: LedgerTransaction, operation_id: str, *, eager: bool
    ) -> _Work | Check:
        if (record := transaction.get(operation_id)) is None:
            return Check.DONE
        if (tool := self.tool_of(record)) is None:
            return Check.NO_TOOL
        is_doubtful = not eager and self._may_be_other_account(tool, operation_id)
        if is_doubtful and transaction.has_live_writer(record):
            return Check.NO_TOOL  # The process that sent it has the right tool.
        if record.claimed_until > transaction.now:
            return Check.CLAIMED
        if self.capacity.is_paused(tool.contract.name, record.tenant, transaction.now):
            return Check.DONE

        so_far = transaction.assess(record)
        # A probe for which a caller or a person is waiting goes before an undo.
        if (undo := so_far.history.open_undo) and not (eager or so_far.history.probe_asked_at):
            work = self._undo_work(transaction, record, tool, undo)
        else:
            work = self._reading_work(transaction, record, tool, so_far, eager=eager)
        if not isinstance(work, Check):
            # Should the work outlast the claim, the worst outcome is a second probe.
            record.claimed_until = transaction.now + self._ledger.settings.lease
            transaction.save(record)
            # The process that reviewed the deadline may not have known of the outage.
            self.note_skipped_probe(transaction, record)
        return work

    def _undo_work(
        self, transaction: LedgerTransaction, record: Record, tool: Tool, undo: Act
    ) -> _Work | Check:
        if self._may_be_other_account(tool, record.subject.id):
            # In another account, the same ref may name something that must stay.
            warn(
                f"an undo of {tool.contract.name} is left to the process that made the call, since "
                "a factory may have made this one's tool for another account. Declare the tool at "
                "module level to let any process undo"
            )
            return Check.NO_TOOL
        if not self.undoer.begin(transaction, record, tool, undo):
            return Check.DONE
        return partial(self.undoer.carry_out, record, tool, undo)

    def _reading_work(
        self,
        transaction: LedgerTransaction,
        record: Record,
        tool: Tool,
        so_far: Assessment,
        *,
        eager: bool,
    ) -> _Work | Check:
        """The probe that is due, or else the outcome check."""
        now, choice = transaction.now, None
        probing = _is_due(so_far.awaited_probe_at, now) or (
            eager and _may_probe_early(record.subject.id, so_far, tool, now)
        )
        if not (probing or _is_due(so_far.outcome_check_at, now)):
            transaction.save(record)  # Corrects the time at which the row says that it is due.
            return Check.DONE
        needs_session = probing and _probing_tool(tool)
        if needs_session and not (choice := self._await_session(record, tool, so_far)):
            return Check.NO_SESSION

        def read() -> None:
            operation = self._operation(record, so_far.history, tool)
            if choice:
                operation._session = choice.session  # Its caller's request may have ended since.
            if probing:
                is_unsure = bool(choice and not choice.is_certain)
                self._probe(tool, operation, may_be_elsewhere=is_unsure)
            else:
                self._check_outcome(tool, operation)

        return read

    def _release_claim(self, transaction: LedgerTransaction, operation_id: str) -> Record | None:
        """The record to which to add what was found. None if it no longer takes evidence."""
        if record := transaction.get(operation_id):
            record.claimed_until = 0.0
            if transaction.assess(record).ruling is not ResolutionKind.CLOSED:
                return record
            transaction.save(record)  # An upsert may have overwritten it while we looked.
        return None

    def _operation_of(self, record: Record, tool: Tool) -> Operation:
        return self._operation(record, History(record.evidence), tool)

    def _operation(self, record: Record, history: History, tool: Tool) -> Operation:
        operation = Operation(
            record,
            (history.live or history.attempts or history.dispatched)[0].request_hash,
            next_key(record.subject.id, history),
            partial(tool.hash_of, secret=self._ledger.settings.hash_key),
        )
        if choice := self._session_of(record, tool):
            operation._session = choice.session
        return operation

    def _session_of(self, record: Record, tool: Tool) -> Choice | None:
        name = _probing_tool(tool)
        return self.sessions.choose(_owner_of(record), record.subject.id, name) if name else None

    def _await_session(self, record: Record, tool: Tool, so_far: Assessment) -> Choice | None:
        """The session for a probe that is due. With none, the operation waits for one."""
        # Noted before the look for a session, so that an offer made meanwhile is not missed.
        self.waiting[record.subject.id] = _owner_of(record)
        if choice := self._session_of(record, tool):
            self.waiting.pop(record.subject.id, None)
            return choice
        if so_far.state is State.DONE:
            return None  # The probe would only look again for a late duplicate.
        warn(
            f"the probe of {tool.contract.name} waits for its caller's next call, because that "
            f"caller has no open session with the tool {_probing_tool(tool)}. The same agent or "
            "MCP server must have that tool. A proxy need not wait if it has --probe-header. "
            "`reconcile`, @effect alone and custom adapters need an http or Python probe"
        )
        return None

    def _probe(self, tool: Tool, operation: Operation, *, may_be_elsewhere: bool) -> None:
        """`may_be_elsewhere` says that the session may be of another server or account."""
        probe, operation_id = tool.contract.probe, operation._id
        start = self._ledger.clock()
        found = None
        if probe:
            found = self._call(tool, "probe", probe.fn, operation, probe.timeout, matches_in)
        end = max(start, self._ledger.clock())
        with self._ledger.transaction() as transaction:
            if (record := self._release_claim(transaction, operation_id)) is None:
                return
            own = attribute(found or [], record, transaction, by_id=operation._named)
            authority = probe.authority if probe and own.certain else Authority.HEURISTIC
            if may_be_elsewhere and own.matches and not operation._named:
                authority = Authority.HEURISTIC  # Another account may hold an entry that is alike.
            blind = not own.matches and (
                may_be_elsewhere or self._may_be_other_account(tool, operation_id)
            )
            key = operation._key if operation._key_taken else None
            history = History(record.evidence)
            blind |= not tool.contract.can_find(history.live, by_key=key)
            # An undo may have deleted the effect, so its absence says nothing against the write.
            undone = (link.relation for link in history.undo_links)
            blind |= not own.matches and Relation.UNDONE_BY in undone
            if blind and authority is Authority.AUTHORITATIVE:
                authority = Authority.PARTIAL
            reading = reading_of(
                None if found is None else own.matches,
                id=secrets.token_hex(8),
                start=start,
                end=end,
                span=_last_span(record),
                authority=authority,
                lag=probe.lag if probe else 0.0,
                unattributed=own.unattributed,
                accounted_for=own.accounted_for,
            )
            if record.own_hash and reading.request_hash == record.own_hash:
                reading = replace(reading, request_hash=operation.request_hash)
            add_reading(transaction, record, reading)
            if _probing_tool(tool) and not _needs_session(transaction.assess(record)):
                self.sessions.unbind(_owner_of(record), operation_id)
        for late in own.late if authority is not Authority.HEURISTIC else ():
            with self._ledger.transaction() as transaction:
                if superseded := transaction.get(late.operation_id):
                    add = add_report if late.is_its_own else add_possible_match
                    add(transaction, superseded, Match(late.match.ref, status=late.match.status))

    def _check_outcome(self, tool: Tool, operation: Operation) -> None:
        check = tool.contract.outcome
        start = self._ledger.clock()
        answer = None
        if check:
            answer = self._call(tool, "outcome check", check, operation, CHECK_TIMEOUT, outcome_in)
        end = max(start, self._ledger.clock())
        with self._ledger.transaction() as transaction:
            if record := self._release_claim(transaction, operation.id):
                outcome = Outcome(
                    id=secrets.token_hex(8),
                    start=start,
                    end=end,
                    span=_last_span(record),
                    met=None if answer is None else answer is True,
                    final=answer == OUTCOME_FAILED,
                )
                transaction.add(record, outcome)

    def _call(
        self,
        tool: Tool,
        role: str,
        function: Callable[[Operation], object],
        operation: Operation,
        timeout: float,
        read: Callable[[object], _Result | None],
    ) -> _Result | None:
        """What the user's function answered, or None if it failed in any way."""
        name, began = tool.contract.name, self._ledger.clock()
        try:
            future = spawn(lambda: read(resolve(lambda: function(operation), tool.loop, timeout)))
        except RuntimeError as no_thread:
            warn(f"the {role} of {name} failed: no thread could be started", error=no_thread)
            return None
        try:
            error = future.exception(timeout)
        except TimeoutError:
            self.capacity.note_hang(name, operation, began, future)
            warn(f"the {role} of {name} failed: it raised TimeoutError")
            return None
        answer = None if error is not None else future.result()
        if answer is None:
            self.capacity.note_failure(name, operation, began, error)
        else:
            self.capacity.note_answer(name, operation)
        if error is not None:
            cause = (
                error
                if isinstance(error, Unreadable | Inconclusive)
                else f"it raised {type(error).__name__}"
            )
            warn(f"the {role} of {name} failed: {cause}", error=error)
        return answer


def _probing_tool(tool: Tool) -> str | None:
    return tool.contract.probe._tool if tool.contract.probe else None


def _owner_of(record: Record) -> Owner:
    return Owner(record.tenant, record.principal)


def _needs_session(so_far: Assessment) -> bool:
    return so_far.state is not State.DONE or so_far.probe_at is not None


def _last_span(record: Record) -> SpanId | None:
    return next((attempt.span for attempt in History(record.evidence).dispatched[-1:]), None)


def _wrapped(result: object) -> tuple[object]:
    return (result,)


def _may_probe_early(operation_id: str, so_far: Assessment, tool: Tool, now: float) -> bool:
    history, probe = so_far.history, tool.contract.probe
    if probe is None or history.pending or so_far.ruling:
        return False
    if not history.live:
        return probe._doubts_rejections and bool(history.attempts)
    key = next_key(operation_id, history)
    can_find = tool.contract.can_find(history.live, by_key=key)
    return all(
        last.reported
        or (last.authority is not probe.authority and can_find)
        or now - last.end >= MIN_PROBE_INTERVAL
        for last in history.readings[-1:]
    )
