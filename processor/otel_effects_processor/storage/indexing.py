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
_IGNORE_DUPLICATES = "ON CONFLICT DO NOTHING"


class IndexEntry(NamedTuple):
    """What the index holds of an operation, beside its terms."""

    kind: int | None  # None if the operation is not listed.
    started_at: float
    operation_id: str


class IndexChanges:
    """One transaction's changes. The caller holds the lock of each operation that it changes."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._kinds: dict[int, Kind] = {}
        self._totals: Counter[int] = Counter()
        self._joined: list[IndexEntry] = []
        self._left: list[IndexEntry] = []
        self._moved: list[IndexEntry] = []
        self._entries: dict[str, IndexEntry | None] = {}  # By id. None if the operation is deleted.
        self._new_terms: list[tuple[int, str]] = []
        self._losing_terms: list[str] = []

    def key_of(self, kind: Kind) -> int:
        """Call this for each kind that an operation moves to."""
        self._kinds[key := _key(kind)] = kind
        return key

    def record_save(
        self, operation_id: str, old: IndexEntry | None, new: IndexEntry | None
    ) -> None:
        """Call this for each operation that is saved or deleted, even if its entry is the same.
        `old` is None for one that had no row, and `new` for one that has none now."""
        self._entries[operation_id] = new
        if old == new:
            return
        if old and old.kind is not None:
            self._left.append(old)
            self._totals[old.kind] -= 1
        if new and new.kind is not None:
            self._joined.append(new)
            self._totals[new.kind] += 1
        if old and new:
            self._moved.append(new)
        elif old:
            self._losing_terms.append(operation_id)

    def add_terms(self, observed: Observed, further: Iterable[str] = ()) -> None:
        """A term stays even if the evidence that brought it is trimmed."""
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
        """Forgets the operation's terms and runs. Those that are added after this call are kept."""
        self._losing_terms.append(observed.subject.id)
        observed.terms, observed.runs = [], []

    def write_operations(self) -> None:
        self._write_members()
        self._write_terms()

    def _write_members(self) -> None:
        self._session.executemany(
            "DELETE FROM effect_kind_members "
            "WHERE kind = ? AND started_at = ? AND operation_id = ?",
            self._left,
        )
        batching.insert(
            self._session, "INSERT INTO effect_kind_members", self._joined, _IGNORE_DUPLICATES
        )
        self._joined, self._left = [], []

    def _write_terms(self) -> None:
        """Old terms are deleted first, because an operation may get the same ones again."""
        session = self._session
        delete = "DELETE FROM effect_terms WHERE operation_id IN ({})"
        batching.for_each(session, delete, self._losing_terms)
        session.executemany(
            "UPDATE effect_terms SET kind = ?, started_at = ? WHERE operation_id = ?", self._moved
        )
        rows = [(term, *entry) for term, name in self._new_terms if (entry := self._entries[name])]
        batching.insert(session, "INSERT INTO effect_terms", rows, _IGNORE_DUPLICATES)
        self._moved, self._entries, self._new_terms, self._losing_terms = [], {}, [], []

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
