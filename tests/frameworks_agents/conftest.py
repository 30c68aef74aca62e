import pytest
from opentelemetry import trace


@pytest.fixture(autouse=True)
def global_tracing(live_world, monkeypatch):
    """The frameworks' own spans go to the global provider, whose tracers they keep for good."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", live_world.tracing)
    proxied = property(
        lambda proxy: live_world.tracing.get_tracer(proxy._instrumenting_module_name)
    )
    monkeypatch.setattr(trace.ProxyTracer, "_tracer", proxied)
