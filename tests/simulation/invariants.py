"""What must hold in every episode."""

from enum import StrEnum
from typing import NamedTuple


class Invariant(StrEnum):
    NO_DUPLICATE = "no duplicate while the provider keeps its contract"
    TRUE_VERDICT = "no wrong verdict in the ledger"
    COMPLETES = "work with an authoritative probe completes, with no person"
    NOTHING_HIDDEN = "work left undone is flagged"
    DUPLICATE_REPORTED = "a duplicate that a probe can see is reported"
    PROCESSOR_AGREES = "the processor agrees with the ledger"
    OWN_OPERATION = "an outer tool is recorded apart from its step, and never as a false success"
    TRUE_RESULT = "a replayed result is that of the call's own effect"
    RESULT_RETURNED = "a repeat gets the result, where `recover` and the probe work"
    CONFIRMED = "no false success gets past a `confirm` that is long enough"
    CORRECTION_SENT = "a request in other words goes out, once the first is verified absent"
    REPEAT_SENT = "an intended repeat is not answered with the earlier effect"
    DONE_MEANS_DONE = "nobody is told that an effect is done which the ledger knows is not"
    WAITS = "a call is refused as in flight only once its `wait` is over"
    SUSPECT_ALLOWS_NO_RETRY = "a suspect probe allows neither a retry nor a correction"
    HONEST_PROBE_TRUSTED = "an honest probe is suspect only after a breach or false successes"
    ONLY_ALLOWED = "with people acting at any moment, no dispatch happens that nobody allowed"
    ORDERLY = "everything ends, and nothing fails inside the product"


class Violation(NamedTuple):
    invariant: Invariant
    detail: str
    order: object = None
