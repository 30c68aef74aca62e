"""The store's metrics for Prometheus, under the names that the SDK's instruments get there."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otel_effects.store.errors import StoreError
from otel_effects.store.sql import Session, earliest
from otel_effects.telemetry import metrics
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.storage import counters, notices, operations, outbox, unexamined
from otel_effects_processor.storage.counters import BUCKET, BUCKETS, MILLISECONDS

# Tells these series from the SDK span processor's, so that a dashboard need not count both.
_SOURCE = {"source": "processor"}

_Totals = defaultdict[str, list[tuple[dict[str, str], int]]]


class StoreCollector(Collector):
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps

    def describe(self) -> list[Metric]:
        return []  # Keeps registration from reading the store.

    def collect(self) -> list[Metric]:
        """With the store down, the replica's own metrics must still be served."""
        try:
            with self._deps.store.read() as session:
                families = list(self._read(session, self._deps.clock()))
        except StoreError:
            families = []
        return [*families, _gauge("store_up", "Whether the store can be read.", bool(families))]

    def _read(self, session: Session, now: float) -> Iterator[Metric]:
        totals: _Totals = defaultdict(list)
        for name, labels, total in counters.read_all(session):
            totals[name].append((labels | _SOURCE, total))
        for instrument in (*metrics.SPAN_COUNTERS, metrics.OPERATIONS):
            counter = instrument in metrics.SPAN_COUNTERS
            family = _family(instrument, "counter" if counter else "gauge")
            for labels, total in totals[instrument.name]:
                family.add_sample(family.name + "_total" * counter, labels, total)
            yield family
        yield _time_to_verdict(totals)
        yield _oldest_open(session, now)

        waiting, due_at = outbox.size(session), operations.earliest_time(session, "due_at")
        changed_at = earliest(
            operations.earliest_time(session, "changed_at"), unexamined.waiting_since(session)
        )
        first_due = earliest(due_at, changed_at and changed_at + self._deps.grace, now) or now
        yield _gauge("outbox_spans", "Verdict spans that wait to be forwarded.", waiting)
        yield _gauge("lag_seconds", "How overdue the oldest deadline is.", now - first_due)
        yield _undelivered(session)


def _family(instrument: metrics.Instrument, kind: str) -> Metric:
    name = instrument.name.replace(".", "_") + "_seconds" * (instrument.unit == "s")
    return Metric(name, instrument.description, kind)


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"effect_processor_{name}", description, float(value))


def _undelivered(session: Session) -> Metric:
    family = GaugeMetricFamily(
        "effect_processor_undelivered_notices",
        "Operations that need a person, and wait for a route whose last message failed.",
        labels=["route"],
    )
    for route, waiting in notices.undelivered(session):
        family.add_metric([route], waiting)
    return family


def _time_to_verdict(totals: _Totals) -> Metric:
    name = metrics.TIME_TO_VERDICT.name
    counts: defaultdict[metrics.Labels, dict[str, int]] = defaultdict(dict)
    for labels, total in totals[name + BUCKET]:
        bucket = labels.pop("le")
        counts[tuple(labels.items())][bucket] = total
    sums = {tuple(labels.items()): total for labels, total in totals[name + MILLISECONDS]}

    family = _family(metrics.TIME_TO_VERDICT, "histogram")
    for key, by_bucket in counts.items():
        running = accumulate(by_bucket.get(bucket, 0) for bucket in BUCKETS)
        for bucket, count in zip(BUCKETS, running, strict=True):
            family.add_sample(f"{family.name}_bucket", {**dict(key), "le": bucket}, count)
        family.add_sample(f"{family.name}_count", dict(key), sum(by_bucket.values()))
        family.add_sample(f"{family.name}_sum", dict(key), sums.get(key, 0) / 1000)
    return family


def _oldest_open(session: Session, now: float) -> Metric:
    ages: defaultdict[metrics.Labels, float] = defaultdict(float)
    for series, started_at in operations.oldest_open(session):
        if (labels := counters.labels_of(series)) is None:
            continue
        key = tuple(pair for pair in labels.items() if pair[0] != "verdict")
        ages[key] = max(ages[key], now - started_at)
    family = _family(metrics.OLDEST_OPEN, "gauge")
    for key, age in ages.items():
        family.add_sample(family.name, dict(key) | _SOURCE, age)
    return family
