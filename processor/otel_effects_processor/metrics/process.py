"""One replica's own metrics. They start from zero with the process."""

from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics import disable_created_metrics

_PREFIX = "effect_processor_"
_REQUEST_RESULTS = [
    "ok", "overloaded", "unavailable", "invalid", "unauthenticated", "too_large", "unsupported",
]  # fmt: skip


class ProcessMetrics:
    def __init__(self, page_url: str | None = None) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter(
            "requests",
            "Export requests, by how they ended.",
            protocol=["grpc", "http"],
            result=_REQUEST_RESULTS,
        )
        self.spans = self._counter(
            "spans", "Spans in committed requests.", result=["used", "ignored", "rejected"]
        )
        self.forwarded = self._counter(
            "forwarded_spans", "Verdict spans offered to --forward.", result=["sent", "failed"]
        )
        self.dropped = Counter(
            _PREFIX + "dropped_verdict_spans",
            "Verdict spans that --forward refused for good, or that were damaged in the outbox.",
            registry=self.registry,
        )
        self.in_flight = Gauge(
            _PREFIX + "requests_in_flight", "Requests being taken in.", registry=self.registry
        )
        self.duration = Histogram(
            _PREFIX + "ingest_duration_seconds",
            "From a request's last byte to its commit.",
            buckets=(0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 15),
            registry=self.registry,
        )
        # The alert rules read this label, so that one flag sets the address in all their links.
        page = Gauge(
            _PREFIX + "page_info", "The value of --page-url.", ["url"], registry=self.registry
        )
        if page_url:
            page.labels(page_url).set(1)

    def _counter(self, name: str, description: str, **labels: list[str]) -> Counter:
        counter = Counter(_PREFIX + name, description, list(labels), registry=self.registry)
        for values in product(*labels.values()):
            counter.labels(*values)  # `increase` misses a series that first appears at 1.
        return counter
