"""One seed's world: two agent processes on one ledger, a processor, a provider, and faults."""

import logging
import random
import re
from contextlib import ExitStack, closing
from functools import partial
from unittest.mock import patch

from otel_effects.core.advice import assess
from otel_effects.core.evidence import Attempt
from otel_effects.ledger import suspicion
from otel_effects.ledger.settings import Settings
from otel_effects.runtime.engine import Engine
from otel_effects.store.observed import observed_by_id
from otel_effects.store.probes import reread, save_probe
from otel_effects.telemetry import diagnostics
from otel_effects.telemetry.emitter import Emitter
from tests.simulation import shapes, tools
from tests.simulation.answers import Answers
from tests.simulation.faults import LEASE, MAX_FREEZE, Fault, Weather
from tests.simulation.features import Feature
from tests.simulation.invariants import Invariant, Violation
from tests.simulation.oracle import Oracle
from tests.simulation.pipeline import Pipeline
from tests.simulation.process import EPOCH, Process, Reaper
from tests.simulation.provider import Provider
from tests.simulation.scheduler import Scheduler
from tests.simulation.stores import MemoryStore, SteppingStore
from tests.simulation.threads import Sleeper, scheduled_by, switch_engine
from tests.simulation.users import Users

OPERATIONS = 500
_REPLICAS = 2
_ARRIVALS = 250.0
_STORM = 400.0  # Crashes outlast the arrivals, so that they hit recovery too.
_CALM = 200.0  # For the last leases to run out, and the last spans to arrive.
_GIVE_UP = 3000.0
_OPERATOR_DELAY = 20.0, 300.0
_EXPECTED = re.compile(
    "^the (probe|recover) of .* failed: it raised (Connection|Timeout)Error"
    "|confirm can never catch|no result is stored for it|see `otel-effects probes list`"
)


