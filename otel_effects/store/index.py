"""Reads the index by which operations are found. Only a processor writes it, so it costs a guarded
call nothing, and a reader must look by itself at what no processor has indexed yet."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from otel_effects.store.filters import Filter, Kind, is_like, spellings
from otel_effects.store.migrations import is_current, stored_version
from otel_effects.store.sql import Session, marks, pages
from otel_effects.store.terms import id_prefixes, run_term, term

_RUN_CANDIDATES = 200


def kinds(session: Session) -> dict[int, tuple[Kind, int]]:
    """Each kind by its key, with how many operations it has."""
    columns = "service, tool, class, verdict, reason, state, error"
    rows = session.rows(f"SELECT id, total, {columns} FROM effect_kinds WHERE total > 0")
    return {row[0]: (Kind._make(row[2:]), row[1]) for row in rows}


def backfilled_to(session: Session) -> str | None:
    """The id after which the operations of format 1 are still to be indexed. None if none is."""
    rows = session.rows("SELECT after_id FROM effect_backfill")
    return rows[0][0] if rows else None


def is_usable(session: Session) -> bool:
    """Whether a processor has used this store, and has indexed all that it has seen."""
    if not is_current(stored_version(session)) or backfilled_to(session) is not None:
        return False
    return bool(session.rows("SELECT 1 FROM effect_kinds LIMIT 1"))


def id_condition(typed: str) -> tuple[str, list[Any]]:
    """`terms.names_id` as SQL. Under some collations a range also holds ids of another start."""
    conditions, parameters = ["id = ?"], list[Any]([typed.strip()])
    for prefix in id_prefixes(typed):
        conditions.append(f"(id BETWEEN ? AND ? AND SUBSTR(id, 1, {len(prefix)}) = ?)")
        parameters += prefix, prefix + "zzzz", prefix
    return f"({' OR '.join(conditions)})", parameters


def other_runs(session: Session, operation_ids: Collection[str]) -> dict[str, list[str]]:
    """The runs that enclose each operation's own, or that have called it too."""
    found: dict[str, list[str]] = {}
    for page in pages(list(operation_ids)):
        sql = f"SELECT operation_id, run_id FROM effect_runs WHERE operation_id IN ({marks(page)})"
        for operation_id, run_id in session.rows(sql, *page):
            found.setdefault(operation_id, []).append(run_id)
    return found


def run_members(session: Session, run_id: str) -> tuple[str, list[Any]]:
    """A query for the ids of a run's operations, as `hit`, across all services and tenants."""
    sql = (
        "SELECT operation_id AS hit FROM effect_runs WHERE run_id = ? "
        "UNION SELECT id FROM effect_operations WHERE run_id = ? "
        "UNION SELECT id FROM effect_observations WHERE run_id = ?"
    )
    if not is_current(stored_version(session)):
        return sql, [run_id] * 3
    by_spans = "SELECT operation_id FROM effect_terms WHERE term = ?"
    return f"{sql} UNION {by_spans}", [run_id, run_id, run_id, run_term(run_id)]


def run_as_spelled(session: Session, typed: str) -> str:
    """The stored run id that `typed` stands for, or else `typed`."""
    tables = "effect_operations", "effect_observations", "effect_runs"
    exists = " OR ".join(f"EXISTS (SELECT 1 FROM {table} WHERE run_id = ?)" for table in tables)
    has_terms = is_current(stored_version(session))
    in_spans = "SELECT 1 FROM effect_terms WHERE term = ? LIMIT 1"
    for form in dict.fromkeys((typed, typed.strip(), typed.strip().lower())):
        if session.rows(f"SELECT 1 WHERE {exists}", form, form, form):
            return form
        if has_terms and session.rows(in_spans, run_term(form)):
            return form
    if has_terms and session.rows("SELECT 1 FROM effect_kinds LIMIT 1"):
        hits = f"SELECT operation_id FROM effect_terms WHERE term = ? LIMIT {_RUN_CANDIDATES}"
        rows = session.rows(
            f"SELECT run_id FROM effect_observations WHERE id IN ({hits}) "
            f"UNION SELECT run_id FROM effect_runs WHERE operation_id IN ({hits})",
            *[term(typed)] * 2,
        )
    else:  # No processor has indexed the store, so every run id is read.
        like = (f"SELECT run_id FROM {table} WHERE LOWER(run_id) = LOWER(?)" for table in tables)
        rows = session.rows(" UNION ".join(like), *[typed.strip()] * 3)
    return min((run_id for (run_id,) in rows if run_id and is_like(typed, run_id)), default=typed)


def allowed(wanted: Filter, known: dict[int, tuple[Kind, int]]) -> dict[int, tuple[Kind, int]]:
    """The kinds that `wanted` allows."""
    found = known
    for name, typed in wanted.names.items():
        names = set(spellings(typed, {getattr(kind, name) for kind, _ in known.values()}))
        found = {key: entry for key, entry in found.items() if getattr(entry[0], name) in names}
    return found


def with_run_as_spelled(session: Session, wanted: Filter) -> Filter:
    if wanted.run_id is None:
        return wanted
    return replace(wanted, run_id=run_as_spelled(session, wanted.run_id))
