"""Reads the filters in an address. People type and paste them, so the page forgives what it can."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from otel_effects.core.advice import State
from otel_effects.core.evidence import ToolClass
from otel_effects.core.patterns.findings import Pattern
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.telemetry.metrics import OVERFLOW
from otel_effects_processor.web.cursors import MAX_PAGE
from otel_effects_processor.web.queries import CAUSE

_SHARED = "service", "tool", "run_id", "limit"
QUEUE_FILTERS = "q", "state", "verdict", "reason", "class", "cause", "order", *_SHARED
FINDING_FILTERS = "finding", "principal", *_SHARED

_CHOICES: dict[str, Collection[str]] = {
    "state": list(State),
    "verdict": list(Verdict),
    "reason": list(Reason),
    "class": list(ToolClass),
    "finding": list(Pattern),
    "order": ("urgent", "newest"),
    "limit": [str(rows) for rows in range(1, MAX_PAGE + 1)],
}


class Filters(NamedTuple):
    values: dict[str, str]  # Empty for a filter that is not set.
    ignored: list[str]  # The parameters of ours whose value means nothing.

    @property
    def chosen(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if value}


def read_filters(given: Mapping[str, str], names: Iterable[str]) -> Filters:
    """Parameters that are not ours, such as `utm_source`, are dropped without a word."""
    typed = {name.strip().lower(): value.strip() for name, value in given.items()}
    filters = Filters({}, [])
    for name in names:
        value = typed.get(name, "")
        if value == OVERFLOW and name in ("service", "tool"):  # A dashboard's link may hold it.
            value = ""
        elif value and (name in _CHOICES or name == "cause"):
            value = re.sub("[ -]", "_", value.lower())
            if not _is_known(name, value):
                filters.ignored.append(f"{name}={typed[name]}")
                value = ""
        filters.values[name] = value
    return filters


def _is_known(name: str, value: str) -> bool:
    return bool(re.fullmatch(CAUSE, value)) if name == "cause" else value in _CHOICES[name]
