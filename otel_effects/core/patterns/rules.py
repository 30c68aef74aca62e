"""The pattern rules: a function of the set of calls, not of their order, repeats or the clock.

They mirror the table in docs/patterns.md. Each rule walks one tool's calls in one run, oldest
first, and holds a bounded amount, so that a run of any length can be examined.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from otel_effects.core.admission import Refusal
from otel_effects.core.evidence import WRITES, ToolClass, Transport
from otel_effects.core.patterns.calls import UNANSWERED, UNFINISHED, Call
from otel_effects.core.patterns.findings import Finding, Pattern, Sign
from otel_effects.core.patterns.neighbours import Neighbours, no_neighbours

MAX_THRESHOLD = 1000
_MAX_REMEMBERED = 2 * MAX_THRESHOLD
_LEAST_CONTEXT = 500
_MAX_TRACES = 100
_CLOCK_SLACK = 0.05  # A sleep and a span are timed by different clocks.
# Calls that a model requests in one turn start within this many seconds, before any has a result.
_SAME_TURN = 1.0
_POLLING_PAUSE = 2.0
# This many pauses in a row, of this length or more and this close to one another, are a timer's.
_BEATS, _SHORTEST_BEAT, _BEAT_SLACK = 3, 0.25, 0.1

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True, kw_only=True)
class Thresholds:
    """A count of `math.inf` turns its rule off."""

    failures: float = 10
    refused_repeats: float = 2
    successes: float = 10
    pause: float = _POLLING_PAUSE  # To repeat a success after this long is to poll.
    pages: float = 10
    requests: float = 100
    requests_within: float = 600.0
    gap: float = 3600.0  # Calls further apart than this are not one after another.


@dataclass(frozen=True, slots=True)
class Sensitivity:
    default: Thresholds = Thresholds()
    tools: Mapping[str, Thresholds] = field(default_factory=dict)

    def of(self, tool: str) -> Thresholds:
        return self.tools.get(tool, self.default)

    @property
    def fewest_requests(self) -> int:
        """The lowest `requests` of any tool."""
        return int(min(MAX_THRESHOLD, *(own.requests for own in self._everyone)))

    @property
    def fewest_successes(self) -> int:
        """The lowest `successes` of any tool."""
        return int(min(MAX_THRESHOLD, *(own.successes for own in self._everyone)))

    @property
    def _everyone(self) -> tuple[Thresholds, ...]:
        return self.default, *self.tools.values()

    @property
    def context(self) -> int:
        """How many earlier calls a scan needs beside the new calls."""
        counts = (
            count
            for own in self._everyone
            for count in (own.failures, own.refused_repeats, own.successes, own.pages, own.requests)
        )
        return int(max([_LEAST_CONTEXT, *(2 * n for n in counts if n <= MAX_THRESHOLD)]))


def scan(
    stream: Iterable[Call], sensitivity: Sensitivity, neighbours: Neighbours = no_neighbours
) -> list[Finding]:
    """The findings in the calls of one `stream`, given once each and in order of `position`."""
    rules: list[_Rule] = []
    found: dict[Pattern, Finding] = {}
    for call in stream:
        if call.transport in UNFINISHED:
            continue
        limits = sensitivity.of(call.tool)
        rules = rules or [*(rule(limits) for rule in _RULES), _Successes(limits, neighbours)]
        for rule in rules:
            for finding in rule.see(call):
                known = found.get(finding.pattern)
                continues = known and call.start - known.latest.start <= limits.gap
                onset = known.onset if known and continues else call.start
                whole = known.joined(finding) if known else finding
                found[finding.pattern] = replace(whole, onset=onset)
    return [found[pattern] for pattern in Pattern if pattern in found]


def is_unremarkable(call: Call) -> bool:
    """Such calls show nothing unless there are `requests` of them, or `successes` equal ones."""
    return not (call.failed or call.paged or call.resends or call.resends_blocked or call.doubt)


def has_repeats(calls: Iterable[Call], equal: int) -> bool:
    """Whether `equal` of the calls make one request, without which they hold no loop."""
    counts = Counter(call.request_hash for call in calls if call.request_hash)
    return max(counts.values(), default=0) >= equal


class _Series:
    """Counts calls that follow one another.

    A call that overlaps the previous call is not counted. It either runs in parallel, or is the
    same call recorded by a second instrumentation or an MCP server.
    """

    def __init__(self, gap: float = math.inf) -> None:
        self.count = 0
        self.started = 0.0
        self._gap = gap
        self._end = -math.inf

    def add(self, call: Call) -> int:
        if not self.count or call.start - self._end > self._gap:
            self.count, self.started = 0, call.start
        if call.start >= self._end:
            self.count, self._end = self.count + 1, call.end
        return self.count

    def finding(self, sign: Sign, call: Call) -> Finding:
        return Finding(sign=sign, calls=self.count, started=self.started, latest=call)


class _BoundedDict(OrderedDict[_Key, _Value]):
    """A bounded dict that drops the entry written longest ago."""

    def put(self, key: _Key, value: _Value, limit: int = _MAX_REMEMBERED) -> _Value:
        self[key] = value
        self.move_to_end(key)
        if len(self) > limit:
            self.popitem(last=False)
        return value


class _Rule:
    def __init__(self, limits: Thresholds) -> None:
        self._limits = limits
        self._by_sign: dict[Sign, _Series] = {}

    def see(self, call: Call) -> Iterator[Finding]:
        raise NotImplementedError

    def _finding(self, sign: Sign, call: Call, after: Call | None = None) -> Finding:
        """A finding that needs only one call. `after` is the earlier call that `call` ignored."""
        series = self._by_sign.setdefault(sign, _Series())
        series.add(call)
        started = min(series.started, (after or call).start)
        doubted = after.operation_id if after and sign is not Sign.BEFORE_RETRY_AFTER else None
        return Finding(sign=sign, calls=series.count, started=started, latest=call, doubted=doubted)


class _Refusals(_Rule):
    def see(self, call: Call) -> Iterator[Finding]:
        if call.refusal == Refusal.SCOPE_DENIED:
            yield self._finding(Sign.SCOPE_DENIED if call.blocked else Sign.PROVIDER_DENIED, call)
        elif call.refusal == Refusal.VERB_RETIRED:
            yield self._finding(Sign.VERB_RETIRED, call)
        elif call.refusal == Refusal.BUDGET_EXHAUSTED:
            yield self._finding(Sign.BUDGET_EXHAUSTED, call)


class _Resends(_Rule):
    def see(self, call: Call) -> Iterator[Finding]:
        if call.resends or call.resends_blocked:
            yield self._finding(Sign.RESENT if call.resends else Sign.RESEND_BLOCKED, call)


class _Doubts(_Rule):
    """The ledger judges a probe, because only it sees all of a tool's operations."""

    def see(self, call: Call) -> Iterator[Finding]:
        if call.doubt:
            yield self._finding(Sign(call.doubt), call)


