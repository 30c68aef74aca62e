"""The store, settings and clock that every part of a processor works with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from otel_effects.core.patterns.rules import Sensitivity
from otel_effects.ledger.settings import Settings
from otel_effects.store.base import Store
from otel_effects.telemetry.clock import Clock, system_clock
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects_processor.storage.counters import Counters
from otel_effects_processor.storage.indexing import IndexChanges
from otel_effects_processor.storage.notices import Notices, Router
from otel_effects_processor.storage.unit_of_work import UnitOfWork


@dataclass(frozen=True, kw_only=True)
class Dependencies:
    store: Store
    settings: Settings
    contracts: Contracts
    grace: float
    forwards: bool
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    router: Router | None = None  # Set if the config has routes under `notify`.
    clock: Clock = system_clock
    _labelled_tools: set[tuple[str, str]] = field(default_factory=set)

    @contextmanager
    def unit_of_work(self) -> Iterator[UnitOfWork]:
        with self.store.write(durable=True) as session:
            counters = Counters(session, self._labelled_tools)
            notices = Notices(session, self.router)
            index = IndexChanges(session)
            yield UnitOfWork(session, counters, notices, index, self.clock())
            notices.write()
            counters.write()
            index.write_totals()
