"""The ledger's queries, written once. A backend supplies only the connection and the locking."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from otel_effects.core.advice import Assessment
from otel_effects.core.evidence import Transport
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.record import Record, prune_time
from otel_effects.store.sql import Session, damaged, decode, earliest, encode, marks, upsert


class RunKey(NamedTuple):
    id: str
    tenant: str | None


_FIXED = "started_at", "run_id", "tenant_id"
_DERIVED = (
    "verdict", "reason", "state", "writer_id", "updated_at", "probe_at", "review_at",
    "expires_at", "unnoticed", "record",
)  # fmt: skip
_SAVE = upsert(
    "effect_operations", "id", "service", "tool", "class", *_FIXED, *_DERIVED, fixed=_FIXED
)
_SAVE_OVER = (
    f"UPDATE effect_operations SET {' = ?, '.join(_DERIVED)} = ? "
    "WHERE id = ? AND record = ? AND writer_id = ?"
)
_GET = "SELECT id, record, writer_id FROM effect_operations WHERE id = "
_CURRENT = _GET + "COALESCE((SELECT operation_id FROM effect_intents WHERE intent = ?), ?)"
_PROBES = "SELECT probe_at, id FROM effect_operations WHERE service = ? AND tool = ? AND probe_at"


class Transaction(Session):
    def hold(self, operation_ids: Collection[str]) -> None:
        """Lock several operations at once, so that two such transactions cannot deadlock."""
        if self._acquire:
            self.lock("operation", operation_ids)

    def get(self, operation_id: str) -> Record | None:
        self.hold([operation_id])
        return self.peek(operation_id)

    def current(self, intent: str) -> Record | None:
        self.lock("intent", [intent])
        row = self.execute(_CURRENT, (intent, intent)).fetchone()
        if self._acquire:  # The row was read before its own lock was taken.
            return self.get(row[0] if row else intent)
        return row and _record(*row)

    def peek(self, operation_id: str) -> Record | None:
        """Read an operation without locking it."""
        row = self.execute(_GET + "?", (operation_id,)).fetchone()
        return row and _record(*row)

    def mapped_to(self, intent: str) -> str | None:
        rows = self.rows("SELECT operation_id FROM effect_intents WHERE intent = ?", intent)
        return rows[0][0] if rows else None

    def make_current(self, intent: str, operation_id: str) -> None:
        if operation_id != intent:
            self.execute(
                "INSERT INTO effect_intents VALUES (?, ?) "
                "ON CONFLICT (intent) DO UPDATE SET operation_id = excluded.operation_id",
                (intent, operation_id),
            )

    def delete(self, operation_id: str) -> None:
        self.execute("DELETE FROM effect_operations WHERE id = ?", (operation_id,))

    def writes_in_run(
        self,
        run: RunKey,
        service: str,
        on_damage: Callable[[UnreadableRecord], None],
        *,
        only_waiting: bool = False,
    ) -> list[Record]:
        """The declared writes. A damaged row is left out, and its error goes to `on_damage`."""
        this_run = "WHERE run_id = ? AND tenant_id = ?"
        members = (
            f"SELECT id AS member FROM effect_operations {this_run} "
            f"UNION SELECT operation_id FROM effect_runs {this_run}"
        )
        query = (
            f"SELECT id, record, writer_id FROM ({members}) AS members "
            "CROSS JOIN effect_operations WHERE id = member AND service = ? AND class <> 'unknown'"
        )
        state = " AND state = 'waiting'" if only_waiting else ""
        records = []
        for row in self.rows(query + state, *(run.id, run.tenant or "") * 2, service):
            try:
                records.append(_record(*row))
            except UnreadableRecord as error:
                on_damage(error)
        return records

    def save(
        self,
        record: Record,
        assessment: Assessment,
        now: float,
        retention: float,
        over: str | None = None,
    ) -> str | None:
        """Returns the record's stored text.

        With `over`, nothing is saved unless the row still holds that text, and None is returned.
        """
        subject, derived = record.subject, _derived(record, assessment, now, retention)
        if over:
            changed = self.execute(_SAVE_OVER, (*derived, subject.id, over, record.writer))
        else:
            names = subject.id, subject.service, subject.tool, str(subject.tool_class)
            fixed = record.evidence[0].start, subject.run_id, record.tenant or ""
            changed = self.execute(_SAVE, names + fixed + derived)
        return derived[-1] if changed.rowcount else None

    def join_runs(self, record: Record, runs: Collection[RunKey]) -> None:
        """For a record that is saved. Its row already names the run in which it began."""
        for run in runs:
            self.execute(
                "INSERT INTO effect_runs SELECT id, ?, ? FROM effect_operations WHERE id = ? "
                "AND (run_id IS NULL OR run_id <> ? OR tenant_id <> ?) ON CONFLICT DO NOTHING",
                (run.id, run.tenant or "", record.subject.id, run.id, run.tenant or ""),
            )

    def first_probes(self, service: str, tools: Collection[str]) -> list[tuple[float, str]]:
        """The time of each tool's next probe, with the tool's name, the earliest first."""
        if not tools:
            return []
        rows = self.rows(
            f"WITH tools (name) AS (VALUES {', '.join(['(?)'] * len(tools))}) "
            "SELECT (SELECT MIN(probe_at) FROM effect_operations "
            "WHERE service = ? AND tool = name AND probe_at IS NOT NULL), name FROM tools",
            *tools, service,
        )  # fmt: skip
        return sorted(row for row in rows if row[0] is not None)

    def next_probes(
        self, service: str, tool: str, except_tenants: Collection[str], limit: int
    ) -> list[tuple[float, str]]:
        """The times and operation ids of the tool's next probes, the earliest first."""
        return self.rows(
            f"{_PROBES} IS NOT NULL {_not_of(except_tenants)} ORDER BY probe_at LIMIT ?",
            service, tool, *except_tenants, limit,
        )  # fmt: skip

    def newest_due_probes(
        self, service: str, tool: str, except_tenants: Collection[str], now: float, limit: int
    ) -> list[tuple[float, str]]:
        """The times and operation ids of the tool's due probes, the newest operation first."""
        return self.rows(
            f"{_PROBES} <= ? {_not_of(except_tenants)} ORDER BY started_at DESC LIMIT ?",
            service, tool, now, *except_tenants, limit,
        )  # fmt: skip

    def probe_by(self, operation_id: str, moment: float) -> None:
        """Bring the next probe forward, until the operation is next saved."""
        self.execute(
            "UPDATE effect_operations SET probe_at = ? WHERE id = ? AND probe_at > ?",
            (moment, operation_id, moment),
        )

    def overdue_unknowns(self, service: str, tool: str, now: float) -> list[str]:
        """The tool's unknown outcomes that are with a person, and whose probe is overdue."""
        # A probe that has been made since the deadline has set `probe_at` after `updated_at`.
        unknown = "state = 'needs_human' AND reason = 'outcome_unknown' AND probe_at <= updated_at"
        return [row[1] for row in self.rows(f"{_PROBES} <= ? AND {unknown}", service, tool, now)]

    def next_reviews(self, service: str, limit: int) -> list[tuple[float, str]]:
        """The times and ids of the operations whose lease or deadline runs out next."""
        return self.rows(
            "SELECT review_at, id FROM effect_operations "
            "WHERE service = ? AND review_at IS NOT NULL ORDER BY review_at LIMIT ?",
            service, limit,
        )  # fmt: skip

    def awaiting_probes(self) -> list[tuple[str, str, int]]:
        """How many operations of each service and tool have a probe still to come."""
        return self.rows(
            "SELECT service, tool, COUNT(*) FROM effect_operations WHERE probe_at IS NOT NULL "
            "GROUP BY service, tool ORDER BY service, tool"
        )

    def prune(self, now: float, limit: int) -> int:
        """Returns `limit` if there may be more to prune."""
        operations = self.expire("effect_operations", "expires_at", now, limit)
        return max(operations, self.expire("effect_usage", "expires_at", now, limit))

    def renew_writer(self, writer: str, service: str, now: float, lease: float) -> None:
        self.execute(
            "INSERT INTO effect_writers VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET seen_at = excluded.seen_at, expires_at = excluded.expires_at",
            (writer, service, now, now + lease),
        )

    def remove_writer(self, writer: str) -> None:
        self.execute("DELETE FROM effect_writers WHERE id = ?", (writer,))

    def dead_writers(self, service: str, now: float) -> list[tuple[str, float]]:
        """The processes that stopped without saying so, and when each was last seen."""
        return self.rows(
            "SELECT id, seen_at FROM effect_writers WHERE service = ? AND expires_at < ?",
            service, now,
        )  # fmt: skip

    def review_work_of(self, writer: str, since: float, now: float) -> None:
        """With no writer, an operation stays due even if a refusal saves it before its review."""
        self.execute(
            "UPDATE effect_operations SET review_at = ?, writer_id = NULL "
            "WHERE unnoticed IN (0, 1) AND updated_at >= ? AND writer_id = ?",
            (now, since, writer),
        )