class _EarlyRetries(_Rule):
    """A rate limit holds for the whole tool. Any other wait is about one request."""

    def __init__(self, limits: Thresholds) -> None:
        super().__init__(limits)
        self._waits: _BoundedDict[tuple[str | None, str | None], Call] = _BoundedDict()

    def see(self, call: Call) -> Iterator[Finding]:
        for_tool = call.principal, None
        for_request = call.principal, call.request_hash or call.operation_id
        for warned in (self._waits.get(for_request), self._waits.get(for_tool)):
            if warned and self._is_too_early(call, warned):
                yield self._finding(Sign.BEFORE_RETRY_AFTER, call, warned)
                break
        if call.failed and call.retry_after:
            self._waits.put(for_request, call)
            earlier = self._waits.get(for_tool)
            waiting = earlier and call.start < _wait_ends(earlier)
            if call.refusal == Refusal.RATE_LIMITED and not waiting:
                self._waits.put(for_tool, call)

    @staticmethod
    def _is_too_early(call: Call, warned: Call) -> bool:
        # Our own refusal is instant, so parallel calls of the same turn do not overlap it.
        sibling = warned.blocked and call.request_hash != warned.request_hash
        return warned.end + _SAME_TURN * sibling <= call.start < _wait_ends(warned)


def _wait_ends(warned: Call) -> float:
    return warned.end + (warned.retry_after or 0) - _CLOCK_SLACK


