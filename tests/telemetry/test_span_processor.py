import random
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor

from otel_effects import VerdictSpanProcessor, effect, run
from otel_effects.telemetry.metrics import MAX_TOOLS
from otel_effects.telemetry.span_processor import MAX_EVIDENCE_PER_OPERATION
from tests.support.evidence import case_attributes, each_case
from tests.support.world import eventually, refused

ATTEMPT = {
    "effect.kind": "attempt",
    "effect.operation.id": "op",
    "gen_ai.tool.name": "charge",
    "effect.tool.class": "one_shot",
    "effect.transport": "no_response",
    "effect.request.hash": "h1",
}


class Pipeline:
    def __init__(self, world):
        self.world = world
        self.reader = InMemoryMetricReader()
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.processor = VerdictSpanProcessor(
            world.tracing, meters, max_evidence=1500, _clock=world.clock
        )
        world.tracing.add_span_processor(self.processor)

    def send(self, attributes, start=0, end=1):
        base = 1_750_000_000 * 10**9
        tracer = self.world.tracing.get_tracer("test")
        span = tracer.start_span("x", attributes=attributes, start_time=base + int(start * 1e9))
        span.end(base + int(end * 1e9))
        return span

    def verdicts(self):
        self.processor.force_flush()
        return [span.attributes for span in self.world.spans("verdict")]

    def metric(self, name, *labels):
        self.processor.force_flush()
        (resource,) = self.reader.get_metrics_data().resource_metrics
        found = [m for scope in resource.scope_metrics for m in scope.metrics if m.name == name]
        return {
            " ".join(point.attributes[label] for label in labels): getattr(point, "value", None)
            or point.count
            for metric in found
            for point in metric.data.data_points
        }


@pytest.fixture
def pipeline(world):
    pipeline = Pipeline(world)
    yield pipeline
    pipeline.processor.shutdown()


@each_case
def test_worked_case_shuffled_with_each_span_in_its_own_trace(pipeline, case):
    spans = random.Random(case["name"]).sample(case["spans"], len(case["spans"]))
    sent = [pipeline.send(case_attributes(case, s), s["start"], s["end"]) for s in spans]
    last = pipeline.verdicts()[-1]
    assert (last["effect.verdict"], last["effect.verdict.reason"]) == (
        case["verdict"],
        case["reason"],
    )
    links = {link.context.span_id for link in pipeline.world.spans("verdict")[-1].links}
    assert links
    assert links <= {span.context.span_id for span in sent}


def test_verdicts_and_deadlines_come_without_a_flush_and_off_the_callers_thread(pipeline, world):
    threads = []

    class Watcher(SpanProcessor):
        def on_end(self, span):
            if span.attributes["effect.kind"] == "verdict":
                threads.append(threading.current_thread())

    world.tracing.add_span_processor(Watcher())
    pipeline.send(ATTEMPT)
    world.skip(2)
    eventually(lambda: threads)
    world.skip(1000)
    eventually(lambda: len(threads) == 2)
    assert threading.current_thread() not in threads
    assert [verdict["effect.next"] for verdict in pipeline.verdicts()] == ["wait", "ask_human"]


def test_metrics_show_activity_apart_from_progress(pipeline, world, provider):
    charge = provider.tool()
    effect("read", name="lookup")(lambda: None)()
    provider.fail("drop", "discard")
    with run("r"):
        with pytest.raises(TimeoutError):
            charge("A1")
        refused(charge, "A1")
        charge("A2")
        world.wait(40)
        charge("A1")
    world.reconcile()

    assert pipeline.metric("effect.tool.calls", "service", "tool", "class", "transport") == {
        "shop lookup read ok": 1,
        "shop charge one_shot no_response": 1,
        "shop charge one_shot blocked": 1,
        "shop charge one_shot ok": 2,
    }
    assert pipeline.metric("effect.operations", "verdict", "state") == {
        "verified_applied done": 1,
        "false_success needs_human": 1,
    }
    assert pipeline.metric("effect.refusals", "error") == {"outcome_unknown": 1}
    assert sum(pipeline.metric("effect.probes", "result").values()) == provider.lookups
    assert pipeline.metric("effect.verdicts", "verdict")["verified_applied"] == 1
    assert pipeline.metric("effect.time_to_verdict", "verdict")["false_success"] == 1
    assert pipeline.metric("effect.oldest_open.age", "state")["needs_human"] > 40


def test_a_repeated_record_is_neither_counted_nor_announced_again(pipeline):
    for transport in ("pending", "no_response", "no_response"):
        pipeline.send(ATTEMPT | {"effect.evidence.id": "e", "effect.transport": transport})
        pipeline.verdicts()
    assert [v["effect.verdict.reason"] for v in pipeline.verdicts()] == [
        "in_flight",
        "outcome_unknown",
    ]
    assert pipeline.metric("effect.tool.calls", "transport") == {"no_response": 1}


