"""Lets a rule, which walks one tool's calls, see what the run's other tools did meanwhile."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter

from otel_effects.core.patterns.calls import Call

# Given a call and an earlier moment, the calls of the other tools in its group that started after
# that moment and no later than the call. None if some of them are no longer known.
Neighbours = Callable[[Call, float], Iterable[Call] | None]

_START = attrgetter("start")


def no_neighbours(call: Call, since: float) -> Iterable[Call]:
    return ()


def among(load: Callable[[], tuple[Iterable[Call], float]]) -> Neighbours:
    """`load` gives the other tools' calls, and the moment after which none of them is missing.

    It is called at most once, and for most streams never.
    """

    @cache
    def loaded() -> tuple[list[Call], float]:
        calls, whole_after = load()
        return sorted(calls, key=_START), whole_after

    def neighbours(call: Call, since: float) -> Iterable[Call] | None:
        calls, whole_after = loaded()
        first, end = (bisect_right(calls, moment, key=_START) for moment in (since, call.start))
        return calls[first:end] if since >= whole_after else None

    return neighbours
