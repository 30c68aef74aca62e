"""How long the event loop stands still under 200 concurrent enforced calls."""

import asyncio
import itertools
import os
import sqlite3
import time

from benchmarks.bench.timing import Row, interleave
from otel_effects import effect

CALLS = 200
HELD = 0.5  # For so long another process keeps the ledger locked.
_numbers = itertools.count()


async def body(order: int) -> None:
    await asyncio.sleep(0.01)


async def longest_stall(tool, locked_ledger=None):
    """The longest that a 1 ms timer was late."""
    if locked_ledger:
        holder = sqlite3.connect(locked_ledger, isolation_level=None, timeout=30)
        holder.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(HELD, holder.close)
    calls = asyncio.gather(*(tool(next(_numbers)) for _ in range(CALLS)))
    longest = 0.0
    while not calls.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start - 0.001)
    await calls
    return longest


def measure(folder):
    os.environ["OTEL_EFFECTS_STORE"] = f"sqlite:///{(ledger := folder / 'ledger.db')}"
    tool = effect("one_shot", identity=["order"])(body)
    found = interleave(
        {
            "free": lambda: asyncio.run(longest_stall(tool)),
            "locked": lambda: asyncio.run(longest_stall(tool, ledger)),
            "unguarded": lambda: asyncio.run(longest_stall(body)),
        },
        rounds=9,
    )
    work = f"Longest stall of the loop, {CALLS} enforced calls at once"
    yield Row(work, found["free"], "The same, unguarded", found["unguarded"])
    work = f"The same, with the ledger locked for {HELD * 1000:.0f} ms"
    yield Row(work, found["locked"], "With it free", found["free"], at_most=1.5)
