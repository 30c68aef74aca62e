"""The tool definitions that traces record, as a tool list for `surface`.

A call's arguments are not used: they show what a model sent, and not what the tool would accept.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from otel_effects.lint.definitions import MAX_TOOLS, SCHEMA_KEYS
from otel_effects.lint.errors import BadSource
from otel_effects.lint.schema import some
from otel_effects.telemetry.json_size import MAX_VALUES, has_more_values
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.third_party.spans import tool_named_by

# The tools that a model was offered: the GenAI conventions', the Vercel AI SDK's, OpenInference's.
_OFFERED = re.compile(
    r"gen_ai\.tool\.definitions|ai\.prompt\.tools|llm\.tools\.\d+\.tool\.json_schema"
)


def recorded_definitions(
    spans: Iterable[SpanData], label: str, warn: Callable[[str], None]
) -> list[dict[str, Any]]:
    """If a tool's definition has changed, the latest one counts."""
    latest: dict[str, tuple[float, dict[str, Any]]] = {}
    called = set()
    for span in spans:
        if tool := tool_named_by(span):
            called.add(tool)
        for entry in _entries(span.attributes, tool):
            name, schema = entry.get("name"), _schema(entry)
            if isinstance(name, str) and schema and span.start >= latest.get(name, (0,))[0]:
                found = {"name": name, "description": entry.get("description")}
                latest[name] = span.start, found | {"parameters": schema}
        if max(len(latest), len(called)) > MAX_TOOLS:
            raise BadSource(f"{label}: has more than the limit of {MAX_TOOLS} tools")
    if not latest:
        raise BadSource(
            f"{label}: these traces record no tool's schema; capture gen_ai.tool.definitions, "
            "or give the tool list itself"
        )
    if missing := sorted(called - latest.keys()):
        warn(f"{label}: not checked, because the traces hold no schema of them: {some(missing)}")
    return [latest[name][1] for name in sorted(latest)]


def _entries(attributes: Mapping[str, object], tool: str | None) -> Iterator[dict[str, Any]]:
    for name, value in attributes.items():
        if "tool" in name and _OFFERED.fullmatch(name):
            offered = _parsed(value)
            for entry in map(_parsed, offered if isinstance(offered, list) else [offered]):
                if isinstance(entry, dict):
                    yield entry["function"] if isinstance(entry.get("function"), dict) else entry
    # Some instrumentations put the call's arguments in this attribute, and those have no type.
    schema = _parsed(attributes.get("tool.parameters"))
    if tool and isinstance(schema, dict) and schema.get("type") == "object":
        yield {
            "name": tool,
            "description": attributes.get("tool.description"),
            "parameters": schema,
        }


def _schema(entry: dict[str, Any]) -> dict[str, Any] | None:
    return next((entry[key] for key in SCHEMA_KEYS if isinstance(entry.get(key), dict)), None)


def _parsed(value: object) -> object:
    if isinstance(value, str) and not has_more_values(value.encode(errors="replace"), MAX_VALUES):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
