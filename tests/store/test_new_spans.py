"""The spans that came with format 2, as today's readers and the released one see them."""

import contextlib

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from otel_effects import Match, Probe, VerdictSpanProcessor, report, run
from otel_effects.runtime.engine import using
from tests.support import otlp
from tests.support.cli import cli
from tests.support.processor import Processor
from tests.support.provider import Provider
from tests.support.world import World

pytestmark = pytest.mark.slow

REPLAYS = 15  # More than the failures that make a retry storm.


def lost(call, *arguments):
    with contextlib.suppress(TimeoutError):
        call(*arguments)


def replayed(world, provider, tool):
    charge = tool(on_repeat="return")
    for _ in range(1 + REPLAYS):
        charge("A1")
        world.wait(5)


def corrected(world, provider, tool):
    charge = tool()
    provider.fail("drop")
    lost(charge, "A1", 1)
    world.wait(31)
    charge("A1", 100)


def corrected_and_then_found(world, provider, tool):
    corrected(world, provider, tool)
    report(provider.requests[0]["operation"], "late")


def repeated_on_purpose(world, provider, tool):
    charge = tool(repeats="1m")
    for _ in range(2):
        charge("A1")
        world.wait(120)


def probed_as(*statuses):
    def story(world, provider, tool):
        found = [Match(f"r{number}", status=status) for number, status in enumerate(statuses)]
        provider.fail("drop")
        lost(tool(probe=Probe(lambda op: found, authority="authoritative")), "A1")

    return story


def pending_by_webhook_and_not_listed(world, provider, tool):
    provider.fail("drop")
    lost(tool(), "A1")
    report(provider.requests[0]["operation"], "r1", status="pending")


def failed_by_webhook_and_still_listed(world, provider, tool):
    provider.fail("lose")
    lost(tool(), "A1")
    report(provider.requests[0]["operation"], "ch_1", status="failed")


def acted_on(*acts, then_calls=True):
    def story(world, provider, tool):
        provider.fail("drop")
        lost(charge := tool(probe=None), "A1")
        world.wait(60)
        for act in acts:
            world.act(act)
        if then_calls:
            charge("A1")

    return story


def undone(world, provider, tool):
    tool(compensate=lambda op, ref: provider.effects.pop())("A1")
    provider.effects.append(provider.effects[0] | {"id": "ch_2"})
    world.wait(60)
    world.act("undo", refs=["ch_2"])


STORIES = {
    "approved": acted_on("approve"),
    "allowed": acted_on("allow_again"),
    "withdrawn": acted_on("not_applied", "withdraw", then_calls=False),
    "undone": undone,
    "replayed": replayed,
    "corrected": corrected,
    "conflict": corrected_and_then_found,
    "repeated": repeated_on_purpose,
    "pending": probed_as("pending"),
    "partial": probed_as("partial"),
    "failed": probed_as("failed"),
    "done_and_partial": probed_as("done", "partial"),
    "unlisted": pending_by_webhook_and_not_listed,
    "listed": failed_by_webhook_and_still_listed,
}


class Told:
    """Every story, with a tool of its name, in one ledger and one set of spans."""

    def __init__(self, world, folder):
        self.metrics = InMemoryMetricReader()
        meters = MeterProvider([self.metrics], shutdown_on_exit=False)
        in_process = VerdictSpanProcessor(world.tracing, meters, _clock=world.clock)
        world.tracing.add_span_processor(in_process)
        for name, story in STORIES.items():
            provider = Provider()
            with run(name):
                story(world, provider, lambda p=provider, n=name, **more: p.tool(name=n, **more))
            world.wait(100)
        world.wait(3600)
        in_process.shutdown()
        self.announced = [span.attributes for span in world.spans("verdict")]
        self.ledger = cli("ops", "list", "--json", "--store", world.url).objects
        self.spans = list(map(as_otlp, world.spans()))
        self.file = folder / "traces.jsonl"
        self.file.write_bytes(otlp.lines(otlp.request(*self.spans)))


def as_otlp(span):
    attributes = {k: list(v) if isinstance(v, tuple) else v for k, v in span.attributes.items()}
    times = {"startTimeUnixNano": str(span.start_time), "endTimeUnixNano": str(span.end_time)}
    return otlp.span(attributes) | times


@pytest.fixture
def told(tmp_path):
    with World(tmp_path / "ledger.db") as world, using(world.engine):
        return Told(world, tmp_path)


def verdicts(operations):
    return {o["operation_id"]: (o["verdict"], o["reason"], o["state"]) for o in operations}


def test_the_released_code_verifies_nothing_that_the_ledger_does_not(told, release):
    truth = {operation["operation_id"]: operation["verdict"] for operation in told.ledger}
    read = [found for found in release.json_of("analyze", told.file) if "finding" not in found]
    assert {operation["operation_id"] for operation in read} == truth.keys()
    verified = [operation for operation in read if operation["verdict"].startswith("verified")]
    assert [o["tool"] for o in verified if o["verdict"] != truth[o["operation_id"]]] == []
    assert {"replayed", "corrected", "repeated"} <= {operation["tool"] for operation in verified}


def test_analyze_agrees_with_the_ledger_and_finds_only_the_late_effect(told):
    analysed = cli("analyze", "--json", told.file)
    assert verdicts(analysed.operations) == verdicts(told.ledger)
    findings = [(one["tool"], one["reason"]) for one in analysed.objects if "finding" in one]
    assert (findings, analysed.err) == ([("conflict", "late_effect")], "")


def test_the_span_processor_agrees_and_counts_a_replay_as_a_call(told):
    names = "effect.verdict", "effect.verdict.reason", "effect.state"
    last = {span["effect.operation.id"]: tuple(map(span.get, names)) for span in told.announced}
    assert last == verdicts(told.ledger)
    (resource,) = told.metrics.get_metrics_data().resource_metrics
    points = {m.name: m.data.data_points for s in resource.scope_metrics for m in s.metrics}
    assert {"effect.refusals", "effect.evidence.dropped"}.isdisjoint(points)
    blocked = [p for p in points["effect.tool.calls"] if p.attributes["transport"] == "blocked"]
    assert [point.value for point in blocked] == [REPLAYS]


def test_the_processor_agrees_and_shows_each_operation(told, tmp_path):
    with Processor(tmp_path, f"sqlite:///{tmp_path}/processor.db") as processor:
        assert processor.send(*told.spans) is None
        operations = processor.operations()
        assert verdicts(operations) == verdicts(told.ledger)
        assert not any(operation["refusals"] for operation in operations)
        assert processor.metric("effect_tool_calls_total", transport="blocked") == REPLAYS
        assert processor.metric("effect_refusals_total") == 0
        assert processor.metric("effect_probes_total", tool="pending", result="absent") == 0
        assert processor.metric("effect_probes_total", tool="pending", result="unfinished")

        paths = {o["operation_id"]: f"/operations/{o['operation_id']}" for o in operations}
        pages = {
            name: processor.client.get(path).raise_for_status() for name, path in paths.items()
        }
        one, other = (o["operation_id"] for o in operations if o["tool"] == "corrected")
        assert f'href="{paths[other]}"' in pages[one].text
        assert f'href="{paths[one]}"' in pages[other].text
