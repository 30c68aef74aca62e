"""A run's health, from the assessments of its operations."""

from collections.abc import Iterable
from typing import Literal

from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import Ruling
from otel_effects.core.verdict import Verdict

Health = Literal["healthy", "waiting", "unverified", "unhealthy"]
_WORST_FIRST: tuple[Health, ...] = ("unhealthy", "waiting", "unverified", "healthy")


def run_health(writes: Iterable[tuple[str, Assessment]]) -> Health:
    """`writes` pairs each declared write of the run with the name of its tool."""
    writes = list(writes)
    last_verified: dict[str, float] = {}
    for tool, write in writes:
        if write.verdict is Verdict.VERIFIED_APPLIED and write.history.attempts:
            last_verified[tool] = max(last_verified.get(tool, 0), write.history.attempts[-1].start)

    healths = (_health(write, last_verified.get(tool)) for tool, write in writes)
    return min(healths, key=_WORST_FIRST.index, default="healthy")


def _health(write: Assessment, tool_verified_at: float | None) -> Health:
    history = write.history
    if write.ruling is Ruling.CLOSED:
        return "healthy"
    if write.state is State.NEEDS_HUMAN:
        return "unhealthy"
    if write.state is State.WAITING:
        return "waiting"
    turned_down = history.attempts or history.refusals
    if turned_down and not history.live and not history.sightings and not write.ruling:
        corrected = tool_verified_at is not None and tool_verified_at >= turned_down[-1].start
        return "healthy" if corrected else "unhealthy"
    if write.verdict is Verdict.VERIFIED_NOT_APPLIED:
        return "unhealthy"
    return "healthy" if write.state is State.DONE else "unverified"
