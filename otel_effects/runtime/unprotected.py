"""Says so when a call lacks the run, the turn or the hooks on which its contract relies."""

from functools import lru_cache
from weakref import WeakKeyDictionary

from opentelemetry import metrics

from otel_effects.runtime.engine import Engine
from otel_effects.telemetry.diagnostics import contained, warn
from otel_effects.telemetry.emitter import SCOPE
from otel_effects.telemetry.metrics import CALLS_WITHOUT_RUN

_COUNTING = contained("counting a call with no run")

meter_provider: metrics.MeterProvider | None = None  # `instrument()` may set this.
_warned: WeakKeyDictionary[Engine, set[tuple[str, str]]] = WeakKeyDictionary()


def note_no_run(engine: Engine, tool: str) -> None:
    if _is_first(engine, tool, "run"):
        warn(
            f"{tool} was called with no run, so the guard cannot tell a step that is replayed from "
            'a new one. Call it inside `with run(id)`, or declare scope="service", or set '
            "OTEL_EFFECTS_HOST_RUNS=true under LangGraph, Celery or Temporal. A new thread needs "
            "contextvars.copy_context(). An MCP host can name a run in _meta; see docs/proxy.md"
        )
    with _COUNTING:
        _counter(meter_provider).add(1, {"service": engine.service, "tool": tool})


def note_no_turn(engine: Engine, tool: str) -> None:
    if _is_first(engine, tool, "turn"):
        warn(
            f'{tool} has repeats="next_turn" and was called with no turn, so it cannot be repeated '
            "on purpose. Call it inside `with run(id, turn=message_id)`"
        )


def note_no_http_hooks(engine: Engine, tool: str) -> None:
    if _is_first(engine, tool, "hooks"):
        warn(
            f"{tool} declares `hosts` and was called without instrument(), so its HTTP client's "
            "resends are neither seen nor held back. Call otel_effects.instrument() at start-up"
        )


def note_success_with_hosts(engine: Engine, tool: str, *, saw_write: bool) -> None:
    """Once one write has been seen, a call that had nothing to send is no cause for doubt."""
    if _is_first(engine, tool, "sight") and not saw_write:
        warn(
            f"{tool} succeeded with no write seen to its `hosts`, so resends may not be held back. "
            "Check the names, and that it sends with requests, urllib3, botocore, httpx or "
            "aiohttp. A new thread needs contextvars.copy_context()"
        )


def _is_first(engine: Engine, tool: str, lacks: str) -> bool:
    warned = _warned.setdefault(engine, set())
    is_first = (tool, lacks) not in warned
    warned.add((tool, lacks))
    return is_first


@lru_cache(maxsize=1)
def _counter(provider: metrics.MeterProvider | None) -> metrics.Counter:
    """With no provider, the counter follows the global one, even if that is set later."""
    return metrics.get_meter(SCOPE, meter_provider=provider).create_counter(*CALLS_WITHOUT_RUN)
