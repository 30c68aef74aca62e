"""Every query, written once. A backend supplies only the connection and the locking."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

from pydantic import TypeAdapter, ValidationError

from otel_effects.core.advice import Assessment, State
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.record import Record


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...


class RunKey(NamedTuple):
    id: str
    tenant: str | None


_COLUMNS = (
    "id", "service", "tool", "class", "verdict", "reason", "state", "writer",
    "started_at", "updated_at", "probe_at", "review_at", "prune_at", "record",
)  # fmt: skip
_SAVE = (
    f"INSERT INTO effect_operations ({', '.join(_COLUMNS)}) "
    f"VALUES ({', '.join('?' * len(_COLUMNS))}) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in _COLUMNS[1:])
)


@cache
def _codec() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


def _earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)


class Transaction:
    def __init__(self, connection: Connection) -> None:
        self._execute = connection.execute

    def get(self, operation_id: str) -> Record | None:
        return next(iter(self._select("id = ?", operation_id)), None)

    def current(self, intent: str) -> Record | None:
        current = "COALESCE((SELECT operation_id FROM effect_intents WHERE intent = ?), ?)"
        return next(iter(self._select(f"id = {current}", intent, intent)), None)

    def make_current(self, intent: str, operation_id: str) -> None:
        if operation_id != intent:
            self._execute(
                "INSERT INTO effect_intents VALUES (?, ?) "
                "ON CONFLICT (intent) DO UPDATE SET operation_id = excluded.operation_id",
                (intent, operation_id),
            )

    def delete(self, operation_id: str) -> None:
        self._execute("DELETE FROM effect_operations WHERE id = ?", (operation_id,))

    def starting_with(self, prefix: str, limit: int) -> list[Record]:
        return self._select("id BETWEEN ? AND ? ORDER BY id LIMIT ?", prefix, prefix + "z", limit)

    def in_run(self, run: RunKey) -> list[Record]:
        members = "SELECT operation_id FROM effect_runs WHERE run_id = ? AND tenant = ?"
        return self._select(f"id IN ({members})", run.id, run.tenant or "")

    def in_runs_named(self, run_id: str) -> list[Record]:
        """Of any tenant, newest first."""
        members = "SELECT operation_id FROM effect_runs WHERE run_id = ?"
        return self._select(f"id IN ({members}) ORDER BY started_at DESC", run_id)

    def newest(self, limit: int, before: Record | None = None) -> list[Record]:
        """One page of operations, newest first."""
        order = "ORDER BY started_at DESC, id DESC LIMIT ?"
        if before is None:
            return self._select(f"1 = 1 {order}", limit)
        position = before.evidence[0].start, before.subject.id
        return self._select(f"(started_at, id) < (?, ?) {order}", *position, limit)

    def save(self, record: Record, assessment: Assessment, now: float, retention: float) -> None:
        subject = record.subject
        probe_at = _earliest(assessment.probe_at, assessment.outcome_check_at)
        if probe_at is not None:
            probe_at = max(probe_at, record.claimed_until)
        review_at = _earliest(
            assessment.changes_at,
            now if record.writer is None else None,  # No process has exported the latest change.
            *(attempt.end + record.lease for attempt in record.pending),
        )
        settled = assessment.state in (State.DONE, State.UNVERIFIED) and not record.pending
        prune_at = None
        if settled and not record.permanent:
            prune_at = max(now + retention, record.key_expires_at, assessment.history.deadline or 0)
        self._execute(
            _SAVE,
            (
                subject.id, subject.service, subject.tool, subject.tool_class.value,
                assessment.verdict.value, assessment.reason.value, assessment.state.value,
                record.writer, record.evidence[0].start, now, probe_at, review_at, prune_at,
                _codec().dump_json(record, exclude_none=True).decode(),
            ),
        )  # fmt: skip

    def join_runs(self, operation_id: str, runs: Collection[RunKey]) -> None:
        for run in runs:
            self._execute(
                "INSERT INTO effect_runs VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                (operation_id, run.id, run.tenant or ""),
            )

    def next_probes(
        self, service: str, tools: Collection[str], limit: int
    ) -> list[tuple[float, str]]:
        """When and which: the operations of these tools that are next to be probed."""
        if not tools:
            return []
        return self._rows(
            "SELECT probe_at, id FROM effect_operations WHERE service = ? AND probe_at IS NOT NULL "
            f"AND tool IN ({', '.join('?' * len(tools))}) ORDER BY probe_at LIMIT ?",
            service, *tools, limit,
        )  # fmt: skip

    def next_reviews(self, service: str, limit: int) -> list[tuple[float, str]]:
        """When and which: the operations whose lease or deadline runs out next."""
        return self._rows(
            "SELECT review_at, id FROM effect_operations "
            "WHERE service = ? AND review_at IS NOT NULL ORDER BY review_at LIMIT ?",
            service, limit,
        )  # fmt: skip

    def awaiting_probes(self) -> list[tuple[str, str, int]]:
        """How many operations of each service and tool have a probe still to come."""
        return self._rows(
            "SELECT service, tool, COUNT(*) FROM effect_operations WHERE probe_at IS NOT NULL "
            "GROUP BY service, tool ORDER BY service, tool"
        )

    def prune(self, now: float, limit: int) -> int:
        deleted = self._execute(
            "DELETE FROM effect_operations WHERE id IN "
            "(SELECT id FROM effect_operations WHERE prune_at <= ? LIMIT ?)",
            (now, limit),
        )
        return int(deleted.rowcount)

    def renew_writer(self, writer: str, service: str, now: float, lease: float) -> None:
        self._execute(
            "INSERT INTO effect_writers VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET seen_at = excluded.seen_at, expires_at = excluded.expires_at",
            (writer, service, now, now + lease),
        )

    def remove_writer(self, writer: str) -> None:
        self._execute("DELETE FROM effect_writers WHERE id = ?", (writer,))

    def dead_writers(self, service: str, now: float) -> list[tuple[str, float]]:
        """The processes that stopped without saying so, and when each was last seen."""
        return self._rows(
            "SELECT id, seen_at FROM effect_writers WHERE service = ? AND expires_at < ?",
            service, now,
        )  # fmt: skip

    def review_work_of(self, writer: str, since: float, now: float) -> None:
        self._execute(
            "UPDATE effect_operations SET review_at = ? WHERE writer = ? AND updated_at >= ?",
            (now, writer, since),
        )

    def _rows(self, sql: str, *parameters: object) -> list[Any]:
        return list(self._execute(sql, parameters).fetchall())

    def _select(self, condition: str, *parameters: object) -> list[Record]:
        rows = self._rows(
            f"SELECT id, record FROM effect_operations WHERE {condition}", *parameters
        )
        return [_decode(operation_id, text) for operation_id, text in rows]


def _decode(operation_id: str, text: str) -> Record:
    try:
        return _codec().validate_json(text)
    except ValidationError:
        # Not chained: pydantic's message would quote the kept arguments.
        raise UnreadableRecord(
            f"operation {operation_id} is damaged; restore the store from a backup"
        ) from None
