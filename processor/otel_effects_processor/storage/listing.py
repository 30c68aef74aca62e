"""Lists and counts the operations that a filter allows, at a cost that the store's size does not
set. A filter by names becomes a set of kinds, whose totals are stored and whose members are in
order. A search or a run starts from its own few rows, except that a search for a very common value
is tested on the members of the filter's kinds."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from otel_effects.core.advice import State
from otel_effects.store import index, terms
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.filters import Filter, Kind, spellings
from otel_effects.store.observed import Observed
from otel_effects.store.sql import Session, decode, marks
from otel_effects_processor.storage import kind_pages
from otel_effects_processor.storage.kind_pages import Position, Sql, Walk
from otel_effects_processor.storage.operations import TABLE
from otel_effects_processor.storage.urgency import URGENCIES

MAX_COUNT = 10_000
MAX_UNINDEXED = 10_000  # How many operations a search reads, of those that await their indexing.

_HAS_TERM = "EXISTS (SELECT 1 FROM effect_terms WHERE term = ? AND operation_id = {})"
_MEMBER = "effect_kind_members.operation_id"
_COLUMNS = {"service": "service", "tool": "tool", "tool_class": "class", "verdict": "verdict"}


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
        kinds_apply = not backfilling and wanted.run_id is None
        self._kinds_suffice = kinds_apply and not wanted.search
        # Some matches may be missing, because they are not indexed yet.
        self.incomplete = backfilling and self._needs_kinds
        self._term = terms.term(wanted.search or "")
        self._unindexed_hits = self._search_outside_the_index() if wanted.search else []
        self._is_common = bool(wanted.search) and self._count_term() > MAX_COUNT
        is_filtered = bool(wanted.names) or only_kind is not None
        self._reads_members = kinds_apply and is_filtered and (self._is_common or not wanted.search)
        self.tally = self._tally()

    def page(self, walk: Walk, limit: int) -> list[Position]:
        if self._reads_members and self.tally.exact:
            kinds = {key: self.known[key][0] for key in self.tally.by_kind}
            return kind_pages.page(self._session, kinds, walk, limit, self._has_term(_MEMBER))
        # Few matches are fetched and sorted. Among many, a walk in order soon fills a page.
        few = self.tally.exact or self._wanted.run_id is not None
        source = self._source(self._wanted, in_order=self._kinds_suffice or not few)
        columns = ["urgency", "place", "id"] if walk.urgent_first else ["started_at", "id"]
        ascending = walk.urgent_first != walk.backwards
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
        rows: list[tuple[str, int | None, int]] | None = None
        if self._kinds_suffice:
            rows = [(kind.state, key, n) for key, (kind, n) in self._kinds(any_state).items()]
        elif not (self._is_common and state):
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

    def _count(self, wanted: Filter) -> list[tuple[str, int | None, int]] | None:
        """The matches of each state and kind, or None if they are more than `MAX_COUNT`."""
        if self._reads_members and (has_term := self._has_term(_MEMBER)):
            rows = self._count_members(wanted, has_term)
        else:
            source = self._source(wanted, in_order=False)
            rows = self._session.rows(
                f"SELECT state, kind, COUNT(*) FROM (SELECT state, kind {source.text} "
                f"LIMIT {MAX_COUNT + 1}) AS matches GROUP BY state, kind",
                *source.parameters,
            )
        return rows if sum(row[2] for row in rows) <= MAX_COUNT else None

    def _count_members(self, wanted: Filter, has_term: Sql) -> list[tuple[str, int | None, int]]:
        """It reads only the two indexes, whose rows are far smaller than the operations'."""
        rows = self._session.rows(
            "SELECT kind, COUNT(*) FROM (SELECT kind FROM effect_kind_members "
            f"WHERE kind IN ({_numbers(self._kinds(wanted))}) AND {has_term.text} "
            f"LIMIT {MAX_COUNT + 1}) AS matches GROUP BY kind",
            *has_term.parameters,
        )
        return [(self.known[key][0].state, key, count) for key, count in rows]

    def _source(self, wanted: Filter, *, in_order: bool) -> Sql:
        """The FROM and WHERE clauses. Unless `in_order`, they start from the narrowest index."""
        conditions, hits = self._conditions(wanted), None
        has_term = self._has_term("id")
        if wanted.run_id is not None:
            hits = Sql(*index.run_members(self._session, wanted.run_id))
        elif wanted.search and not in_order:
            hits, has_term = self._with_term(), None
        conditions += filter(None, [has_term])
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

    def _with_term(self) -> Sql:
        text, others = (
            "SELECT operation_id AS hit FROM effect_terms WHERE term = ?",
            self._unindexed_hits,
        )
        if not others:
            return Sql(text, [self._term])
        text += (
            f" UNION ALL SELECT id FROM {TABLE} WHERE id IN ({marks(others)}) "
            f"AND NOT {_HAS_TERM.format('id')}"
        )
        return Sql(text, [self._term, *others, self._term])

    def _has_term(self, column: str) -> Sql | None:
        """The search, as a condition on the operation whose id is in `column`."""
        if not self._wanted.search:
            return None
        indexed = _HAS_TERM.format(column)
        if not (others := self._unindexed_hits):
            return Sql(indexed, [self._term])
        return Sql(f"({indexed} OR {column} IN ({marks(others)}))", [self._term, *others])

    def _count_term(self) -> int:
        some = f"SELECT 1 FROM effect_terms WHERE term = ? LIMIT {MAX_COUNT + 1}"
        return int(self._session.rows(f"SELECT COUNT(*) FROM ({some}) AS hits", self._term)[0][0])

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
