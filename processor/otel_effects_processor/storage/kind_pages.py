"""One page of the operations of several kinds, merged from the index of each kind's members.
For a search, a kind's members are its rows in `effect_terms` that have the search's term."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from otel_effects.store.filters import Kind
from otel_effects.store.sql import BY_CODE_POINT, Session, pages
from otel_effects_processor.storage.urgency import LEAST_URGENT_OPEN, urgency_of

# Where an operation stands in a listing: its urgency, a time, and its id. In the order of the
# newest first, the urgency is 0 and the time is the start. In the other, it is the row's `place`.
Position = tuple[int, float, str]

_ID = f"operation_id {BY_CODE_POINT}"  # Python merges the kinds, so SQL must order as it does.


class Walk(NamedTuple):
    urgent_first: bool
    after: Position | None = None
    backwards: bool = False  # From `after` towards the start of the listing.

    @property
    def descends(self) -> bool:
        """Whether the walk meets greater positions first."""
        return self.urgent_first == self.backwards


def page(
    session: Session, kinds: Mapping[int, Kind], walk: Walk, limit: int, term: int | None
) -> list[Position]:
    by_urgency = defaultdict(list)
    for key, kind in kinds.items():
        by_urgency[urgency_of(kind.state, kind.verdict) if walk.urgent_first else 0].append(key)
    found: list[Position] = []
    for urgency in sorted(by_urgency, reverse=walk.backwards):
        reached = walk.after[0] if walk.after else urgency
        is_behind = urgency > reached if walk.backwards else urgency < reached
        if len(found) < limit and not is_behind:
            within = walk if urgency == reached else walk._replace(after=None)
            merge = _Merge(session, urgency, within, term)
            found += merge.first(by_urgency[urgency], limit - len(found))
    return found


class _Merge:
    """The members of kinds that have one urgency."""

    def __init__(self, session: Session, urgency: int, walk: Walk, term: int | None) -> None:
        self._session, self._urgency = session, urgency
        self._sign = -1 if urgency > LEAST_URGENT_OPEN else 1  # Turns a start into a place.
        self._descending = walk.descends
        times_descend = self._descending == (self._sign == 1)
        self._time_order = f"started_at {'DESC' if times_descend else 'ASC'}"
        self._order = f"{self._time_order}, {_ID} {'DESC' if self._descending else 'ASC'}"
        self._conditions, self._parameters = "", list[object]()
        if walk.after:
            time, name = "<" if times_descend else ">", "<" if self._descending else ">"
            self._conditions = (
                f"AND started_at {time}= ? AND (started_at {time} ? OR {_ID} {name} ?)"
            )
            start = self._sign * walk.after[1]
            self._parameters = [start, start, walk.after[2]]
        self._table = "effect_kind_members"
        if term is not None:
            self._table = "effect_terms"
            self._conditions += " AND term = ?"
            self._parameters.append(term)

    def first(self, keys: list[int], limit: int) -> list[Position]:
        """Only the kinds whose first member can be on the page are read further."""
        found: list[Position] = []
        for time, key in sorted(self._heads(keys), reverse=self._descending):
            if len(found) == limit and (
                time < found[-1][1] if self._descending else time > found[-1][1]
            ):
                break
            rows = self._session.rows(
                f"SELECT started_at, operation_id FROM {self._table} "
                f"WHERE kind = ? {self._conditions} ORDER BY {self._order} LIMIT {limit}",
                key, *self._parameters,
            )  # fmt: skip
            found += [(self._urgency, self._sign * start, name) for start, name in rows]
            found = sorted(found, reverse=self._descending)[:limit]
        return found

    def _heads(self, keys: list[int]) -> Iterator[tuple[float, int]]:
        for some in pages(keys):
            rows = self._session.rows(
                f"SELECT (SELECT started_at FROM {self._table} WHERE kind = column1 "
                f"{self._conditions} ORDER BY {self._time_order} LIMIT 1), column1 "
                f"FROM (VALUES {', '.join(['(?)'] * len(some))}) AS listed",
                *self._parameters, *some,
            )  # fmt: skip
            yield from ((self._sign * start, key) for start, key in rows if start is not None)
