"""`effect_calls`: an index of the last hours' attempts, reads and refusals included.

Its key tells a new attempt from a resent one, on every replica. Its other columns find the calls
of a stream for the pattern rules. The calls themselves are in `call_blocks`.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from otel_effects.core.patterns.calls import UNFINISHED, Call
from otel_effects.core.patterns.rules import is_unremarkable
from otel_effects.store.sql import Session, marks, pages
from otel_effects_processor.storage import batching, call_blocks, keys, unexamined
from otel_effects_processor.storage.call_blocks import StoredCall

MEMORY = 6 * 3600.0  # How long a repeated read, or a late layer of a call, is recognised.

_INSERT = "INSERT INTO effect_calls (id, trace_tool, position, stream, started_at, remarkable)"
_EARLIER = (
    "SELECT MAX(started_at) FROM effect_calls WHERE stream = column1 AND started_at < column2"
)
_NO_CALL = None, None, None


class Entry(Struct, gc=False):
    trace_tool: int | None  # See `keys.of_tool_in_trace`. None for a third party's span.
    call: Call | None  # None if the attempt has not ended, or was a replay.


def remember(session: Session, entries: Mapping[int, Entry], received_at: float) -> set[int]:
    """Store the entries by key, and return the keys that were not stored already."""
    if not entries:
        return set()
    ordered = sorted(entries)  # All replicas insert in one order, so they cannot deadlock.
    first = call_blocks.new_position()
    rows, slots = [], list[call_blocks.Slot | None]()
    for position, key in enumerate(ordered, first):
        entry = entries[key]
        rows.append((key, entry.trace_tool, position, *_columns(entry.call)))
        slots.append((key, entry.call))
    stored = new = set(ordered)
    if batching.insert(session, _INSERT, rows, "ON CONFLICT DO NOTHING") < len(rows):
        ours = {key: position for position, key in enumerate(ordered, first)}
        found = _positions(session, ordered)
        new = {key for key in ordered if found.get(key) == ours[key]}
        repeats = {k: (ours[k], c) for k in ordered if k not in new and (c := entries[k].call)}
        stored = new | _replace_less_complete_records(session, repeats, received_at)
        slots = [slot if key in stored else None for key, slot in zip(ordered, slots, strict=True)]
    if stored:
        blocks = call_blocks.write(session, first, slots, received_at + MEMORY)
        unexamined.add_blocks(session, blocks, received_at)
    return new


def replace_third_party(
    session: Session, span_ids: Collection[str], calls: Iterable[Call], received_at: float
) -> None:
    """Forget what was stored for these spans, and store `calls`, which join their layers."""
    sql = "DELETE FROM effect_calls WHERE id IN ({}) RETURNING position"
    removed = batching.for_each(session, sql, [keys.of_attempt(one, one) for one in span_ids])
    stale = call_blocks.at(session, [position for (position,) in removed]).values()
    unexamined.add_starts(session, ((c.stream, c.start) for c, _ in stale), received_at)
    finished = (call for call in calls if call.transport not in UNFINISHED)
    remember(session, {keys.of_attempt(*c.id): Entry(None, c) for c in finished}, received_at)


def with_own_spans(session: Session, trace_tools: Collection[int]) -> set[int]:
    """Those pairs of trace and tool for which a span of our own has arrived."""
    condition = "EXISTS (SELECT 1 FROM effect_calls WHERE trace_tool = column1)"
    return _those_where(session, trace_tools, condition)


def remarkable_streams(session: Session, streams: Collection[str], many: int) -> list[str]:
    """The streams that have a remarkable call, or at least `many` calls."""
    sample = f"SELECT remarkable FROM effect_calls WHERE stream = column1 LIMIT {many}"
    condition = f"(SELECT COUNT(remarkable) > 0 OR COUNT(*) = {many} FROM ({sample}) AS sample)"
    by_key = {keys.from_hex(stream): stream for stream in streams}
    return [by_key[key] for key in _those_where(session, by_key, condition)]


def latest(session: Session, starts: Mapping[str, float]) -> dict[str, list[Call]]:
    """Each stream's calls from the given start on, with the last call before it."""
    by_key, rows = {keys.from_hex(stream): stream for stream in starts}, []
    for page in pages(list(by_key)):
        listed = ", ".join(["(?, ?)"] * len(page))
        rows += session.rows(
            f"SELECT column1, position FROM (VALUES {listed}) AS listed JOIN effect_calls "
            f"ON stream = column1 AND started_at >= COALESCE(({_EARLIER}), column2)",
            *(value for key in page for value in (key, starts[by_key[key]])),
        )
    stored = call_blocks.at(session, [position for _, position in rows])
    found: dict[str, list[Call]] = {}
    for key, position in rows:
        if position in stored:
            found.setdefault(by_key[key], []).append(stored[position].call)
    return found


