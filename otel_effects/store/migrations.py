"""The schema, as numbered migrations. A released migration never changes; add the next one."""

from otel_effects.store.errors import StoreError
from otel_effects.store.transaction import Connection

MIGRATIONS: dict[int, tuple[str, ...]] = {
    1: (
        # `record` is the truth, as JSON. The other columns are derived from it, to be searched.
        """CREATE TABLE effect_operations (
            id TEXT PRIMARY KEY,
            service TEXT NOT NULL,
            tool TEXT NOT NULL,
            class TEXT NOT NULL,
            verdict TEXT NOT NULL,
            reason TEXT NOT NULL,
            state TEXT NOT NULL,
            writer TEXT,
            started_at DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            probe_at DOUBLE PRECISION,
            review_at DOUBLE PRECISION,
            prune_at DOUBLE PRECISION,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX effect_operations_started ON effect_operations (started_at, id)",
        "CREATE INDEX effect_operations_writer ON effect_operations (writer, updated_at)",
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
        # An operation of `service` scope belongs to every run that asked for it, and any
        # operation to the runs around its own. An empty tenant is none.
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
    ),
}


def stored_version(connection: Connection) -> int:
    """The format of a store that has a migrations table. Refuses one that we cannot read."""
    (version,) = connection.execute("SELECT MAX(version) FROM effect_migrations").fetchone()
    if version is not None and version > max(MIGRATIONS):
        raise StoreError(
            f"it has format {version}, from a newer release, and this one reads up to format "
            f"{max(MIGRATIONS)}; upgrade otel-effects"
        )
    return int(version or 0)


def migrate(connection: Connection) -> None:
    """Bring the schema up to date. The caller holds the write lock, in one transaction."""
    connection.execute("CREATE TABLE IF NOT EXISTS effect_migrations (version INTEGER PRIMARY KEY)")
    for version in range(stored_version(connection) + 1, max(MIGRATIONS) + 1):
        for statement in MIGRATIONS[version]:
            connection.execute(statement)
        connection.execute("INSERT INTO effect_migrations VALUES (?)", (version,))
