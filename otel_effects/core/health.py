"""A run's health, from the assessments of its operations."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from otel_effects.core.admission import Refusal
from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import (
    Attempt,
    Authority,
    ProbeResult,
    RefStatus,
    Relation,
    ResolutionKind,
    Subject,
    Transport,
)
from otel_effects.core.history import History
from otel_effects.core.verdict import Verdict

Health = Literal["healthy", "waiting", "unverified", "unhealthy"]
_WORST_FIRST: tuple[Health, ...] = ("unhealthy", "waiting", "unverified", "healthy")


class Write(NamedTuple):
    """An operation of a tool that is declared to write."""

    subject: Subject
    assessment: Assessment


def run_health(writes: Collection[Write], expects: Iterable[str] = ()) -> Health:
    """`expects` names the tools that must have a write among `writes`."""
    if set(expects) - {write.subject.tool for write in writes}:
        return "unhealthy"
    return worst(health_of_each(writes).values())


def health_of_each(writes: Collection[Write]) -> dict[str, Health]:
    """What each of one run's writes adds to its health, by operation id."""
    verified: defaultdict[str, list[Attempt]] = defaultdict(list)
    for subject, assessment in writes:
        if assessment.verdict is Verdict.VERIFIED_APPLIED:
            verified[subject.tool] += assessment.history.attempts[-1:]
    ids = {write.subject.id for write in writes}
    return {w.subject.id: _health(w, verified[w.subject.tool], ids) for w in writes}


def worst(healths: Iterable[Health]) -> Health:
    return min(healths, key=_WORST_FIRST.index, default="healthy")


def is_waiting(write: Write) -> bool:
    """A verified write waits too, while it is still probed and a second effect may yet show."""
    assessment = write.assessment
    if assessment.state is State.DONE and assessment.probe_at is not None:
        history = assessment.history
        uncounted = _was_resent(history) and not _settled_readings(history)
        return uncounted or history.has(RefStatus.PENDING)
    return assessment.state is State.WAITING


def _health(write: Write, verified: list[Attempt], ids: Collection[str]) -> Health:
    assessment, history = write.assessment, write.assessment.history
    if assessment.ruling is ResolutionKind.CLOSED:
        return "healthy"
    if assessment.state is State.NEEDS_HUMAN:
        return "unhealthy"
    if is_waiting(write):
        return "waiting"
    absent = assessment.verdict is Verdict.VERIFIED_NOT_APPLIED
    if absent and (successor := history.link(Relation.SUPERSEDED_BY)):
        # The successor's own health stands for both, if the successor is there to be judged.
        return "healthy" if successor.operation_id in ids else "unverified"
    tried = history.attempts or history.refusals
    if tried and not history.live and not history.sightings and not assessment.ruling:
        return _health_of_unsent(tried[-1], verified)
    if absent:
        return "unhealthy"
    unfinished = any(status is not RefStatus.DONE for status in history.statuses.values())
    if unfinished and not assessment.ruling:
        return "unverified"  # One effect is done, and may or may not make up for the other.
    if _was_resent(history) and not assessment.ruling and not _effects_are_counted(history):
        return "unverified"
    return "healthy" if assessment.state is State.DONE else "unverified"


def _was_resent(history: History) -> bool:
    return any(attempt.resends for attempt in history.uncleared)


def _settled_readings(history: History) -> list[ProbeResult]:
    """The answers of the probes that began once every request had had time to show."""
    since = history.visible_at
    answers = (r for r in history.readings if r.matches is not None and not r.reported)
    return [reading for reading in answers if reading.start >= since]


def _effects_are_counted(history: History) -> bool:
    """One sighting does not show that a resend made no second effect. Only a full count does."""
    settles = all(attempt.terms.settle is not None for attempt in history.uncleared)
    authorities = {reading.authority for reading in _settled_readings(history)}
    return settles and Authority.AUTHORITATIVE in authorities


def _health_of_unsent(call: Attempt, verified: list[Attempt]) -> Health:
    """A later call with other arguments may be the correction, or may be the batch's next row."""
    later = {attempt.request_hash for attempt in verified if attempt.start >= call.start}
    if call.request_hash in later:
        return "healthy"
    invalid = call.transport is Transport.REJECTED or call.error_type == Refusal.INVALID_ARGUMENTS
    return "unverified" if invalid and later else "unhealthy"
