"""Which tools there are, from traces, a store or a list of definitions, and their likely class."""

import io
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel

from otel_effects.core.evidence import Attempt, ToolClass
from otel_effects.lint.errors import BadSource
from otel_effects.store.record import Record
from otel_effects.telemetry.decode import decode
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.third_party.spans import read_tool_span
from otel_effects.telemetry.validation import Malformed

MAX_LIST_BYTES = 32 * 1024 * 1024
MAX_TOOLS = 5000
MAX_NESTING = 100
SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")
KEY_ARGUMENT = re.compile(r"idempotenc[ey]_?(key|token)$", re.IGNORECASE)
_MAX_ARGUMENTS = 100
_READ_VERB = re.compile(
    r"(get|list|search|find|read|fetch|describe|show|query|look_?up)([A-Z_.-]|$)"
)
_SECOND_VERB = re.compile(r"[_.-](and|or|then)[_.-]|[a-z](And|Or|Then)[A-Z]")  # get_or_create


@dataclass(slots=True)
class KnownTool:
    name: str
    arguments: list[str] = field(default_factory=list)
    required: list[str] = field(default_factory=list)
    read_only: bool | None = None
    declared_class: str | None = None
    key_window: float | None = None
    http_method: str | None = None  # Of a request by which it seems to write.


@dataclass(frozen=True, slots=True)
class Definition:
    """One entry of a tool list, whichever of the MCP, OpenAI and Anthropic forms it has."""

    name: str
    description: str
    schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    hints: dict[str, bool] | None  # None if the form has no place for hints.
    meta: dict[str, Any]
    built_in: bool  # The model's provider defines the tool, as with web search.
    entry: dict[str, Any]


def suggest(tool: KnownTool) -> tuple[str, str]:
    """The tool's likely class, and the reason. When in doubt, the class is a write."""
    if tool.declared_class:
        return tool.declared_class, "as it is declared"
    if tool.read_only is not None:
        kind = "read" if tool.read_only else "one_shot"
        return kind, f"the server says that it {'only reads' if tool.read_only else 'writes'}"
    if tool.http_method:
        return "one_shot", f"it seems to write: its calls sent an HTTP {tool.http_method}"
    if _READ_VERB.match(tool.name) and not _SECOND_VERB.search(tool.name):
        return "read", "a guess from its name: check it"
    return "one_shot", "a guess: nothing says that it only reads"


def listed_tools(
    file: io.BufferedReader, name: str, warn: Callable[[str], None]
) -> list[KnownTool]:
    try:
        found = definitions(read_json(file), lambda problem: warn(f"{name}: {problem}"))
    except ValueError as error:
        raise BadSource(f"{name}: neither traces nor a tool list: {error}") from None
    return list({tool.name: known_tool(tool) for tool in found if not tool.built_in}.values())


def known_tool(tool: Definition) -> KnownTool:
    return KnownTool(
        tool.name,
        arguments=list(_member(tool.schema or {}, dict, "properties") or ()),
        required=[str(name) for name in _member(tool.schema or {}, list, "required") or ()],
        read_only=(tool.hints or {}).get("readOnlyHint"),
    )


def read_json(file: io.BufferedReader) -> Any:
    """Raises `ValueError`."""
    data = file.read(MAX_LIST_BYTES + 1)
    if len(data) > MAX_LIST_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_LIST_BYTES} bytes")
    if not data.strip():
        raise ValueError("the file is empty")
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError(
            f"the JSON is nested deeper than the limit of {MAX_NESTING} levels"
        ) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not {error.encoding}; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None


