"""An episode in which people act on the operations at any moment, rightly or wrongly.

The agents never give up, so whatever an act unlocks is used at once. The provider keeps its
contract, and processes crash and freeze as in every episode.

`python -m tests.simulation.on_call [FIRST SEED] [EPISODES]` runs many, and prints each failure.
"""

import re
import sys
from collections import Counter
from contextlib import suppress
from functools import partial

from greenlet import getcurrent

from otel_effects import NotApplied, Probe, Refused, current_operation, effect, run
from otel_effects.contracts.registry import MARK
from otel_effects.core.advice import State, assess
from otel_effects.core.decisions import Choice, evidence_version, requests_in, undoable_refs
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.core.history import History
from otel_effects.core.verdict import Verdict
from otel_effects.ledger.acts import NotResolved, Signature, record_act
from otel_effects.ledger.ledger import Ledger
from otel_effects.ledger.settings import Settings
from otel_effects.store.observed import observed_by_id
from otel_effects.store.probes import save_probe
from tests.simulation.agent import WORDINGS
from tests.simulation.episode import Episode
from tests.simulation.faults import BREACHES, DEADLINE, LEASE, PROBE_TIMEOUT, SETTLE, Fault, Weather
from tests.simulation.invariants import Invariant
from tests.simulation.orders import Call, Task, Turn
from tests.simulation.permits import Permits
from tests.simulation.pipeline import Pipeline
from tests.simulation.process import EPOCH, Process, Reaper
from tests.simulation.provider import Provider, ServerError
from tests.simulation.report import story
from tests.simulation.stores import SteppingStore
from tests.simulation.tools import Kind

ORDERS = 100
_LAST_ACT, _LAST_CALL, _END = 400.0, 450.0, 1300.0
_KINDS = (
    Kind("send_mail", "authoritative"),
    Kind("open_ticket", "authoritative", wait=8.0, scope="service"),
    Kind("charge", "authoritative", key_window=86400),
    Kind("post_message", "partial", wait=70.0),
    Kind("send_text", None),
)
# Most approvals are refused, because few operations are in a state that allows one.
_CHOICES = *ResolutionKind, *ActKind, *2 * (ActKind.WITHDRAW, ActKind.UNDO), *8 * [ActKind.APPROVE]
_FAILED_UNDO = re.compile("the undo of .* failed with (TimeoutError|NotApplied)")


class RoughWeather(Weather):
    def for_request(self, *, faithful):
        """Half of all requests fail, so that people have much to decide."""
        faults = (Weather.for_request(self, faithful=faithful) for _ in range(3))
        return next(filter(None, faults), None)


