"""`effect_findings`: one row for each run, tool and pattern."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from otel_effects.core.identity import derived_id
from otel_effects.core.patterns.findings import Finding
from otel_effects.store import index
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.sql import Session, decode, encode, upsert
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.storage import batching

MAX_PER_RUN = 100  # A model can make up any number of tool names.

_TABLE = "effect_findings"
_SAVE = upsert(
    _TABLE,
    "id", "stream", "run", "pattern", "service", "tool", "run_id", "principal", "doubted",
    "withdrawn", "last_at", "expires_at", "record",
)  # fmt: skip

# A finding's place in a listing: when it was last seen, and its id.
Position = tuple[float, str]


class StoredFinding(NamedTuple):
    finding: Finding
    withdrawn: bool = False  # Late spans disproved the finding. The row stays, so it counts once.
    uncounted: bool = False  # The finding has yet to be added to the metric.


def lock_run(session: Session, finding: Finding) -> None:
    session.lock("findings", [_run(finding)])


def of_stream(session: Session, stream: str) -> dict[str, StoredFinding]:
    sql = f"SELECT id, withdrawn, record FROM {_TABLE} WHERE stream = ?"
    stored = {}
    for name, withdrawn, text in session.rows(sql, stream):
        with suppress(UnreadableRecord):  # The rules write the row again if its calls remain.
            stored[name] = StoredFinding(decode(Finding, name, text, _TABLE), bool(withdrawn))
    return stored


def streams_with_findings(session: Session, streams: Collection[str]) -> set[str]:
    sql = f"SELECT stream FROM {_TABLE} WHERE stream IN ({{}})"
    return {stream for (stream,) in batching.for_each(session, sql, streams)}


def about_operations(session: Session, operation_ids: Collection[str]) -> list[tuple[str, float]]:
    """The stream and last call's start of each finding that rests on an unknown outcome of one
    of these operations."""
    sql = f"SELECT stream, last_at FROM {_TABLE} WHERE doubted IN ({{}})"
    return batching.for_each(session, sql, operation_ids)


def save(session: Session, stored: StoredFinding, expires_at: float) -> bool:
    """Returns False if the finding's run has no room for it."""
    finding, call = stored.finding, stored.finding.latest
    others = f"SELECT COUNT(*) FROM {_TABLE} WHERE run = ? AND id != ?"
    if session.rows(others, _run(finding), finding.id)[0][0] >= MAX_PER_RUN:
        warn(f"a run has more than {MAX_PER_RUN} findings; further ones are left out")
        return False
    session.execute(
        _SAVE,
        (
            finding.id, call.stream, _run(finding), finding.pattern.value, call.service, call.tool,
            finding.run_id, call.principal, finding.doubted, int(stored.withdrawn), call.start,
            expires_at, encode(finding),
        ),
    )  # fmt: skip
    return True


def search(
    session: Session,
    equal: Mapping[str, str | None],
    *,
    trace_id: str | None = None,
    after: Position | None,
    backwards: bool = False,
    limit: int,
) -> list[tuple[Position, Finding | None]]:
    """The most recently seen first. A damaged row has its position and no finding.

    `equal` gives the values of columns, in any letter case. A value of None matches any.
    """
    conditions, parameters = ["withdrawn = 0"], list[object]()
    for column, value in equal.items():
        if value is None:
            continue
        if column == "run_id":  # Each run's page asks this, so it goes by the index.
            conditions.append("run_id IN (?, ?, ?)")
            parameters += value, value.strip(), index.run_as_spelled(session, value)
        else:
            conditions.append(f"({column} = ? OR LOWER({column}) IN (LOWER(?), ?))")
            parameters += value, value.strip(), value.strip().lower()
    if trace_id:
        conditions.append("record LIKE ?")
        parameters.append(f'%"trace":"{trace_id}"%')
    if after:
        conditions.append(f"(last_at, id) {'>' if backwards else '<'} (?, ?)")
        parameters += after
    way = "ASC" if backwards else "DESC"
    rows = session.rows(
        f"SELECT last_at, id, record FROM {_TABLE} WHERE {' AND '.join(conditions)} "
        f"ORDER BY last_at {way}, id {way} LIMIT ?",
        *parameters,
        limit,
    )
    return [((last_at, name), _read(name, text)) for last_at, name, text in rows]


def by_id(session: Session, finding_id: str) -> Finding | None:
    rows = session.rows(f"SELECT record FROM {_TABLE} WHERE id = ? AND withdrawn = 0", finding_id)
    return _read(finding_id, rows[0][0]) if rows else None


def expire(session: Session, now: float, limit: int) -> int:
    return session.expire(_TABLE, "expires_at", now, limit)


def _read(name: str, text: str) -> Finding | None:
    try:
        return decode(Finding, name, text, _TABLE)
    except UnreadableRecord:
        warn(f"the stored finding {name} is damaged, and is left out")
        return None


def _run(finding: Finding) -> str:
    return derived_id(finding.latest.service, *finding.latest.group)
