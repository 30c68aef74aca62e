"""Holds a process's last calls, so that the span processor can run the pattern rules over them."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from otel_effects.core.patterns.calls import Call
from otel_effects.core.patterns.findings import Finding, Pattern
from otel_effects.core.patterns.rules import Sensitivity, is_unremarkable, may_be_unresolved, scan

_Key = tuple[str, ...]  # What `Call.stream` is a digest of.


@dataclass(slots=True)
class _Stream:
    calls: dict[tuple[str, str], Call] = field(default_factory=dict)  # By id, in order of arrival.
    last_seen: dict[Pattern, float] = field(default_factory=dict)  # Of each counted finding.


@dataclass(frozen=True, slots=True)
class Scan:
    """A copy of one stream's calls, which can be examined while more are added."""

    calls: list[Call]
    last_seen: dict[Pattern, float]
    sensitivity: Sensitivity

    def new_findings(self, resolved: Callable[[str], Mapping[str, float]]) -> Iterator[Finding]:
        """Those not given before, or back after a quiet `gap`. `resolved` takes an operation id."""
        calls = [
            call._replace(resolved_at=resolved(call.operation_id).get(call.evidence_id))
            if may_be_unresolved(call)
            else call
            for call in self.calls
        ]
        for finding in scan(sorted(calls, key=lambda call: call.position), self.sensitivity):
            before = self.last_seen.get(finding.pattern)
            self.last_seen[finding.pattern] = finding.latest.start
            gap = self.sensitivity.of(finding.latest.tool).gap
            if before is None or finding.onset - before > gap:
                yield finding


class RecentCalls:
    """Past `limit` calls, the least recently active stream is dropped. It is not thread-safe."""

    def __init__(self, sensitivity: Sensitivity, limit: int) -> None:
        self._sensitivity, self._limit = sensitivity, limit
        self._context, self._few = sensitivity.context, sensitivity.fewest_unremarkable
        self._streams: OrderedDict[_Key, _Stream] = OrderedDict()
        self._changed_at: dict[_Key, float] = {}  # When each stream's first unscanned call came.
        self._size = 0

    def add(self, call: Call, now: float) -> None:
        key = call.service, *call.group, call.tool
        if (stream := self._streams.get(key)) is None:
            stream = self._streams[key] = _Stream()
        self._streams.move_to_end(key)
        known = stream.calls.get(call.id)
        if known is None or known.weight < call.weight:
            stream.calls[call.id] = call
            self._size += known is None
            self._changed_at.setdefault(key, now)
        while self._size > self._limit:
            dropped_key, dropped = self._streams.popitem(last=False)
            self._size -= len(dropped.calls)
            self._changed_at.pop(dropped_key, None)

    def due(self, before: float) -> list[Scan]:
        """The streams that had a new call by `before`, and that may hold a finding."""
        scans = []
        for key in [key for key, at in self._changed_at.items() if at <= before]:
            del self._changed_at[key]
            stream = self._streams[key]
            calls = list(stream.calls.values())
            if len(calls) >= self._few or not all(map(is_unremarkable, calls)):
                scans.append(Scan(calls, stream.last_seen, self._sensitivity))
            for old in calls[: -self._context]:
                del stream.calls[old.id]
                self._size -= 1
        return scans
