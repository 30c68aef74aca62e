"""Does the work that falls due: probes, outcome checks, expired leases, deadlines and pruning."""

import math
import threading
import time
from collections.abc import Collection, Sequence
from concurrent import futures
from functools import partial
from itertools import chain, zip_longest

from otel_effects.ledger.ledger import Ledger
from otel_effects.runtime.reconcile.capacity import PLACES, SCHEDULED_PER_TOOL, NoPlace
from otel_effects.runtime.reconcile.prober import Check, Prober
from otel_effects.runtime.workers import spawn
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.sql import pages
from otel_effects.store.transaction import Transaction
from otel_effects.telemetry.diagnostics import warn
from otel_effects.telemetry.emitter import Emitter

_PAGE = 100
_PRUNE_PAGE = 1000
_HOUSEKEEPING_INTERVAL = 60.0
# A batching exporter holds a span for seconds, and retries a failed export for some more.
_EXPORT_DELAY = 60.0


class Reconciler:
    def __init__(self, ledger: Ledger, prober: Prober, emitter: Emitter, service: str) -> None:
        self._ledger = ledger
        self._prober = prober
        self._emitter = emitter
        self._service = service
        self._capacity = prober.capacity
        self._lock = threading.Lock()
        self._working: dict[str, futures.Future[None]] = {}
        self._damaged: set[str] = set()
        self._without_tool: set[str] = set()  # Operations that no tool here may probe for now.
        self._reviewed_outages: dict[str, int] = {}  # By tool.
        self._prune_at = 0.0

    def tick(self, workers: int = PLACES) -> float:
        """Start what is due. Returns when more will be, as far as the ledger knows."""
        with self._lock:
            while self._ledger.deferred_callbacks:
                self._ledger.deferred_callbacks.popleft()()
            self._ledger.flush()
            self._ledger.emit()
            self._review_dead_writers()
            self._housekeep()
            return min(self._review(), self._start_checks(workers))

    @property
    def busy(self) -> bool:
        return bool(self._working)

    def drain(self, timeout: float | None = None, workers: int = PLACES) -> None:
        """Work until nothing is due or under way, or the time is up."""
        give_up = math.inf if timeout is None else time.monotonic() + timeout
        while (left := give_up - time.monotonic()) > 0:
            next_due = self.tick(workers)
            if working := list(self._working.values()):
                futures.wait(working, min(left, 1.0), futures.FIRST_COMPLETED)
            elif next_due > self._ledger.clock():
                return

    def _review_dead_writers(self) -> None:
        """Queue for review the recent work of dead processes, whose spans may have died too."""
        with self._ledger.store.read() as transaction:
            dead = transaction.dead_writers(self._service, self._ledger.clock())
        for writer, seen_at in dead:
            if writer != self._ledger.writer:
                self._without_tool = set()
                with self._ledger.transaction() as transaction:
                    transaction.sql.review_work_of(writer, seen_at - _EXPORT_DELAY, transaction.now)
                    transaction.sql.remove_writer(writer)

    def _housekeep(self) -> None:
        if self._ledger.clock() >= self._prune_at:
            # A tool may have been declared since, or a row repaired.
            self._without_tool, self._damaged = set(), set()
            self._prober.waiting.clear()
            self._prober.sessions.expire(self._ledger.clock())
            with self._ledger.transaction() as transaction:
                if transaction.sql.prune(transaction.now, _PRUNE_PAGE) < _PRUNE_PAGE:
                    self._prune_at = transaction.now + _HOUSEKEEPING_INTERVAL

    def _review(self) -> float:
        with self._ledger.store.read() as transaction:
            rows = transaction.next_reviews(self._service, _PAGE + len(self._damaged))
        due, next_due = self._due_among(rows)
        self._review_each(due)
        return next_due

    def _review_each(self, operation_ids: Sequence[str]) -> None:
        for page in pages(operation_ids, _PAGE):
            for operation_id in page:
                try:
                    with self._ledger.transaction() as transaction:
                        if record := transaction.get(operation_id):
                            transaction.take_over(record)
                            transaction.save(record)
                            self._prober.note_skipped_probe(transaction, record)
                except UnreadableRecord as error:
                    self._skip(operation_id, error)
            if len(page) == _PAGE:
                self._emitter.flush()  # A full export queue would drop the application's spans.

    def _start_checks(self, workers: int) -> float:
        for operation_id, future in list(self._working.items()):
            if future.done():
                del self._working[operation_id]
                future.result()
        self._without_tool -= {one for one in self._without_tool.copy() if self._prober.owns(one)}
        tools = [
            name for name, tool in self._prober.tools().items() if tool.checks or tool.has_namesake
        ]
        queues, next_due = [], math.inf
        with self._ledger.store.read() as transaction:
            for first_at, tool in transaction.first_probes(self._service, tools):
                due, more_at = self._due_checks(transaction, tool, first_at)
                queues.append([(tool, operation_id) for operation_id in due])
                next_due = min(next_due, more_at)
        for tool, operation_id in filter(None, chain(*zip_longest(*queues))):  # Tools take turns.
            if len(self._working) < workers:
                self._start_check(tool, operation_id)
        for tool in tools:
            self._review_overdue(tool)
        return next_due

    def _due_checks(
        self, transaction: Transaction, tool: str, first_at: float
    ) -> tuple[list[str], float]:
        """The tool's operations to check now, or else when to come back for it.

        The end of each read wakes the reconciler, so a tool that is busy needs no such time.
        """
        now = self._ledger.clock()
        with self._capacity.backoff(tool) as backoff:
            pauses = backoff.pauses(now)
            opens_at = max(first_at, backoff.opens_despite_hang_at)
            is_failing = backoff.failing_since is not None
            unrecovered = backoff.unrecovered_tenants
        if opens_at > now:
            return [], opens_at
        if self._capacity.refusal(tool):
            return [], math.inf
        find = self._next_trial if is_failing else self._next_probes
        due, next_due = find(transaction, tool, pauses)
        if due and unrecovered and not is_failing:
            # Those tenants' reads may each hold a place until they time out, so they go last.
            others, _ = self._next_probes(transaction, tool, {*pauses, *unrecovered})
            due = list(dict.fromkeys(others + due))
        return due[:SCHEDULED_PER_TOOL], math.inf if due else min([next_due, *pauses.values()])

    def _next_trial(
        self, transaction: Transaction, tool: str, paused: Collection[str]
    ) -> tuple[list[str], float]:
        """The one operation to try during a back-off, or else when there will be one.

        The failures may be those of a tenant or of some operations, so the others are tried first.
        """
        with self._capacity.backoff(tool) as backoff:
            tenants, failed = backoff.tenants_at_fault, set(backoff.failed)
            first_at, repeat_at = (backoff.opens_at(has_failed=flag) for flag in (False, True))
        now, next_due = self._ledger.clock(), math.inf
        if tenants:
            due, next_due = self._next_probes(transaction, tool, {*paused, *tenants})
            if due:
                return due[:1], next_due
        if now < first_at:
            return [], min(next_due, first_at)
        due, untried_at = self._next_probes(transaction, tool, paused, failed)
        if due:
            # The oldest have probably failed for one cause, which the newest may not share.
            passed_over = self._passed_over() | failed
            limit = len(passed_over) + 1
            rows = transaction.newest_due_probes(self._service, tool, paused, now, limit)
            return ([row[1] for row in rows if row[1] not in passed_over] or due)[:1], next_due
        if now < repeat_at:
            return [], min(next_due, untried_at, repeat_at)
        due, any_at = self._next_probes(transaction, tool, paused)
        return due[:1], any_at

    def _next_probes(
        self,
        transaction: Transaction,
        tool: str,
        except_tenants: Collection[str],
        except_ids: Collection[str] = (),
    ) -> tuple[list[str], float]:
        passed_over = self._passed_over().union(except_ids)
        limit = SCHEDULED_PER_TOOL + len(passed_over)
        rows = transaction.next_probes(self._service, tool, except_tenants, limit)
        return self._due_among([row for row in rows if row[1] not in passed_over])

    def _passed_over(self) -> set[str]:
        return {*self._without_tool, *self._prober.waiting.copy(), *self._working, *self._damaged}

    def _start_check(self, tool: str, operation_id: str) -> None:
        begin = partial(spawn, partial(self._check, operation_id))
        if not isinstance(started := self._capacity.start(tool, begin), NoPlace):
            self._working[operation_id] = started

    def _review_overdue(self, tool: str) -> None:
        """Once in each outage, review what passed its deadline before this process knew of it."""
        with self._capacity.backoff(tool) as backoff:
            outages = backoff.outages
        if outages > self._reviewed_outages.get(tool, 0):
            with self._ledger.store.read() as transaction:
                overdue = transaction.overdue_unknowns(self._service, tool, self._ledger.clock())
            self._review_each(overdue)
            self._reviewed_outages[tool] = outages

    def _check(self, operation_id: str) -> None:
        try:
            if self._prober.check(operation_id) is Check.NO_TOOL:
                self._without_tool.add(operation_id)
        except UnreadableRecord as error:
            self._skip(operation_id, error)

    def _due_among(self, rows: list[tuple[float, str]]) -> tuple[list[str], float]:
        """The operations that are due, and the earliest time of all."""
        rows = [
            (at, operation_id) for at, operation_id in rows if operation_id not in self._damaged
        ]
        now = self._ledger.clock()
        due = [operation_id for at, operation_id in rows if at <= now]
        return due, rows[0][0] if rows else math.inf

    def _skip(self, operation_id: str, error: UnreadableRecord) -> None:
        self._damaged.add(operation_id)
        warn(str(error))
