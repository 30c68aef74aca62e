"""What all queries share: one dialect with `?` for parameters, named locks, and JSON columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from functools import cache
from typing import Any, Protocol, TypeVar

import msgspec

from otel_effects.store.errors import UnreadableRecord

# How many rows one transaction locks. It bounds others' waits, and PostgreSQL's lock table.
PAGE = 200

_Item = TypeVar("_Item")


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Session:
    """One transaction. `acquire` is None where it reads, or already excludes all other writers."""

    def __init__(
        self, connection: Connection, acquire: Callable[[Collection[str]], None] | None = None
    ) -> None:
        self.execute = connection.execute
        self.executemany = connection.executemany
        self._acquire = acquire
        self._held: set[str] = set()

    def lock(self, kind: str, names: Collection[str] = ("",)) -> None:
        """Hold these until the transaction ends, whether or not a row stands behind them.

        Kinds are taken in this order: intent, operation, trace, observed, findings, labels.
        """
        if self._acquire and (wanted := {f"{kind} {name}" for name in names} - self._held):
            self._acquire(wanted)
            self._held |= wanted

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        return list(self.execute(sql, parameters).fetchall())

    def expire(self, table: str, column: str, now: float, limit: int) -> int:
        """Delete up to `limit` rows whose time has come. Returns how many went."""
        self.lock("expiry", [table])
        # The condition is tested twice: another transaction may renew a row in between.
        due = f"{column} <= ?"
        chosen = f"SELECT id FROM {table} WHERE {due} LIMIT ?"
        sql = f"DELETE FROM {table} WHERE {due} AND id IN ({chosen})"
        return int(self.execute(sql, (now, now, limit)).rowcount)


def marks(values: Sized) -> str:
    return ", ".join("?" * len(values))


def upsert(table: str, *columns: str, fixed: Collection[str] = ()) -> str:
    """The first column is the key. A `fixed` one keeps its first value, and its index is spared."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns[1:] if name not in fixed)
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(columns)}) "
        f"ON CONFLICT ({columns[0]}) DO UPDATE SET {updates}"
    )


def pages(items: Sequence[_Item], size: int = PAGE) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def earliest(*times: float | None) -> float | None:
    first = None
    for time in times:
        if time is not None and (first is None or time < first):
            first = time
    return first


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def encode(record: object) -> str:
    return msgspec.json.encode(record).decode()


def decode(kind: type[_Item], row_id: str, text: str) -> _Item:
    hashable: type = kind
    try:
        record: _Item = _decoder(hashable).decode(text)
    except msgspec.DecodeError:
        # Not chained: the message may quote the kept arguments.
        raise UnreadableRecord(
            f"operation {row_id} is damaged; restore the store from a backup"
        ) from None
    return record
