"""A scratch database that joins and sorts the spans of a whole input, so that memory stays flat.

The file has no name, is private to the process and is deleted with it. So pickle is safe here.
"""

import pickle
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from otel_effects.core.evidence import Evidence, SpanId, Subject
from otel_effects.core.patterns.calls import UNFINISHED, Call
from otel_effects.telemetry.activity import forwarded_name
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.third_party.grouping import MAX_DEPTH
from otel_effects.telemetry.third_party.spans import Producer, SeenCall

Runs = Sequence[tuple[str, str]]  # As `read_runs` gives them.

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA temp_store = FILE;
    PRAGMA cache_size = -65536;
    CREATE TABLE spans (
        trace, id, parent, own_tool, forwards_to, start, end, tool, source, is_mcp, call,
        PRIMARY KEY (trace, id)
    ) WITHOUT ROWID;
    CREATE INDEX own_attempts ON spans (trace, own_tool, start) WHERE own_tool IS NOT NULL;
    CREATE TABLE evidence (operation, start, entry);
    CREATE TABLE dispatches (operation, start, trace, id, entry);
    CREATE TABLE outer_layers (trace, id, call, PRIMARY KEY (trace, id));
    CREATE TABLE wrappers (trace, id, PRIMARY KEY (trace, id)) WITHOUT ROWID;
    CREATE TABLE activity (
        stream, start, end, tie, operation, evidence, weight, call, resolved_at, run,
        PRIMARY KEY (operation, evidence)
    );
"""
# Of two records with one id, the fuller is kept. An earlier export may have a call that was still
# running, and in Zipkin a server's span may share the id of its client's.
_ADD_SPAN = """
    INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
    SET (parent, own_tool, forwards_to, start, end, tool, source, is_mcp, call) = (
        excluded.parent, excluded.own_tool, excluded.forwards_to, excluded.start, excluded.end,
        excluded.tool, excluded.source, excluded.is_mcp, excluded.call
    ) WHERE own_tool IS NULL AND (excluded.own_tool NOT NULL
        OR (excluded.call NOT NULL AND (call IS NULL OR end = start)))
"""
_ADD_ACTIVITY = """
    INSERT INTO activity VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
    SET (stream, start, end, tie, weight, call, run) = (
        excluded.stream, excluded.start, excluded.end, excluded.tie, excluded.weight, excluded.call,
        excluded.run
    ) WHERE excluded.weight > weight
