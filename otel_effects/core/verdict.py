"""The verdict: a function of the set of evidence alone, not of its order, repeats or the clock.

The numbers in comments are the rows of the table in docs/verdicts.md.
"""

import math
from bisect import bisect_left
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from otel_effects.core.evidence import (
    LIVE,
    Attempt,
    RefStatus,
    ResolutionKind,
    ToolClass,
    Transport,
)
from otel_effects.core.history import History


class Verdict(StrEnum):
    VERIFIED_APPLIED = "verified_applied"
    VERIFIED_NOT_APPLIED = "verified_not_applied"
    INDETERMINATE = "indeterminate"
    DUPLICATE_EFFECT = "duplicate_effect"
    FALSE_SUCCESS = "false_success"
    UNSAFE_RETRY = "unsafe_retry"


class Reason(StrEnum):
    NO_ATTEMPT = "no_attempt"
    MULTIPLE_EFFECTS = "multiple_effects"
    CHANGED_REQUEST = "changed_request"
    CHANGED_KEY = "changed_key"
    BLIND_RETRY = "blind_retry"
    KEY_EXPIRED = "key_expired"
    HUMAN = "human"
    HASH_MISMATCH = "hash_mismatch"
    PROBE = "probe"
    EFFECT_ABSENT = "effect_absent"
    RECEIPT = "receipt"
    MISSING_EVIDENCE = "missing_evidence"
    REFUSED = "refused"
    IN_FLIGHT = "in_flight"
    ACKNOWLEDGED = "acknowledged"
    OUTCOME_UNKNOWN = "outcome_unknown"
    EFFECT_PARTIAL = "effect_partial"
    EFFECT_PENDING = "effect_pending"
    EFFECT_FAILED = "effect_failed"
    UNATTRIBUTED = "unattributed"


class Judgement(NamedTuple):
    verdict: Verdict
    reason: Reason


_MAX_RETRACED = 64  # Retracing is quadratic, so a longer history is timed to its last record.
# Every successful write meets these two, so they are made once.
_IN_FLIGHT = Judgement(Verdict.INDETERMINATE, Reason.IN_FLIGHT)
_ACKNOWLEDGED = Judgement(Verdict.INDETERMINATE, Reason.ACKNOWLEDGED)
_CLAIMS_OF_ABSENCE = (Verdict.VERIFIED_NOT_APPLIED, Verdict.FALSE_SUCCESS)


def judge(history: History) -> Judgement:
    judgement = _first_row_that_holds(history)
    if history.gaps and judgement.verdict in _CLAIMS_OF_ABSENCE:
        return Judgement(Verdict.INDETERMINATE, Reason.MISSING_EVIDENCE)
    if judgement.verdict in _CLAIMS_OF_ABSENCE and (
        history.unattributed or history.ambiguous_answer
    ):
        return Judgement(Verdict.INDETERMINATE, Reason.UNATTRIBUTED)
    return judgement


def time_to_verdict(history: History) -> float:
    """From the start to the end of the first record with which the evidence was conclusive."""
    by_end = sorted(history.evidence, key=lambda record: record.end)
    early = range(1, min(len(by_end), _MAX_RETRACED))
    conclusive = (n for n in early if judge(History(by_end[:n]))[0] is not Verdict.INDETERMINATE)
    return by_end[next(conclusive, len(by_end)) - 1].end - history.evidence[0].start


def _first_row_that_holds(history: History) -> Judgement:
    if not history.dispatched and history.ruled_out_at is None:  # 1
        return Judgement(Verdict.INDETERMINATE, Reason.NO_ATTEMPT)
    if _has_several_effects(history):  # 2
        return Judgement(Verdict.DUPLICATE_EFFECT, Reason.MULTIPLE_EFFECTS)
    if fault := _retry_fault(history):  # 3 to 6
        return Judgement(Verdict.UNSAFE_RETRY, fault)
    for resolution in history.resolutions:
        if resolution.ruling is ResolutionKind.APPLIED:  # 7
            return Judgement(Verdict.VERIFIED_APPLIED, Reason.HUMAN)
    if _found_another_request(history):  # 8
        return Judgement(Verdict.INDETERMINATE, Reason.HASH_MISMATCH)
    if history.statuses and history.has(RefStatus.PARTIAL):  # 9
        return Judgement(Verdict.INDETERMINATE, Reason.EFFECT_PARTIAL)
    if history.sightings:  # 10
        return Judgement(Verdict.VERIFIED_APPLIED, Reason.PROBE)
    if history.statuses and history.has(RefStatus.PENDING):  # 11
        return Judgement(Verdict.INDETERMINATE, Reason.EFFECT_PENDING)
    return _judge_unseen(history) if history.live else _judge_without_live_attempt(history)


