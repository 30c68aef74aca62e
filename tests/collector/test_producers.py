"""Every producer's spans through a real Collector on the shipped config."""

import json

import pytest

from otel_effects.telemetry.otlp_json import spans_of
from otel_effects.telemetry.third_party.producers import TABLE
from otel_effects.telemetry.third_party.spans import read_tool_span
from tests.support import otlp
from tests.support.cli import cli
from tests.support.misbehaviour import in_brief
from tests.support.processor import Processor
from tests.support.producers import CONFIG, NEVER_RAN, PRIVATE, STORIES
from tests.support.sink import Sink
from tests.support.world import eventually

pytestmark = pytest.mark.slow

MARKER = "private-text"
LOOP = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "locate", "ai.toolCall.args": "{}"}


def everything():
    loop = otlp.request(*(otlp.span(LOOP, 2 * n, 2 * n + 1.9, trace=99) for n in range(12)))
    return {"resourceSpans": [r for s in (*STORIES.values(), loop) for r in s["resourceSpans"]]}


def calls(spans):
    return {span.id: found for span in spans if (found := read_tool_span(span))}


def operations(objects):
    judged = (o for o in objects if "verdict" in o)
    return sorted((o["operation_id"], o["verdict"], o["reason"], o["attempts"]) for o in judged)


def test_the_processor_behind_it_says_what_analyze_says(collect, tmp_path):
    (config := tmp_path / "effects.yaml").write_text(CONFIG)
    (traces := tmp_path / "traces.jsonl").write_bytes(otlp.lines(everything()))
    analysed = cli("analyze", "--json", "--config", config, traces).objects
    findings = in_brief(o for o in analysed if "finding" in o)
    assert [o[1] for o in operations(analysed)].count("unsafe_retry") == len(STORIES)
    assert ("locate", "loop", "repeated_successes", 12, False) in findings

    with Processor(tmp_path, f"sqlite:///{tmp_path}/store.db", "--config", config) as processor:
        collect(processor.url, OTEL_EFFECTS_SEND_ARGUMENTS="true").send(traces.read_bytes())

        def found():
            page = processor.client.get("/api/v1/findings", params={"limit": 500}).json()
            return in_brief(page["findings"])

        eventually(lambda: found() == findings, timeout=60)
        assert operations(processor.operations()) == operations(analysed)
        assert processor.metric("effect_findings_total", pattern="loop") == 1
        assert "same request" in processor.client.get("/findings", params={"finding": "loop"}).text


def test_by_default_no_argument_or_event_leaves_and_each_call_ends_as_it_did(collect):
    everyday = "name", "input", "output", "request", "content", "logfire.msg", "metadata"
    keys = {*everyday, *(key for row in TABLE for key in row.arguments)}
    events = [
        {"name": name, "attributes": otlp.pairs({"content": MARKER})}
        for name in ("gen_ai.tool.message", "gen_ai.choice", "exception")
    ]
    marked = [
        otlp.span(dict.fromkeys(keys - {*row.tool}, MARKER) | dict([row.marker]))
        | {"events": events}
        for row in TABLE
    ]
    never_ran = [otlp.span(attributes) for attributes, _ in NEVER_RAN]
    request = everything()
    request["resourceSpans"] += otlp.request(*marked)["resourceSpans"]
    request["resourceSpans"] += otlp.request(*never_ran, scope="gcp.vertex.agent")["resourceSpans"]
    before = calls(spans_of(request))
    with Sink() as sink:
        collect(sink.url).send(otlp.lines(request))
        eventually(lambda: len(calls(sink.spans)) >= len(before))
    sent = json.dumps(sink.requests)
    assert [text for text in (MARKER, *PRIVATE) if text in sent] == []
    after = {span: (c.tool, c.call.transport, c.arguments) for span, c in calls(sink.spans).items()}
    assert after == {span: (c.tool, c.call.transport, None) for span, c in before.items()}
