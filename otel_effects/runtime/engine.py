"""Puts the parts together, and owns the process's one instance and its background threads."""

import atexit
import itertools
import os
import queue
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from otel_effects.contracts.errors import ContractError
from otel_effects.core.interruptions import reraise_interruption
from otel_effects.ledger.ledger import BEATS_PER_LEASE, Ledger
from otel_effects.ledger.settings import Settings
from otel_effects.runtime.guard.guard import Guard
from otel_effects.runtime.reconcile.capacity import Capacity
from otel_effects.runtime.reconcile.on_demand import OnDemand
from otel_effects.runtime.reconcile.prober import Prober
from otel_effects.runtime.reconcile.reconciler import Reconciler
from otel_effects.runtime.sleeper import Sleeper
from otel_effects.runtime.workers import RESERVE, reserve_threads
from otel_effects.store.base import Store, UnusableStore
from otel_effects.store.errors import StoreError
from otel_effects.store.url import open_store
from otel_effects.telemetry.attributes import UNKNOWN_SERVICE
from otel_effects.telemetry.clock import Clock, system_clock
from otel_effects.telemetry.diagnostics import contained, warn
from otel_effects.telemetry.emitter import Emitter

EXIT_BUDGET = 5.0
_LONGEST_SLEEP = 1.0  # Other processes change the ledger without telling us.
_SHORTEST_SLEEP = 0.01
_ADMISSION_THREADS = 32


# The emitter of the process's engine. A fork replaces the engine, and keeps an injected provider.
EMITTER = Emitter()


class Engine:
    """With `background` false no thread runs on its own, and the owner drives the reconciler."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        *,
        service: str | None = None,
        emitter: Emitter | None = None,
        clock: Clock = system_clock,
        background: bool = True,
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.sleeper = Sleeper()
        self.emitter = emitter or Emitter()
        self.service = service or UNKNOWN_SERVICE
        if service is None:
            with contained("reading the service name"):
                self.service = self.emitter.service_name()
        self.ledger = Ledger(store, settings, clock, self.emitter)
        # Counting up from a random id spares each read a system call.
        self.read_ids = map("{:032x}".format, itertools.count(secrets.randbits(127)))
        self.prober = Prober(self.ledger, Capacity(clock, on_free=self.wake))
        self.on_demand = OnDemand(self.ledger, self.prober)
        self.guard = Guard(self.ledger)
        # A signal that lands inside `Event.set` can leave the event locked. A queue has no lock.
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.reconciler = Reconciler(self.ledger, self.prober, self.emitter, self.service)
        # With its own threads, an async tool neither waits for the application's nor takes them.
        self.executor = ThreadPoolExecutor(_ADMISSION_THREADS, "otel-effects-guard")
        self._background = background
        self._started = False
        self._start_lock = threading.RLock()
        self._stopped = threading.Event()

    @classmethod
    def from_environment(cls) -> "Engine":
        """A wrong setting makes the ledger unavailable, with that as the cause."""
        try:
            settings = Settings.from_environment()
            return cls(open_store(settings.store_url), settings, emitter=EMITTER)
        except (ContractError, StoreError, OSError, RuntimeError) as error:
            reraise_interruption(error)
            key = os.fsencode(os.environ.get("OTEL_EFFECTS_HASH_KEY", "")) or None
            return cls(UnusableStore(str(error)), Settings(hash_key=key), emitter=EMITTER)

    def start(self, *, enforcing: bool = False) -> None:
        """Start the heartbeat and the reconciler, unless they run already."""
        if (
            enforcing
            and self.settings.store_url is None
            and "KUBERNETES_SERVICE_HOST" in os.environ
        ):
            warn(
                "the ledger is a file inside this pod, so it protects neither other replicas nor a "
                "replacement pod; set OTEL_EFFECTS_STORE"
            )
        if self._started or not self._background:
            return
        with contained("starting the background threads"), self._start_lock:
            if not self._started:
                for name, loop in (("heartbeat", self._beat), ("reconciler", self._reconcile)):
                    threading.Thread(target=loop, name=f"otel-effects-{name}", daemon=True).start()
                reserve_threads()
                atexit.register(self.close)
                self._started = True

    def wake(self) -> None:
        """Have the reconciler look for due work now."""
        if self._wake_ups.empty():
            self._wake_ups.put(None)

    def close(self, budget: float = EXIT_BUDGET) -> None:
        """Briefly run the probes that are due, flush, and stop."""
        atexit.unregister(self.close)
        if self._stopped.is_set():
            return
        self._stopped.set()
        self.prober.undoer.is_stopping = True
        self.wake()
        self.executor.shutdown(wait=False)
        if self._started:
            self.ledger.quietly(lambda: self.reconciler.drain(budget, workers=RESERVE // 3))
            self.emitter.flush()
            self.ledger.quietly(self._sign_off)
        self.ledger.store.close()

    def _sign_off(self) -> None:
        assert self.ledger.writer is not None
        with self.ledger.transaction() as transaction:
            transaction.sql.remove_writer(self.ledger.writer)

    def _beat(self) -> None:
        interval = self.settings.lease / BEATS_PER_LEASE
        while not self._stopped.is_set():
            beaten = self.ledger.quietly(self.ledger.heartbeat, self.service)
            self._stopped.wait(interval if beaten else min(interval, _LONGEST_SLEEP))

    def _reconcile(self) -> None:
        while not self._stopped.is_set():
            try:
                self.ledger.store.close_idle()
                pause = self.reconciler.tick() - self.clock()
            except Exception as error:  # noqa: BLE001  The thread must outlive a broken ledger.
                self.ledger.note_failure(error)
                self._stopped.wait(_LONGEST_SLEEP)
                continue
            # The short sleep gathers a busy agent's wake-ups into fewer passes.
            self._stopped.wait(_SHORTEST_SLEEP)
            with suppress(queue.Empty):
                self._wake_ups.get(timeout=min(max(pause - _SHORTEST_SLEEP, 0), _LONGEST_SLEEP))


_engine: Engine | None = None
_engine_lock = threading.RLock()


def current_engine() -> Engine:
    global _engine
    if _engine is None:
        with _engine_lock:
            _engine = _engine or Engine.from_environment()
    return _engine


@contextmanager
def using(engine: Engine) -> Iterator[Engine]:
    """Make `engine` the process's own for a while."""
    global _engine
    previous, _engine = _engine, engine
    try:
        yield engine
    finally:
        _engine = previous


def _leave_the_parents_engine() -> None:
    """A child has none of its parent's threads, and must not record its parent's attempts."""
    global _engine, _engine_lock
    if _engine:
        atexit.unregister(_engine.close)
    _engine, _engine_lock = None, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_parents_engine)
