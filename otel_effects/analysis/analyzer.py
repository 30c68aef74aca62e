"""Takes spans in any order, and gives each operation's verdict."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from otel_effects.analysis.calls import Contracts, SeenCall
from otel_effects.analysis.spool import MAX_EVIDENCE_PER_OPERATION, Spool
from otel_effects.core.advice import Assessment, assess
from otel_effects.core.describe import Subject
from otel_effects.core.evidence import Attempt, ToolClass, Transport
from otel_effects.core.identity import derived_id
from otel_effects.runtime.contract import Contract
from otel_effects.telemetry.decode import Malformed, better_subject, decode
from otel_effects.telemetry.foreign import Producer, read_tool_span
from otel_effects.telemetry.span_data import SpanData


@dataclass(frozen=True, slots=True)
class Analysed:
    """A read has no verdict: its assessment serves only to count its attempts."""

    subject: Subject
    assessment: Assessment
    arguments_captured: bool = True


class Analyzer:
    def __init__(
        self, contracts: Mapping[str, Contract], secret: bytes | None, warn: Callable[[str], None]
    ) -> None:
        self.spans = 0
        self.uncaptured: Counter[Producer] = Counter()
        # For each cause, how many spans and where the first is.
        self.malformed: dict[str, tuple[int, str]] = {}
        self._contracts = Contracts(contracts, secret)
        self._warn = warn
        self._spool = Spool()

    def close(self) -> None:
        self._spool.close()

    def add(self, span: SpanData, file: str, line: int) -> None:
        self.spans += 1
        try:
            decoded = decode(span)
        except Malformed as error:
            count, first = self.malformed.get(str(error), (0, f"{file}:{line}"))
            self.malformed[str(error)] = count + 1, first
            return
        if decoded:
            subject, evidence = decoded
            self._spool.add_evidence(subject, evidence)
            own_tool = subject.tool if isinstance(evidence, Attempt) else None
            self._spool.add_span(span, own_tool=own_tool or None)
        else:
            tool_span = read_tool_span(span)
            call = self._contracts.reduce(span, tool_span) if tool_span else None
            self._spool.add_span(span, call=call)

    def operations(self, now: float) -> Iterator[Analysed]:
        """Call this once, after the last span."""
        for doubt in self._contracts.doubts():
            self._warn(doubt)
        for entries in self._spool.evidence():
            subject = entries[0][0]
            for seen, evidence in entries:
                subject = better_subject(subject, seen, evidence)
            if self._fits(subject.id, len(entries)):
                yield Analysed(subject, assess((evidence for _, evidence in entries), now))

        for call, parent in self._spool.calls():
            self._find_dispatch(call, parent)
        for dispatches in self._spool.dispatches():
            operation_id = dispatches[0][0]
            if self._fits(operation_id, len(dispatches)):
                calls = _without_twins([call for _, call in dispatches])
                yield from self._foreign_operations(operation_id, calls, now)

    def _fits(self, operation_id: str, records: int) -> bool:
        if records > MAX_EVIDENCE_PER_OPERATION:
            self._warn(
                f"operation {operation_id} is left out: it has more than the limit of "
                f"{MAX_EVIDENCE_PER_OPERATION} spans"
            )
        return records <= MAX_EVIDENCE_PER_OPERATION

    def _find_dispatch(self, call: SeenCall, parent: str | None) -> None:
        """The innermost spans of a call are its dispatches; outer ones add what they know."""
        ours = self._spool.has_own_attempt_during(call)
        for outer in self._spool.enclosing(call.span.trace, parent):
            if isinstance(outer, str):
                ours = ours or outer == call.tool
                break
            if not call.is_same_call_as(outer):
                break
            self._spool.add_wrapper(outer)
            call = call.within(outer)
            ours = ours or self._spool.has_own_attempt_during(outer)
        if not ours:  # Our own span of the call says more, such as that it was refused.
            self._spool.add_dispatch(self._contracts.operation_id(call), call)

    def _foreign_operations(
        self, operation_id: str, calls: list[SeenCall], now: float
    ) -> Iterator[Analysed]:
        first = calls[0]
        contract = self._contracts.of(first.tool)
        captured = first.request_hash is not None
        if not captured and contract.tool_class is not ToolClass.READ:
            self.uncaptured[first.producer] += 1
        for index, attempts in enumerate(_split(calls, contract)):
            subject = Subject(
                id=derived_id(operation_id, index) if index else operation_id,
                service=first.service,
                tool=first.tool,
                tool_class=contract.tool_class,
                run_id=attempts[0].span.trace,
            )
            yield Analysed(subject, assess(map(self._contracts.attempt, attempts), now), captured)


def _without_twins(calls: list[SeenCall]) -> list[SeenCall]:
    """Two instrumentations of one framework record a call side by side, and not nested."""
    kept = calls[:1]
    for call in calls[1:]:
        last = kept[-1]
        same_call = call.call_id is not None and call.call_id == last.call_id
        if not (same_call and call.scope != last.scope and call.start <= last.end):
            kept.append(call)
    return kept


def _split(calls: list[SeenCall], contract: Contract) -> list[list[SeenCall]]:
    """Start a new operation where the guard would have."""
    groups = [calls[:1]]
    for call in calls[1:]:
        last = groups[-1][-1]
        received = last.transport is Transport.OK and last.end <= call.start
        on_purpose = received and (call.call_id is None or call.call_id != last.call_id)
        rewritten = (
            contract.tool_class is ToolClass.UPSERT and call.request_hash != last.request_hash
        )
        if rewritten or (on_purpose and contract.allows_repeats(has_run=True)):
            groups.append([])
        groups[-1].append(call)
    return groups
