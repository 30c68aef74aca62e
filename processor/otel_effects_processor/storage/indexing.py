"""Writes the index that `listing` reads: each operation's kind, and its search terms."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from otel_effects.store import terms
from otel_effects.store.filters import Kind
from otel_effects.store.observed import Observed
from otel_effects.store.sql import Session
from otel_effects_processor.storage import batching

MAX_TERMS = 2000  # Of one operation. Each refusal of a retry storm may bring a new trace.
MAX_RUNS = 200

_KINDS = "INSERT INTO effect_kinds (id, service, tool, class, verdict, reason, state, error, total)"


class Member(NamedTuple):
    kind: int
    started_at: float
    operation_id: str


class IndexChanges:
    """One transaction's changes. The caller holds the lock of each operation that it changes."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._kinds: dict[int, Kind] = {}
        self._totals: Counter[int] = Counter()
        self._joined: list[Member] = []
        self._left: list[Member] = []
        self._new_terms: list[tuple[int, str]] = []
        self._old_terms: list[tuple[int, str]] = []

    def key_of(self, kind: Kind) -> int:
        """Call this for each kind that an operation moves to."""
        self._kinds[key := _key(kind)] = kind
        return key

    def move(self, old: Member | None, new: Member | None) -> None:
        if old and old != new:
            self._left.append(old)
            self._totals[old.kind] -= 1
        if new and old != new:
            self._joined.append(new)
            self._totals[new.kind] += 1

    def add_terms(self, observed: Observed, further: Iterable[str] = ()) -> None:
        """A term stays until its operation is deleted, even if its evidence is trimmed."""
        self._add(observed, map(terms.term, dict.fromkeys([*further, *observed.search_values()])))

    def add_runs(
        self, observed: Observed, named: Iterable[tuple[str, str]], callers: Iterable[str | None]
    ) -> None:
        """`named` are the ids and tenants' digests in `effect.run.ids` of the operation's spans.
        `callers` are their `effect.run.id`, each of which has no tenant unless it is named."""
        runs = [*observed.runs, *named]
        known = {run_id for run_id, _ in runs}
        runs += [(run_id, "") for run_id in callers if run_id and run_id not in known]
        observed.runs = list(dict.fromkeys(runs))[:MAX_RUNS]
        self._add(observed, (terms.run_term(run_id) for run_id, _ in observed.runs))

    def _add(self, observed: Observed, wanted: Iterable[int]) -> None:
        known = set(observed.terms)
        for term in wanted:
            if term not in known and len(known) < MAX_TERMS:
                known.add(term)
                observed.terms.append(term)
                self._new_terms.append((term, observed.subject.id))

    def remove_terms(self, observed: Observed) -> None:
        self._old_terms += [(term, observed.subject.id) for term in observed.terms]

    def write_operations(self) -> None:
        session, skip = self._session, "ON CONFLICT DO NOTHING"
        session.executemany(
            "DELETE FROM effect_kind_members "
            "WHERE kind = ? AND started_at = ? AND operation_id = ?",
            self._left,
        )
        batching.insert(session, "INSERT INTO effect_kind_members", self._joined, skip)
        batching.insert(session, "INSERT INTO effect_terms", self._new_terms, skip)
        sql = "DELETE FROM effect_terms WHERE term = ? AND operation_id = ?"
        session.executemany(sql, self._old_terms)
        self._joined, self._left, self._new_terms, self._old_terms = [], [], [], []

    def write_totals(self) -> None:
        """Call this last, because all replicas wait for these rows. Sorting prevents deadlock."""
        changes = sorted((key, change) for key, change in self._totals.items() if change)
        # A kind that only loses members has its row already, so its names are not needed.
        unnamed = [""] * len(Kind._fields)
        rows = [(key, *self._kinds.get(key, unnamed), change) for key, change in changes]
        add = "ON CONFLICT (id) DO UPDATE SET total = effect_kinds.total + excluded.total"
        batching.insert(self._session, _KINDS, rows, add)
        emptied = "DELETE FROM effect_kinds WHERE total <= 0 AND id IN ({})"
        batching.for_each(self._session, emptied, [key for key, change in changes if change < 0])


@lru_cache(4096)
def _key(kind: Kind) -> int:
    return kind.key
