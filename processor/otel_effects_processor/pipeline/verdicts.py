"""Judges operations whose evidence has changed, and counts and announces their verdicts."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from otel_effects.core.advice import Assessment, assess
from otel_effects.core.aggregate import Aggregate, change_since, status_of
from otel_effects.core.evidence import Gap, Subject
from otel_effects.core.verdict import time_to_verdict
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.filters import kind_of
from otel_effects.store.observed import Observed
from otel_effects.store.record import prune_time
from otel_effects.store.sql import decode, earliest, encode
from otel_effects.telemetry import metrics
from otel_effects.telemetry.attributes import UNKNOWN_SERVICE
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.storage import operations, outbox
from otel_effects_processor.storage.indexing import IndexEntry
from otel_effects_processor.storage.unit_of_work import UnitOfWork
from otel_effects_processor.storage.urgency import place_in_queue


@contextmanager
def updating(
    deps: Dependencies, work: UnitOfWork, operation_ids: Collection[str]
) -> Iterator["OperationUpdate"]:
    """Lock and load the operations. When the block ends, they are judged and saved."""
    update = OperationUpdate(deps, work, operation_ids)
    yield update
    update.save()


class OperationUpdate:
    def __init__(
        self, deps: Dependencies, work: UnitOfWork, operation_ids: Collection[str]
    ) -> None:
        self._deps = deps
        self._work = work
        rows = operations.lock_and_load(work.session, operation_ids)
        self.now = deps.clock()  # Read after the wait for the locks, so that it never goes back.
        self._stored = {row.id: row for row in rows}
        self.operations = {row.id: self._decode(row.id, row.record) for row in rows}
        for operation_id in operation_ids:
            if operation_id not in self.operations:
                self.operations[operation_id] = _blank(operation_id)

    def set_evidence(self, observed: Observed, aggregate: Aggregate) -> None:
        """Replace the evidence from spans. A subject that the ledger supplied is kept."""
        if not (observed.recorded and observed.subject.tool):
            observed.subject = aggregate.subject
        if (evidence := aggregate.evidence()) != observed.from_spans:
            observed.from_spans, observed.updated_at = evidence, self.now

    def save(self) -> None:
        rows, deleted = [], []
        # Assessing all before saving any keeps each step in the CPU's caches.
        assessments = [self._assess(observed) for observed in self.operations.values()]
        for (operation_id, observed), assessment in zip(
            self.operations.items(), assessments, strict=True
        ):
            row = self._row(observed, assessment) if assessment else None
            if row:
                rows.append(row)
            else:
                deleted.append(operation_id)
            old = self._stored.get(operation_id)
            self._work.counters.move_operation(
                old.series if old else None, row.series if row else None
            )
            self._work.index.record_save(operation_id, _index_entry(old), _index_entry(row))
        operations.save(self._work.session, rows)
        operations.delete(self._work.session, deleted)
        self._work.index.write_operations()

    def _decode(self, operation_id: str, text: str) -> Observed:
        try:
            return decode(Observed, operation_id, text, operations.TABLE)
        except UnreadableRecord as error:
            # Refusing the request would make the Collector resend it for ever.
            warn(str(error))
            observed = _blank(operation_id)
            cause = "the stored evidence was damaged"
            observed.from_spans = [Gap(id="damaged", start=self.now, end=self.now, cause=cause)]
            observed.updated_at = self.now
            return observed

    def _assess(self, observed: Observed) -> Assessment | None:
        return assess(evidence, self.now) if (evidence := observed.evidence) else None

    def _row(self, observed: Observed, assessment: Assessment) -> operations.Row | None:
        """The row to store, or None if the operation is past its retention."""
        subject, evidence = observed.subject, assessment.history.evidence
        changed_at = self._announce(observed, assessment)
        prune_at = None
        if changed_at is None:
            prune_at = prune_time(assessment, observed.updated_at + self._deps.settings.retention)
        if prune_at is not None and prune_at <= self.now and observed.updated_at < self.now:
            return None

        verdict, state = str(assessment.verdict), str(assessment.state)
        urgency, place = place_in_queue(assessment)
        listed = not isinstance(evidence[0], Gap) or not all(isinstance(r, Gap) for r in evidence)
        series = self._work.counters.operation_series(subject, verdict, state) if listed else None
        kind = self._work.index.key_of(kind_of(subject, assessment)) if listed else None
        if changed_at is None:
            # The end of the grace period saves the row again, so ingest leaves the terms to that.
            self._work.index.add_terms(observed)
        return operations.Row(
            subject.id, subject.service, subject.tool, str(subject.tool_class), subject.run_id,
            verdict, state, urgency if listed else None, place, series, evidence[0].start,
            changed_at, earliest(assessment.changes_at, prune_at), kind, encode(observed),
        )  # fmt: skip

    def _announce(self, observed: Observed, assessment: Assessment) -> float | None:
        """Announce a new status if it has lasted for the grace period. If it has not, return the
        time at which it began."""
        status = status_of(assessment)
        if status != observed.status:
            due_at = self.now + self._deps.grace
            self._work.notices.note(observed.subject, observed.status, status, due_at)
            observed.status, observed.status_since = status, self.now
        change = change_since(observed.announced, assessment, concluded=observed.concluded)
        if change is None:
            return None
        if observed.status_since > self.now - self._deps.grace:
            return observed.status_since

        counters = self._work.counters
        labels = (*counters.labels(observed.subject), ("verdict", assessment.verdict.value))
        if change.new_verdict:
            counters.add(metrics.VERDICTS, labels)
        if change.concludes:
            counters.add_time_to_verdict(labels, time_to_verdict(assessment.history))
            observed.concluded = True
        if self._deps.forwards:
            outbox.put(self._work.session, observed.subject, assessment, self.now)
        observed.announced = status
        return None


def _index_entry(row: operations.Row | operations.Stored | None) -> IndexEntry | None:
    return None if row is None else IndexEntry(row.kind, row.started_at, row.id)


def _blank(operation_id: str) -> Observed:
    return Observed(subject=Subject(id=operation_id, service=UNKNOWN_SERVICE, tool=""))
