"""Runs a user's probe or check, sync or async, so that it can hang without holding us up."""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from otel_effects.runtime import loops

_Result = TypeVar("_Result")
_POLL = 0.05
RESERVE = 6
_THREAD_NAME = "otel-effects-worker"

# Loops whose thread is waiting for us, and so cannot run a probe.
_blocked_loops: list[loops.Loop | None] = []


running_loop = asyncio._get_running_loop  # Gives None where `get_running_loop` raises.


@contextmanager
def blocking() -> Iterator[None]:
    """Marks this thread's event loop, if it has one, as unable to run anything."""
    loop = loops.current_loop()
    _blocked_loops.append(loop)
    try:
        yield
    finally:
        _blocked_loops.remove(loop)


class _Daemons:
    """Daemon threads, as many as are needed. A standard pool keeps a hung process from exiting."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = 0
        self._lock = threading.Lock()

    def reserve(self) -> None:
        with self._lock:
            while self._idle < RESERVE:
                self._start_thread()

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            if not self._idle:
                self._start_thread()
            self._idle -= 1
        self._jobs.put(job)

    def _start_thread(self) -> None:
        threading.Thread(target=self._work, name=_THREAD_NAME, daemon=True).start()
        self._idle += 1

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            with self._lock:
                if self._idle >= RESERVE:
                    return
                self._idle += 1


_daemons = _Daemons()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_daemons.reset)


def reserve_threads() -> None:
    """Python 3.12 starts no thread once it is exiting, which is when the last probes run."""
    _daemons.reserve()


def is_worker_thread() -> bool:
    return threading.current_thread().name == _THREAD_NAME


def spawn(work: Callable[[], _Result]) -> futures.Future[_Result]:
    """Run `work` on a daemon thread, in an empty context."""
    future: futures.Future[_Result] = futures.Future()
    future.set_running_or_notify_cancel()

    def job() -> None:
        try:
            future.set_result(contextvars.Context().run(work))
        except BaseException as error:  # noqa: BLE001  Whoever waits gets it.
            future.set_exception(error)

    _daemons.submit(job)
    return future


def resolve(call: Callable[[], object], loop: loops.Loop | None, timeout: float) -> object:
    """The result of a sync or async `call`: on `loop` while that can run it, else on its own."""
    result = call()
    if not inspect.isawaitable(result):
        return result
    if loop and _can_run(loop):
        with suppress(_LoopLost):
            return _run_on(loop, result, timeout)
        result = call()  # Probes and checks only read, so starting over is harmless.
    return loops.run_alone(loop, result, timeout, _DaemonExecutor())  # type: ignore[arg-type]


def resolve_once(result: object, loop: loops.Loop | None, timeout: float) -> object:
    """As `resolve`, for the result of a write, which is never started over."""
    if not inspect.isawaitable(result):
        return result
    if loop and _can_run(loop):
        return _run_on(loop, result, timeout)
    return loops.run_alone(loop, result, timeout, _DaemonExecutor())


class _LoopLost(Exception):
    pass


def _can_run(loop: loops.Loop) -> bool:
    return loop not in _blocked_loops and loops.is_running(loop)


def _run_on(loop: loops.Loop, awaitable: Awaitable[object], timeout: float) -> object:
    try:
        future = loops.submit(loop, awaitable, timeout)
    except RuntimeError:
        raise _LoopLost from None
    give_up = time.monotonic() + timeout
    while not future.done() and _can_run(loop) and time.monotonic() < give_up:
        with suppress(futures.TimeoutError, futures.CancelledError):
            future.exception(_POLL)
    with suppress(RuntimeError):  # The loop may be closed by now.
        future.cancel()
    if not future.cancelled():
        return future.result()
    raise TimeoutError if time.monotonic() >= give_up else _LoopLost


class _DaemonExecutor(futures.ThreadPoolExecutor):
    """The standard one refuses work once the interpreter is exiting, even a name lookup."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        return spawn(lambda: fn(*args, **kwargs))


async def off_loop(work: Callable[[], _Result]) -> _Result:
    """For work that may wait. Under an event loop that we do not know, it is done in place."""
    return await loops.to_thread(work) if loops.current_loop() else work()
