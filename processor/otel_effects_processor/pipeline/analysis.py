"""Writes the result of `analyze --store` where the page reads it, in place of the last one.

`analyze` has grouped the spans and run the pattern rules over the whole input, so ingest is not
used. Its limits and its memory of a few hours could give the page another result.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from otel_effects.core.evidence import Decision, Evidence, Subject, is_reported, merge
from otel_effects.core.history import History
from otel_effects.core.patterns.findings import Finding
from otel_effects.ledger.settings import Settings
from otel_effects.store.errors import StoreError, StoreMissing
from otel_effects.store.sql import PAGE, Session
from otel_effects.store.sqlite import SqliteStore
from otel_effects.store.sqlite_versions import require_sqlite_for
from otel_effects.store.url import open_store
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.pipeline import verdicts
from otel_effects_processor.storage import analyses, findings

_OWN_STORE = "name a store of its own, as in sqlite:///analysis.db"


class _Operation(NamedTuple):
    subject: Subject
    history: History
    runs: Iterable[tuple[str, str]]  # These two are as `IndexChanges.add_runs` takes them.
    callers: Iterable[str | None]


class StoredAnalysis:
    """The guard reads the processor's rows too, so they must never share a store with a ledger."""

    def __init__(self, url: str) -> None:
        _check_existing(url)
        store = open_store(url)
        if isinstance(store, SqliteStore):
            require_sqlite_for("the processor")
        self._deps = Dependencies(
            store=store,
            settings=Settings.from_environment(),
            contracts=Contracts({}, None),
            grace=0.0,
            forwards=False,
        )
        self._operations: dict[str, _Operation] = {}
        self._findings: list[Finding] = []
        self._saved_operations: set[str] = set()
        self._saved_findings: set[str] = set()
        with store.write(durable=True) as session:
            self._check_no_ledger(session)
            analyses.mark(session)

    def close(self) -> None:
        self._deps.store.close()

    def add_operation(
        self,
        subject: Subject,
        history: History,
        runs: Iterable[tuple[str, str]],
        callers: Iterable[str | None],
    ) -> None:
        self._operations[subject.id] = _Operation(subject, history, runs, callers)
        if len(self._operations) >= PAGE:
            self._save()

    def add_finding(self, finding: Finding) -> None:
        self._findings.append(finding)
        if len(self._findings) >= PAGE:
            self._save()

    def finish(self) -> None:
        self._save()
        deps = self._deps
        for stale in self._others(analyses.operation_ids, self._saved_operations):
            with deps.unit_of_work() as work, verdicts.updating(deps, work, stale) as update:
                self._check_no_ledger(work.session)
                for observed in update.operations.values():
                    observed.from_spans = []  # An operation with no evidence is deleted.
        for stale in self._others(analyses.finding_ids, self._saved_findings):
            with deps.store.write(durable=True) as session:
                analyses.delete_findings(session, stale)

    def _save(self) -> None:
        deps, operations = self._deps, self._operations
        with deps.unit_of_work() as work:
            self._check_no_ledger(work.session)
            with verdicts.updating(deps, work, operations) as update:
                for operation_id, found in operations.items():
                    observed, history = update.operations[operation_id], found.history
                    decisions = filter(_is_entered_here, observed.from_spans)
                    observed.subject, observed.updated_at = found.subject, update.now
                    observed.from_spans = merge([*history.evidence, *decisions])
                    observed.refusals = sum(not call.replayed for call in history.refusals)
                    # A search must not find what only an earlier analysis said of the operation.
                    work.index.remove_terms(observed)
                    work.index.add_runs(observed, found.runs, found.callers)
            for finding in self._findings:
                stored = findings.StoredFinding(finding)
                findings.save(work.session, stored, expires_at=work.now + deps.settings.retention)
        self._saved_operations.update(operations)
        self._saved_findings.update(finding.id for finding in self._findings)
        self._operations, self._findings = {}, []

    def _others(
        self, page_after: Callable[[Session, str], list[str]], saved: set[str]
    ) -> Iterator[list[str]]:
        """The stored ids that this analysis has not saved, a page at a time."""
        page = [""]
        while page:
            with self._deps.store.read() as session:
                page = page_after(session, page[-1])
            if others := [name for name in page if name not in saved]:
                yield others

    def _check_no_ledger(self, session: Session) -> None:
        if analyses.has_ledger(session):
            location = self._deps.store.location
            raise StoreError(f"agents keep their ledger in {location}; {_OWN_STORE}")


def _check_existing(url: str) -> None:
    """An empty ledger guards calls too, so any store that `analyze` did not make is refused.
    Only reading it leaves an older format unmigrated."""
    try:
        with closing(open_store(url, create=False)) as store, store.read() as session:
            if not analyses.is_marked(session):
                cause = "was not made by analyze, so it may be a ledger that guards calls"
                raise StoreError(f"{store.location} {cause}; {_OWN_STORE}")
    except StoreMissing:
        return


def _is_entered_here(record: Evidence) -> bool:
    """What a person decided on the page outlives the next analysis."""
    return isinstance(record, Decision) and not is_reported(record)
