"""When to probe next. The schedule is derived from the evidence, so any process can continue it.
Waits grow by half each time. They end at the deadline, unless the last look has failed."""

import zlib

from otel_effects.core.evidence import Outcome, ProbeResult, RefStatus, Transport
from otel_effects.core.history import History
from otel_effects.core.verdict import Judgement, Reason, Verdict

_SHORTEST_WAIT = 0.5
_FINAL_TRIES = 3
_LONG_LAG = 60.0
# For so long after the deadline, a provider that could not be read is asked again.
RECHECK_FOR = 24 * 3600.0
_SHORTEST_RECHECK, _LONGEST_RECHECK = 1.0, 300.0
# Keeps float rounding from scheduling a probe just before the moment that it must follow.
_MARGIN = 0.001


def next_probe(history: History, judgement: Judgement, *, awaited: bool = False) -> float | None:
    """`awaited` says that a caller is waiting, for whom an early sighting is worth more reads."""
    if (asked_at := history.probe_asked_at) is not None:
        return asked_at
    if not history.live or not history.attempts[-1].terms.probed:
        return None
    ends = [a.end for a in history.live if a.transport is not Transport.PENDING]
    if not ends or judgement.verdict is Verdict.DUPLICATE_EFFECT:
        return None

    ended = max(ends)
    probes = [r for r in history.readings if r.start >= ended and not r.reported]
    if not probes:
        return ended
    last, final_at, visible_at = probes[-1], _final_check_at(history), history.visible_at
    if history.pending:
        return None

    answered = history.sightings or not history.uncleared or judgement.reason is Reason.RECEIPT
    if history.statuses:
        answered = (answered or history.has(RefStatus.PARTIAL)) and not history.has(
            RefStatus.PENDING
        )
    if judgement.reason is Reason.UNATTRIBUTED and not history.successor:
        answered = False  # A retry waits for the unattributed match to fail.
    if last.start >= final_at:
        if last.matches is not None:
            return None
        if not answered:
            return _recheck(last, history)
        # Retry a failed final probe. No alert fires here, so a duplicate would be missed.
        tries_left = sum(probe.start >= final_at for probe in probes) < _FINAL_TRIES
        return _back_off(last, since=last.start) if tries_left else None
    if last.start < visible_at:
        # Probe again after `settle` even if the effect was found: a duplicate may arrive late.
        settled = visible_at + _MARGIN
        if answered:
            return settled
        quiet_until = 0.0 if awaited or history.statuses else _end_of_lag(history, ended)
        return min(max(_back_off(last, since=ended), quiet_until), settled)
    if not answered or last.matches is None:
        return min(_back_off(last, since=visible_at), final_at)
    # Probe a last time: a request may land after `settle`, or be delivered twice.
    return final_at


def next_outcome_check(history: History) -> float | None:
    """For an operation that is verified applied, and whose outcome is not yet met."""
    if not history.outcomes:
        return history.attempts[-1].end
    last, final_at = history.outcomes[-1], _final_check_at(history)
    if last.start >= final_at:
        return _recheck(last, history) if last.met is None else None
    return min(_back_off(last, since=history.outcomes[0].start), final_at)


def _final_check_at(history: History) -> float:
    """Shortly before the deadline, so that a person is alerted only after a recent check."""
    assert history.deadline is not None
    return history.deadline - min(10.0, history.attempts[-1].terms.deadline / 10)


def _end_of_lag(history: History, ended: float) -> float:
    """Until then an empty answer is expected, so only one early probe is made.

    After a long lag, one probe serves to find the effect and to count effects once they settle.
    """
    lag, settle = history.visible_at - history.settled_at, history.settled_at - ended
    if not lag:
        return 0.0
    return (history.visible_at if lag >= min(settle, _LONG_LAG) else ended + lag) + _MARGIN


def _recheck(failed: ProbeResult | Outcome, history: History) -> float | None:
    """The operation goes to a person only for want of an answer, which may yet come."""
    assert history.deadline is not None
    if failed.start >= history.deadline + RECHECK_FOR:
        return None
    wait = (failed.start - _final_check_at(history)) / 4
    return failed.end + min(max(wait, _SHORTEST_RECHECK), _LONGEST_RECHECK) * _jitter(failed)


def _back_off(last: ProbeResult | Outcome, since: float) -> float:
    return last.end + max(_SHORTEST_WAIT, (last.start - since) / 2) * _jitter(last)


def _jitter(last: ProbeResult | Outcome) -> float:
    return 0.8 + 0.4 * zlib.crc32(last.id.encode()) / 2**32  # Evidence ids are random.