class Episode:
    """With every fourth seed, the processor shares the ledger's store."""

    def __init__(self, seed, without=(), operations=OPERATIONS):
        self.seed = seed
        self.operations = operations
        self.shared_store = seed % 4 == 0
        self.rng = random.Random(seed)
        self.weather = Weather(self.rng, frozenset(without))
        self.scheduler = Scheduler(switch_engine)
        self.provider = Provider(self.scheduler, self.weather)
        self.oracle = Oracle(self.provider, self.scheduler)
        self.reaper = Reaper(self.rng)
        self._replicas = [None] * _REPLICAS

    def play(self):
        with ExitStack() as stack:
            self._ledger = self._books = stack.enter_context(closing(MemoryStore()))
            if not self.shared_store:
                self._books = stack.enter_context(closing(MemoryStore()))
            stack.enter_context(scheduled_by(self.scheduler, self.rng))
            stack.enter_context(patch.object(diagnostics.logger, "log", self._logged))
            stack.enter_context(patch.object(suspicion, "save_probe", self._save_probe))
            stack.callback(self.scheduler.close)
            self._begin()
            self._run_until_quiet()
            self._judge()
        return self

    def _begin(self):
        self._pipeline = Pipeline(self.scheduler, self.weather, self._books, self.oracle)
        self.oracle.suspicions.on_raised = self._call_operator
        by_kind = {}
        for kind in tools.draw_kinds(self.rng):
            tool = tools.declare(kind, self.provider, self.scheduler)
            layers = shapes.Layers(tool, self.provider, self.scheduler, self.weather)
            by_kind[kind] = layers.by_shape
        answers = Answers(self.oracle, self.scheduler)
        users = Users(self.scheduler, self.weather, self.provider, answers, by_kind, self._replicas)
        self._start_processes()
        for _ in range(self.operations):
            self.scheduler.spawn(users.arrive, after=self.rng.uniform(1, _ARRIVALS))

    def _start_processes(self):
        for slot in range(_REPLICAS):
            self.scheduler.spawn(partial(self._supervise, partial(self._start_replica, slot)))
        self.scheduler.spawn(partial(self._supervise, self._start_processor))
        self.scheduler.spawn(self._storm)

    def _supervise(self, start):
        while True:
            process = Process(self.scheduler, self.rng, self.reaper)
            start(process)
            while not process.dead:
                self.scheduler.sleep(1)
            self.scheduler.sleep(self.rng.uniform(0, 3))

    def _start_replica(self, slot, process):
        process.engine = Engine(
            SteppingStore(self._ledger, process, self.oracle.saved),
            Settings(store_url="simulated", lease=LEASE),
            emitter=Emitter(self._pipeline.tracing_for(process)),
            clock=process.clock,
        )
        process.engine.sleeper = Sleeper(self.scheduler)
        self.scheduler.spawn(process.engine.start, process)
        self._replicas[slot] = process

    def _start_processor(self, process):
        self.scheduler.spawn(self._pipeline.serve, process)

    def _save_probe(self, session, probe):
        save_probe(session, probe)
        self.oracle.suspicions.probe_saved(probe)

    def _call_operator(self, kind, probe):
        """Some minutes later, the operator trusts a probe again if it is honest."""

        def trust():
            with self._ledger.write() as session:
                if (current := reread(session, probe, lock=True)).suspicion:
                    current.trust("on-call", EPOCH + self.scheduler.now)
                    self._save_probe(session, current)
                    self.oracle.counts[Feature.TRUSTED] += 1

        if not kind.lie:
            self.scheduler.spawn(trust, after=self.rng.uniform(*_OPERATOR_DELAY))

    def _storm(self):
        while self.scheduler.now < _STORM:
            self.scheduler.sleep(1)
            if self.weather.brings(Fault.CRASH):
                self.reaper.arm()
            if self.weather.brings(Fault.FREEZE):
                process = self.rng.choice(self._replicas)
                # Not twice running: the process must get its heartbeat in between.
                if not process.frozen_until:
                    process.frozen_until = self.scheduler.now + self.rng.uniform(1, MAX_FREEZE)
                    self.oracle.counts["freezes"] += 1
        self.reaper.disarm()

    def _run_until_quiet(self):
        self.scheduler.run(_STORM)
        while self._busy() and self.scheduler.now < _GIVE_UP:
            self.scheduler.run(self.scheduler.now + 20)
        if self._busy():
            stuck = next((order for order in self.provider.orders.values() if order.agents), None)
            self.oracle.fail(Invariant.ORDERLY, "it never came to rest", stuck)
        self.scheduler.run(self.scheduler.now + _CALM)

    def _busy(self):
        if any(order.agents or order.on_the_way for order in self.provider.orders.values()):
            return True
        due = "SELECT 1 FROM effect_operations WHERE COALESCE(probe_at, review_at) > 0 LIMIT 1"
        with self._ledger.read() as session:
            return bool(session.rows(due))

    def _judge(self):
        now = EPOCH + self.scheduler.now
        for order in self.provider.orders.values():
            operations = [one for task in order.tasks for one in task.operations]
            assessments = {one: self._judge_operation(one, now) for one in operations}
            for task in order.tasks:
                self.oracle.close(task, assessments)
            with self._ledger.read() as session:
                outer = [session.get(one) for one in self.oracle.outer_operations[order]]
            self.oracle.close_outer(order, filter(None, outer))
        self.oracle.suspicions.close(self.provider.orders.values())

    def _judge_operation(self, operation_id, now):
        """Compares the processor with the ledger, and returns the ledger's last assessment."""
        with self._ledger.read() as session:
            record = session.get(operation_id)
        with self._books.read() as session:
            observed = observed_by_id(session, operation_id)
        order = self.oracle.tasks[operation_id].order
        for holder, known in (("ledger", record), ("processor", observed)):
            attempts = known and [e for e in known.evidence if isinstance(e, Attempt)]
            ends = ", ".join(f"{a.id[:4]} {a.tool_class} {a.transport}" for a in attempts or ())
            order.log.append((self.scheduler.now, f"{holder}, {operation_id[:4]} has: {ends}"))
        ledger, processor = (one and assess(one.evidence, now) for one in (record, observed))
        self.oracle.close_processor(operation_id, ledger, processor, shared_store=self.shared_store)
        return ledger

    def _logged(self, level, template, message):
        """The product contains its own failures, so a warning may be the only sign of a bug."""
        if level >= logging.WARNING and not _EXPECTED.search(message):
            self.oracle.violations.append(Violation(Invariant.ORDERLY, message))
