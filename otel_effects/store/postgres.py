"""The PostgreSQL backend. Writers wait for each other only over the names that they lock."""

import hashlib
import os
import socket
import threading
import time
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from otel_effects.store.base import BUSY_TIMEOUT, Store
from otel_effects.store.errors import StoreError, StoreMissing
from otel_effects.store.migrations import MIGRATIONS, migrate, stored_version
from otel_effects.store.transaction import Transaction

MAX_CONNECTIONS = 8
ANSWER_TIMEOUT = 2 * BUSY_TIMEOUT

# The URL overrides these. Without them, a lost server would hold a tool call for minutes.
_DEFAULTS = {
    "fallback_application_name": "otel-effects",
    "client_encoding": "UTF8",
    "connect_timeout": int(BUSY_TIMEOUT),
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
_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_LIMITS}"
# Each statement must see what was committed while we waited for a lock.
_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_LIMITS}"
_UNSYNCED = f"{_WRITE}; SET LOCAL synchronous_commit = off"
# Any stricter setting of the server's stands.
_SYNCED = (
    f"{_WRITE}; SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)


class _Impatient(psycopg.Connection[Any]):
    """Gives up on a frozen server or pooler. Its kernel answers for it, so TCP never would."""

    migrating = False  # That may take as long as the tables are large.
    gave_up = False

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(gen if self.migrating else self._in_time(gen), *args, **kwargs)

    def _in_time(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes it several times a second, even while the socket is silent."""
        give_up = time.monotonic() + ANSWER_TIMEOUT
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
    """Speaks the queries' dialect."""

    def __init__(self, raw: _Impatient) -> None:
        self.raw = raw
        self.process = os.getpid()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self.raw.execute(sql.replace("?", "%s"), _storable(parameters) or None)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        if values := [_storable(row) for row in rows]:
            self.raw.cursor().executemany(sql.replace("?", "%s"), values)

    def acquire(self, names: Collection[str]) -> None:
        """In one order everywhere, so that two batches cannot deadlock."""
        digests = (hashlib.sha256(f"otel-effects {name}".encode()).digest() for name in names)
        keys = sorted(int.from_bytes(digest[:8], signed=True) for digest in digests)
        self.execute("SELECT pg_advisory_xact_lock(key) FROM unnest(?::bigint[]) key", [keys])


def _storable(parameters: Sequence[Any]) -> list[Any]:
    """A text column cannot hold NUL. The JSON record, which is the truth, escapes it."""
    return [p.replace("\0", "\ufffd") if isinstance(p, str) else p for p in parameters]


class PostgresStore(Store):
    """Keeps its own few connections: psycopg's pool needs threads, which a fork loses, and
    reports a wrong password only as a timeout."""

    def __init__(self, url: str, *, create: bool = True) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # Not chained: the message quotes the URL, which may hold a password.
            raise StoreError("the store URL is not a valid postgresql:// URL") from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given}
        port = f":{given['port']}" if given.get("port") else ""
        self.location = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self._create = create
        self._idle: list[_Connection] = []
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction(_READ)

    def write(self, *, durable: bool = False) -> AbstractContextManager[Transaction]:
        return self._transaction(_SYNCED if durable else _UNSYNCED)

    def close(self) -> None:
        while connection := self._take_idle():
            connection.raw.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        if not self._slots.acquire(timeout=BUSY_TIMEOUT):
            raise StoreError(f"cannot use the store {self.location}: it is busy")
        connection = None
        try:
            connection = self._begin(begin)
            yield Transaction(connection, None if begin == _READ else connection.acquire)
            connection.raw.commit()
            self._idle.append(connection)
            connection = None
        except psycopg.Error as error:
            silent = connection and connection.raw.gave_up
            cause = f"it did not answer within {ANSWER_TIMEOUT:g} s" if silent else _cause(error)
            raise StoreError(f"cannot use the store {self.location}: {cause}") from None
        finally:
            if connection:
                connection.raw.close()  # Rolls back, whatever state it is in.
            self._slots.release()

    def _take_idle(self) -> _Connection | None:
        with suppress(IndexError):
            while (connection := self._idle.pop()).process != os.getpid():
                pass  # The parent's. Closing it would end the parent's session.
            return connection
        return None

    def _begin(self, begin: str) -> _Connection:
        if connection := self._take_idle():
            try:
                connection.raw.execute(begin, prepare=False)
                return connection
            except psycopg.Error:
                # The server has restarted. Nothing is done yet, so a new connection is safe.
                connection.raw.close()
                self.close()
        connection = _Connection(_Impatient.connect(autocommit=True, **self._options))
        try:
            self._prepare(connection)
            connection.raw.execute(begin, prepare=False)
        except BaseException:
            connection.raw.close()
            raise
        return connection

    def _prepare(self, connection: _Connection) -> None:
        (ours,) = connection.execute("SELECT to_regclass('effect_migrations')").fetchone()
        if not ours and not self._create:
            raise StoreMissing(self.location)
        try:
            # In any other, one name in the wrong alphabet would fail its batch for ever.
            encoding = connection.raw.info.parameter_status("server_encoding")
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"its encoding is {encoding}; create the database with UTF8")
            if (stored_version(connection) if ours else 0) < max(MIGRATIONS):
                connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {_FREE_IF_FROZEN}")
                connection.acquire(["migrations"])
                connection.raw.migrating = True
                migrate(connection)
                connection.raw.migrating = False
                connection.raw.commit()
        except StoreError as error:
            raise StoreError(f"cannot open the store {self.location}: {error}") from None


def _cause(error: psycopg.Error) -> str:
    """Without the detail, which quotes the row."""
    return error.diag.message_primary or str(error).partition("\n")[0]
