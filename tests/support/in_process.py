"""The processor's pipeline and workers in the test's own process, on a fake clock."""

from otel_effects.core.patterns.findings import describe_finding
from otel_effects.ledger.serialize import in_brief
from otel_effects.ledger.settings import Settings
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.pipeline.batch import Batch
from otel_effects_processor.pipeline.ingest import ingest
from otel_effects_processor.receiver.otlp_json import read_json
from otel_effects_processor.storage import counters
from otel_effects_processor.web.queries import (
    FindingsQuery,
    OperationQueries,
    OperationsQuery,
)
from otel_effects_processor.workers import deadlines, patterns, retention
from tests.support import otlp


class InProcess:
    def __init__(self, store, *, contracts=None, forwards=False):
        self.now = otlp.LAST_YEAR + 3600.0
        self.deps = Dependencies(
            store=store,
            settings=Settings.from_environment(),
            contracts=Contracts(contracts or {}, None),
            grace=10,
            forwards=forwards,
            clock=lambda: self.now,
        )

    def send(self, *spans, **origin):
        batch = Batch(self.deps.contracts, self.now)
        for span in read_json(otlp.lines(otlp.request(*spans, **origin)), batch.add_unreadable):
            batch.add(span)
        ingest(self.deps, batch)
        return batch.rejected.total()

    def wait(self, seconds):
        """Move the clock, and do all the background work that is then due."""
        self.now += seconds
        for work in (deadlines.sweep, patterns.examine, retention.prune):
            while work(self.deps):
                pass

    def operations(self):
        listing = OperationQueries(self.deps).search(OperationsQuery(limit=500))
        return [in_brief(view.record, view.assessment) for view in listing.operations]

    def findings(self):
        page = OperationQueries(self.deps).findings(FindingsQuery())
        return list(map(describe_finding, page.findings))

    def total(self, metric="effect.tool.calls"):
        with self.deps.store.read() as session:
            return sum(total for name, _, total in counters.read_all(session) if name == metric)

    def rows(self, table):
        with self.deps.store.read() as session:
            return session.rows(f"SELECT COUNT(*) FROM {table}")[0][0]
