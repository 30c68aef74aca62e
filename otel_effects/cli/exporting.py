"""Sets up the SDK for a command that makes spans of its own."""

import importlib
import os

from opentelemetry import trace


def export_if_configured(service: str | None) -> None:
    """Do as the standard variables say, unless the application has set up the SDK itself."""
    env = os.environ.get
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    attributes = {"service.name": service} if service else {}
    if env("OTEL_TRACES_EXPORTER"):
        from opentelemetry.distro import OpenTelemetryConfigurator

        OpenTelemetryConfigurator().configure(resource_attributes=attributes)
    elif env("OTEL_EXPORTER_OTLP_ENDPOINT") or env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        protocol = env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or env("OTEL_EXPORTER_OTLP_PROTOCOL")
        transport = "http" if (protocol or "").strip().lower().startswith("http") else "grpc"
        otlp = importlib.import_module(
            f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter"
        )
        provider = TracerProvider(resource=Resource.create(attributes))
        provider.add_span_processor(BatchSpanProcessor(otlp.OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