"""


class Spool:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add_span(
        self, span: SpanData, *, call: SeenCall | None = None, own_tool: str | None = None
    ) -> None:
        """Every span is kept, since any of them may lie between two layers of one call."""
        row = (
            span.id.trace,
            span.id.span,
            span.parent,
            own_tool,
            forwarded_name(span),
            span.start,
            span.end,
        )
        source = call and f"{call.service!a} {call.scope!a}"
        is_mcp = call and call.producer is Producer.MCP
        third_party = call and ascii(call.tool), source, is_mcp, call and pickle.dumps(call)
        self._db.execute(_ADD_SPAN, (*row, *third_party))

    def add_evidence(self, subject: Subject, evidence: Evidence, runs: Runs = ()) -> None:
        row = subject.id, evidence.start, pickle.dumps((subject, evidence, runs))
        self._db.execute("INSERT INTO evidence VALUES (?, ?, ?)", row)

    def evidence(self) -> Iterator[tuple[str, Iterator[tuple[Subject, Evidence, Runs]]]]:
        return self._by_operation("SELECT operation, entry FROM evidence ORDER BY operation, start")

    def calls(self) -> Iterator[SeenCall]:
        for (call,) in self._db.execute("SELECT call FROM spans WHERE call NOT NULL"):
            yield pickle.loads(call)

    def recorded_by_several(self, limit: int) -> Iterator[list[SeenCall]]:
        """The first `limit` spans of each trace and tool that have more than one source."""
        rows = self._db.execute(
            "SELECT trace, tool, call FROM spans WHERE (trace, tool) IN (SELECT trace, tool "
            "FROM spans WHERE call NOT NULL GROUP BY trace, tool HAVING MIN(source) < MAX(source)) "
            "ORDER BY trace, tool, start"
        )
        for _, group in groupby(rows, itemgetter(0, 1)):
            yield [pickle.loads(call) for _, _, call in islice(group, limit)]

    def mcp_siblings(self, limit: int) -> Iterator[list[SeenCall]]:
        """The first `limit` MCP spans under each parent that has more than one."""
        rows = self._db.execute(
            "SELECT trace, parent, call FROM spans WHERE is_mcp AND (trace, parent) IN (SELECT "
            "trace, parent FROM spans WHERE is_mcp GROUP BY trace, parent HAVING COUNT(*) > 1) "
            "ORDER BY trace, parent"
        )
        for _, group in groupby(rows, itemgetter(0, 1)):
            yield [pickle.loads(call) for _, _, call in islice(group, limit)]

    def add_outer_layer(self, span: SpanId, outer: SeenCall | None) -> None:
        """Make `outer` the answer of `enclosing` for a span, whatever its parents say."""
        row = span.trace, span.span, outer and pickle.dumps(outer)
        self._db.execute("INSERT OR REPLACE INTO outer_layers VALUES (?, ?, ?)", row)

    def enclosing(self, call: SeenCall) -> SeenCall | None:
        """The nearest tool span around `call`, if it is a third party's."""
        sql = "SELECT call FROM outer_layers WHERE trace = ? AND id = ?"
        added = self._db.execute(sql, (call.span.trace, call.span.span)).fetchone()
        outer = added[0] if added else self._nearest_tool_span(call)[1]
        return pickle.loads(outer) if outer else None

    def has_own_span(self, layers: list[SeenCall]) -> bool:
        """Whether our own attempt of the tool encloses these layers, or starts within one."""
        sql = (
            "SELECT 1 FROM spans INDEXED BY own_attempts "
            "WHERE trace = ? AND own_tool = ? AND start BETWEEN ? AND ?"
        )
        return layers[-1].tool in self._nearest_tool_span(layers[-1])[0] or any(
            self._db.execute(sql, (c.span.trace, c.tool, c.start - 1e-6, c.end)).fetchone()
            for c in layers
        )

    def _nearest_tool_span(self, inner: SeenCall) -> tuple[set[str | None], bytes | None]:
        """The tool's names if that span is ours, and its call if it is a third party's."""
        sql = "SELECT parent, own_tool, forwards_to, call FROM spans WHERE trace = ? AND id = ?"
        parent, own_tool, forwards_to, call = inner.parent, None, None, None
        for _ in range(MAX_DEPTH):
            if not parent or own_tool or call:
                break
            row = self._db.execute(sql, (inner.span.trace, parent)).fetchone()
            parent, own_tool, forwards_to, call = row or (None, None, None, None)
        return {own_tool, forwards_to}, call

    def add_wrapper(self, call: SeenCall) -> None:
        row = call.span.trace, call.span.span
        self._db.execute("INSERT OR IGNORE INTO wrappers VALUES (?, ?)", row)

    def add_dispatch(self, operation_id: str, call: SeenCall) -> None:
        row = operation_id, call.start, call.span.trace, call.span.span, pickle.dumps(call)
        self._db.execute("INSERT INTO dispatches VALUES (?, ?, ?, ?, ?)", row)

    def dispatches(self) -> Iterator[tuple[str, Iterator[SeenCall]]]:
        """Leaves out the spans that only wrap another span of the same call."""
        return self._by_operation(
            "SELECT operation, entry FROM dispatches d WHERE NOT EXISTS "
            "(SELECT 1 FROM wrappers w WHERE w.trace = d.trace AND w.id = d.id) "
            "ORDER BY operation, start, id"
        )

    def _by_operation(self, query: str) -> Iterator[tuple[str, Iterator[Any]]]:
        for operation_id, rows in groupby(self._db.execute(query), itemgetter(0)):
            yield operation_id, (pickle.loads(entry) for _, entry in rows)

    def add_activity(self, call: Call) -> None:
        if call.transport not in UNFINISHED:
            row = call.stream, *call.position, call.weight, pickle.dumps(call), call.resolved_at
            self._db.execute(_ADD_ACTIVITY, (*row, _run_of(call)))

    def mark_resolved(self, operation_id: str, times: dict[str, float]) -> None:
        sql = "UPDATE activity SET resolved_at = ? WHERE operation = ? AND evidence = ?"
        self._db.executemany(sql, ((at, operation_id, name) for name, at in times.items()))

    def neighbours(self, call: Call, since: float) -> Iterator[Call]:
        """As `Neighbours` describes. Most inputs never ask, so the index is made only now."""
        self._db.execute("CREATE INDEX IF NOT EXISTS activity_run ON activity (run, start)")
        sql = "SELECT call FROM activity WHERE run = ? AND start > ? AND start <= ? AND stream != ?"
        rows = self._db.execute(sql, (_run_of(call), since, call.start, call.stream))
        return (pickle.loads(other) for (other,) in rows)

    def streams(self) -> Iterator[Iterator[Call]]:
        """The calls of each stream, in the order that the pattern rules need."""
        rows = self._db.execute(
            "SELECT stream, call, resolved_at FROM activity "
            "ORDER BY stream, start, end, tie, operation, evidence"
        )
        for _, stream in groupby(rows, itemgetter(0)):
            yield (pickle.loads(call)._replace(resolved_at=at) for _, call, at in stream)


def _run_of(call: Call) -> str:
    return ascii((call.service, *call.group))
