"""Logfire caps OpenTelemetry as Google ADK does, so it shares this virtualenv."""

import logfire
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from otel_effects import VerdictSpanProcessor
from otel_effects.runtime.engine import using
from tests.support import scrubbed
from tests.support.world import World


def test_logfires_default_scrubbing_changes_no_verdict(tmp_path):
    with World(tmp_path / "ledger.db") as world, using(world.engine):
        in_process = VerdictSpanProcessor(world.tracing, _clock=world.clock)
        configured = logfire.configure(
            local=True,
            send_to_logfire=False,
            console=False,
            metrics=False,
            config_dir=tmp_path,
            additional_span_processors=[in_process, SimpleSpanProcessor(world.exporter)],
        )
        world.engine.emitter.use(configured.config.get_tracer_provider())
        scrubbed.play(world)
        configured.force_flush()
        evidence = world.spans()
        in_process.shutdown()
        announced = [span.attributes for span in world.spans("verdict")]

    probes = [span.attributes for span in evidence if span.attributes["effect.kind"] == "probe"]
    assert {probe["effect.probe.authority"] for probe in probes} == {"[Scrubbed due to 'auth']"}
    found = scrubbed.analysed(tmp_path, map(scrubbed.as_otlp, evidence))
    assert scrubbed.verdicts(found) == scrubbed.EXPECTED
    assert "Scrubbed" not in str(found)
    assert {a["gen_ai.tool.name"]: a["effect.verdict"] for a in announced} == scrubbed.EXPECTED
