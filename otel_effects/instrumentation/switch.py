"""`instrument()` and `uninstrument()`."""

import os

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider


def instrument(
    config: str | os.PathLike[str] | None = None,
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> None:
    """Hook every supported framework, whether it is imported before this call or after.

    If they are hooked already, as by the launcher, the config replaces the one in use.

    Args:
        config: The YAML file that declares tools. By default, `OTEL_EFFECTS_CONFIG`.
        tracer_provider: Where spans go. By default, the global provider.
        meter_provider: Where metrics go, if the config sets `verdicts`.

    Raises:
        ContractError: If the config is wrong. Nothing changes then.
    """
    from otel_effects.instrumentation.instrumentor import EffectsInstrumentor

    EffectsInstrumentor().instrument(
        config=config, tracer_provider=tracer_provider, meter_provider=meter_provider
    )


def uninstrument() -> None:
    """Take the hooks out. Tools declared with `@effect` stay guarded."""
    from otel_effects.instrumentation.instrumentor import EffectsInstrumentor

    EffectsInstrumentor().uninstrument()
