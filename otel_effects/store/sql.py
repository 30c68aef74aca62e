"""What all queries share: one dialect with `?` for parameters, named locks, and JSON columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from typing import Any, Protocol, TypeVar

import msgspec

from otel_effects.store.errors import UnreadableRecord

# How many rows one transaction locks. It bounds others' waits, and PostgreSQL's lock table.
PAGE = 200
# Orders text as Python does, whatever language the database was made for.
BY_CODE_POINT = "COLLATE BINARY"
_LEDGER = "effect_operations"
_REMEDIES = {
    _LEDGER: "restore the store from a backup",
    "effect_observations": "the processor replaces its evidence with a gap at the next update",
    "effect_probes": "that probe counts as suspect, and its next reading replaces the row",
}

_Item = TypeVar("_Item")


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Session:
    """One transaction. `acquire` is None if it only reads, or already excludes other writers."""

    def __init__(
        self, connection: Connection, acquire: Callable[[Collection[str]], None] | None = None
    ) -> None:
        self.execute = connection.execute
        self.executemany = connection.executemany
        self._acquire = acquire
        self._held: set[str] = set()

    def lock(self, kind: str, names: Collection[str] = ("",)) -> None:
        """Take named locks until the transaction ends. A name need not have a row.

        Kinds are taken in this order: intent, operation, probe, format 1, trace, observed,
        findings, labels, notices.
        """
        if self._acquire and (wanted := {f"{kind} {name}" for name in names} - self._held):
            self._acquire(wanted)
            self._held |= wanted

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        return list(self.execute(sql, parameters).fetchall())

    def expire(self, table: str, column: str, now: float, limit: int) -> int:
        """Delete up to `limit` rows whose `column` is at or before `now`. Returns how many."""
        self.lock("expiry", [table])
        # The condition is tested twice: another transaction may renew a row in between.
        due = f"{column} <= ?"
        chosen = f"SELECT id FROM {table} WHERE {due} LIMIT ?"
        sql = f"DELETE FROM {table} WHERE {due} AND id IN ({chosen})"
        return int(self.execute(sql, (now, now, limit)).rowcount)


def marks(values: Sized) -> str:
    return ", ".join("?" * len(values))


def upsert(table: str, *columns: str, fixed: Collection[str] = ()) -> str:
    """The first column is the key. `fixed` columns are never updated, which saves index writes."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns[1:] if name not in fixed)
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(columns)}) "
        f"ON CONFLICT ({columns[0]}) DO UPDATE SET {updates}"
    )


def pages(items: Sequence[_Item], size: int = PAGE) -> Iterator[Sequence[_Item]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def earliest(*times: float | None) -> float | None:
    first = None
    for time in times:
        if time is not None and (first is None or time < first):
            first = time
    return first


def encode(record: object) -> str:
    return msgspec.json.encode(record).decode()


def decode(kind: type[_Item], row_id: str, text: str, table: str = _LEDGER) -> _Item:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        # Not chained: msgspec's message may quote the kept arguments.
        raise damaged(row_id, table) from None


def damaged(row_id: str, table: str = _LEDGER) -> UnreadableRecord:
    remedy = _REMEDIES.get(table, "delete that row")
    return UnreadableRecord(f"cannot decode row {row_id} of {table}, which is damaged; {remedy}")
