import asyncio

import pytest

from otel_effects import Probe, current_operation, effect, run
from otel_effects.testing import Sandbox
from tests.support.world import refused


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox, run("r"):
        yield sandbox


def verdicts(sandbox):
    return [operation["verdict"] for operation in sandbox.operations()]


@pytest.mark.parametrize(
    ("fault", "verdict", "effects"),
    [
        (lambda faults: faults.lose_response(), "verified_applied", 1),
        (lambda faults: faults.drop_request(), "verified_not_applied", 0),
        (lambda faults: faults.commit_late(29), "verified_applied", 1),
    ],
)
def test_each_fault(sandbox, provider, fault, verdict, effects):
    charge = provider.tool()
    fault(sandbox.inject(provider, "write"))
    with pytest.raises(TimeoutError):
        charge("A1")
    sandbox.advance("1m")
    assert (verdicts(sandbox), len(provider.effects)) == ([verdict], effects)


def test_it_shows_up_a_settle_that_is_too_short(sandbox, provider):
    charge = provider.tool(settle=5)
    sandbox.inject(provider, "write").commit_late("1m", ConnectionResetError())
    with pytest.raises(ConnectionResetError):
        charge("A1")
    sandbox.advance(10)
    charge("A1")
    sandbox.advance("1h")
    assert (verdicts(sandbox), len(provider.effects)) == (["duplicate_effect"], 2)


def test_async_tools_and_a_failing_probe():
    sent = []

    class Mail:
        @staticmethod
        async def send():
            sent.append(current_operation().id)

        @classmethod
        async def find(cls, op):
            return [found for found in sent if found == op.id]

    lookup = Probe(lambda op: Mail().find(op), authority="authoritative")

    @effect("one_shot", identity="all", settle=30, probe=lookup)
    async def send():
        await Mail().send()

    with Sandbox() as sandbox, run("r"):
        sandbox.inject(Mail, "send").commit_late(5)
        sandbox.inject(Mail, "find").drop_request()
        with pytest.raises(TimeoutError):
            asyncio.run(send())
        assert refused(asyncio.run, send()).error == "outcome_unknown"
        sandbox.advance(40)
        assert (verdicts(sandbox), len(sent)) == (["verified_applied"], 1)
    assert isinstance(vars(Mail)["find"], classmethod)
