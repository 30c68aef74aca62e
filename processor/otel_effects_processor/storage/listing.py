"""Lists and counts the operations that a filter allows, at a cost that the store's size does not
set.

"The index" is the tables that `indexing` writes. A kind is a group of operations that no filter by
name can tell apart; its total is stored, and its members are in order. A term is the digest of a
value that can be searched for, and has a row for each operation with that value.

The operations' own rows are read only for what the index does not answer: a listing with no filter,
a run, the start of an id, a match that awaits indexing, and a store that is being upgraded.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from otel_effects.core.advice import State
from otel_effects.store import index, terms
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.filters import Filter, Kind, spellings
from otel_effects.store.observed import Observed
from otel_effects.store.sql import BY_CODE_POINT, Session, decode, marks
from otel_effects_processor.storage import kind_pages
from otel_effects_processor.storage.kind_pages import Position, Walk
from otel_effects_processor.storage.operations import TABLE
from otel_effects_processor.storage.urgency import URGENCIES

MAX_COUNT = 10_000
MAX_UNINDEXED = 10_000  # How many operations a search reads, of those that await their indexing.

_HAS_TERM = "EXISTS (SELECT 1 FROM effect_terms WHERE term = ? AND operation_id = id)"
_COLUMNS = {"service": "service", "tool": "tool", "tool_class": "class", "verdict": "verdict"}

_Counts = list[tuple[str, int | None, int]]  # A state, a kind's key, and how many operations.


class Sql(NamedTuple):
    text: str
    parameters: Sequence[Any] = ()


class Tally(NamedTuple):
    total: int
    exact: bool  # If not, there are more than `total`.
    by_state: dict[str, int] | None  # As if the filter named no state. None if too many to count.
    by_kind: dict[int, int]  # Empty if there are too many to count.


class Matches:
    """The operations that `wanted` allows. `only_kind` narrows them to the kind with that key."""

    def __init__(self, session: Session, wanted: Filter, only_kind: int | None = None) -> None:
        self._session = session
        self._wanted = index.with_run_as_spelled(session, wanted)
        self._only_kind = only_kind
        self._backfilled_to = index.backfilled_to(session)
        self.known = index.kinds(session)
        backfilling = self._backfilled_to is not None
        # An upgrade has not yet given each operation its kind, and the kinds know nothing of runs.
        kinds_apply = not backfilling and wanted.run_id is None
        self._totals_suffice = kinds_apply and not wanted.search
        # Some matches may be missing, because they are not indexed yet.
        self.incomplete = backfilling and self._needs_kinds
        self._term = terms.term(wanted.search) if wanted.search else None
        # The ids that match by their start, or by a value that is not indexed yet.
        self._unindexed_hits = self._search_outside_the_index() if wanted.search else []
        is_narrowed = bool(wanted.names or wanted.search) or only_kind is not None
        self._reads_index = kinds_apply and is_narrowed
        self._reads_rows = not self._reads_index or bool(self._unindexed_hits)
        self.tally = self._tally()

    def page(self, walk: Walk, limit: int) -> list[Position]:
        found = self._page_of_rows(walk, limit) if self._reads_rows else []
        if not self._reads_index:
            return found
        kinds = {
            key: kind
            for key, (kind, _) in self._kinds(self._wanted).items()
            if key in self.tally.by_kind or not self.tally.exact
        }
        # The two overlap only if an operation was indexed between the queries.
        found += kind_pages.page(self._session, kinds, walk, limit, self._term)
        return sorted(set(found), reverse=walk.descends)[:limit]

    def _page_of_rows(self, walk: Walk, limit: int) -> list[Position]:
        # Few matches are fetched and sorted. Among many, a walk in order soon fills a page.
        few = self.tally.exact or self._wanted.run_id is not None
        source = self._source(self._wanted, in_order=self._totals_suffice or not few)
        name = f"id {BY_CODE_POINT}" if self._reads_index else "id"  # To merge with the index's.
        columns = ["urgency", "place", name] if walk.urgent_first else ["started_at", name]
        ascending = not walk.descends
        key, text, parameters = ", ".join(columns), source.text, list(source.parameters)
        if walk.after:
            text += f" AND ({key}) {'>' if ascending else '<'} ({marks(columns)})"
            parameters += walk.after[-len(columns) :]
        order = ", ".join(f"{column} {'ASC' if ascending else 'DESC'}" for column in columns)
        chosen = key if walk.urgent_first else f"0, {key}"
        return self._session.rows(
            f"SELECT {chosen} {text} ORDER BY {order} LIMIT {limit}", *parameters
        )

    @property
    def _needs_kinds(self) -> bool:
        """Whether the filter asks for something that has no column in an operation's row."""
        return self._only_kind is not None or bool(self._wanted.names.keys() & {"reason", "error"})

    def _kinds(self, wanted: Filter) -> Mapping[int, tuple[Kind, int]]:
        allowed = index.allowed(wanted, self.known)
        return {key: entry for key, entry in allowed.items() if self._only_kind in (None, key)}

    def _tally(self) -> Tally:
        state, any_state = self._wanted.state, replace(self._wanted, state=None)
        rows: _Counts | None
        if self._totals_suffice:
            rows = [(kind.state, key, n) for key, (kind, n) in self._kinds(any_state).items()]
        else:
            rows = self._count(any_state)
        by_state = None
        if rows is not None:
            by_state = dict.fromkeys(map(str, State), 0)
            for name, _, count in rows:
                by_state[name] = by_state.get(name, 0) + count
        elif state:
            rows = self._count(self._wanted)
        if rows is None:
            return Tally(MAX_COUNT, False, None, {})
        by_kind: Counter[int | None] = Counter()
        for name, key, count in rows:
            by_kind[key] += count if state in (None, name) else 0
        keyed = {key: count for key, count in by_kind.items() if key is not None and count}
        return Tally(by_kind.total(), True, by_state, keyed)

    def _count(self, wanted: Filter) -> _Counts | None:
        """The matches of each state and kind, or None if they are more than `MAX_COUNT`."""
        rows = self._count_in_index(wanted) if self._reads_index else []
        if rows is None:
            return None
        if self._reads_rows:
            source = self._source(wanted, in_order=False)
            rows += self._session.rows(
                f"SELECT state, kind, COUNT(*) FROM (SELECT state, kind {source.text} "
                f"LIMIT {MAX_COUNT + 1}) AS matches GROUP BY state, kind",
                *source.parameters,
            )
        return rows if sum(row[2] for row in rows) <= MAX_COUNT else None

    def _count_in_index(self, wanted: Filter) -> _Counts | None:
        """The first query only asks whether there are more than `MAX_COUNT`. That is quicker than a
        LIMIT in the second, which would force a sort."""
        session, kinds = self._session, _numbers(self._kinds(wanted))
        matches = f"FROM effect_terms WHERE term = ? AND kind IN ({kinds})"
        if session.rows(f"SELECT 1 {matches} LIMIT 1 OFFSET {MAX_COUNT}", self._term):
            return None
        rows = session.rows(f"SELECT kind, COUNT(*) {matches} GROUP BY kind", self._term)
        return [(self.known[key][0].state, key, count) for key, count in rows]

    def _source(self, wanted: Filter, *, in_order: bool) -> Sql:
        """The FROM and WHERE clauses for the operations' own rows. Unless `in_order`, they start
        from the fewest ids that can match. They leave out the matches that the index gives."""
        conditions, hits = self._conditions(wanted), None
        is_match = self._match_condition()
        if wanted.run_id is not None:
            hits = Sql(*index.run_members(self._session, wanted.run_id))
        elif self._reads_index:
            hits, is_match = self._ids_not_in_terms(), None
        elif wanted.search and not in_order:
            hits, is_match = self._matching_ids(), None
        conditions += filter(None, [is_match])
        # SQLite keeps the order of a CROSS JOIN, whatever it guesses about the tables' sizes.
        tables = (
            f"({hits.text}) AS hits CROSS JOIN {TABLE} WHERE id = hit AND"
            if hits
            else f"{TABLE} WHERE"
        )
        parameters = [
            value for sql in filter(None, [hits, *conditions]) for value in sql.parameters
        ]
        return Sql(f"FROM {tables} {' AND '.join(sql.text for sql in conditions)}", parameters)

    def _conditions(self, wanted: Filter) -> list[Sql]:
        conditions = [Sql("urgency IS NOT NULL")]
        if wanted.state:
            urgencies = URGENCIES[State(wanted.state)]
            conditions.append(Sql(f"urgency BETWEEN {urgencies[0]} AND {urgencies[-1]}"))
        for name, column in _COLUMNS.items():
            if (typed := getattr(wanted, name)) is not None:
                known = {getattr(kind, name) for kind, _ in self.known.values()}
                names = spellings(typed, known) or [typed.strip()]
                conditions.append(Sql(f"{column} IN ({marks(names)})", names))
        if self._needs_kinds:
            conditions.append(Sql(f"kind IN ({_numbers(self._kinds(wanted))})"))
        return conditions

    def _matching_ids(self) -> Sql:
        indexed = "SELECT operation_id AS hit FROM effect_terms WHERE term = ?"
        if not self._unindexed_hits:
            return Sql(indexed, [self._term])
        others = self._ids_not_in_terms()
        return Sql(f"{indexed} UNION ALL {others.text}", [self._term, *others.parameters])

    def _ids_not_in_terms(self) -> Sql:
        others = self._unindexed_hits
        text = f"SELECT id AS hit FROM {TABLE} WHERE id IN ({marks(others)}) AND NOT {_HAS_TERM}"
        return Sql(text, [*others, self._term])

    def _match_condition(self) -> Sql | None:
        """The search, as a condition on an operation's row."""
        if not self._wanted.search:
            return None
        if not (others := self._unindexed_hits):
            return Sql(_HAS_TERM, [self._term])
        return Sql(f"({_HAS_TERM} OR id IN ({marks(others)}))", [self._term, *others])

    def _search_outside_the_index(self) -> list[str]:
        """The operations whose id starts with the search, and the matches still to be indexed."""
        typed, session = self._wanted.search or "", self._session
        condition, parameters = index.id_condition(typed)
        tail = f"LIMIT {MAX_UNINDEXED + 1}"
        by_id = session.rows(f"SELECT id FROM {TABLE} WHERE {condition} {tail}", *parameters)
        waiting = session.rows(
            f"SELECT id, record FROM {TABLE} WHERE changed_at IS NOT NULL "
            f"ORDER BY changed_at DESC {tail}"
        )
        self.incomplete |= max(len(by_id), len(waiting)) > MAX_UNINDEXED
        self.incomplete |= self._backfilled_to is not None
        found, folded = {operation_id for (operation_id,) in by_id}, terms.fold(typed)
        for operation_id, text in waiting:
            with suppress(UnreadableRecord):  # The next sweep reports the damage.
                values = decode(Observed, operation_id, text, TABLE).search_values()
                if folded in map(terms.fold, values):
                    found.add(operation_id)
        return sorted(found)


def _numbers(keys: Mapping[int, object]) -> str:
    return ", ".join(str(int(key)) for key in keys) or "NULL"
