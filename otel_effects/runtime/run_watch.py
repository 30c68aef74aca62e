"""Reads a run's writes from the ledger: once for its health, or again and again while it waits."""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from otel_effects.contracts.registry import declared_tools
from otel_effects.core.advice import Assessment, State, assess
from otel_effects.core.evidence import Subject
from otel_effects.core.health import Write, is_waiting
from otel_effects.ledger.run_writes import assessed, with_successors
from otel_effects.runtime.engine import Engine
from otel_effects.store.errors import StoreError, UnreadableRecord
from otel_effects.store.record import Record
from otel_effects.store.transaction import RunKey, Transaction
from otel_effects.telemetry.diagnostics import warn

_SHORTEST_POLL = 0.05
_BACKOFF = 0.05  # A pause is this share of the time waited so far.
_SHORTEST_HASTE = 0.25


class Pause(NamedTuple):
    seconds: float
    for_call: bool


class RunWatch:
    """A wait cannot end while any one write is waiting, so each poll reads a single row."""

    writes: list[Write] | None = None  # The result. It stays None if the ledger cannot be read.
    met_damage = False  # A damaged row was left out of `writes`.

    def __init__(self, engine: Engine, run: RunKey, timeout: float = math.inf) -> None:
        self._engine, self._run = engine, run
        self._began = engine.sleeper.monotonic()
        self._give_up = self._began + timeout
        self._watched: list[str] = []
        # For each write that waits out a probe's `lag`: when to see if an earlier probe is due.
        self._hasten_at: dict[str, float] = {}

    def next_pause(self) -> Pause | None:
        """How long to sleep before asking again. None means that `writes` is the answer."""
        ledger = self._engine.ledger
        try:
            ledger.flush()
            with ledger.store.read() as transaction:
                pause = self._poll(transaction)
            if pause and self._hasten_at:
                self._hasten_probes()
            return pause
        except StoreError as error:
            ledger.note_failure(error)
            return None
        except BaseException:
            ledger.release()
            raise

    def _poll(self, transaction: Transaction) -> Pause | None:
        sleeper = self._engine.sleeper
        now = sleeper.monotonic()
        has_time = now < self._give_up
        if not (has_time and self._is_still_waiting(transaction)):
            writes = self._all_writes(transaction)
            if not (has_time and self._watch(writes)):
                self.writes = writes
                return None
        pause = min(max((now - self._began) * _BACKOFF, _SHORTEST_POLL), sleeper.longest_poll)
        for_call = self._watched[-1] in self._engine.ledger.leases.copy().values()
        return Pause(min(pause, self._give_up - now), for_call)

    def _is_still_waiting(self, transaction: Transaction) -> bool:
        while self._watched:
            if any(map(is_waiting, self._assessed([self._peek(transaction, self._watched[-1])]))):
                return True
            self._watched.pop()
        service = self._engine.service
        waiting = transaction.writes_in_run(
            self._run, service, self._note_damage, only_waiting=True
        )
        return self._watch(self._assessed(waiting))

    def _watch(self, writes: list[Write]) -> bool:
        self._watched = [write.subject.id for write in writes if is_waiting(write)]
        for subject, so_far in writes:
            if _waits_for_lag(subject, so_far):
                self._hasten_at.setdefault(subject.id, 0.0)
        return bool(self._watched)

    def _hasten_probes(self) -> None:
        """Have the reconciler probe during a probe's `lag`, as it does only for a waiter."""
        engine, now = self._engine, self._engine.clock()
        due = [operation_id for operation_id, at in self._hasten_at.items() if at <= now]
        for operation_id in due:
            with engine.ledger.store.read() as transaction:
                record = self._peek(transaction, operation_id)
            so_far = assess(record.evidence if record else [], now)
            if not (record and _waits_for_lag(record.subject, so_far)):
                del self._hasten_at[operation_id]
                continue
            wanted_at = so_far.awaited_probe_at or now
            again_in = max(_SHORTEST_HASTE, (now - wanted_at) / 4)  # The reconciler may be behind.
            self._hasten_at[operation_id] = max(wanted_at, now + again_in)
            if record.claimed_until <= now and wanted_at < (so_far.probe_at or wanted_at):
                with engine.ledger.transaction() as writing:
                    writing.sql.probe_by(operation_id, wanted_at)
                engine.wake()

    def _all_writes(self, transaction: Transaction) -> list[Write]:
        service = self._engine.service
        records = transaction.writes_in_run(self._run, service, self._note_damage)
        look_up = partial(self._peek, transaction)
        return with_successors(records, look_up, service, self._engine.clock())

    def _peek(self, transaction: Transaction, operation_id: str) -> Record | None:
        try:
            return transaction.peek(operation_id)
        except UnreadableRecord as error:
            self._note_damage(error)
            return None

    def _note_damage(self, error: UnreadableRecord) -> None:
        self.met_damage = True
        warn(str(error))

    def _assessed(self, records: Iterable[Record | None]) -> list[Write]:
        return assessed(records, self._engine.service, self._engine.clock())


def _waits_for_lag(subject: Subject, so_far: Assessment) -> bool:
    if so_far.state is not State.WAITING:
        return False
    if so_far.history.readings:
        return any(reading.lag for reading in so_far.history.readings)
    tool = declared_tools().get(subject.tool)
    return bool(tool and tool.contract.probe and tool.contract.probe.lag)
