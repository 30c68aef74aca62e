"""The order in which a person should look at operations."""

from otel_effects.core.advice import Assessment, State
from otel_effects.core.verdict import Verdict

_GRAVEST_FIRST: list[str] = [Verdict.DUPLICATE_EFFECT, Verdict.FALSE_SUCCESS, Verdict.UNSAFE_RETRY]
# Stored, so these numbers are part of the format. Lower is more urgent.
URGENCIES = {
    State.NEEDS_HUMAN: range(4),
    State.WAITING: range(4, 5),
    State.UNVERIFIED: range(5, 6),
    State.DONE: range(6, 7),
}
_LAST_OF_STATE = {str(state): urgencies[-1] for state, urgencies in URGENCIES.items()}
LEAST_URGENT_OPEN = URGENCIES[State.WAITING][-1]


def urgency_of(state: str, verdict: str) -> int:
    if state == State.NEEDS_HUMAN and verdict in _GRAVEST_FIRST:
        return _GRAVEST_FIRST.index(verdict)
    return _LAST_OF_STATE[state]


def place_in_queue(assessment: Assessment) -> tuple[int, float]:
    """Within one urgency, the oldest of the open come first, and the newest of the others."""
    urgency = urgency_of(assessment.state, assessment.verdict)
    started_at = assessment.history.evidence[0].start
    return urgency, started_at if urgency <= LEAST_URGENT_OPEN else -started_at
