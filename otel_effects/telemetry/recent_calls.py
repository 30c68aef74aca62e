"""Holds a process's last calls, so that the span processor can run the pattern rules over them."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from otel_effects.core.patterns.calls import Call
from otel_effects.core.patterns.findings import Finding, Pattern
from otel_effects.core.patterns.neighbours import Neighbours, among, no_neighbours
from otel_effects.core.patterns.rules import (
    Sensitivity,
    has_repeats,
    is_unremarkable,
    may_be_unresolved,
    scan,
)

_Key = tuple[str, ...]  # What `Call.stream` is a digest of.


@dataclass(slots=True)
class _Stream:
    calls: dict[tuple[str, str], Call] = field(default_factory=dict)  # By id, in order of arrival.
    last_seen: dict[Pattern, float] = field(default_factory=dict)  # Of each counted finding.
    whole_after: float = -math.inf  # The start of the last call that has been dropped.


@dataclass(frozen=True, slots=True)
class Scan:
    """A copy of one stream's calls, which can be examined while more are added."""

    calls: list[Call]
    last_seen: dict[Pattern, float]
    sensitivity: Sensitivity
    neighbours: Neighbours

    def new_findings(self, resolved: Callable[[str], Mapping[str, float]]) -> Iterator[Finding]:
        """Those not given before, or back after a quiet `gap`. `resolved` takes an operation id."""
        calls = [
            call._replace(resolved_at=resolved(call.operation_id).get(call.evidence_id))
            if may_be_unresolved(call)
            else call
            for call in self.calls
        ]
        calls.sort(key=lambda call: call.position)
        for finding in scan(calls, self.sensitivity, self.neighbours):
            before = self.last_seen.get(finding.pattern)
            self.last_seen[finding.pattern] = finding.latest.start
            gap = self.sensitivity.of(finding.latest.tool).gap
            if before is None or finding.onset - before > gap:
                yield finding


class RecentCalls:
    """Past `limit` calls, the least recently active stream is dropped. It is not thread-safe."""

    def __init__(self, sensitivity: Sensitivity, limit: int) -> None:
        self._sensitivity, self._limit = sensitivity, limit
        self._context = sensitivity.context
        self._many, self._equal = sensitivity.fewest_requests, sensitivity.fewest_successes
        self._streams: OrderedDict[_Key, _Stream] = OrderedDict()
        self._groups: dict[_Key, dict[str, _Stream]] = {}  # The same streams, by group and tool.
        self._changed_at: dict[_Key, float] = {}  # When each stream's first unscanned call came.
        self._size = 0

    def add(self, call: Call, now: float) -> None:
        key = call.service, *call.group, call.tool
        if (stream := self._streams.get(key)) is None:
            stream = self._streams[key] = _Stream()
            self._groups.setdefault(key[:-1], {})[call.tool] = stream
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
            del self._groups[dropped_key[:-1]][dropped_key[-1]]
            if not self._groups[dropped_key[:-1]]:
                del self._groups[dropped_key[:-1]]

    def due(self, before: float) -> list[Scan]:
        """The streams that had a new call by `before`, and that may hold a finding."""
        scans, keys = [], [key for key, at in self._changed_at.items() if at <= before]
        for key in keys:
            del self._changed_at[key]
            stream = self._streams[key]
            calls = list(stream.calls.values())
            may_loop = has_repeats(calls, self._equal)
            if may_loop or len(calls) >= self._many or not all(map(is_unremarkable, calls)):
                neighbours = self._neighbours(key) if may_loop else no_neighbours
                scans.append(Scan(calls, stream.last_seen, self._sensitivity, neighbours))
        for key in keys:
            self._trim(self._streams[key])
        return scans

    def _neighbours(self, key: _Key) -> Neighbours:
        others = [stream for tool, stream in self._groups[key[:-1]].items() if tool != key[-1]]
        calls = [call for stream in others for call in stream.calls.values()]
        whole_after = max((stream.whole_after for stream in others), default=-math.inf)
        return among(lambda: (calls, whole_after))

    def _trim(self, stream: _Stream) -> None:
        for old in list(stream.calls.values())[: -self._context]:
            del stream.calls[old.id]
            stream.whole_after = max(stream.whole_after, old.start)
            self._size -= 1
