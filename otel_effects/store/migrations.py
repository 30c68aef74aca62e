"""The schema, as numbered migrations. A released migration never changes; add the next one."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from otel_effects.store.errors import StoreError
from otel_effects.store.sql import Connection

MIGRATIONS: dict[int, tuple[str, ...]] = {
    1: (
        # The ledger. `record` holds the operation as JSON; the other columns are for queries.
        # `unnoticed` is 1 until a processor has copied the last change.
        """CREATE TABLE effect_operations (
            id TEXT PRIMARY KEY,
            service TEXT NOT NULL,
            tool TEXT NOT NULL,
            class TEXT NOT NULL,
            verdict TEXT NOT NULL,
            reason TEXT NOT NULL,
            state TEXT NOT NULL,
            run_id TEXT,
            tenant TEXT NOT NULL,
            writer TEXT,
            started_at DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            probe_at DOUBLE PRECISION,
            review_at DOUBLE PRECISION,
            prune_at DOUBLE PRECISION,
            unnoticed INTEGER NOT NULL,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX effect_operations_changed ON effect_operations (unnoticed, updated_at)",
        "CREATE INDEX effect_operations_started ON effect_operations (started_at, id)",
        "CREATE INDEX effect_operations_run ON effect_operations (run_id) WHERE run_id IS NOT NULL",
        """CREATE INDEX effect_operations_probe ON effect_operations (service, probe_at)
            WHERE probe_at IS NOT NULL""",
        """CREATE INDEX effect_operations_review ON effect_operations (service, review_at)
            WHERE review_at IS NOT NULL""",
        """CREATE INDEX effect_operations_prune ON effect_operations (prune_at)
            WHERE prune_at IS NOT NULL""",
        # The current operation of each intent, where its id is not the intent itself.
        """CREATE TABLE effect_intents (
            intent TEXT PRIMARY KEY,
            operation_id TEXT NOT NULL REFERENCES effect_operations ON DELETE CASCADE
        )""",
        "CREATE INDEX effect_intents_operation ON effect_intents (operation_id)",
        # An operation's other runs: each run that called it in `service` scope, and the runs
        # that enclose its own. An empty `tenant` means that there is no tenant.
        """CREATE TABLE effect_runs (
            operation_id TEXT NOT NULL REFERENCES effect_operations ON DELETE CASCADE,
            run_id TEXT NOT NULL,
            tenant TEXT NOT NULL,
            PRIMARY KEY (operation_id, run_id, tenant)
        )""",
        "CREATE INDEX effect_runs_run ON effect_runs (run_id)",
        """CREATE TABLE effect_writers (
            id TEXT PRIMARY KEY,
            service TEXT NOT NULL,
            seen_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        )""",
        # Calls and pages counted against limits.
        """CREATE TABLE effect_usage (
            id TEXT PRIMARY KEY,
            amount BIGINT NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        )""",
        "CREATE INDEX effect_usage_expires ON effect_usage (expires_at)",
        # The remaining tables are the processor's, so that no span can change the ledger.
        # `urgency` is NULL, and the operation is not listed, if all its evidence is gaps.
        """CREATE TABLE effect_observed (
            id TEXT PRIMARY KEY,
            service TEXT NOT NULL,
            tool TEXT NOT NULL,
            class TEXT NOT NULL,
            run_id TEXT,
            verdict TEXT NOT NULL,
            state TEXT NOT NULL,
            urgency INTEGER,
            place DOUBLE PRECISION NOT NULL,
            series TEXT,
            started_at DOUBLE PRECISION NOT NULL,
            changed_at DOUBLE PRECISION,
            due_at DOUBLE PRECISION,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX effect_observed_started ON effect_observed (started_at, id)",
        "CREATE INDEX effect_observed_queue ON effect_observed (urgency, place, id)",
        "CREATE INDEX effect_observed_open ON effect_observed (series, place) WHERE urgency <= 4",
        "CREATE INDEX effect_observed_run ON effect_observed (run_id) WHERE run_id IS NOT NULL",
        """CREATE INDEX effect_observed_changed ON effect_observed (changed_at)
            WHERE changed_at IS NOT NULL""",
        "CREATE INDEX effect_observed_due ON effect_observed (due_at) WHERE due_at IS NOT NULL",
        # Recent attempts, including reads and refusals, so that none is counted twice.
        # The pattern rules read `call`, by `stream`. Third-party calls have no `tool`.
        """CREATE TABLE effect_recent (
            id TEXT PRIMARY KEY,
            trace TEXT NOT NULL,
            tool TEXT,
            expires_at DOUBLE PRECISION NOT NULL,
            stream TEXT,
            started_at DOUBLE PRECISION,
            remarkable INTEGER,
            call TEXT,
            weight BIGINT
        )""",
        "CREATE INDEX effect_recent_trace ON effect_recent (trace)",
        "CREATE INDEX effect_recent_expires ON effect_recent (expires_at)",
        "CREATE INDEX effect_recent_stream ON effect_recent (stream, started_at, remarkable)",
        """CREATE TABLE effect_unexamined (
            id TEXT PRIMARY KEY,
            heard_at DOUBLE PRECISION NOT NULL,
            streams TEXT NOT NULL
        )""",
        "CREATE INDEX effect_unexamined_heard ON effect_unexamined (heard_at)",
        # `run` identifies the service together with the run, principal or trace.
        """CREATE TABLE effect_findings (
            id TEXT PRIMARY KEY,
            stream TEXT NOT NULL,
            run TEXT NOT NULL,
            pattern TEXT NOT NULL,
            service TEXT NOT NULL,
            tool TEXT NOT NULL,
            run_id TEXT,
            principal TEXT,
            doubted TEXT,
            withdrawn INTEGER NOT NULL,
            last_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX effect_findings_stream ON effect_findings (stream)",
        "CREATE INDEX effect_findings_run ON effect_findings (run)",
        "CREATE INDEX effect_findings_run_id ON effect_findings (run_id)",
        "CREATE INDEX effect_findings_doubted ON effect_findings (doubted)",
        "CREATE INDEX effect_findings_last ON effect_findings (last_at, id)",
        "CREATE INDEX effect_findings_expires ON effect_findings (expires_at)",
        # Third-party tool spans, held by trace while more spans of the trace may arrive.
        """CREATE TABLE effect_traces (
            id TEXT PRIMARY KEY,
            changed_at DOUBLE PRECISION,
            expires_at DOUBLE PRECISION NOT NULL,
            record TEXT NOT NULL
        )""",
        """CREATE INDEX effect_traces_changed ON effect_traces (changed_at)
            WHERE changed_at IS NOT NULL""",
        "CREATE INDEX effect_traces_expires ON effect_traces (expires_at)",
        """CREATE TABLE effect_totals (
            metric TEXT NOT NULL,
            labels TEXT NOT NULL,
            total BIGINT NOT NULL,
            PRIMARY KEY (metric, labels)
        )""",
        """CREATE TABLE effect_labels (
            service TEXT NOT NULL,
            tool TEXT NOT NULL,
            PRIMARY KEY (service, tool)
        )""",
        """CREATE TABLE effect_outbox (
            id TEXT PRIMARY KEY,
            made_at DOUBLE PRECISION NOT NULL,
            send_at DOUBLE PRECISION NOT NULL,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX effect_outbox_send ON effect_outbox (send_at)",
    ),
    2: (
        # The fence. A process checks the format only when it connects, so one of format 1 that is
        # still running would go on deciding from records that it does not understand. Each of its
        # statements that reads, saves or prunes an operation uses one of these names, and so fails.
        "ALTER TABLE effect_observed RENAME TO effect_observations",
        "ALTER TABLE effect_operations RENAME COLUMN writer TO writer_id",
        "ALTER TABLE effect_operations RENAME COLUMN prune_at TO expires_at",
        "ALTER TABLE effect_operations RENAME COLUMN tenant TO tenant_id",
        "ALTER TABLE effect_runs RENAME COLUMN tenant TO tenant_id",
        # What `on_repeat: return` answers a repeat with. Only the guard reads this table.
        """CREATE TABLE effect_results (
            operation_id TEXT PRIMARY KEY REFERENCES effect_operations ON DELETE CASCADE,
            record TEXT NOT NULL
        )""",
        # The sessions of the operator page that have ended before their cookie expires.
        """CREATE TABLE effect_signed_out (
            id TEXT PRIMARY KEY,
            expires_at DOUBLE PRECISION NOT NULL
        )""",
        # Operations that need a person who is still to be told. `route` is a name in the config.
        """CREATE TABLE effect_notices (
            id TEXT PRIMARY KEY,
            route TEXT NOT NULL,
            service TEXT NOT NULL,
            tool TEXT NOT NULL,
            verdict TEXT NOT NULL,
            due_at DOUBLE PRECISION NOT NULL,
            message TEXT
        )""",
        "CREATE INDEX effect_notices_due ON effect_notices (route, due_at)",
        # When each route may send next, and the message that it has sent without a confirmation.
        """CREATE TABLE effect_routes (
            id TEXT PRIMARY KEY,
            message TEXT,
            failures INTEGER NOT NULL,
            send_at DOUBLE PRECISION NOT NULL
        )""",
        # The index by which people find operations. Only a processor writes it. A kind is what
        # the filters can tell apart, and its `id` is a digest of the other columns but `total`.
        """CREATE TABLE effect_kinds (
            id BIGINT PRIMARY KEY,
            service TEXT NOT NULL,
            tool TEXT NOT NULL,
            class TEXT NOT NULL,
            verdict TEXT NOT NULL,
            reason TEXT NOT NULL,
            state TEXT NOT NULL,
            error TEXT NOT NULL,
            total BIGINT NOT NULL
        )""",
        "ALTER TABLE effect_observations ADD COLUMN kind BIGINT",
        """CREATE TABLE effect_kind_members (
            kind BIGINT NOT NULL,
            started_at DOUBLE PRECISION NOT NULL,
            operation_id TEXT NOT NULL,
            PRIMARY KEY (kind, started_at, operation_id)
        )""",
        # `term` is a digest of a kept value, a ref, a run id or a trace id. `kind` and `started_at`
        # are the operation's, so that a search is counted, filtered and paged from one index.
        # `kind` is NULL for an operation that is not listed.
        """CREATE TABLE effect_terms (
            term BIGINT NOT NULL,
            kind BIGINT,
            started_at DOUBLE PRECISION NOT NULL,
            operation_id TEXT NOT NULL,
            PRIMARY KEY (operation_id, term)
        )""",
        "CREATE INDEX effect_terms_search ON effect_terms (term, kind, started_at, operation_id)",
        # One row, until a processor has indexed the operations of format 1 in the order of ids.
        "CREATE TABLE effect_backfill (after_id TEXT NOT NULL)",
        "INSERT INTO effect_backfill SELECT '' FROM effect_observations LIMIT 1",
        # A probe's record, for each service, tool and tenant.
        "CREATE TABLE effect_probes (id TEXT PRIMARY KEY, record TEXT NOT NULL)",
        # The operation to which a probe first gave each ref. `id` is a digest of probe and ref.
        """CREATE TABLE effect_refs (
            id TEXT PRIMARY KEY,
            operation_id TEXT NOT NULL REFERENCES effect_operations ON DELETE CASCADE,
            identity TEXT NOT NULL
        )""",
        "CREATE INDEX effect_refs_operation ON effect_refs (operation_id)",
        # Each tool has a queue of its own, so that one tool's backlog hides no other's work.
        "DROP INDEX effect_operations_probe",
        """CREATE INDEX effect_operations_probe ON effect_operations (service, tool, probe_at)
            WHERE probe_at IS NOT NULL""",
        # A processor moves these rows into the tables below, and leaves the two tables empty.
        "ALTER TABLE effect_recent RENAME TO effect_recent_format1",
        "ALTER TABLE effect_traces RENAME TO effect_traces_format1",
        # Recent attempts, including reads and refusals, so that none is counted twice. The numbers
        # are digests, except `position`, which locates the call in `effect_call_blocks`.
        """CREATE TABLE effect_calls (
            id BIGINT PRIMARY KEY,
            trace_tool BIGINT,
            position BIGINT NOT NULL,
            stream BIGINT,
            started_at DOUBLE PRECISION,
            remarkable SMALLINT
        )""",
        "CREATE INDEX effect_calls_trace ON effect_calls (trace_tool)",
        "CREATE INDEX effect_calls_stream ON effect_calls (stream, started_at)",
        """CREATE TABLE effect_call_blocks (
            id BIGINT PRIMARY KEY,
            expires_at DOUBLE PRECISION NOT NULL,
            calls BYTEA NOT NULL
        )""",
        "CREATE INDEX effect_call_blocks_expires ON effect_call_blocks (expires_at)",
        "ALTER TABLE effect_unexamined ADD COLUMN first_block BIGINT",
        "ALTER TABLE effect_unexamined ADD COLUMN last_block BIGINT",
        # Third-party tool spans, held while more spans of their trace may arrive.
        """CREATE TABLE effect_tool_traces (
            id TEXT PRIMARY KEY,
            spans INTEGER NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        )""",
        "CREATE INDEX effect_tool_traces_expires ON effect_tool_traces (expires_at)",
        """CREATE TABLE effect_tool_spans (
            id TEXT PRIMARY KEY,
            trace TEXT NOT NULL REFERENCES effect_tool_traces ON DELETE CASCADE,
            parent TEXT,
            trace_tool BIGINT NOT NULL,
            source BIGINT NOT NULL,
            started_at DOUBLE PRECISION NOT NULL,
            ended_at DOUBLE PRECISION NOT NULL,
            trace_intent BIGINT,
            shadowed INTEGER NOT NULL,
            changed_at DOUBLE PRECISION,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX effect_tool_spans_trace ON effect_tool_spans (trace)",
        "CREATE INDEX effect_tool_spans_parent ON effect_tool_spans (parent)",
        """CREATE INDEX effect_tool_spans_time
            ON effect_tool_spans (trace_tool, ended_at, source, started_at)""",
        "CREATE INDEX effect_tool_spans_intent ON effect_tool_spans (trace_intent, ended_at)",
        """CREATE INDEX effect_tool_spans_unshadowed ON effect_tool_spans (trace_tool)
            WHERE shadowed = 0""",
        """CREATE INDEX effect_tool_spans_changed ON effect_tool_spans (changed_at)
            WHERE changed_at IS NOT NULL""",
    ),
}


def newest_format() -> int:
    return max(MIGRATIONS)


def stored_version(connection: Connection) -> int:
    """The format of a store that has a migrations table. Refuses one that we cannot read."""
    (version,) = connection.execute("SELECT MAX(version) FROM effect_migrations").fetchone()
    if version is not None and version > newest_format():
        raise StoreError(
            f"it has format {version}, from a newer release, and this one reads up to format "
            f"{newest_format()}; upgrade otel-effects"
        )
    return int(version or 0)


def is_current(version: int) -> bool:
    return version == newest_format()


def migrate(connection: Connection, now: float) -> None:
    """Bring the schema up to date. The caller holds the write lock, in one transaction."""
    connection.execute("CREATE TABLE IF NOT EXISTS effect_migrations (version INTEGER PRIMARY KEY)")
    stored = stored_version(connection)
    for version in range(stored + 1, newest_format() + 1):
        for statement in MIGRATIONS[version]:
            connection.execute(statement)
        connection.execute("INSERT INTO effect_migrations VALUES (?)", (version,))
    if stored and not is_current(stored):
        _remove_settle_from_running_attempts(connection, now)


def _remove_settle_from_running_attempts(connection: Connection, now: float) -> None:
    """Take `settle` from each attempt that holds a lease, so that no empty probe can clear it.

    The fence stops such an attempt's heartbeats, but not its tool. Its lease will expire although
    its request may yet be sent, at any later time.
    """
    sql = "SELECT id, record FROM effect_operations WHERE review_at IS NOT NULL AND record LIKE ?"
    for operation_id, text in connection.execute(sql, ('%"transport":"pending"%',)).fetchall():
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # The row is damaged.
            record = json.loads(text)
            for attempt in record["evidence"]:
                leased = attempt["end"] + record.get("lease", 0) > now
                if leased and attempt.get("transport") == "pending":
                    attempt.get("terms", {}).pop("settle", None)
            connection.execute(
                "UPDATE effect_operations SET record = ?, unnoticed = 1 WHERE id = ?",
                (json.dumps(record, separators=(",", ":")), operation_id),
            )


class Format1:
    """Lets the queries of `combined` read a store that has not been migrated."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        sql = sql.replace("effect_observations", "effect_observed")
        return self._connection.execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any:
        raise StoreError("a store of format 1 must be migrated before it is written")


def for_reading(connection: Connection) -> Connection:
    """Call it inside the read's transaction, because another process may migrate at any time."""
    return connection if is_current(stored_version(connection)) else Format1(connection)
