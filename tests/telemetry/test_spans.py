import contextlib
import logging
import traceback

import pytest
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased
from opentelemetry.trace import SpanKind, StatusCode

from otel_effects import NotApplied, Probe, Refused, check_operation, current_operation, effect, run
from otel_effects.demo.trace_file import TraceFile
from otel_effects.runtime.engine import using
from tests.support.cli import cli
from tests.support.world import World, refused


def test_an_attempt_is_a_genai_tool_span_with_the_evidence(world, provider):
    with run("r"):
        provider.tool("keyed", max_attempts=4)("A1")
    (span,), (record,) = world.spans(), world.records()
    assert (span.name, span.kind) == ("execute_tool charge", SpanKind.INTERNAL)
    assert span.status.status_code is StatusCode.UNSET
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "charge",
        "gen_ai.tool.type": "function",
        "effect.kind": "attempt",
        "effect.operation.id": record.subject.id,
        "effect.run.id": "r",
        "effect.evidence.id": record.evidence[0].id,
        "effect.tool.class": "keyed",
        "effect.request.hash": record.evidence[0].request_hash,
        "effect.idempotency_key": record.subject.id,
        "effect.transport": "ok",
        "effect.attempt": 1,
        "effect.retryable": False,
        "effect.ref": "ch_1",
        "effect.contract.settle": 30,
        "effect.contract.key_window": 86400,
        "effect.contract.max_attempts": 4,
        "effect.contract.probed": True,
    }


@pytest.mark.parametrize(("tool_class", "retryable"), [("keyed", True), ("one_shot", False)])
def test_a_timeout_says_whether_a_retry_is_safe(world, provider, tool_class, retryable):
    provider.fail("lose")
    with pytest.raises(TimeoutError):
        provider.tool(tool_class)("A1")
    (span,) = world.spans()
    assert span.attributes["effect.retryable"] is retryable
    assert (span.attributes["error.type"], span.status.is_ok) == ("TimeoutError", False)


def test_a_refusal_is_a_blocked_attempt_with_no_number(world, provider):
    charge = provider.tool(scope="service")
    charge("A1")
    refused(charge, "A1")
    attributes = world.spans()[-1].attributes
    assert (attributes["effect.transport"], attributes["error.type"]) == (
        "blocked",
        "already_applied",
    )
    assert "effect.attempt" not in attributes


def test_a_read_has_a_span_and_no_ledger(world):
    lookup = effect("read", name="lookup")(lambda order: order)
    assert [lookup("A1"), lookup("A1")] == ["A1", "A1"]
    assert [span.attributes["effect.retryable"] for span in world.spans()] == [True, True]
    assert not world.path.exists()


def test_the_span_sits_between_the_callers_and_the_tools_own(world):
    tracer = world.tracing.get_tracer("app")

    @effect("one_shot", identity="all")
    def send():
        tracer.start_span("http").end()

    with tracer.start_as_current_span("agent"):
        send()
    http, tool, agent = world.spans()
    assert (http.parent, tool.parent) == (tool.context, agent.context)


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_only_observe_takes_the_trace_for_a_missing_run(world, provider, mode):
    with world.tracing.get_tracer("app").start_as_current_span("agent") as agent:
        provider.tool(mode=mode)("A1")
    expected = f"{agent.context.trace_id:032x}" if mode == "observe" else None
    assert world.spans("attempt")[0].attributes.get("effect.run.id") == expected


def test_the_spans_alone_give_the_ledgers_verdicts(world, provider, tmp_path):
    provider.fail("lose", "drop", "discard", "reject", None)
    charge = provider.tool(outcome=lambda op: True)
    for order in "ABCDE":
        with run("r"), contextlib.suppress(TimeoutError, NotApplied):
            charge(order)
    world.wait(2000)
    world.resolve("closed")
    TraceFile(tmp_path / "spans.jsonl").export(world.spans())

    def summary(finished):
        fields = ("operation_id", "service", "tool", "class", "verdict", "reason", "next", "state")
        return sorted([op[field] for field in (*fields, "attempts")] for op in finished.operations)

    from_spans = summary(cli("analyze", "--json", tmp_path / "spans.jsonl"))
    assert from_spans == summary(cli("ops", "list", "--json", "--store", world.url))
    assert len(from_spans) == 5


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_arguments_results_and_exception_text_reach_no_span_log_or_ledger(world, caplog, mode):
    marker = "MARKER-" + "7f3a"
    caplog.set_level(logging.DEBUG)

    class Loud:
        def __repr__(self):
            return marker

    def leak(*_):
        raise ValueError(marker)

    probes = iter([leak, lambda op: marker, lambda op: [{marker: marker}], lambda op: ["ch_1"]])
    probe = Probe(lambda op: next(probes, lambda op: ["ch_1"])(op), authority="authoritative")

    @effect("one_shot", identity=["to"], mode=mode, probe=probe, outcome=leak, ref=lambda r: r)
    def send(to, body, fail=False):
        operations.append(current_operation().id)
        return leak() if fail else {"echo": marker}

    operations, said = [], []
    calls = [
        (marker, {marker: [marker]}, True),
        (marker, marker),
        (marker + "2", Loud()),
        (Loud(), 1),
    ]
    calls.append((marker + "3", marker + "\ud800"))
    with run("r"):
        for call in calls:
            try:
                send(*call)
            except Refused as refusal:
                said += traceback.format_exception(refusal)
            except ValueError:
                continue
    world.wait(100)
    said += [str(check_operation(operation)) for operation in operations]

    said += [span.to_json() for span in world.spans()] + [caplog.text]
    stored = b"".join(file.read_bytes() for file in world.path.parent.glob("ledger.db*"))
    assert caplog.records
    assert b"ch_1" in stored
    assert marker not in "".join(said)
    assert marker.encode() not in stored


@pytest.mark.parametrize("under_a_parent", [True, False])
def test_write_evidence_survives_sampling_and_brings_no_other_span_along(tmp_path, under_a_parent):
    sampler = ParentBased(TraceIdRatioBased(0))
    with World(tmp_path / "ledger.db", sampler=sampler) as world, using(world.engine):
        tracer = world.tracing.get_tracer("app")

        @effect("one_shot", identity="all", probe=Probe(lambda op: ["x"], authority="partial"))
        def send():
            tracer.start_span("http").end()
            effect("read", name="lookup")(lambda: None)()

        parent = (
            tracer.start_as_current_span("agent") if under_a_parent else contextlib.nullcontext()
        )
        with parent:
            send()
        world.reconcile()
    assert [span.name for span in world.spans()] == ["execute_tool send", "effect.probe send"]