def of_other_tools(
    session: Session, first: Call, last: Call, limit: int
) -> tuple[list[Call], float]:
    """The latest calls of the group's other tools between these two of one stream, and the moment
    after which none is missing.

    Nothing indexes a group, so its streams are worked out from the tools that the service has.
    """
    sql = "SELECT tool FROM effect_labels WHERE service = ? AND tool != ?"
    tools = session.rows(sql, first.service, first.tool)
    if not (streams := [keys.from_hex(first._replace(tool=tool).stream) for (tool,) in tools]):
        return [], first.start
    rows = session.rows(
        f"SELECT position, started_at FROM effect_calls WHERE stream IN ({marks(streams)}) "
        f"AND started_at BETWEEN ? AND ? ORDER BY started_at DESC LIMIT {limit}",
        *streams,
        first.start,
        last.start,
    )
    found = call_blocks.at(session, [position for position, _ in rows]).values()
    return [stored.call for stored in found], rows[-1][1] if len(rows) == limit else first.start


def before(session: Session, stream: str, start: float, limit: int) -> list[StoredCall]:
    """The stream's last calls before `start`, oldest first."""
    return _of_stream(session, stream, "< ? ORDER BY started_at DESC", start, limit)[0][::-1]


def since(
    session: Session, stream: str, start: float, limit: int
) -> tuple[list[StoredCall], float | None]:
    """The stream's first calls from `start` on, and the last one's start if there may be more."""
    return _of_stream(session, stream, ">= ? ORDER BY started_at", start, limit)


def expire(session: Session, now: float, limit: int) -> int:
    """Delete about `limit` calls. Returns how many slots the deleted blocks had."""
    blocks = call_blocks.take_expired(session, now, -(-limit // call_blocks.SIZE))
    # A key whose call was replaced points to a later block, and stays.
    sql = "DELETE FROM effect_calls WHERE position BETWEEN ? AND ?"
    for positions, block_keys in blocks:
        if block_keys is None:  # Only a scan of the table finds a damaged block's keys.
            session.execute(sql, (positions[0], positions[-1]))
        else:
            by_key = f"{sql} AND id IN ({marks(block_keys)})"
            session.execute(by_key, (positions[0], positions[-1], *block_keys))
    return len(blocks) * call_blocks.SIZE


def _columns(call: Call | None) -> tuple[int | None, float | None, int | None]:
    if call is None:
        return _NO_CALL
    # NULL rather than 0, because it takes no room: a row on PostgreSQL is 8 bytes shorter.
    return keys.from_hex(call.stream), call.start, None if is_unremarkable(call) else 1


def _positions(session: Session, attempt_keys: Collection[int]) -> dict[int, int]:
    sql = "SELECT id, position FROM effect_calls WHERE id IN ({})"
    return dict(batching.for_each(session, sql, attempt_keys))


def _replace_less_complete_records(
    session: Session, repeats: Mapping[int, tuple[int, Call]], received_at: float
) -> set[int]:
    """A second record of a call may know more than the first. If it does, point the call's key at
    its position. Returns the keys that were changed."""
    replaced, undecided = set(), list(repeats)
    while undecided:
        positions = _positions(session, undecided)
        stored, undecided = call_blocks.at(session, positions.values()), []
        for key, old_position in sorted(positions.items()):
            (position, call), old = repeats[key], stored.get(old_position)
            if old and old.call.weight >= call.weight:
                continue
            changed = session.execute(
                "UPDATE effect_calls SET position = ?, stream = ?, started_at = ?, remarkable = ? "
                "WHERE id = ? AND position = ?",
                (position, *_columns(call), key, old_position),
            )
            if not changed.rowcount:  # Another replica has replaced it first. Compare again.
                undecided.append(key)
                continue
            replaced.add(key)
            if old and old.call.stream != call.stream:
                unexamined.add_starts(session, [(old.call.stream, old.call.start)], received_at)
    return replaced


def _of_stream(
    session: Session, stream: str, condition: str, start: float, limit: int
) -> tuple[list[StoredCall], float | None]:
    rows = session.rows(
        "SELECT position, started_at FROM effect_calls "
        f"WHERE stream = ? AND started_at {condition} LIMIT {limit}",
        keys.from_hex(stream),
        start,
    )
    found = call_blocks.at(session, [position for position, _ in rows])
    calls = [found[position] for position, _ in rows if position in found]
    return calls, rows[-1][1] if len(rows) == limit else None


def _those_where(session: Session, values: Collection[int], condition: str) -> set[int]:
    """The values for which `condition` holds. It refers to each as `column1`."""
    found = []
    for page in pages(list(values)):
        listed = ", ".join(["(?)"] * len(page))
        sql = f"SELECT column1 FROM (VALUES {listed}) AS listed WHERE {condition}"
        found += session.rows(sql, *page)
    return {value for (value,) in found}
