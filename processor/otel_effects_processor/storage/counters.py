"""Metrics that live in the store, and change in the transaction that causes the change.

So a crash or a repeated span cannot skew them, and every replica reports the same numbers.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache

from otel_effects.core.evidence import WRITES, Evidence, Subject
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.sql import Session, decode
from otel_effects.telemetry import metrics
from otel_effects.telemetry.diagnostics import warn
from otel_effects.telemetry.metrics import Instrument, Labels

BUCKET, MILLISECONDS = " bucket", " milliseconds"
BUCKETS = (*map(str, map(float, metrics.TIME_TO_VERDICT_BUCKETS)), "+Inf")

# Models make up tool names. Those must not crowd out the declared writes, which alerts are about.
_MAX_PAIRS, _MAX_PAIRS_WITH_WRITES = metrics.MAX_TOOLS, 2 * metrics.MAX_TOOLS


@lru_cache(8192)
def series_of(labels: Labels) -> str:
    return json.dumps(dict(labels), ensure_ascii=False, separators=(",", ":"))


def labels_of(series: str) -> dict[str, str] | None:
    """None if the stored labels are damaged."""
    try:
        return decode(dict[str, str], series, series, "effect_totals")
    except UnreadableRecord:
        warn("a row of effect_totals has damaged labels, and is left out of the metrics")
        return None


class Counters:
    """One transaction's changes to the metrics.

    `known` caches, between transactions, the pairs of service and tool that have their own labels.
    """

    def __init__(self, session: Session, known: set[tuple[str, str]]) -> None:
        self._session = session
        self._known = known
        self._added: set[tuple[str, str]] | None = None  # Kept from `known` until committed.
        self._labels: dict[tuple[str, str, str], Labels] = {}
        self._operation_series: dict[object, str] = {}
        self._activity_keys: dict[object, list[tuple[str, str]]] = {}
        self._changes: defaultdict[tuple[str, str], int] = defaultdict(int)

    def labels(self, subject: Subject) -> Labels:
        key = subject.service, subject.tool, subject.tool_class
        if key not in self._labels:
            pair = metrics.label_pair(subject)
            limit = _MAX_PAIRS_WITH_WRITES if subject.tool_class in WRITES else _MAX_PAIRS
            own = pair in self._known or self._admit(pair, limit)
            self._labels[key] = metrics.tool_labels(subject, own=own)
        return self._labels[key]

    def add(self, instrument: Instrument, labels: Labels, amount: int = 1) -> None:
        self._changes[instrument.name, series_of(labels)] += amount

    def add_activity(self, subject: Subject, evidence: Evidence) -> None:
        """A batch's records are of a few kinds, so the series of each kind are worked out once."""
        kind = subject.service, subject.tool, subject.tool_class, metrics.counted_as(evidence)
        if (keys := self._activity_keys.get(kind)) is None:
            counts = metrics.counts_for(evidence, self.labels(subject))
            keys = self._activity_keys[kind] = [(i.name, series_of(labels)) for i, labels in counts]
        for key in keys:
            self._changes[key] += 1

    def operation_series(self, subject: Subject, verdict: str, state: str) -> str:
        kind = subject.service, subject.tool, subject.tool_class, verdict, state
        if (series := self._operation_series.get(kind)) is None:
            labels = *self.labels(subject), ("verdict", verdict), ("state", state)
            series = self._operation_series[kind] = series_of(labels)
        return series

    def move_operation(self, old_series: str | None, new_series: str | None) -> None:
        if old_series:
            self._changes[metrics.OPERATIONS.name, old_series] -= 1
        if new_series:
            self._changes[metrics.OPERATIONS.name, new_series] += 1

    def add_time_to_verdict(self, labels: Labels, seconds: float) -> None:
        name = metrics.TIME_TO_VERDICT.name
        bucket = BUCKETS[bisect_left(metrics.TIME_TO_VERDICT_BUCKETS, seconds)]
        self._changes[name + BUCKET, series_of((*labels, ("le", bucket)))] += 1
        self._changes[name + MILLISECONDS, series_of(labels)] += round(seconds * 1000)

    def write(self) -> None:
        """Call this last, because all replicas wait for these rows. Sorting prevents deadlock."""
        self._session.executemany(
            "INSERT INTO effect_totals VALUES (?, ?, ?) ON CONFLICT (metric, labels) "
            "DO UPDATE SET total = effect_totals.total + excluded.total",
            [(*key, amount) for key, amount in sorted(self._changes.items()) if amount],
        )

    def _admit(self, pair: tuple[str, str], limit: int) -> bool:
        if len(self._known) >= _MAX_PAIRS_WITH_WRITES:
            return False
        if self._added is None:
            self._session.lock("labels")
            self._known.update(self._session.rows("SELECT service, tool FROM effect_labels"))
            self._added = set()
        if pair in self._known or pair in self._added:
            return True
        if len(self._known) + len(self._added) >= limit:
            return False
        insert = "INSERT INTO effect_labels VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._session.execute(insert, pair)
        self._added.add(pair)
        return True


def read_all(session: Session) -> list[tuple[str, dict[str, str], int]]:
    """The metric, labels and total of every series."""
    rows = session.rows("SELECT metric, labels, total FROM effect_totals ORDER BY 1, 2")
    return [(name, labels, total) for name, series, total in rows if (labels := labels_of(series))]
