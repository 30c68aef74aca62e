"""The functions through which every adapter makes a call, and those that install the adapters."""

import os
import sys
from collections.abc import Callable
from typing import Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from otel_effects.core.interruptions import reraise_interruption
from otel_effects.instrumentation import hooks
from otel_effects.instrumentation.interceptor import Interceptor
from otel_effects.instrumentation.probe_sessions import belongs_to_a_probe
from otel_effects.instrumentation.results import refusal_for
from otel_effects.instrumentation.tool_call import ToolCall
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.workers import off_loop

# Given a hook's (wrapped, instance, args, kwargs), describes the call, or gives None to pass it on.
Describer = Callable[[Any, Any, Any, Any], ToolCall | None]


def intercept(call: ToolCall) -> Any:
    """Make a sync call under its contract. Returns its result, or that of `call.refuse`."""
    if belongs_to_a_probe(call):
        return call.proceed({})
    try:
        layer = Interceptor(call)
    except Refused as misconfigured:
        return call.refuse(misconfigured)
    result = None
    try:
        result = layer.run(call.proceed)
        refusal = None
    except Exception as error:
        if (refusal := refusal_for(layer, error)) is None:
            raise
    finally:
        if finalize_quota := layer.finish(result):
            finalize_quota()
    refusal = refusal or refusal_for(layer, None)
    return layer.refuse(refusal) if refusal else layer.answer(result)


async def intercept_async(call: ToolCall) -> Any:
    """As `intercept`, for a `call.proceed` that returns an awaitable."""
    if belongs_to_a_probe(call):
        return await call.proceed({})
    try:
        layer = Interceptor(call)
    except Refused as misconfigured:
        return call.refuse(misconfigured)
    result = None
    try:
        result = await layer.run_async(call.proceed)
        refusal = None
    except Exception as error:
        if (refusal := refusal_for(layer, error)) is None:
            raise
    finally:
        if finalize_quota := layer.finish(result):
            await off_loop(finalize_quota)
    refusal = refusal or refusal_for(layer, None)
    return layer.refuse(refusal) if refusal else layer.answer(result)


def sync_hook(describe: Describer) -> Callable[..., Any]:
    def hook(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        call = _described(describe, wrapped, instance, args, kwargs)
        return wrapped(*args, **kwargs) if call is None else intercept(call)

    return hook


def async_hook(describe: Describer) -> Callable[..., Any]:
    async def hook(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        call = _described(describe, wrapped, instance, args, kwargs)
        return await (wrapped(*args, **kwargs) if call is None else intercept_async(call))

    return hook


def _described(describe: Describer, *invocation: Any) -> ToolCall | None:
    try:
        call = describe(*invocation)
        return None if call is None or belongs_to_a_probe(call) else call
    except Exception as error:  # noqa: BLE001  A framework can change in any way.
        reraise_interruption(error)
        module = sys.modules[getattr(describe, "func", describe).__module__]
        adapter = getattr(module, "ADAPTER", hooks.Adapter(module.__name__, (), lambda _: ()))
        hooks.current.report_misfit(adapter, f"made it raise {type(error).__name__}", error)
        return None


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
        meter_provider: Where metrics go. By default, the global provider.

    Raises:
        ContractError: If the config is wrong, or if it enforces something and a framework that is
            imported does not fit its adapter. Nothing changes then.
    """
    from otel_effects.instrumentation.instrumentor import EffectsInstrumentor

    EffectsInstrumentor().instrument(
        config=config, tracer_provider=tracer_provider, meter_provider=meter_provider
    )


def uninstrument() -> None:
    """Take the hooks out. Tools declared with `@effect` stay guarded."""
    from otel_effects.instrumentation.instrumentor import EffectsInstrumentor

    EffectsInstrumentor().uninstrument()
