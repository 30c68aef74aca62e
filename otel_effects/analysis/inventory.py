"""Which tools there are, from a trace file or an MCP tool list."""

import io
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from otel_effects.analysis.files import BadTraceFile, read_spans
from otel_effects.core.evidence import Attempt, ToolClass
from otel_effects.telemetry.decode import Malformed, decode
from otel_effects.telemetry.foreign import read_tool_span
from otel_effects.telemetry.span_data import SpanData

MAX_LIST_BYTES = 32 * 1024 * 1024
MAX_TOOLS = 5000
_MAX_ARGUMENTS = 100
_TRACES = re.compile(rb'\x1f\x8b|[^"]*"resource(Spans|Metrics|Logs)"')


@dataclass(slots=True)
class KnownTool:
    name: str
    arguments: list[str] = field(default_factory=list)
    required: list[str] = field(default_factory=list)
    read_only: bool | None = None
    declared_class: str | None = None
    key_window: float | None = None


def read_inventory(
    file: io.BufferedReader, name: str, warn: Callable[[str], None]
) -> list[KnownTool]:
    if _TRACES.match(file.peek()):
        return _from_spans((span for _, span in read_spans(file, name, warn)), name)
    data = file.read(MAX_LIST_BYTES + 1)
    if len(data) > MAX_LIST_BYTES:
        raise BadTraceFile(f"{name}: is larger than the limit of {MAX_LIST_BYTES} bytes")
    try:
        return _from_list(json.loads(data), lambda problem: warn(f"{name}: {problem}"))
    except (ValueError, RecursionError) as error:
        raise BadTraceFile(f"{name}: neither OTLP/JSON nor an MCP tool list: {error}") from None


def _from_spans(spans: Iterable[SpanData], name: str) -> list[KnownTool]:
    tools: dict[str, KnownTool] = {}
    for span in spans:
        try:
            subject, evidence = decode(span) or (None, None)
        except Malformed:
            continue
        if theirs := read_tool_span(span):
            tool = tools.setdefault(theirs.tool, KnownTool(theirs.tool))
            seen = dict.fromkeys([*tool.arguments, *map(str, theirs.arguments or ())])
            tool.arguments = list(seen)[:_MAX_ARGUMENTS]
        if subject and subject.tool and isinstance(evidence, Attempt):
            tool = tools.setdefault(subject.tool, KnownTool(subject.tool))
            if evidence.tool_class is not ToolClass.UNKNOWN:
                tool.declared_class, tool.key_window = (
                    evidence.tool_class,
                    evidence.terms.key_window,
                )
        if len(tools) > MAX_TOOLS:
            raise BadTraceFile(f"{name}: has more than the limit of {MAX_TOOLS} tools")
    return sorted(tools.values(), key=lambda tool: tool.name)


def _from_list(document: Any, warn: Callable[[str], None]) -> list[KnownTool]:
    for wrapper in ("result", "tools"):
        if isinstance(document, dict):
            if document.get("nextCursor") or document.get("next_cursor"):
                warn("this is one page of the tool list; the tools of later pages are missing")
            document = document.get(wrapper, document)
    if not isinstance(document, list):
        raise ValueError('expected {"tools": [...]} or {"resourceSpans": [...]}')
    tools = {}
    for number, entry in enumerate(document, 1):
        if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
            raise ValueError(f"tool {number} has no name")
        schema = _member(entry, dict, "inputSchema", "input_schema") or {}
        hints = _member(entry, dict, "annotations") or {}
        tools[entry["name"]] = KnownTool(
            entry["name"],
            arguments=list(_member(schema, dict, "properties") or ()),
            required=[str(name) for name in _member(schema, list, "required") or ()],
            read_only=_member(hints, bool, "readOnlyHint", "read_only_hint"),
        )
    return list(tools.values())


def _member(holder: dict[str, Any], kind: type, *spellings: str) -> Any:
    return next((holder[name] for name in spellings if isinstance(holder.get(name), kind)), None)
