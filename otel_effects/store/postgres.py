"""The PostgreSQL backend. Writers wait for each other only over the names that they lock."""

import hashlib
import math
import os
import random
import socket
import time
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from otel_effects.store.base import BUSY_TIMEOUT, Access, PooledStore, Slot
from otel_effects.store.errors import StoreError, StoreMissing
from otel_effects.store.migrations import for_reading, is_current, migrate, stored_version
from otel_effects.store.sql import BY_CODE_POINT
from otel_effects.store.transaction import Transaction

MAX_CONNECTIONS = 8
ANSWER_TIMEOUT = 2 * BUSY_TIMEOUT
_SHORTEST_CONNECT_TIMEOUT = 2  # libpq rounds a shorter one up to this.
_TABLE_WAIT = 0.5  # Under the default `deadlock_timeout`, so that a migration yields to a call.

# The URL overrides these. Without them, a lost server would hold a tool call for minutes.
_DEFAULTS = {
    "fallback_application_name": "otel-effects",
    "client_encoding": "UTF8",
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}
# Set for each transaction, so that they hold behind a pooler too.
_FREE_IF_FROZEN = "SET LOCAL idle_in_transaction_session_timeout = '15s'"
_LIMITS = (
    f"SET LOCAL lock_timeout = {BUSY_TIMEOUT * 1000:.0f};"
    f"SET LOCAL statement_timeout = {ANSWER_TIMEOUT * 1000:.0f}; {_FREE_IF_FROZEN}"
)
# In a write, each statement must see what was committed while we waited for a lock.
_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_LIMITS}"
_BEGIN = {
    Access.READ: f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_LIMITS}",
    Access.WRITE: f"{_WRITE}; SET LOCAL synchronous_commit = off",
    # A stricter setting of the server's stays in force.
    Access.DURABLE_WRITE: f"{_WRITE}; SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off'",
}


