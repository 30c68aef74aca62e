"""One colour for one thing, on every dashboard. The names are those of Grafana's palette."""

from otel_effects.core.advice import State
from otel_effects.core.patterns.findings import Pattern
from otel_effects.core.verdict import Verdict

PLAIN, QUIET = "text", "#8e8e9a"
GOOD, WARNING, BAD = "green", "orange", "red"
ACTIVITY = "blue"

VERDICTS: dict[str, str] = {
    Verdict.VERIFIED_APPLIED: GOOD,
    Verdict.VERIFIED_NOT_APPLIED: QUIET,
    Verdict.INDETERMINATE: "yellow",
    Verdict.UNSAFE_RETRY: WARNING,
    Verdict.FALSE_SUCCESS: "purple",
    Verdict.DUPLICATE_EFFECT: BAD,
}
STATES: dict[str, str] = {State.WAITING: "yellow", State.NEEDS_HUMAN: BAD}
PATTERNS: dict[str, str] = {
    Pattern.REACH: BAD,
    Pattern.RETRY_STORM: WARNING,
    Pattern.LOOP: "light-blue",
    Pattern.ENUMERATION: "yellow",
    Pattern.WRITE_WHILE_UNRESOLVED: "purple",
    Pattern.HIDDEN_RETRY: "blue",
    Pattern.SUSPECT_PROBE: "dark-red",
    Pattern.SHARED_REF: "light-purple",
}
PROBE_RESULTS = {"found": GOOD, "unfinished": "yellow", "absent": QUIET, "failed": BAD}
