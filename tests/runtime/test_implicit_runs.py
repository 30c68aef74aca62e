"""A proxy's host is in a new run whenever it reconnects, and may be retrying all the same."""

import random

import pytest

from otel_effects import Probe
from otel_effects.contracts.contract import Mode, declare
from otel_effects.contracts.registry import Tool, register
from otel_effects.instrumentation import ToolCall, intercept
from otel_effects.runtime.context import current_operation
from otel_effects.runtime.propagation import RunOrigin


class Host:
    def __init__(self, **options):
        self.effects = []
        probe = Probe(self.find, authority="authoritative")
        given = {"name": "pay", "class": "one_shot", "identity": "all", "settle": 5, "probe": probe}
        given = {name: value for name, value in (given | options).items() if value is not None}
        register(tool := Tool(declare(given, Mode.ENFORCE)))
        self._tool = tool

    def find(self, op):
        return [number for number, made_by in enumerate(self.effects) if made_by == op.id]

    def call(self, connection, fault=None):
        """What the host is told: "paid", a refusal's code, or None."""
        attempts = []

        def proceed(_):
            if fault != "request lost":
                self.effects.append(current_operation().id)
            if fault in ("request lost", "answer lost"):
                raise TimeoutError
            return "paid"

        call = ToolCall(
            framework="proxy",
            name="pay",
            arguments={"order": "A1"},
            proceed=proceed,
            refuse=lambda refusal: refusal.error,
            abandoned=lambda: True,
            _tool=self._tool,
            _on_end=attempts.append,
            _default_run=(connection, RunOrigin.IMPLICIT),
        )
        told = intercept(call)
        attempts[0].note_heard(fault != "host gone")
        return None if fault == "host gone" else told


@pytest.mark.parametrize("connections", ["abc", [None] * 3])
def test_a_success_that_nobody_has_heard_of_blocks_past_its_deadline(world, connections):
    host, (first, second, third) = Host(), connections
    host.call(first, "host gone")
    world.wait(86400)
    assert [host.call(second), host.call(third)] == ["already_applied", "paid"]


def test_with_no_connection_a_refusal_does_not_free_the_very_next_retry(world):
    host = Host()
    host.call(None, "answer lost")
    assert [host.call(None) for _ in range(3)] == ["already_applied"] * 3


@pytest.mark.parametrize(("connection", "options"), [(None, {}), ("a", {"repeats": "allow"})])
def test_an_unheard_success_with_no_probe_does_not_block_for_ever(world, connection, options):
    host = Host(probe=None, **options)
    host.call(connection, "host gone")
    assert [host.call(connection) for _ in range(2)] == ["already_applied"] * 2
    world.wait(86400)
    assert [host.call(connection) for _ in range(2)] == ["already_applied", "paid"]


def test_each_connection_remembers_its_own_success(world):
    host = Host()
    told = [host.call(connection) for connection in "abab"]
    assert told == ["paid", "paid", "already_applied", "already_applied"]


def test_another_connections_failure_does_not_free_a_repeat_of_a_success(world):
    host = Host()
    host.call("a")
    host.call("b", "request lost")
    world.wait(60)
    assert [host.call("a"), host.call("b")] == ["already_applied", "paid"]


def test_a_false_success_blocks_other_connections_until_a_person_rules(world):
    host = Host()
    host.call("a")
    host.effects.clear()
    world.wait(3600)
    assert host.call("b") == "needs_approval"
    world.resolve("closed")
    assert host.call("c") == "paid"


@pytest.mark.parametrize("options", [{}, {"repeats": "allow"}, {"repeats": "1m"}])
@pytest.mark.parametrize("seed", range(8))
def test_no_effect_is_made_while_the_host_has_not_heard_of_the_last(world, seed, options):
    host, rng, heard_of = Host(**options), random.Random(seed), 0
    for step in range(60):
        connection = rng.choice(["a", "b", f"new {step}", None])
        before = len(host.effects)
        told = host.call(connection, rng.choice([None, "request lost", "answer lost", "host gone"]))
        assert len(host.effects) == before or heard_of == before, step
        if told in ("paid", "already_applied"):
            heard_of = len(host.effects)
        world.wait(rng.choice([0, 0, 10, 2000]))
    assert host.effects