@pytest.mark.parametrize(
    "damage",
    [
        {"effect.operation.id": ""},
        {"effect.transport": "fine"},
        {"effect.contract.settle": "30s"},
        {"effect.contract.settle": float("nan")},
        {"effect.attempt": True},
        {"effect.kind": "probe"},
        {"effect.kind": "probe", "effect.probe.authority": "partial", "effect.probe.refs": "x"},
    ],
)
def test_a_malformed_span_is_counted_and_not_judged(pipeline, damage):
    pipeline.send(ATTEMPT | damage)
    assert pipeline.verdicts() == []
    assert pipeline.metric("effect.evidence.dropped", "cause") == {"malformed": 1}


def test_memory_and_labels_are_bounded(pipeline):
    for number in range(2000):
        pipeline.send(
            ATTEMPT | {"effect.operation.id": f"{number}", "gen_ai.tool.name": f"t{number}"}
        )
    assert sum(pipeline.metric("effect.operations", "tool").values()) == 1500
    calls = pipeline.metric("effect.tool.calls", "tool")
    assert (len(calls), calls["_other"]) == (MAX_TOOLS + 1, 2000 - MAX_TOOLS)


def test_evidence_that_had_to_be_cut_forbids_a_claim_of_absence(pipeline):
    rejected = ATTEMPT | {"effect.transport": "rejected"}
    with pipeline.processor._judging:
        for number in range(1, MAX_EVIDENCE_PER_OPERATION + 1):
            pipeline.send(rejected | {"effect.attempt": number})
        pipeline.send(ATTEMPT)
    assert [v["effect.verdict.reason"] for v in pipeline.verdicts()] == ["missing_evidence"]
    assert pipeline.metric("effect.evidence.dropped", "cause") == {"overflow": 1}


def test_a_storm_of_refusals_pushes_out_no_evidence(pipeline):
    pipeline.send(ATTEMPT)
    for _ in range(2000):
        pipeline.send(ATTEMPT | {"effect.transport": "blocked"}, 2, 2)
    assert pipeline.verdicts()[-1]["effect.verdict.reason"] == "outcome_unknown"
    assert pipeline.metric("effect.evidence.dropped", "cause") == {}


def test_it_counts_a_loop_once_and_no_poll(pipeline):
    read = ATTEMPT | {"effect.tool.class": "read", "effect.transport": "ok"}
    for n in range(30):
        for name, start in ("stuck", n), ("poller", 10 * n):
            own = {"effect.operation.id": f"{name}{n}", "gen_ai.tool.name": name}
            pipeline.send(read | own | {"effect.run.id": name}, start, start + 0.9)
        pipeline.processor.force_flush()
    assert pipeline.metric("effect.findings", "tool", "pattern") == {"stuck loop": 1}


def test_a_call_that_recurs_between_new_work_is_no_loop(pipeline):
    read = ATTEMPT | {"effect.tool.class": "read", "effect.transport": "ok", "effect.run.id": "r"}
    for n in range(30):
        for name, request, start in ("test", "same", n), ("edit", f"edit{n}", n + 0.95):
            own = {"effect.operation.id": f"{name}{n}", "gen_ai.tool.name": name}
            pipeline.send(read | own | {"effect.request.hash": request}, start, start + 0.9)
        pipeline.processor.force_flush()
    assert pipeline.metric("effect.findings", "tool", "pattern") == {}


@pytest.mark.parametrize("late", [False, True])
def test_two_layers_of_another_producers_call_are_one_call(pipeline, late):
    tracer = pipeline.world.tracing.get_tracer
    outer = {"langfuse.observation.type": "tool", "langfuse.observation.input": '{"a": 1}'}
    inner = {"ai.operationId": "ai.toolCall", "ai.toolCall.args": '{"a": 1}'}
    with tracer("langfuse").start_as_current_span("send", attributes=outer):
        tracer("ai").start_span("send", attributes=inner).end()
        if late:
            pipeline.processor.force_flush()
    assert pipeline.metric("effect.tool.calls", "tool") == {"send": 1}


def test_our_own_span_stands_for_another_producers(pipeline):
    tracer = pipeline.world.tracing.get_tracer("langfuse")
    with tracer.start_as_current_span("charge", attributes={"langfuse.observation.type": "tool"}):
        pipeline.send(ATTEMPT)
    assert [verdict["effect.operation.id"] for verdict in pipeline.verdicts()] == ["op"]


@pytest.mark.parametrize("own", [{}, ATTEMPT | {"effect.tool.forwards_to": "send"}])
def test_a_prefixed_mcp_tool_is_one_call(pipeline, own):
    tracer = pipeline.world.tracing.get_tracer
    outer = own | {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "hub_send"}
    with tracer("framework").start_as_current_span("execute_tool hub_send", attributes=outer):
        inner = {"mcp.method.name": "tools/call"}
        tracer("mcp").start_span("MCP send tools/call send", attributes=inner).end()
    assert pipeline.metric("effect.tool.calls", "tool") == {"hub_send": 1}
