"""Every operation that a filter allows, judged by the present time, for the commands.

The processor's index only narrows what is read. What it lacks is read too, so the answer is the
same on a ledger that no processor has seen, and on a store of format 1.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from otel_effects.core.advice import Assessment, assess
from otel_effects.core.evidence import Evidence
from otel_effects.store import combined, index, terms
from otel_effects.store.base import Store
from otel_effects.store.combined import OnDamage, Sources
from otel_effects.store.filters import Filter, is_like, kind_of
from otel_effects.store.record import Record
from otel_effects.store.sql import Session, marks, pages

_MOST_CANDIDATES = 100_000  # Past this, all operations are read in pages, to bound the memory.
_NOT_COPIED = (
    "SELECT id FROM effect_operations WHERE unnoticed = 1",
    # The ledger keeps an operation with a business key for longer than the processor does.
    "SELECT id FROM effect_operations l "
    "WHERE NOT EXISTS (SELECT 1 FROM effect_observations o WHERE o.id = l.id)",
)


class Selected(NamedTuple):
    record: Record
    assessment: Assessment
    overruled: list[Evidence]  # What spans have reported, and is not allowed to count.


def select(
    store: Store, wanted: Filter, now: float, on_damage: OnDamage = None
) -> Iterator[Selected]:
    """Newest first. No transaction is open while the caller has an operation."""
    if not terms.fold(wanted.search or ""):
        wanted = replace(wanted, search=None)
    with store.read() as session:
        selection = _Selection(session, wanted, now)
    if selection.candidates is None:
        found = combined.pages_of_sources(store, on_damage)
    else:
        found = _pages_of(store, selection.candidates, on_damage)
    for page in found:
        for sources in selection.searched(store, page):
            record = combined.as_one(*sources)
            if selected := selection.judged(record, sources):
                yield selected


class _Selection:
    def __init__(self, session: Session, wanted: Filter, now: float) -> None:
        self._wanted, self._now = index.with_run_as_spelled(session, wanted), now
        self._kinds = index.kinds(session) if index.is_usable(session) else None
        self._exact = {
            name: typed
            for name in ("service", "tool")
            if (typed := (getattr(wanted, name) or "").strip())
            and self._exists(session, name, typed)
        }
        self._hits: set[str] = set()
        if wanted.search and self._kinds:
            sql = "SELECT operation_id FROM effect_terms WHERE term = ?"
            self._hits = _ids(session, sql, terms.term(wanted.search))
        candidates = self._candidates(session)
        self.candidates = None if candidates is None else _newest_first(session, candidates)

    def _exists(self, session: Session, column: str, name: str) -> bool:
        if self._kinds:
            return any(getattr(kind, column) == name for kind, _ in self._kinds.values())
        tables = "effect_operations", "effect_observations"
        return any(
            session.rows(f"SELECT 1 FROM {t} WHERE {column} = ? LIMIT 1", name) for t in tables
        )

    def _candidates(self, session: Session) -> set[str] | None:
        """The ids of all operations that may match. None if every operation must be read."""
        wanted, listed = self._wanted, "SELECT id FROM effect_observations WHERE"
        if wanted.run_id is not None:
            members, parameters = index.run_members(session, wanted.run_id)
            return {operation_id for (operation_id,) in session.rows(members, *parameters)}
        if not self._kinds or not (wanted.search or wanted.names):
            return None
        if wanted.search:
            condition, parameters = index.id_condition(wanted.search)
            found = self._hits | _ids(session, f"{listed} {condition}", *parameters)
            found |= _ids(session, f"{listed} changed_at IS NOT NULL")
        else:
            allowed = index.allowed(wanted, self._kinds)
            if sum(total for _, total in allowed.values()) > _MOST_CANDIDATES:
                return None
            found = _ids(session, f"{listed} due_at <= ?", self._now)
            for key in allowed:
                found |= _ids(
                    session, "SELECT operation_id FROM effect_kind_members WHERE kind = ?", key
                )
        for sql in _NOT_COPIED:
            found |= _ids(session, sql)
        return found if len(found) <= _MOST_CANDIDATES else None

    def searched(self, store: Store, page: list[Sources]) -> Iterator[Sources]:
        """Those of `page` that the search finds."""
        if not (typed := self._wanted.search):
            yield from page
            return
        with store.read() as session:
            runs = index.other_runs(session, [sources.id for sources in page])
        folded = terms.fold(typed)
        for sources in page:
            record, observed = sources
            values = runs.get(sources.id, []) + (observed.search_values() if observed else [])
            values += record.search_values() if record else []
            is_known = sources.id in self._hits or terms.names_id(typed, sources.id)
            if is_known or folded in map(terms.fold, values):
                yield sources

    def judged(self, record: Record, sources: Sources) -> Selected | None:
        subject = record.subject
        if not (self._allows("service", subject.service) and self._allows("tool", subject.tool)):
            return None
        # A deadline may have passed while no agent and no processor was running.
        assessment = assess(record.evidence, self._now)
        if not all(
            self._allows(*field) for field in kind_of(subject, assessment)._asdict().items()
        ):
            return None
        counted = {evidence.id for evidence in record.evidence}
        from_spans = sources.observed.from_spans if sources.observed else []
        return Selected(record, assessment, [e for e in from_spans if e.id not in counted])

    def _allows(self, field: str, name: str) -> bool:
        if field in self._exact:
            return name.strip() == self._exact[field]
        return (typed := getattr(self._wanted, field)) is None or is_like(typed, name)


def _ids(session: Session, sql: str, *parameters: object) -> set[str]:
    return {row[0] for row in session.rows(f"{sql} LIMIT {_MOST_CANDIDATES + 1}", *parameters)}


def _newest_first(session: Session, operation_ids: set[str]) -> list[str]:
    started: dict[str, float] = {}
    for page in pages(sorted(operation_ids)):
        for table in ("effect_observations", "effect_operations"):  # The ledger's time prevails.
            sql = f"SELECT id, started_at FROM {table} WHERE id IN ({marks(page)})"
            started.update(session.rows(sql, *page))
    return sorted(started, key=lambda name: (started[name], name), reverse=True)


def _pages_of(
    store: Store, operation_ids: list[str], on_damage: OnDamage
) -> Iterator[list[Sources]]:
    for page in pages(operation_ids):
        with store.read() as session:
            found = combined.sources_by_ids(session, list(page), on_damage)
        yield [found[name] for name in page if name in found]
