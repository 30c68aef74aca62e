"""A read has a short way, and must come out as it does by the long one."""

import asyncio
from contextlib import nullcontext

import pytest

from otel_effects import current_operation, effect, run


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("within", ["run", "trace", "nothing"])
def test_both_ways_give_the_same_span(world, within, kind):
    def find(filters, cursor=None):
        filters.clear()
        return current_operation().id if asks else None

    async def find_async(filters, cursor=None):
        return find(filters, cursor)

    tool = effect("read", name="find")(find if kind == "sync" else find_async)
    around = {
        "run": run("r"),
        "trace": world.tracing.get_tracer("app").start_as_current_span("agent"),
        "nothing": nullcontext(),
    }
    with around[within]:
        for asks in (False, True):  # noqa: B007
            seen = tool({"open": True}, cursor="c2")
            seen = seen if kind == "sync" else asyncio.run(seen)
    short, long = world.spans("attempt")
    assert long.attributes["effect.operation.id"] == seen
    assert len(short.attributes["effect.operation.id"]) == len(seen)
    ids = {"effect.operation.id": None, "effect.evidence.id": None}
    assert dict(short.attributes) | ids == dict(long.attributes) | ids
    assert (short.name, short.parent, short.status.is_ok) == (long.name, long.parent, True)
    assert world.records() == []


def test_a_failure_and_a_write_inside_it(world, provider):
    charge = provider.tool()

    @effect("read")
    def lookup():
        charge("A1")
        raise TimeoutError

    with pytest.raises(TimeoutError):
        lookup()
    write, read = world.spans("attempt")
    assert (read.attributes["effect.transport"], write.parent) == ("no_response", read.context)


def test_a_task_that_outlives_it_is_a_call_of_its_own(world):
    @effect("read")
    async def lookup(again):
        return again and asyncio.create_task(lookup(False))

    async def main():
        await (await lookup(True))

    asyncio.run(main())
    assert len(world.spans("attempt")) == 2
