"""Runs a probe or `recover` for a caller that is waiting, within the bound on reads."""

import time
from collections.abc import Callable, Generator
from concurrent import futures
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from otel_effects.contracts.registry import Tool
from otel_effects.ledger.ledger import Ledger
from otel_effects.runtime import loops
from otel_effects.runtime.reconcile.capacity import Caller, NoPlace
from otel_effects.runtime.reconcile.prober import CHECK_TIMEOUT, Check, Prober
from otel_effects.runtime.workers import blocking, spawn
from otel_effects.store.record import Record
from otel_effects.telemetry.diagnostics import contained

_Result = TypeVar("_Result")

LONGEST_PROBE_WAIT = 5.0
_WAIT_FOR_OTHER_WORKER = 2.0
_CLOCK_SLACK = 1.5
_SHORTEST_POLL, _LONGEST_POLL = 0.005, 0.05


class _Wait(NamedTuple):
    """A caller's sleep, which ends early if `future` is done."""

    seconds: float
    future: "futures.Future[Any] | None" = None


# Work that yields its waits, so that a sync and an async caller share its logic.
_Waits = Generator[_Wait, None, _Result]


class OnDemand:
    def __init__(self, ledger: Ledger, prober: Prober) -> None:
        self._ledger, self._prober = ledger, prober

    def probe_now(
        self, operation_id: str, retrying: Tool | None = None, timeout: float = LONGEST_PROBE_WAIT
    ) -> None:
        """Probe ahead of the schedule, or wait for the worker that is probing.

        A slow probe goes on in the background, and a later call will see what it found.
        """
        _drive(self._probe(operation_id, retrying, timeout))

    async def probe_now_async(self, operation_id: str, retrying: Tool, seconds: float) -> None:
        await _drive_async(self._probe(operation_id, retrying, seconds))

    def recover(self, record: Record, ref: str, tool: Tool) -> tuple[object] | None:
        """The result that the tool's `recover` rebuilds, in a tuple. None if that fails."""
        return _drive(self._recover(record, ref, tool))

    async def recover_async(self, record: Record, ref: str, tool: Tool) -> tuple[object] | None:
        return await _drive_async(self._recover(record, ref, tool))

    def _probe(self, operation_id: str, retrying: Tool | None, timeout: float) -> _Waits[None]:
        if retrying:
            self._prober.remember(operation_id, retrying, is_retry=True)
        if (tool := retrying or self._tool_by_id(operation_id)) is None:
            return

        def probe() -> Check:
            result = self._prober.check(operation_id, eager=True)
            if result is Check.DONE and retrying and retrying.contract.outcome:
                # An effect that was found makes the outcome check due.
                self._prober.check(operation_id)
            return result

        began = time.monotonic()
        give_up = began + timeout
        while (
            yield from self._with_place(tool, Caller(operation_id), probe, give_up)
        ) is Check.CLAIMED:
            if time.monotonic() >= began + min(timeout, _WAIT_FOR_OTHER_WORKER):
                return
            yield _Wait(_LONGEST_POLL)

    def _tool_by_id(self, operation_id: str) -> Tool | None:
        with self._ledger.store.read() as transaction:
            record = transaction.peek(operation_id)
        return self._prober.tool_of(record) if record else None

    def _recover(self, record: Record, ref: str, tool: Tool) -> _Waits[tuple[object] | None]:
        self._prober.note_session(record.subject.id, tool, is_retry=True)
        rebuild = partial(self._prober.recover, record, ref, tool)
        caller = Caller(record.subject.id, recovers=True)
        return self._with_place(tool, caller, rebuild, time.monotonic() + CHECK_TIMEOUT)

    def _with_place(
        self, tool: Tool, caller: Caller, work: Callable[[], _Result], give_up: float
    ) -> _Waits[_Result | None]:
        """Do a caller's work once the tool has a place. None if it is not done by `give_up`."""
        name, began = tool.contract.name, time.monotonic()
        capacity, on_our_clock = self._prober.capacity, self._ledger.clock()
        while isinstance(started := capacity.start(name, lambda: spawn(work), caller), NoPlace):
            now, closed_for = time.monotonic(), capacity.closed_for(name, caller)
            # `recover` has no later try, so it waits out a back-off that ends in time.
            if (closed_for and not caller.recovers) or now + closed_for >= give_up:
                return None
            if closed_for and now - began - (self._ledger.clock() - on_our_clock) > _CLOCK_SLACK:
                return None  # A test's clock stands still, so the back-off would never end.
            yield _Wait(min(max((now - began) / 4, _SHORTEST_POLL), _LONGEST_POLL))
        yield _Wait(max(give_up - time.monotonic(), 0), started)
        # A failure of the ledger is left for the caller's next transaction to meet and report.
        return started.result() if started.done() and not started.exception() else None


def _drive(waits: _Waits[_Result]) -> _Result | None:
    """Block through each wait, and return what `waits` returns."""
    with blocking(), contained("probing before a retry"):
        try:
            while True:
                seconds, future = next(waits)
                if future:
                    futures.wait([future], seconds)
                else:
                    time.sleep(seconds)
        except StopIteration as end:
            return cast(_Result, end.value)
    return None


async def _drive_async(waits: _Waits[_Result]) -> _Result | None:
    with contained("probing before a retry"):
        try:
            while True:
                seconds, future = next(waits)
                await (loops.wait_for(future, seconds) if future else loops.sleep(seconds))
        except StopIteration as end:
            return cast(_Result, end.value)
    return None
