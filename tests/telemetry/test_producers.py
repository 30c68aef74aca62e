import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NonRecordingSpan, StatusCode, set_span_in_context

from otel_effects import VerdictSpanProcessor
from otel_effects.config.loader import read_config
from otel_effects.core.evidence import SpanId
from otel_effects.store.url import open_store
from otel_effects.telemetry.emitter import span_context
from otel_effects.telemetry.otlp_json import spans_of
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects.telemetry.third_party.producers import HOW_TO_CAPTURE, TABLE
from otel_effects.telemetry.third_party.spans import read_tool_span
from tests.support import collector_filter, otlp
from tests.support.cli import cli
from tests.support.in_process import InProcess
from tests.support.launcher import ROOT
from tests.support.producers import CONFIG, GENAI, MAILS, NEVER_RAN, STORIES, WRITTEN, written

SAMPLES = Path(os.environ.get("FAULT_TRACES") or ROOT.parent / "shared" / "faults" / "traces")
WITH_APPROVAL = "adk", "logfire-agents", "pydantic-ai", "strands"


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "effects.yaml").write_text(CONFIG)
    return path


@pytest.fixture
def analyze(tmp_path, config):
    def analyze(request):
        (path := tmp_path / "traces.jsonl").write_bytes(otlp.lines(request))
        return verdicts(cli("analyze", "--json", "--config", config, path).objects)

    return analyze


def verdicts(objects):
    return sorted((o["tool"], o["verdict"], o["attempts"]) for o in objects if "verdict" in o)


def expected(name):
    approved = [("refund", "indeterminate", 1)] * name.startswith(WITH_APPROVAL)
    return [*approved, ("send_mail", "unsafe_retry", 2)]


def read(attributes, scope="test", **options):
    (span,) = spans_of(otlp.request(otlp.span(attributes, **options), scope=scope))
    return read_tool_span(span)


@pytest.mark.parametrize("name", STORIES)
def test_analyze_sees_the_blind_retry_and_takes_no_approval_for_one(analyze, name):
    assert analyze(STORIES[name]) == expected(name)


@pytest.mark.parametrize("name", STORIES)
def test_the_span_processor_sees_the_same(config, name):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    contracts = Contracts(read_config(config).contracts, None)
    provider.add_span_processor(VerdictSpanProcessor(provider, _contracts=contracts))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for data in spans_of(STORIES[name]):
        parent = set_span_in_context(NonRecordingSpan(span_context(SpanId(data.id.trace, "1"))))
        span = provider.get_tracer(data.scope).start_span(
            data.name, parent, attributes=data.attributes, start_time=int(data.start * 1e9)
        )
        for event in data.events:
            span.add_event(*event)
        if data.exception_type:
            span.add_event("exception", {"exception.type": data.exception_type})
        span.set_status(StatusCode.ERROR if data.failed else StatusCode.UNSET)
        span.end(int(data.end * 1e9))
    provider.shutdown()
    said = (span.attributes for span in exporter.get_finished_spans())
    announced = [(a["gen_ai.tool.name"], a["effect.verdict"]) for a in said if "effect.kind" in a]
    assert sorted(announced) == [(tool, verdict) for tool, verdict, _ in expected(name)]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are not part of the project")
@pytest.mark.parametrize("name", ["adk", "smolagents", "strands", "vercel"])
def test_the_public_samples_show_the_blind_retry(analyze, name):
    request = json.loads((SAMPLES / f"{name}.json").read_text())
    assert analyze(request) == [("send_mail", "unsafe_retry", 2)]


@pytest.mark.parametrize(
    "hidden",
    [
        "[Scrubbed due to 'session']",
        {"deep": [{"key": "[REDACTED]"}]},
        "Dear Kim, your…[truncated]",
        {"a": 1, "__truncated": "3 more keys omitted"},
        ["a", "[…2 more items]"],
        "card **** expires",
        json.dumps({"inner": "<redacted>"}),
    ],
    ids=str,
)
def test_a_placeholder_anywhere_makes_the_arguments_unknown(analyze, hidden):
    mails = [MAILS[0] | {"text": hidden}] * 2
    assert analyze(written("spring-1", mails)) == [("send_mail", "indeterminate", 1)] * 2
    for scope, attributes in WRITTEN.values():
        assert read(attributes(mails[0]), scope).arguments is None