class OnCallEpisode(Episode):
    def __init__(self, seed, without=(), operations=ORDERS):
        spared = {*without, *BREACHES, Fault.NO_EFFECT, Fault.SPAN_LOST}
        super().__init__(seed, spared, operations)
        self.weather = RoughWeather(self.rng, self.weather.without)
        self.provider = Provider(self.scheduler, self.weather)
        self.oracle = Permits(self.provider, self.scheduler)
        self._recorded = set()  # The ids of the people's acts.
        self._undone_by = {}  # By ref, the operation that has refunded it.

    def _begin(self):
        self._pipeline = Pipeline(self.scheduler, self.weather, self._books, self.oracle)
        tools = {kind: self._declare(kind) for kind in _KINDS}
        self._start_processes()
        for _ in range(self.operations):
            order = self.provider.open(kind := self.rng.choice(_KINDS), None)
            order.tasks.append(Task(order, rewords=self.rng.random() < 0.3))
            for work in (partial(self._insist, order, tools[kind]), partial(self._attend, order)):
                for _ in range(self.rng.randint(1, 2)):
                    self.scheduler.spawn(work, after=self.rng.uniform(1, 100))

    def _declare(self, kind):
        provider, scheduler = self.provider, self.scheduler

        def find(op):
            seen = provider.read(provider.orders[op.kept["order"]], op.id)
            return [found.ref for found, _ in seen if found.operation == op.id]

        def refund(op, ref):
            scheduler.process.step("before the refund")
            if (fault := self.rng.choice(["none", "dropped", "lost", "rejected"])) == "rejected":
                raise NotApplied
            if fault != "dropped":
                self._undone_by[ref] = current_operation().id
                self.oracle.refunded(provider.orders[op.kept["order"]], op.id, ref)
            scheduler.process.step("after the refund")
            if fault != "none":
                raise TimeoutError

        def find_refund(op):
            return [f"re_{ref}" for ref, undo in self._undone_by.items() if undo == op.id]

        def probe(lookup):
            return kind.authority and Probe(lookup, authority=kind.authority, timeout=PROBE_TIMEOUT)

        @effect(
            "keyed" if kind.key_window else "one_shot",
            name=kind.name,
            identity=["order"],
            keep=["order"],
            scope=kind.scope,
            key_window=kind.key_window,
            settle=SETTLE,
            deadline=DEADLINE,
            probe=probe(find),
            ref=str,
            wait=kind.wait,
            compensate=refund,
            compensation_probe=None if kind.key_window else probe(find_refund),
        )
        def tool(order, text):
            op = current_operation()
            key = op.idempotency_key if kind.key_window else None
            scheduler.process.step("before the request")
            return provider.write(provider.orders[order], op.id, op.request_hash, key)[0].ref

        getattr(tool, MARK).from_factory = False  # It stands for a module-level tool.
        return tool

    def _insist(self, order, tool):
        (task,) = order.tasks

        def call():
            text = self.rng.choice(WORDINGS) if task.rewords else WORDINGS[0]
            getcurrent().call = Call(Turn(None, task), text, self.scheduler.now)
            with suppress(Refused, TimeoutError, ServerError, NotApplied), run(order.run_id):
                tool(order.name, text)

        while self.scheduler.now < _LAST_CALL:
            self.scheduler.spawn(call, self.rng.choice(self._replicas))
            self.scheduler.sleep(self.rng.uniform(5, 90))

    def _attend(self, order):
        """A person reads the operation, thinks for a while, and acts: on the page or by command."""
        desk = getcurrent().process = Process(self.scheduler, self.rng, Reaper(self.rng))
        store = SteppingStore(self._ledger, desk, self._saved_by_person)
        ledger = Ledger(store, Settings(lease=LEASE), desk.clock, emitter=None)
        while self.scheduler.now < _LAST_ACT:
            self.scheduler.sleep(self.rng.uniform(0, 40))
            if not (ids := self.oracle.operations[order]):
                continue
            with self._ledger.read() as session:
                record = session.get(self.rng.choice([*ids, *ids[-1:] * 4]))
            choice = self._choose(seen := History(record.evidence))
            version = self.rng.choice([None, evidence_version(seen)])
            self.scheduler.sleep(self.rng.choice([0, 5]))
            getcurrent().choice = choice
            with suppress(NotResolved):
                signature = Signature(by="on-call", version=version, confirmed=True)
                record_act(ledger, record.subject.id, choice, signature)

    def _choose(self, seen):
        kind, refs, requests = self.rng.choice(_CHOICES), undoable_refs(seen), requests_in(seen)
        if kind is ActKind.UNDO and refs:
            return Choice(kind, refs=(self.rng.choice(refs),))
        return Choice(kind, request=self.rng.choice(requests or [None]))

    def _saved_by_person(self, record, assessment):
        """An expired lease may be saved too, in the same transaction and before the act."""
        last = record.evidence[-1]
        is_act = last in assessment.history.decisions and not last.note
        if is_act and last.id not in self._recorded:
            self._recorded.add(last.id)
            self.oracle.decided(record.subject.id, getcurrent().choice, last)
        self.oracle.saved(record, assessment)

    def _run_until_quiet(self):
        self.scheduler.run(_END)

    def _judge(self):
        now = EPOCH + self.scheduler.now
        for order, operation_ids in self.oracle.operations.items():
            for operation_id in operation_ids:
                with self._ledger.read() as session:
                    ledger = assess(session.get(operation_id).evidence, now)
                with self._books.read() as session:
                    processor = assess(observed_by_id(session, operation_id).evidence, now)
                if (processor.verdict, processor.state) != (ledger.verdict, ledger.state):
                    found = ", not ".join(f"{a.verdict} {a.state}" for a in (processor, ledger))
                    self.oracle.fail(Invariant.PROCESSOR_AGREES, found, order)
                self._judge_end(order, ledger)

    def _judge_end(self, order, last):
        history = last.history
        if last.verdict is Verdict.UNSAFE_RETRY:
            self.oracle.fail(Invariant.TRUE_VERDICT, "an allowed retry is called unsafe", order)
        if last.state is State.WAITING or (last.probe_at and history.probe_asked_at):
            self.oracle.fail(Invariant.ORDERLY, "an act has not run its course", order)
        for ruling in history.decisions:
            if (note := ruling.note) and note.endswith(" undone"):
                self.oracle.counts["closed by an undo"] += 1
                if not self.oracle.refunds[note.split()[0]]:
                    self.oracle.fail(Invariant.TRUE_VERDICT, f"{note}, with no refund", order)

    def _logged(self, level, template, message):
        if not _FAILED_UNDO.search(message):
            super()._logged(level, template, message)

    def _save_probe(self, session, probe):
        save_probe(session, probe)


def main(first_seed=1, episodes=40):
    counts, failed = Counter(), 0
    for seed in range(first_seed, first_seed + episodes):
        episode = OnCallEpisode(seed).play()
        counts.update(episode.oracle.counts, kills=episode.reaper.kills.total())
        for invariant, detail, order in episode.oracle.violations:
            failed += 1
            print(f"Seed {seed}: {invariant}: {detail}", story(order) if order else "", sep="\n")
    print(*(f"| {name} | {count:,} |" for name, count in sorted(counts.items())), sep="\n")
    print(f"Violations: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