class _TimedConnection(psycopg.Connection[Any]):
    """A connection with a client-side timeout. A hung server's kernel still acknowledges packets,
    so TCP keepalives do not detect it."""

    migrating = False  # A migration may take as long as the tables are large.
    deadline = math.inf
    gave_up = False

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(gen if self.migrating else self._in_time(gen), *args, **kwargs)

    def _in_time(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes this generator several times a second, even on a silent socket."""
        give_up = min(time.monotonic() + ANSWER_TIMEOUT, self.deadline)
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                if not ready and time.monotonic() > give_up:
                    self._hang_up()
                wanted = exchange.send(ready)
        except StopIteration as done:
            return done.value

    def _hang_up(self) -> None:
        """psycopg then fails as for any lost connection, whatever it was in the middle of."""
        self.gave_up = True
        family, kind = socket.AF_INET, socket.SOCK_STREAM  # Of no account to `shutdown`.
        with suppress(OSError), socket.fromfd(self.fileno(), family, kind) as line:
            line.shutdown(socket.SHUT_RDWR)


class _Connection:
    """Translates the queries' dialect and named locks."""

    def __init__(self, raw: _TimedConnection) -> None:
        self.raw = raw
        self.commit, self.rollback = raw.commit, raw.rollback
        self.process = os.getpid()
        self.current = False  # The store is known to have the current format.

    def close(self) -> None:
        if self.process == os.getpid():  # Closing it in a child would end the parent's session.
            self.raw.close()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self.raw.execute(_in_dialect(sql), _storable(parameters) or None)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        if values := [_storable(row) for row in rows]:
            self.raw.cursor().executemany(_in_dialect(sql), values)

    def acquire(self, names: Collection[str]) -> None:
        """In one order everywhere, so that two batches cannot deadlock."""
        digests = (hashlib.sha256(f"otel-effects {name}".encode()).digest() for name in names)
        keys = sorted(int.from_bytes(digest[:8], signed=True) for digest in digests)
        self.execute("SELECT pg_advisory_xact_lock(key) FROM unnest(?::bigint[]) key", [keys])


def _in_dialect(sql: str) -> str:
    """Our statements are written for SQLite, which has other names for these two things."""
    return sql.replace("?", "%s").replace(BY_CODE_POINT, 'COLLATE "C"')


def _storable(parameters: Sequence[Any]) -> list[Any]:
    """A text column cannot hold NUL. The JSON record, which is the truth, escapes it."""
    return [p.replace("\0", "\ufffd") if isinstance(p, str) else p for p in parameters]


class PostgresStore(PooledStore):
    """Keeps its own few connections: psycopg's pool needs threads, which a fork loses, and
    reports a wrong password only as a timeout."""

    driver_error = psycopg.Error

    def __init__(self, url: str, *, create: bool = True) -> None:
        super().__init__(MAX_CONNECTIONS, BUSY_TIMEOUT)
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # Not chained: the message quotes the URL, which may hold a password.
            raise StoreError("the store URL is not a valid postgresql:// URL") from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given}
        port = f":{given['port']}" if given.get("port") else ""
        self.location = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self._create = create

    def begin(
        self, slot: Slot, access: Access, deadline: float, *, ends_by_deadline: bool
    ) -> Transaction:
        def start(connection: _Connection) -> Transaction:
            connection.raw.deadline = deadline if ends_by_deadline else math.inf
            connection.raw.execute(_BEGIN[access], prepare=False)
            if not connection.current:
                # The lock keeps a migration from renaming tables under this read's snapshot.
                connection.execute("LOCK TABLE effect_migrations IN ACCESS SHARE MODE")
                return Transaction(for_reading(connection))
            return Transaction(connection, None if access is Access.READ else connection.acquire)

        migrates = self._create or access is not Access.READ
        if slot.connection and slot.connection.process == os.getpid():
            # If the server has restarted, nothing is done yet, so a new connection is safe.
            with suppress(psycopg.Error):
                if slot.connection.current or not migrates:
                    return start(slot.connection)
            slot.connection.close()
        if (patience := round(deadline - time.monotonic())) < _SHORTEST_CONNECT_TIMEOUT:
            raise self.error("it did not answer in time")
        options = {"connect_timeout": patience, **self._options}
        slot.connection = _Connection(_TimedConnection.connect(autocommit=True, **options))
        slot.connection.raw.deadline = deadline if ends_by_deadline else math.inf
        if _is_pooled(slot.connection):
            # The next transaction may get another session, which lacks our prepared statements.
            slot.connection.raw.prepare_threshold = None
        self._prepare(slot.connection, migrate_by=deadline if migrates else None)
        return start(slot.connection)

    def explain(self, slot: Slot, error: Any) -> str:
        """The driver's message without its detail, which quotes the row."""
        if slot.connection and slot.connection.raw.gave_up:
            return "it did not answer in time"
        return error.diag.message_primary or str(error).partition("\n")[0]

    def _prepare(self, connection: _Connection, migrate_by: float | None) -> None:
        ours = _has_tables(connection)
        if not ours and not self._create:
            raise StoreMissing(self.location)
        try:
            # In any other encoding, one name in the wrong alphabet would fail its batch for ever.
            encoding = connection.raw.info.parameter_status("server_encoding")
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"its encoding is {encoding}; create the database with UTF8")
            connection.current = ours and is_current(stored_version(connection))
            if not connection.current and migrate_by is not None:
                _migrate(connection, migrate_by)
        except StoreError as error:
            raise StoreError(f"cannot open the store {self.location}: {error}") from None


def _migrate(connection: _Connection, deadline: float) -> None:
    """Waits for a table only briefly, and tries again. While it waits, all other processes' queries
    of that table queue behind it, and one of them may hold the table that it needs next."""
    now = time.time()
    while not connection.current:
        try:
            connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {_FREE_IF_FROZEN}")
            connection.acquire(["migrations"])
            connection.execute(f"SET LOCAL lock_timeout = {_TABLE_WAIT * 1000:.0f}")
            if _has_tables(connection):
                if is_current(stored_version(connection)):  # Another process came first.
                    connection.raw.rollback()
                    connection.current = True
                    return
                connection.execute("LOCK TABLE effect_migrations")
            connection.raw.migrating = True
            migrate(connection, now)
            connection.raw.commit()
            connection.current = True
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            connection.raw.rollback()
            if time.monotonic() + 2 * _TABLE_WAIT >= deadline:
                raise StoreError(
                    "it must be migrated, and a long transaction, such as a backup, holds its "
                    "tables; try again when that has ended"
                ) from None
            time.sleep(random.uniform(0, _TABLE_WAIT))
        finally:
            connection.raw.migrating = False


def _is_pooled(connection: _Connection) -> bool:
    """A pooler, such as PgBouncer, greets its client with a process id that it has made up."""
    (backend,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    return bool(backend != connection.raw.info.backend_pid)


def _has_tables(connection: _Connection) -> bool:
    return bool(connection.execute("SELECT to_regclass('effect_migrations')").fetchone()[0])
