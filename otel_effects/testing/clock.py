"""Time that passes when a test says so."""

import math

from otel_effects.runtime.engine import Engine


class FakeClock:
    """Each reading is a millisecond later than the last, as no two real ones are equal."""

    def __init__(self, now: float) -> None:
        self.now = now

    def __call__(self) -> float:
        self.now = round(self.now + 0.001, 6)
        return self.now


def pass_time(engine: Engine, clock: FakeClock, until: float) -> None:
    """The reconciler does each thing when it is due."""
    reconciler = engine.reconciler
    while clock.now < until:
        reconciler.drain()
        due = reconciler.tick()
        if due < math.inf or not reconciler.busy:
            clock.now = max(clock.now, min(due, until))
    reconciler.drain()
