import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from otel_effects import Probe, Refused, current_operation, effect, run
from tests.support.world import eventually


def async_tool(provider, **options):
    async def find(op):
        provider.probed_on = asyncio.get_running_loop()
        await asyncio.sleep(0.01)
        return provider.find(op)

    @effect("one_shot", identity=["order"], probe=Probe(find, authority="authoritative"), **options)
    async def charge(order, delay=0):
        await asyncio.sleep(delay)
        return provider.write(current_operation().id, 100)

    return charge


def test_many_tasks_making_one_call_dispatch_it_once(live_world, provider):
    charge = async_tool(provider)

    async def main():
        with run("r") as this_run:
            calls = [charge(order) for order in "AB" * 25]
            results = await asyncio.gather(*calls, return_exceptions=True)
            return results, await this_run.wait_async(30), asyncio.get_running_loop()

    results, health, loop = asyncio.run(main())
    assert sum(isinstance(result, Refused) for result in results) == 48
    assert (len(provider.effects), health) == (2, "healthy")
    assert provider.probed_on is loop


def test_the_guard_runs_an_async_probe_before_it_refuses(world, provider):
    charge = async_tool(provider)
    provider.fail("lose")

    async def main():
        with pytest.raises(TimeoutError):
            await charge("A1")
        with pytest.raises(Refused, match="already_applied"):
            await charge("A1")

    asyncio.run(main())


@pytest.mark.parametrize("loop", ["blocked", "closed"])
def test_an_async_probe_runs_even_if_the_tools_loop_cannot_run_it(live_world, provider, loop):
    charge = async_tool(provider)

    async def main():
        await charge("A1")
        if loop == "blocked":
            assert this_run.wait(30) == "healthy"

    with run("r") as this_run:
        asyncio.run(main())
    assert this_run.wait(30) == "healthy"


def test_cancellation_passes_through_and_leaves_the_outcome_unknown(world):
    async def main():
        entered = asyncio.Event()

        @effect("one_shot", identity="all")
        async def send():
            entered.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(send())
        await entered.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert world.only.history.attempts[0].transport == "no_response"


def test_the_loop_runs_on_while_the_ledger_is_busy_and_a_cancelled_call_was_never_sent(
    live_world, provider, monkeypatch
):
    charge = async_tool(provider, scope="service")
    live_world.records()
    admitting, admit = threading.Event(), live_world.engine.guard.admit
    monkeypatch.setattr(
        live_world.engine.guard, "admit", lambda *a, **k: admitting.set() or admit(*a, **k)
    )

    async def main():
        with closing(sqlite3.connect(live_world.path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            task = asyncio.create_task(charge("A1"))
            await asyncio.to_thread(admitting.wait)
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(main())
    eventually(lambda: [a.reason for a in live_world.assessments()] == ["refused"])
    assert provider.requests == []
    asyncio.run(charge("A1"))
    assert len(provider.effects) == 1


def test_a_thread_that_outlives_its_callers_timeout_is_still_in_flight(live_world):
    entered, release = threading.Event(), threading.Event()

    @effect("one_shot", identity=["to"])
    def send(to, text):
        entered.set()
        release.wait()

    async def main():
        first = asyncio.create_task(asyncio.to_thread(send, "a", "hello"))
        await asyncio.to_thread(entered.wait)
        first.cancel()
        try:
            with pytest.raises(Refused, match="in_flight"):
                await asyncio.to_thread(send, "a", "hello again")
        finally:
            release.set()

    with run("r"):
        asyncio.run(main())
    assert live_world.only.reason == "acknowledged"
