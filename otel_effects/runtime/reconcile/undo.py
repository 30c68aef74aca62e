"""Carries out an undo that a person has asked for. Each ref's is a guarded operation of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from otel_effects.contracts.contract import Mode, declare
from otel_effects.contracts.probe import Probe
from otel_effects.contracts.registry import Tool
from otel_effects.core.advice import Assessment, Next
from otel_effects.core.evidence import (
    Act,
    Authority,
    Relation,
    Resolution,
    ResolutionKind,
    Transport,
)
from otel_effects.core.interruptions import reraise_interruption
from otel_effects.core.standing import closing_id
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.ledger.ledger import Ledger, LedgerTransaction
from otel_effects.ledger.links import add_link
from otel_effects.runtime.guard.request import Request
from otel_effects.runtime.operation import Operation
from otel_effects.runtime.reconcile.readings import matches_in
from otel_effects.runtime.workers import resolve, resolve_once
from otel_effects.store.record import Record
from otel_effects.telemetry.clock import now_or_after
from otel_effects.telemetry.diagnostics import warn

SUFFIX = ".undo"  # Makes the name of a tool's undo from the tool's own.
OPERATION, REF = "undone_operation", "undone_ref"  # The arguments of an undo.
_TIMEOUT = 300.0  # For an async `compensate`.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0
_PAUSE_FOR_ANOTHER = 5.0


class Undoer:
    is_stopping = False  # The process is about to exit, so an undo that began would be cut short.

    def __init__(
        self,
        ledger: Ledger,
        operation_of: Callable[[Record, Tool], Operation],
        may_be_other_account: Callable[[Tool, str], bool],
    ) -> None:
        self._ledger, self._operation_of = ledger, operation_of
        self._may_be_other_account = may_be_other_account
        self._tools: WeakKeyDictionary[Tool, Tool] = WeakKeyDictionary()

    def tool_for(self, tool: Tool) -> Tool | None:
        """The tool that undoes the effects of `tool`, if it has a `compensate`."""
        contract = tool.contract
        if contract.compensate and tool not in self._tools:
            options = {
                "name": contract.name + SUFFIX,
                "class": "one_shot",
                "mode": Mode.ENFORCE,
                "identity": [OPERATION, REF],
                "scope": "service",
                "keep": [OPERATION, REF],
                "settle": contract.settle,
                "deadline": contract.deadline,
                "probe": contract.compensation_probe or self._probe_for_absence(tool),
            }
            self._tools[tool] = Tool(declare(options, Mode.ENFORCE), from_factory=tool.from_factory)
        if undo := self._tools.get(tool):
            undo.loop, undo.has_namesake = tool.loop, tool.has_namesake
        return undo

    def begin(self, transaction: LedgerTransaction, record: Record, tool: Tool, act: Act) -> bool:
        """Link the operation to its undos, after which the act can no longer be withdrawn.

        Returns False if the undo is left to another process.
        """
        if tool.contract.compensate is None:
            warn(f"a person has asked for an undo, and {tool.contract.name} has no `compensate`")
        if self.is_stopping or tool.contract.compensate is None:
            record.claimed_until = transaction.now + _PAUSE_FOR_ANOTHER
            transaction.save(record)
            return False
        for ref in act.refs:
            request = self._request(record, tool, ref)
            undo = transaction.get(request.intent) or request.new_record()
            if not undo.evidence:
                undo.kept = record.kept | undo.kept
                add_link(transaction, undo, Relation.UNDOES, record, (ref,))
                add_link(transaction, record, Relation.UNDONE_BY, undo, (ref,))
        return True

    def carry_out(self, record: Record, tool: Tool, act: Act) -> None:
        """Send what is still to be sent, and close the operation if every undo is through."""
        for ref in act.refs:
            with self._ledger.transaction() as transaction:
                current = transaction.get(record.subject.id)
                is_wanted = current and transaction.assess(current).history.open_undo == act
                so_far = self._state(transaction, record, tool, ref)
            if is_wanted and not self.is_stopping and _is_to_be_sent(so_far, act):
                self._send(record, tool, ref)
        with self._ledger.transaction() as transaction:
            if current := transaction.get(record.subject.id):
                self._conclude(transaction, current, tool, act)

    def _conclude(
        self, transaction: LedgerTransaction, record: Record, tool: Tool, act: Act
    ) -> None:
        states = [self._state(transaction, record, tool, ref) for ref in act.refs]
        is_open, now = transaction.assess(record).history.open_undo == act, transaction.now
        if is_open and all(_is_through(so_far, tool) for so_far in states):
            at = now_or_after(now, record.evidence[-1].start)
            closed = Resolution(
                id=closing_id(act),
                start=at,
                end=at,
                ruling=ResolutionKind.CLOSED,
                by=act.by,
                note=f"{', '.join(act.refs)} undone",
                voids=(act.id,),
            )
            record.claimed_until = 0.0
            transaction.add(record, closed)
        else:
            pause = min(max((now - act.start) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            record.claimed_until = now + pause if is_open else 0.0
            transaction.save(record)

    def _state(
        self, transaction: LedgerTransaction, record: Record, tool: Tool, ref: str
    ) -> Assessment:
        undo = transaction.get(self._request(record, tool, ref).intent)
        assert undo is not None  # `begin` has made it, and its scope keeps it from being pruned.
        return transaction.assess(undo)

    def _request(self, record: Record, tool: Tool, ref: str) -> Request:
        undo = self.tool_for(tool)
        assert undo is not None
        request = Request(
            tool=undo,
            service=record.subject.service,
            run_id=None,
            run_is_trace=False,
            enclosing_runs=(),
            tenant=record.tenant,
            agent_tools=(),
            call_id=None,
            remote=None,
        )
        request.identify({OPERATION: record.subject.id, REF: ref}, self._ledger.settings.hash_key)
        return request

    def _send(self, record: Record, tool: Tool, ref: str) -> None:
        # The call path needs the engine, of which this module is a part.
        from otel_effects.runtime.execution.layer import Layer

        undo, compensate = self.tool_for(tool), tool.contract.compensate
        assert undo is not None
        assert compensate is not None
        layer = Layer(undo, {OPERATION: record.subject.id, REF: ref})
        layer.tenant, operation = record.tenant, self._operation_of(record, tool)
        try:
            layer.run(lambda _: resolve_once(compensate(operation, ref), tool.loop, _TIMEOUT))
        except Exception as error:  # noqa: BLE001  The attempt has recorded how it ended.
            reraise_interruption(error)
            warn(
                f"the undo of {tool.contract.name} failed with {type(error).__name__}", error=error
            )

    def _probe_for_absence(self, tool: Tool) -> Probe | None:
        """An undo has worked if the tool's own probe no longer finds the ref.

        A probe may also list what has been undone, so finding the ref proves nothing.
        """
        probe = tool.contract.probe
        if probe is None or probe._tool or probe.authority is not Authority.AUTHORITATIVE:
            return None
        return Probe(
            partial(self._find_absence, tool, probe), authority="partial", timeout=probe.timeout
        )

    def _find_absence(self, tool: Tool, probe: Probe, undo: Operation) -> list[Any] | None:
        with self._ledger.store.read() as transaction:
            record = transaction.peek(undo.kept[OPERATION])
        if record is None or self._may_be_other_account(tool, record.subject.id):
            return []
        operation, ref = self._operation_of(record, tool), undo.kept[REF]
        found = matches_in(resolve(lambda: probe.fn(operation), tool.loop, probe.timeout))
        if found is None:
            return None
        return [] if any(str(m.ref) == ref and m.status != "failed" for m in found) else [ref]


def _is_to_be_sent(so_far: Assessment, act: Act) -> bool:
    """An undo that the provider has turned down, or has let fail, waits for a person."""
    history = so_far.history
    if not history.attempts or history.open_approval:
        return not so_far.ruling
    last = history.attempts[-1]
    if last.transport is Transport.REJECTED:
        return last.start < act.start and not so_far.ruling
    # After a failed effect the guard would start a new operation, to which nothing here links.
    return so_far.next is Next.RETRY_SAME_REQUEST and so_far.reason is not Reason.EFFECT_FAILED


def _is_through(so_far: Assessment, tool: Tool) -> bool:
    if so_far.verdict is Verdict.VERIFIED_APPLIED or so_far.ruling is ResolutionKind.APPLIED:
        return True
    return so_far.reason is Reason.ACKNOWLEDGED and tool.contract.compensation_probe is None