def _judge_unseen(history: History) -> Judgement:
    """Some attempt is live, and no probe has seen an effect."""
    if not history.uncleared:
        if history.has(RefStatus.FAILED) and not _claims_another_effect(history):  # 12
            return Judgement(Verdict.VERIFIED_NOT_APPLIED, Reason.EFFECT_FAILED)
        if any(attempt.transport is Transport.OK for attempt in history.live):  # 13
            return Judgement(Verdict.FALSE_SUCCESS, Reason.EFFECT_ABSENT)
        return Judgement(Verdict.VERIFIED_NOT_APPLIED, Reason.PROBE)  # 14
    if history.with_receipt and any(map(partial(_stands, history), history.with_receipt)):  # 15
        return Judgement(Verdict.VERIFIED_APPLIED, Reason.RECEIPT)
    if history.pending:  # 19
        return _IN_FLIGHT
    last = history.live[-1]
    if last.transport is Transport.OK and (not history.statuses or _stands(history, last)):  # 20
        return _ACKNOWLEDGED
    return Judgement(Verdict.INDETERMINATE, Reason.OUTCOME_UNKNOWN)  # 21


def _claims_another_effect(history: History) -> bool:
    """Whether a success names a ref that has not failed, and so is absent for another reason."""
    named = (a.ref for a in history.live if a.ref and a.transport is Transport.OK)
    return any(history.statuses.get(ref) is not RefStatus.FAILED for ref in named)


def _stands(history: History, success: Attempt) -> bool:
    """Whether nothing speaks against a success. With no ref, any failed effect may be its own."""
    doubted = success.ref is None and history.has(RefStatus.FAILED)
    return success in history.uncleared and not doubted


def _judge_without_live_attempt(history: History) -> Judgement:
    if not history.attempts:  # 16
        return Judgement(Verdict.VERIFIED_NOT_APPLIED, Reason.HUMAN)
    numbers = {attempt.number for attempt in history.dispatched}
    if numbers != set(range(1, len(numbers) + 1)):  # 17
        return Judgement(Verdict.INDETERMINATE, Reason.MISSING_EVIDENCE)
    return Judgement(Verdict.VERIFIED_NOT_APPLIED, Reason.REFUSED)  # 18


def _has_several_effects(history: History) -> bool:
    if len(history.live) < 2 and not (history.sightings or history.statuses):
        return False
    held = [ref for ref in history.refs if history.statuses.get(ref) is not RefStatus.PENDING]
    return len(held) > 1 or any(history.effects_in(found) > 1 for found in history.sightings)


def _found_another_request(history: History) -> bool:
    if not (history.sightings or history.with_receipt):
        return False
    ours = {attempt.request_hash for attempt in history.attempts}
    found = {sighting.request_hash for sighting in history.sightings if sighting.request_hash}
    return bool(ours and found - ours) or any(
        attempt.receipt_hash != attempt.request_hash for attempt in history.with_receipt
    )


_RETRY_FAULTS = (Reason.CHANGED_REQUEST, Reason.CHANGED_KEY, Reason.BLIND_RETRY, Reason.KEY_EXPIRED)


def _retry_fault(history: History) -> Reason | None:
    """The gravest fault among all retries: pairs of a live attempt and any later attempt.

    An attempt that a person has approved is no retry of the earlier ones.
    """
    attempts = history.attempts
    if len(attempts) < 2:
        return None
    approved = history.approved
    others = [attempt for attempt in attempts if attempt.id not in approved]
    faults = _faults_among(others, history)
    for first in (attempt for attempt in attempts if attempt.id in approved):
        faults |= _faults_among([first, *(a for a in others if a.start >= first.start)], history)
    return min(faults, key=_RETRY_FAULTS.index, default=None)


def _faults_among(attempts: list[Attempt], history: History) -> set[Reason]:
    """A retry storm has millions of pairs. So this walks backwards once, and compares each attempt
    with a summary of those after it."""
    starts = [attempt.start for attempt in attempts]
    faults: set[Reason] = set()
    later_hashes: set[str] = set()
    later_keys: set[str] = set()
    next_other_key = len(attempts)

    for index in reversed(range(len(attempts) - 1)):
        first, second = attempts[index], attempts[index + 1]
        later_hashes.add(second.request_hash)
        if second.key:
            later_keys.add(second.key)
        if second.key != first.key:
            next_other_key = index + 1
        if not _makes_a_retry(first):
            continue

        # The retries up to this index began before any probe had cleared `first`.
        clearing = history.cleared_by(first)
        cleared_at = clearing.start if clearing and not clearing.suspect else math.inf
        last_exposed = bisect_left(starts, cleared_at) - 1

        if later_hashes != {first.request_hash}:  # 3
            faults.add(Reason.CHANGED_REQUEST)
        if next_other_key <= last_exposed or (first.key and not later_keys <= {first.key}):  # 4
            faults.add(Reason.CHANGED_KEY)
        if last_exposed > index:
            window = first.terms.key_window
            if first.tool_class is not ToolClass.KEYED or not first.key:  # 5
                faults.add(Reason.BLIND_RETRY)
            elif window is not None and starts[last_exposed] - first.start >= window:  # 6
                faults.add(Reason.KEY_EXPIRED)

    return faults


def _makes_a_retry(first: Attempt) -> bool:
    """Whether calling again after this attempt could repeat an effect."""
    if first.tool_class is ToolClass.UNKNOWN and first.transport is Transport.OK:
        return False  # An undeclared tool may be a read.
    return first.transport in LIVE and first.tool_class is not ToolClass.UPSERT
