"""Queries over the metrics that live in the processor's store.

Every replica reports the same numbers, so each series is first reduced to one per `job`, and only
then added up. The SDK's span processor uses the same names, and `source` keeps it out.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from dashboards import settings
from otel_effects.core.advice import State
from otel_effects.core.evidence import WRITES, Transport
from otel_effects.core.verdict import Verdict
from otel_effects.telemetry.metrics import OVERFLOW

TOOL = "service", "tool"
# Matches a label that is not a whole name: the overflow, or a name cut at 128 characters.
NO_NAME = f"{OVERFLOW}|.{{128}}"
WINDOW = f"{settings.WINDOW_MINUTES}m"


def one_of(label: str, values: Iterable[str]) -> str:
    first, *more = sorted(values)
    return f'{label}=~"{"|".join([first, *more])}"' if more else f'{label}="{first}"'


@dataclass(frozen=True)
class Series:
    name: str
    labels: tuple[str, ...]  # All that the processor gives it, but for `source`.
    matchers: tuple[str, ...] = ()

    def where(self, label: str, *values: str) -> Self:
        return replace(self, matchers=(*self.matchers, one_of(label, values)))

    @property
    def key(self) -> str:
        """What identifies a series, whichever replica reported it."""
        return ", ".join(("job", *self.labels))


CALLS = Series("effect_tool_calls_total", (*TOOL, "class", "transport"))
OPERATIONS = Series("effect_operations", (*TOOL, "class", "verdict", "state"))
PROBES = Series("effect_probes_total", (*TOOL, "authority", "result"))
FINDINGS = Series("effect_findings_total", (*TOOL, "class", "pattern", "declared"))
DECLARED_FINDINGS = FINDINGS.where("declared", "true")
DROPPED = Series("effect_evidence_dropped_total", ("cause", "attribute"))


def _of_writes(name: str, *labels: str) -> Series:
    return Series(name, (*TOOL, "class", *labels)).where("class", *WRITES)


WRITE_CALLS = CALLS.where("class", *WRITES)
WRITE_OPERATIONS = OPERATIONS.where("class", *WRITES)
VERDICTS = _of_writes("effect_verdicts_total", "verdict")
REFUSALS = _of_writes("effect_refusals_total", "error")
OLDEST_OPEN = _of_writes("effect_oldest_open_age_seconds", "state")
TIME_TO_VERDICT = _of_writes("effect_time_to_verdict_seconds_bucket", "verdict", "le")

MAY_HAVE_APPLIED = Transport.OK, Transport.ERROR, Transport.NO_RESPONSE
ATTEMPTS = WRITE_CALLS.where("transport", *MAY_HAVE_APPLIED, Transport.REJECTED)
VERIFIED = VERDICTS.where("verdict", Verdict.VERIFIED_APPLIED)
NEEDS_HUMAN = WRITE_OPERATIONS.where("state", State.NEEDS_HUMAN)
WAITING = WRITE_OPERATIONS.where("state", State.WAITING)
UNVERIFIED = WRITE_OPERATIONS.where("state", State.UNVERIFIED)
HARMFUL = Verdict.DUPLICATE_EFFECT, Verdict.FALSE_SUCCESS, Verdict.UNSAFE_RETRY


def _over(operator: str, by: tuple[str, ...], query: str) -> str:
    return f"{operator} by ({', '.join(by)}) ({query})" if by else f"{operator}({query})"


@dataclass(frozen=True)
class Scope:
    """Matchers for the processors to ask, and for the tools to ask about."""

    processors: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()

    def own(self, name: str, *matchers: str) -> str:
        """A metric of the replica itself."""
        matchers = (*self.processors, *matchers)
        return f"{name}{{{', '.join(matchers)}}}" if matchers else name

    @property
    def store_up(self) -> str:
        return self.own("effect_processor_store_up")

    def select(self, series: Series) -> str:
        tools = self.tools if "tool" in series.labels else ()
        return self.own(series.name, 'source="processor"', *tools, *series.matchers)

    def current(self, series: Series, *by: str) -> str:
        return _over("sum", by, f"max by ({series.key}) ({self.select(series)})")

    def last_known(self, series: Series, *by: str) -> str:
        """`current`, or what it was when the store could last be read."""
        remembered = f"last_over_time({self.select(series)}[{settings.REMEMBER}])"
        fallback = _over("sum", by, f"max by ({series.key}) ({remembered})")
        return f"({self.current(series, *by)} or {fallback})"

    def highest(self, series: Series, *by: str) -> str:
        return _over("max", by, self.select(series))

    def per_minute(self, series: Series, *by: str) -> str:
        rate = f"rate({self.select(series)}[$__rate_interval])"
        return "60 * " + _over("sum", by, f"max by ({series.key}) ({rate})")

    def count(self, series: Series, *by: str, window: str = "$__range") -> str:
        """Exactly how much a counter grew from the window's first scrape to its last.

        `increase` extrapolates, and misses the 1 with which a series appears. Subtracting an
        `offset` takes all history for new whenever nothing was scraped at the window's start.
        A series never leaves the store, so one that some good scrape lacks began at zero.
        """
        samples, key = f"{self.select(series)}[{window}]", series.key
        last = f"max by ({key}) (last_over_time({samples}))"
        first = f"min by ({key}) (min_over_time({samples}))"
        seen = f"sum by ({key}) (count_over_time({samples}))"
        scrapes = f"sum by (job) (sum_over_time({self.store_up}[{window}]))"
        was_there = f"{seen} >= bool on (job) group_left () {scrapes}"
        return _over("sum", by, f"{last} - {first} * ({was_there})")

    def or_zero(self, query: str) -> str:
        """No series means none, but only while the store can be read."""
        return f"({query} or 0 * max({self.store_up} == 1))"

    def busy_without_progress(self) -> str:
        """The recent calls of each tool that makes many and gets nothing verified.

        A rejection is an answer, so it does not count. Nor is a tool at fault whose calls are
        acknowledged while their operations wait for a probe, or have none.
        """
        by = "job", *TOOL
        tried = WRITE_CALLS.where(
            "transport", *MAY_HAVE_APPLIED, Transport.BLOCKED, Transport.NOT_SENT
        )
        acknowledged = WRITE_CALLS.where("transport", Transport.OK)
        undecided = WRITE_OPERATIONS.where("state", State.WAITING, State.UNVERIFIED)
        return (
            f"{self.count(tried, *by, window=WINDOW)} >= {settings.BUSY_CALLS}"
            f" unless {self.count(VERIFIED, *by, window=WINDOW)} > 0"
            f" unless ({self.count(acknowledged, *by, window=WINDOW)} > 0"
            f" and {self.current(undecided, *by)} > 0)"
        )
