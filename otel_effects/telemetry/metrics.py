"""The instruments, and their labels. docs/telemetry.md describes them."""

from typing import NamedTuple

from otel_effects.core.admission import Refusal
from otel_effects.core.evidence import Attempt, Evidence, ProbeResult, Subject, Transport

OVERFLOW = "_other"
MAX_TOOLS = 200
_MAX_LABEL = 128
_RESULTS = {None: "failed", 0: "absent"}
_REFUSAL_CODES = frozenset(Refusal)

Labels = tuple[tuple[str, str], ...]


class Instrument(NamedTuple):
    name: str
    unit: str
    description: str


TOOL_CALLS = Instrument("effect.tool.calls", "{call}", "Tool calls that have ended: activity.")
REFUSALS = Instrument("effect.refusals", "{call}", "Calls that were refused before dispatch.")
PROBES = Instrument("effect.probes", "{probe}", "Probes and webhook reports, by result.")
VERDICTS = Instrument("effect.verdicts", "{verdict}", "Times that an operation reached a verdict.")
OPERATIONS = Instrument("effect.operations", "{operation}", "Operations, by current verdict.")
OLDEST_OPEN = Instrument("effect.oldest_open.age", "s", "Age of the oldest open operation.")
TIME_TO_VERDICT = Instrument(
    "effect.time_to_verdict", "s", "From the first attempt to the first conclusive verdict."
)
DROPPED = Instrument("effect.evidence.dropped", "{span}", "Evidence that could not be used.")
FINDINGS = Instrument("effect.findings", "{finding}", "Patterns found in a run's calls of a tool.")
# Both the span processor and the processor service keep these.
SPAN_COUNTERS = TOOL_CALLS, REFUSALS, PROBES, VERDICTS, DROPPED, FINDINGS
MISFITS = Instrument(
    "effect.adapter.misfits", "{misfit}", "Hooks and calls that an adapter could not guard."
)
CALLS_WITHOUT_RUN = Instrument(
    "effect.calls_without_run", "{call}", "Enforced writes of `run` scope that had no run."
)

TIME_TO_VERDICT_BUCKETS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 21600, 86400)


class ToolLabels:
    """Bounds the label sets: services and tools past the first `limit` pairs share one."""

    def __init__(self, limit: int = MAX_TOOLS) -> None:
        self._limit = limit
        self._known: set[tuple[str, str]] = set()

    def of(self, subject: Subject) -> Labels:
        pair = label_pair(subject)
        if len(self._known) < self._limit:
            self._known.add(pair)
        return tool_labels(subject, own=pair in self._known)


def label_pair(subject: Subject) -> tuple[str, str]:
    return subject.service[:_MAX_LABEL], subject.tool[:_MAX_LABEL]


def tool_labels(subject: Subject, *, own: bool) -> Labels:
    service, tool = label_pair(subject) if own else (OVERFLOW, OVERFLOW)
    return ("service", service), ("tool", tool), ("class", subject.tool_class.value)


def counted_as(evidence: Evidence) -> object:
    """All that `counts_for` reads from `evidence`, as a key under which to cache its result."""
    if isinstance(evidence, Attempt):
        return evidence.transport, evidence.error_type, evidence.replayed
    if isinstance(evidence, ProbeResult):
        return evidence.authority, evidence.matches, bool(evidence.unfinished)
    return None


def counts_for(evidence: Evidence, tool: Labels) -> list[tuple[Instrument, Labels]]:
    """The counters that a new piece of evidence adds one to."""
    if isinstance(evidence, ProbeResult):
        result = _RESULTS.get(evidence.matches, "found")
        if evidence.unfinished and not evidence.matches:
            result = "unfinished"
        # A probe's span does not say the tool's class.
        return [(PROBES, (*tool[:2], ("authority", str(evidence.authority)), ("result", result)))]
    if not isinstance(evidence, Attempt) or evidence.transport is Transport.PENDING:
        return []
    counts = [(TOOL_CALLS, (*tool, ("transport", str(evidence.transport))))]
    if evidence.transport is Transport.BLOCKED and not evidence.replayed:
        code = evidence.error_type if evidence.error_type in _REFUSAL_CODES else None
        counts.append((REFUSALS, (*tool, ("error", code or OVERFLOW))))
    return counts
