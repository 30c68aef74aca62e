"""LangSmith's runs: from its API, its Python client or its command."""

from typing import Any

from otel_effects.analysis.formats import fields, spans
from otel_effects.analysis.reading.records import BadRecord, Record
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.span_data import SpanData


def recognises(record: dict[str, Any]) -> bool:
    return "run_type" in record


def read(record: Record) -> SpanData:
    get = record.fields.get
    run, parent, end = get("id") or get("run_id"), get("parent_run_id"), get("end_time")
    is_tool = fields.word(get("run_type"), "run_type") == "tool"
    status = fields.text(get("status")).lower()
    return spans.span(
        service=get("session_name"),  # The project's name.
        scope="langsmith",
        name=get("name"),
        id=SpanId(
            fields.any_id(
                get("trace_id") or (None if parent else run), fields.TRACE_ID, "trace_id"
            ),
            fields.any_id(run, fields.SPAN_ID, "id"),
        ),
        parent=fields.any_id(parent, fields.SPAN_ID, "parent_run_id") if parent else None,
        start=fields.timestamp(get("start_time"), "start_time"),
        end=fields.timestamp(end, "end_time") if end else None,
        attributes=_tool_attributes(record.fields, status) if is_tool else {},
        failed=bool(get("error")) or status == "error",
        exception_type=fields.raised_in(get("error")),
    )


def _tool_attributes(run: dict[str, Any], status: str) -> dict[str, Any]:
    """The attributes that LangSmith's own OpenTelemetry exporter gives a tool's run."""
    if "error" not in run and not status and not run.get("outputs"):
        raise BadRecord("the run has neither status nor error; export it with --full")
    extra = fields.mapping(run.get("extra"), "extra")
    metadata = fields.mapping(extra.get("metadata") or run.get("custom_metadata"), "metadata")
    attributes = {
        names.GENAI_OPERATION: names.EXECUTE_TOOL,
        names.TOOL_NAME: run.get("name"),
        names.TOOL_CALL_ID: extra.get("tool_call_id") or metadata.get("tool_call_id"),
        "langsmith.span.kind": "tool",
        "langsmith.metadata.ls_run_status": status or None,
        "gen_ai.prompt": fields.json_text(run.get("inputs")),
    }
    return fields.attributes(attributes.items())