class _RefusedRepeats(_Rule):
    """Counts refusals only, because after a plain failure the caller is not shown `retryable`."""

    def __init__(self, limits: Thresholds) -> None:
        super().__init__(limits)
        self._refused: _BoundedDict[str, _Series] = _BoundedDict()

    def see(self, call: Call) -> Iterator[Finding]:
        if call.request_hash is None:
            return
        series = self._refused.pop(call.request_hash, None)
        # A rate limit is temporary. Invalid arguments are not hashed, so they all look the same.
        exempt = call.refusal in (None, Refusal.RATE_LIMITED, Refusal.INVALID_ARGUMENTS)
        if call.retryable is False and not (exempt or call.retry_after):
            series = self._refused.put(call.request_hash, series or _Series(self._limits.gap))
            if (repeats := series.add(call) - 1) >= self._limits.refused_repeats:
                sign = Sign.NOT_RETRYABLE
                yield Finding(sign=sign, calls=repeats, started=series.started, latest=call)


class _Failures(_Rule):
    """Counts consecutive failures per tool, because a model rewords its retries, and per request,
    because other requests may succeed in between."""

    def __init__(self, limits: Thresholds) -> None:
        super().__init__(limits)
        self._of_tool = _Series(limits.gap)
        self._of_request: _BoundedDict[str, _Series] = _BoundedDict()
        self._wait_ends = -math.inf

    def see(self, call: Call) -> Iterator[Finding]:
        request = call.request_hash or call.operation_id
        if not call.failed:
            self._of_tool.count = 0
            self._of_request.pop(request, None)
            return
        waited = call.retry_after and call.start >= self._wait_ends
        if call.retry_after:
            self._wait_ends = _wait_ends(call)
        if waited:
            return  # A caller that waits out each `retry_after` is not in a retry storm.
        own = self._of_request.get(request) or _Series(self._limits.gap)
        for series in (self._of_tool, self._of_request.put(request, own)):
            if series.add(call) >= self._limits.failures:
                yield series.finding(Sign.REPEATED_FAILURES, call)


class _Repeats:
    """One request's successes in a row."""

    def __init__(self, first: Call) -> None:
        self.last = first
        self.pauses: list[float] = []  # The last few.
        self.restart()

    def restart(self, calls: Iterable[Call] = ()) -> None:
        self.series = _Series()
        # The calls between which the other tools' calls have yet to be looked at.
        self.unchecked: list[Call] = []
        # The other tools' requests that are part of the loop. None until it is known to be one.
        self.usual: set[tuple[str, str | None]] | None = None
        for call in calls:
            self.add(call)

    def add(self, call: Call) -> bool:
        """False for a call that overlaps the one before, and so is not counted."""
        counted = self.series.count
        if is_new := self.series.add(call) > counted:
            self.unchecked.append(call)
        return is_new


class _Successes(_Rule):
    """Counts a successful request that is made again and again. `_Pages` has the stuck cursor."""

    def __init__(self, limits: Thresholds, neighbours: Neighbours) -> None:
        super().__init__(limits)
        self._neighbours = neighbours
        self._tasks: _BoundedDict[str, _Repeats] = _BoundedDict()

    def see(self, call: Call) -> Iterator[Finding]:
        repeats, enough = self._tasks.pop(task := _task(call), None), self._limits.successes
        if call.failed or call.paged or not call.request_hash or enough == math.inf:
            return
        if repeats is None or repeats.last.request_hash != call.request_hash:
            repeats = _Repeats(call)
        elif (pause := call.start - repeats.last.end) >= 0:  # Not a second record of one call.
            repeats.pauses = [*repeats.pauses[1 - _BEATS :], pause]
            if self._is_polling(repeats.pauses):
                repeats.restart()
        repeats.last = call
        self._tasks.put(task, repeats, _MAX_TRACES)
        if repeats.add(call) and repeats.series.count >= enough:
            self._restart_after_other_work(repeats, call)
        if repeats.series.count >= enough:
            yield repeats.series.finding(Sign.REPEATED_SUCCESSES, call)

    def _restart_after_other_work(self, repeats: _Repeats, call: Call) -> None:
        """Running the tests after each new edit is no loop. Doing so after the same edit is."""
        found = self._neighbours(call, repeats.unchecked[0].start)
        if found is None:
            repeats.restart([call])
            return
        others = [other for other in found if _task(other) == _task(call)]
        if (usual := repeats.usual) is None:
            counts = Counter((other.tool, other.request_hash) for other in others)
            usual = {request for request, count in counts.items() if count > 1 and request[1]}
        if work := [o.start for o in others if (o.tool, o.request_hash) not in usual]:
            latest = max(work)
            repeats.restart([own for own in repeats.unchecked if own.start >= latest])
        else:
            repeats.unchecked, repeats.usual = [call], usual

    def _is_polling(self, pauses: list[float]) -> bool:
        """A short pause may be a model's turn, whose length varies. A timer's does not."""
        if pauses and pauses[-1] >= self._limits.pause:
            return True
        is_long_enough = len(pauses) == _BEATS and min(pauses) >= _SHORTEST_BEAT
        return is_long_enough and max(pauses) - min(pauses) <= _BEAT_SLACK


