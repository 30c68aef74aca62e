"""Time, as something that a test can replace."""

import time
from collections.abc import Callable

Clock = Callable[[], float]

TICK = 1e-6


def system_clock() -> float:
    """Seconds since the epoch, in whole microseconds, so that a span can hold the exact value."""
    return time.time_ns() // 1000 / 10**6


def now_or_after(now: float, moment: float) -> float:
    """The time for a record that must come after `moment`, even if this clock is behind."""
    return max(now, round(moment + TICK, 6))