def definitions(document: Any, warn: Callable[[str], None]) -> list[Definition]:
    """Raises `ValueError`."""
    _check_nesting(document)
    if isinstance(document, dict) and "jsonrpc" in document and "error" in document:
        raise ValueError(f"the document is a JSON-RPC error: {json.dumps(document['error']):.200}")
    for wrapper in ("result", "tools", "functions"):
        if isinstance(document, dict):
            if document.get("nextCursor") or document.get("next_cursor"):
                warn("this is one page of the tool list; the tools of later pages are missing")
            document = document.get(wrapper, document)
    if isinstance(document, dict) and any(key in document for key in (*SCHEMA_KEYS, "function")):
        document = [document]
    if not isinstance(document, list):
        raise ValueError('expected a list of tools, or {"tools": [...]}')
    if len(document) > MAX_TOOLS:
        raise ValueError(f"the list has more than the limit of {MAX_TOOLS} tools")
    return [_definition(number, entry) for number, entry in enumerate(document, 1)]


def traced_tools(spans: Iterable[SpanData], name: str) -> list[KnownTool]:
    tools: dict[str, KnownTool] = {}
    for span in spans:
        try:
            subject, evidence = decode(span) or (None, None)
        except Malformed:
            continue
        if tool_span := read_tool_span(span):
            tool = tools.setdefault(tool_span.tool, KnownTool(tool_span.tool))
            seen = dict.fromkeys([*tool.arguments, *map(str, tool_span.arguments or ())])
            tool.arguments = list(seen)[:_MAX_ARGUMENTS]
        if subject and subject.tool and isinstance(evidence, Attempt):
            tool = tools.setdefault(subject.tool, KnownTool(subject.tool))
            if evidence.tool_class is not ToolClass.UNKNOWN:
                tool.declared_class = evidence.tool_class
                tool.key_window = evidence.terms.key_window
        if len(tools) > MAX_TOOLS:
            raise BadSource(f"{name}: has more than the limit of {MAX_TOOLS} tools")
    return sorted(tools.values(), key=lambda tool: tool.name)


def recorded_tools(records: Iterable[Record]) -> list[KnownTool]:
    """`records` come newest first. They do not name a call's arguments."""
    tools: dict[str, KnownTool] = {}
    for record in records:
        calls = [evidence for evidence in record.evidence if isinstance(evidence, Attempt)]
        if calls and (name := record.subject.tool) and name not in tools:
            tool = tools[name] = KnownTool(name, key_window=calls[-1].terms.key_window)
            if calls[-1].tool_class is not ToolClass.UNKNOWN:
                tool.declared_class = calls[-1].tool_class
    return sorted(tools.values(), key=lambda tool: tool.name)


def _check_nesting(document: Any) -> None:
    level = [document]
    for _ in range(MAX_NESTING + 1):
        holders = [value for value in level if isinstance(value, dict | list)]
        level = [v for held in holders for v in (held.values() if isinstance(held, dict) else held)]
    if holders:
        raise ValueError(f"the JSON is nested deeper than the limit of {MAX_NESTING} levels")


def _definition(number: int, entry: Any) -> Definition:
    if not isinstance(entry, dict):
        raise ValueError(f"tool {number} is not an object")
    body = _member(entry, dict, "function", "custom") or entry
    for key in SCHEMA_KEYS:
        if not isinstance(body.get(key), dict | None):
            raise ValueError(f"the {key} of tool {number} is not an object")
    schema = _member(body, dict, *SCHEMA_KEYS)
    kind = _member(entry, str, "type")
    built_in = schema is None and kind not in (None, "function")
    name = body.get("name", body.get("server_label", kind) if built_in else None)
    if not isinstance(name, str):
        raise ValueError(f"tool {number} has no name")
    hints = {
        to_camel(hint): value
        for hint, value in (_member(body, dict, "annotations") or {}).items()
        if isinstance(value, bool)
    }
    return Definition(
        name,
        description=_member(body, str, "description") or "",
        schema=schema,
        output_schema=_member(body, dict, "outputSchema", "output_schema"),
        hints=hints if "inputSchema" in body or "annotations" in body else None,
        meta=_member(body, dict, "_meta", "meta") or {},
        built_in=built_in,
        entry=entry,
    )


def _member(holder: dict[str, Any], kind: type, *spellings: str) -> Any:
    return next((holder[name] for name in spellings if isinstance(holder.get(name), kind)), None)
