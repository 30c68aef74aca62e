"""Sums up what a store holds of each tool."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from otel_effects.analysis.readiness.rehearsal import WouldRefuse, rehearse
from otel_effects.contracts.contract import Contract
from otel_effects.core.advice import Assessment, State, assess
from otel_effects.core.evidence import Attempt, ToolClass, Transport
from otel_effects.core.history import History
from otel_effects.core.probe_record import Observation, ProbeRecord, observe
from otel_effects.core.verdict import Reason
from otel_effects.store.record import Record

_CONNECTION = re.compile("mcp-[0-9a-f]{24}")  # The proxy names a connection's run so.


@dataclass(slots=True, kw_only=True)
class Refusals:
    """The calls that `enforce` would have refused for one cause."""

    example: str  # An operation's id.
    shortest_gap: float
    calls: int = 0


@dataclass(slots=True, kw_only=True)
class Usage:
    """One tool in one service. The counts leave out the calls made while it was undeclared."""

    service: str | None
    tool: str
    contract: Contract | None = None  # None unless the user has given the config or the app.
    latest: Attempt | None = None  # It carries the contract's terms.
    lag: float = 0.0
    operations: int = 0
    acknowledged: int = 0
    unstamped: int = 0  # Acknowledged writes without the `stamp` that the probe looks for.
    calls: int = 0
    undeclared_calls: int = 0
    calls_without_run: int = 0
    in_connections: bool = False  # Some run was a host's connection to the proxy.
    resends: int = 0
    rekeyed: int = 0  # Retries under another key than the first, which `enforce` would have kept.
    would_refuse: dict[WouldRefuse, Refusals] = field(default_factory=dict)  # Keys have no gap.
    unexplained: Counter[Reason] = field(default_factory=Counter)  # Open faults, by reason.
    probes: list[ProbeRecord] = field(default_factory=list)

    def add(self, record: Record, now: float) -> None:
        assessment = assess(record.evidence, now)
        history = assessment.history
        self.in_connections |= bool(_CONNECTION.fullmatch(record.subject.run_id or ""))
        if record.subject.tool_class is ToolClass.UNKNOWN:
            self.undeclared_calls += len(history.dispatched)
            return
        if self.latest is None or history.dispatched[-1].start > self.latest.start:
            self.latest = history.dispatched[-1]
            self.lag = max((reading.lag for reading in history.readings), default=self.lag)
        self.operations += 1
        acknowledged = any(call.transport is Transport.OK for call in history.dispatched)
        findable = self.contract is None or self.contract.can_find(history.dispatched)
        self.acknowledged += acknowledged
        self.unstamped += acknowledged and not findable
        self.calls += len(history.dispatched)
        resends = sum(call.resends for call in history.dispatched)
        self.resends += resends
        if _has_no_run(record, history):
            self.calls_without_run += len(history.dispatched)

        refused = list(rehearse(history))
        for call in refused:
            blank = Refusals(example=record.subject.id, shortest_gap=call.gap)
            same = self.would_refuse.setdefault(call._replace(gap=0.0), blank)
            same.calls, same.shortest_gap = same.calls + 1, min(same.shortest_gap, call.gap)
        rekeyed = _rekeyed(history)
        self.rekeyed += rekeyed
        # A fault that follows from a call which `enforce` would have changed is no objection.
        if findable and not (refused or rekeyed or resends) and _is_open_fault(assessment):
            self.unexplained[assessment.reason] += 1


def usage_of(
    records: Iterable[Record],
    probes: list[ProbeRecord],
    contracts: Mapping[str, Contract],
    now: float,
) -> list[Usage]:
    """The usage of each tool that has made a write, in order of service and name.

    A store that holds only spans, or that an earlier release wrote, has no `probes`. A probe's
    record is then rebuilt from the operations that are still kept.
    """
    recorded = {(probe.service, probe.tool) for probe in probes}
    tools: dict[tuple[str, str], Usage] = {}
    observations: list[tuple[float, str, Observation, Usage]] = []
    for record in records:
        subject, history = record.subject, History(record.evidence)
        if not history.dispatched or subject.tool_class is ToolClass.READ:
            continue
        name = subject.service, subject.tool
        if name not in tools:
            own = [probe for probe in probes if (probe.service, probe.tool) == name]
            tools[name] = Usage(
                service=subject.service,
                tool=subject.tool,
                contract=contracts.get(subject.tool),
                probes=own,
            )
        tools[name].add(record, now)
        if name not in recorded:
            observations += [(at, subject.id, seen, tools[name]) for at, seen in _observed(history)]

    for at, operation_id, seen, usage in sorted(observations, key=lambda entry: entry[0]):
        usage.probes = usage.probes or [ProbeRecord(service=usage.service or "", tool=usage.tool)]
        usage.probes[0].add(seen, operation_id, at)
    return [tools[name] for name in sorted(tools)]


def _observed(history: History) -> Iterator[tuple[float, Observation]]:
    for reading in history.readings:
        before = History(e for e in history.evidence if e.end <= reading.end and e is not reading)
        if (seen := observe(before, reading)) != Observation():
            yield reading.end, seen


def _is_open_fault(assessment: Assessment) -> bool:
    history = assessment.history
    # An agent may end before its effect has to show. That says nothing of the probe.
    due = [reading for reading in history.readings if reading.start >= history.visible_at]
    if assessment.state is State.NEEDS_HUMAN:
        return bool(history.sightings or due)
    # A partial probe calls a person only at the deadline, but the contract is broken before that.
    return (
        (assessment.state, assessment.reason) == (State.WAITING, Reason.ACKNOWLEDGED)
        and history.live[-1].terms.settle is not None
        and any(reading.matches == 0 for reading in due)
    )


def _rekeyed(history: History) -> int:
    keys = [call.key for call in history.live if call.tool_class is ToolClass.KEYED]
    return sum(key is None or key != keys[0] for key in keys[1:])


def _has_no_run(record: Record, history: History) -> bool:
    """Outside a run, an operation's run id is its trace's id, or None."""
    traces = {call.span.trace for call in history.dispatched if call.span}
    return not record.permanent and record.subject.run_id in {None, *traces}
