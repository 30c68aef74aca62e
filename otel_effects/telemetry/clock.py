"""Time, as something that a test can replace."""

import time
from collections.abc import Callable

Clock = Callable[[], float]

TICK = 1e-6


def system_clock() -> float:
    """Seconds since the epoch, in whole microseconds: all that survives the trip to a span."""
    return time.time_ns() // 1000 / 10**6