def _not_of(tenants: Collection[str]) -> str:
    return f"AND tenant_id NOT IN ({marks(tenants)})" if tenants else ""


def _record(operation_id: str, text: str, writer: str | None) -> Record:
    record = decode(Record, operation_id, text)
    if not record.evidence:  # No operation is saved without any.
        raise damaged(operation_id)
    record.writer = writer  # `review_work_of` clears only the column.
    return record


def _derived(
    record: Record, assessment: Assessment, now: float, retention: float
) -> tuple[Any, ...]:
    """The values of the `_DERIVED` columns."""
    probe_at = earliest(assessment.probe_at, assessment.outcome_check_at, assessment.undo_at)
    if probe_at is not None:
        probe_at = max(probe_at, record.claimed_until)
    # With no writer, no process has exported the latest change, so a review is due now.
    review_at = assessment.changes_at if record.writer else earliest(assessment.changes_at, now)
    kept = record.permanent
    for attempt in assessment.history.dispatched:
        if attempt.transport is Transport.PENDING:
            review_at, kept = earliest(review_at, attempt.end + record.lease), True
    prune_at = None if kept else prune_time(assessment, now + max(retention, record.repeats_after))
    status = str(assessment.verdict), str(assessment.reason), str(assessment.state)
    return *status, record.writer, now, probe_at, review_at, prune_at, 1, encode(record)
