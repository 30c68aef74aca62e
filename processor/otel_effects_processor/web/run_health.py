"""The health of the runs that have one id. On a shared ledger it is what `run.health()` says."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_effects.core.advice import assess
from otel_effects.core.evidence import ToolClass
from otel_effects.core.health import Health, Write, health_of_each, worst
from otel_effects.ledger.run_writes import with_successors
from otel_effects.store import combined, index
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.record import Record
from otel_effects.store.sql import pages
from otel_effects.store.transaction import RunKey, Transaction
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.storage import runs
from otel_effects_processor.storage.urgency import place_in_queue
from otel_effects_processor.web.views import OperationView

MAX_RUN = 2000  # The rows shown for one service and tenant. All the declared writes are judged.

_EXPECTS = "Only the agent knows whether a write that the run `expects` was never called."
_LOST = (
    "Only the agent knows whether a call may have been made outside the run, as from a generator's "
    "thread. `run.health()` would then say `unverified`."
)
_DAMAGE = "A damaged operation is left out."
_SPANS_DISAGREE = "Spans hold evidence that the ledger lacks. With it, the run would be {}."
_FROM_SPANS = (
    "The agent's ledger is not in this store, and a span may be late or lost. So the run is never "
    "shown as healthy; ask run.health() in the agent.",
    "Spans without `effect.run.ids`, as from the first release, name no outer run and no tenant. "
    "So an inner run's write may be missing, and two tenants' runs may be shown as one.",
)


class RunRow(NamedTuple):
    view: OperationView
    health: Health | None  # What this write adds to the run's health. None for an undeclared call.
    decides: bool  # The run is not healthy, and this write is a reason for the health that it has.


@dataclass(frozen=True, slots=True)
class RunPart:
    """One run. Two services, or two tenants, may use one id for runs that share nothing."""

    service: str
    tenant: str | None  # Spans give only a digest, which is shown after a `#`.
    from_ledger: bool  # If not, only spans tell of the run, and `health` is never `healthy`.
    health: Health
    unknowns: list[str]  # Sentences that say what `health` leaves out.
    rows: list[RunRow]  # Those that decide come first, and undeclared calls last.
    writes: int  # Declared writes. With none, a ledger's run is `healthy`, as in the agent.
    undeclared: int

    @property
    def left_out(self) -> int:
        return max(0, self.writes + self.undeclared - MAX_RUN)


@dataclass(slots=True)
class RunView:
    run_id: str  # As it is stored, which may differ from what was typed in case and spaces.
    parts: list[RunPart] = field(default_factory=list)  # The worst first. Empty for no such run.
    damaged: list[str] = field(default_factory=list)


def view_run(transaction: Transaction, typed: str, now: float) -> RunView:
    view = RunView(index.run_as_spelled(transaction, typed))
    judged: set[str] = set()
    for (service, tenant), members in _by_run(runs.in_ledger(transaction, view.run_id)).items():
        reader = _PartReader(transaction, service, members, now, view.damaged)
        if part := reader.from_ledger(RunKey(view.run_id, tenant or None)):
            view.parts.append(part)
            judged.update(operation_id for _, operation_id in members)
    others = [row for row in runs.in_spans(transaction, view.run_id) if row[-1] not in judged]
    for (service, tenant), members in _by_run(others).items():
        reader = _PartReader(transaction, service, members, now, view.damaged)
        view.parts.append(reader.from_spans(f"#{tenant}" if tenant else None))
    view.parts.sort(key=lambda part: (_rank(part.health), part.service, part.tenant or ""))
    return view


def _by_run(rows: list[tuple[str, str, str, str]]) -> dict[tuple[str, str], list[tuple[str, str]]]:
    members = defaultdict(list)
    for service, tenant, tool_class, operation_id in rows:
        members[service, tenant].append((tool_class, operation_id))
    return members


class _PartReader:
    def __init__(
        self,
        transaction: Transaction,
        service: str,
        members: Sequence[tuple[str, str]],
        now: float,
        damaged: list[str],
    ) -> None:
        self._transaction, self._service, self._now = transaction, service, now
        self._declared = [name for kind, name in members if kind != ToolClass.UNKNOWN]
        self._undeclared = [name for kind, name in members if kind == ToolClass.UNKNOWN]
        self._damaged = damaged
        self._views: dict[str, OperationView] = {}

    def from_ledger(self, run: RunKey) -> RunPart | None:
        """None if the ledger holds no call of the run, but only what was reported about one."""
        errors: list[UnreadableRecord] = []

        def look_up(operation_id: str) -> Record | None:
            try:
                return self._transaction.peek(operation_id)
            except UnreadableRecord as error:
                errors.append(error)
                return None

        records = self._transaction.writes_in_run(run, self._service, errors.append)
        writes = with_successors(records, look_up, self._service, self._now)
        healths = health_of_each(writes)
        self._load([*dict.fromkeys([*self._declared, *healths]), *self._undeclared[:MAX_RUN]])
        if self._views and not errors and not any(v.in_ledger for v in self._views.values()):
            return None
        health = worst([*healths.values(), "unverified" if errors else "healthy"])
        unknowns = [_DAMAGE] if errors else []
        views = (view for name, view in self._views.items() if name in healths)
        with_spans = health_of_each([Write(view.record.subject, view.assessment) for view in views])
        if _rank(by_spans := worst(with_spans.values())) < _rank(health):
            unknowns.append(_SPANS_DISAGREE.format(by_spans))
        if health != "unhealthy":
            unknowns.append(_EXPECTS)
        if health == "healthy":
            unknowns.append(_LOST)
        return self._part(run.tenant, health, healths, unknowns, from_ledger=True)

    def from_spans(self, tenant: str | None) -> RunPart:
        self._load([*self._declared, *self._undeclared[:MAX_RUN]])

        def look_up(operation_id: str) -> Record | None:
            self._load([operation_id])
            return view.record if (view := self._views.get(operation_id)) else None

        records = [self._views[name].record for name in self._declared if name in self._views]
        healths = health_of_each(with_successors(records, look_up, self._service, self._now))
        health = worst([*healths.values(), "unverified"])
        return self._part(tenant, health, healths, list(_FROM_SPANS), from_ledger=False)

    def _load(self, operation_ids: list[str]) -> None:
        for page in pages(operation_ids):
            found = combined.by_ids(self._transaction, list(page), self._note_damage)
            for name, (record, in_ledger) in found.items():
                self._views[name] = OperationView(
                    record, assess(record.evidence, self._now), in_ledger
                )

    def _note_damage(self, operation_id: str, error: UnreadableRecord) -> None:
        warn(str(error))
        if operation_id not in self._damaged:
            self._damaged.append(operation_id)

    def _part(
        self,
        tenant: str | None,
        health: Health,
        healths: dict[str, Health],
        unknowns: list[str],
        *,
        from_ledger: bool,
    ) -> RunPart:
        rows = [
            RunRow(view, healths.get(name), healths.get(name) == health != "healthy")
            for name, view in self._views.items()
        ]
        rows.sort(key=lambda row: (_rank(row.health), place_in_queue(row.view.assessment)))
        counts = len(healths), len(self._undeclared)
        return RunPart(
            self._service, tenant, from_ledger, health, unknowns, rows[:MAX_RUN], *counts
        )


def _rank(health: Health | None) -> int:
    return ("unhealthy", "waiting", "unverified", "healthy", None).index(health)