@pytest.mark.parametrize("text", ["The log was truncated.", "[filter]", "a * b ** c", "<b>Hi</b>"])
def test_ordinary_text_is_no_placeholder(text):
    arguments = {"text": text}
    assert read(GENAI | {"gen_ai.tool.call.arguments": arguments}).arguments == arguments


@pytest.mark.parametrize(
    ("attributes", "arguments"),
    [
        ({"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": "{}"}, None),
        (
            {"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": '{"a": 1}'},
            {},
        ),
        ({"langsmith.span.kind": "tool", "gen_ai.prompt": "{}"}, None),
        ({"gen_ai.prompt": '{"the": "prompt of another producer"}'}, None),
        ({"logfire.msg_template": "Function: {name}", "input": "null"}, None),
    ],
)
def test_what_stands_for_capture_off_is_not_hashed(attributes, arguments):
    assert read(GENAI | attributes).arguments == arguments


@pytest.mark.parametrize(
    ("attributes", "transport"),
    [
        ({"pydantic_ai.tool.deferral.name": "CallDeferred"}, "paused"),
        ({"langsmith.metadata.ls_run_status": "interrupted", "error.type": "Exception"}, "paused"),
        ({"langsmith.metadata.ls_run_status": "cancelled"}, "no_response"),
        ({"gen_ai.system": "strands-agents", "gen_ai.tool.status": "error"}, "error"),
        ({"langfuse.observation.type": "tool", "langfuse.observation.level": "ERROR"}, "error"),
        ({"gen_ai.system": "strands-agents", "tool.status": "error"}, "error"),
        *NEVER_RAN,
    ],
)
def test_a_producers_own_attribute_says_how_a_call_ended(attributes, transport):
    assert read(GENAI | {"langsmith.span.kind": "tool"} | attributes).call.transport == transport


@pytest.mark.parametrize("call_id", ["unknown", "<not specified>", "[Scrubbed due to 'auth']"])
def test_a_stand_in_is_no_call_id(call_id):
    assert read(GENAI | {"gen_ai.tool.call.id": call_id}).call.call_id is None


@pytest.mark.parametrize(
    ("scope", "switch"),
    [
        ("agent_framework", "ENABLE_SENSITIVE_DATA"),
        ("semantic_kernel.functions.kernel_function", "OTEL_DIAGNOSTICS_SENSITIVE"),
        ("pydantic-ai", "include_content"),
        ("gcp.vertex.agent", "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS"),
        ("other", "CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
    ],
)
def test_the_hint_names_the_producers_own_switch(scope, switch):
    assert switch in HOW_TO_CAPTURE[read(GENAI, scope).call.producer]


def test_the_processor_stores_only_producers_that_the_last_release_knows(tmp_path):
    with closing(open_store(f"sqlite:///{tmp_path}/processor.db")) as store:
        InProcess(store).send(otlp.span({"ai.operationId": "ai.toolCall"}))
        with store.read() as session:
            ((record,),) = session.rows("SELECT record FROM effect_tool_spans")
    assert json.loads(record)["call"]["producer"] == "genai"


@pytest.mark.parametrize("path", collector_filter.FILES, ids=lambda path: path.name)
def test_the_collectors_filter_is_made_from_the_table(path):
    fix = "run python -m tests.support.collector_filter"
    assert collector_filter.processors() in path.read_text(encoding="utf-8"), fix


def test_the_manual_has_every_marker_and_source_of_arguments():
    manual = (ROOT / "docs" / "producers.md").read_text(encoding="utf-8")
    named = {name for row in TABLE for name in (*row.marker, *row.arguments)}
    assert [name for name in named if f"`{name}`" not in manual] == []