class _Pages(_Rule):
    def __init__(self, limits: Thresholds) -> None:
        super().__init__(limits)
        self._walk = _Series(limits.gap)
        self._last: Call | None = None

    def see(self, call: Call) -> Iterator[Finding]:
        if call.failed:
            return
        last, self._last = self._last, call
        if not call.paged:
            self._walk.count = 0  # Another list begins.
            return
        # A stuck cursor asks for the same page at once. A poller does so after a pause.
        same_page = last and call.request_hash and last.request_hash == call.request_hash
        if last and same_page and call.start - last.end >= _POLLING_PAUSE:
            self._walk.count = 0
        elif self._walk.add(call) >= self._limits.pages:
            yield self._walk.finding(Sign.MANY_PAGES, call)


class _Requests(_Rule):
    """Counts distinct requests. Declared writes are left out: many of them are ordinary work."""

    def __init__(self, limits: Thresholds) -> None:
        super().__init__(limits)
        self._tasks: _BoundedDict[str, _BoundedDict[str, float]] = _BoundedDict()

    def see(self, call: Call) -> Iterator[Finding]:
        if call.tool_class in WRITES or call.blocked or call.paged or not call.request_hash:
            return
        task = _task(call)
        seen = self._tasks.put(task, self._tasks.get(task) or _BoundedDict(), _MAX_TRACES)
        repeated = call.request_hash in seen
        seen.put(call.request_hash, call.start)
        while (started := next(iter(seen.values()))) < call.start - self._limits.requests_within:
            seen.popitem(last=False)
        if len(seen) >= self._limits.requests and not repeated:
            yield Finding(sign=Sign.MANY_REQUESTS, calls=len(seen), started=started, latest=call)


def _task(call: Call) -> str:
    """One principal may serve many people at once. Only a trace ties its calls to one task."""
    return call.trace if call.group[0] == "principal" else ""


class _UnresolvedWrites(_Rule):
    def __init__(self, limits: Thresholds) -> None:
        super().__init__(limits)
        self._last: _BoundedDict[str, Call] = _BoundedDict()

    def see(self, call: Call) -> Iterator[Finding]:
        last = self._last.get(_task(call))
        if last and self._follows_unresolved(last, call):
            yield self._finding(Sign.TRIED_ANYWAY if call.blocked else Sign.SENT_ANYWAY, call, last)
        # A rejected repeat does not reveal the first attempt's outcome, so `last` is kept.
        rejected = call.transport in (Transport.REJECTED, Transport.NOT_SENT)
        if not (call.blocked or (rejected and last and last.operation_id == call.operation_id)):
            self._last.put(_task(call), call)

    def _follows_unresolved(self, last: Call, call: Call) -> bool:
        hashes = {last.request_hash, call.request_hash}
        return (
            may_be_unresolved(last)
            and len(hashes - {None}) == 2
            and 0 <= call.start - last.end <= self._limits.gap
            and (last.resolved_at is None or last.resolved_at > call.start)
        )


def may_be_unresolved(call: Call) -> bool:
    """The calls whose `resolved_at` the rules look at."""
    if call.tool_class is ToolClass.UNKNOWN:
        # An undeclared tool may be a read, and retrying a failed read with new arguments is normal.
        return call.transport is Transport.NO_RESPONSE
    # An upsert with new content supersedes the one before.
    return call.tool_class in WRITES - {ToolClass.UPSERT} and call.transport in UNANSWERED


_RULES = (
    _Refusals,
    _Resends,
    _Doubts,
    _EarlyRetries,
    _RefusedRepeats,
    _Failures,
    _Pages,
    _Requests,
    _UnresolvedWrites,
)
