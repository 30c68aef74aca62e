"""The SQLite backend: one connection for the process, shared under a lock."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from otel_effects.store.base import BUSY_TIMEOUT, Store
from otel_effects.store.errors import StoreError, StoreMissing
from otel_effects.store.migrations import MIGRATIONS, migrate, stored_version
from otel_effects.store.transaction import Transaction


class SqliteStore(Store):
    def __init__(
        self,
        path: Path,
        *,
        create: bool = True,
        create_folder: bool = False,
        busy_timeout: float = BUSY_TIMEOUT,
    ) -> None:
        self._path = path.absolute()  # The process may change its directory later.
        self.location = str(self._path)
        self._create = create
        self._create_folder = create_folder
        self._busy_timeout = busy_timeout
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._durable: bool | None = None
        with _fork_lock:
            _stores.add(self)

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction("BEGIN", durable=self._durable)

    def write(self, *, durable: bool = False) -> AbstractContextManager[Transaction]:
        return self._transaction("BEGIN IMMEDIATE", durable=durable)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _transaction(self, begin: str, *, durable: bool | None) -> Iterator[Transaction]:
        if not self._lock.acquire(timeout=self._busy_timeout):
            raise StoreError(f"cannot use the store {self._path}: it is busy")
        try:
            connection = self._connection = self._connection or self._connect()
            if durable is not self._durable:
                connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            with connection:
                connection.execute(begin)
                yield Transaction(connection)
        except sqlite3.Error as error:
            self._disconnect()
            raise StoreError(f"cannot use the store {self._path}: {error}") from error
        finally:
            self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        connection = None
        try:
            self._ensure_file()
            connection = sqlite3.connect(
                self._path, self._busy_timeout, isolation_level=None, check_same_thread=False
            )
            self._prepare(connection)
        except StoreMissing:
            raise
        except (OSError, sqlite3.Error, StoreError) as error:
            if connection:
                connection.close()
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"cannot open the store {self._path}: {cause}") from error
        return connection

    def _ensure_file(self) -> None:
        if not self._create:
            can_be_made = self._create_folder or os.access(self._path.parent, os.W_OK)
            if can_be_made and not self._path.exists():
                raise StoreMissing(self.location)
            self._path.stat()
            return
        if self._create_folder:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Exclusively, because closing any descriptor of a file drops the process's locks on it.
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def _prepare(self, connection: sqlite3.Connection) -> None:
        # The version is read before anything is written, so a newer store stays untouched.
        ours = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'effect_migrations'")
        version = stored_version(connection) if ours.fetchall() else 0
        if not version and not self._create:
            raise StoreError("it is not an otel-effects store")
        if not version:  # A commit writes a page for each index that it touches.
            connection.execute("PRAGMA page_size = 2048")
        self._enable_wal(connection)
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA cache_size = -16384")  # KiB.
        connection.execute("PRAGMA wal_autocheckpoint = 8192")  # Pages. Most are the same few.
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone is not durable.
        if version < max(MIGRATIONS):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                migrate(connection)

    def _enable_wal(self, connection: sqlite3.Connection) -> None:
        # SQLite does not apply the busy timeout to this switch, and new processes race for it.
        give_up = time.monotonic() + self._busy_timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._durable = None


# A child that inherits an open connection believes that it holds its parent's file locks, and can
# lose commits even through a connection of its own. So no connection is open across a fork.
_stores: weakref.WeakSet[SqliteStore] = weakref.WeakSet()
_fork_lock = threading.Lock()


def _before_fork() -> None:
    _fork_lock.acquire()
    for store in _stores:
        store._lock.acquire()
        store._disconnect()


def _after_fork() -> None:
    for store in _stores:
        store._lock.release()
    _fork_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
