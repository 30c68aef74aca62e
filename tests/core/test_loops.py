"""What the run's other tools do between the repeats tells a loop from work."""

import math

import pytest

from otel_effects.core.patterns.neighbours import among
from otel_effects.core.patterns.rules import Sensitivity, scan
from tests.core.test_patterns import call

REPEATS = [call(n, took=0.9) for n in range(30)]


def other(after, request, tool="edit"):
    return call(after + 0.92, "ok", request, took=0.01, tool=tool)


def loops(others, whole_after=-math.inf, repeats=REPEATS):
    found = scan(repeats, Sensitivity(), among(lambda: (others, whole_after)))
    return [(finding.calls, finding.started) for finding in found]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], [(30, 0)]),
        ([other(n, n) for n in range(30)], []),
        ([other(n, n) for n in range(0, 30, 5)], []),
        ([other(n, None) for n in range(30)], []),
        ([other(n, "same", f"tool{n}") for n in range(30)], []),
        ([other(n, "same") for n in range(30)], [(30, 0)]),
        ([other(n, n % 2) for n in range(30)], [(30, 0)]),
        ([other(n, n) for n in range(5)], [(25, 5)]),
        ([other(n, n) for n in range(11, 30)], [(12, 0)]),
    ],
    ids=[
        "nothing",
        "a new edit each time",
        "a new edit now and then",
        "unknown arguments",
        "a new tool each time",
        "the same edit",
        "two edits by turns",
        "work, and then a loop",
        "a loop, and then work",
    ],
)
def test_a_new_request_of_another_tool_ends_the_series(others, expected):
    assert loops(others) == expected


def test_no_loop_is_claimed_where_the_other_calls_are_forgotten():
    assert (loops([], whole_after=15), loops([], whole_after=25)) == ([(12, 18)], [])


def test_another_task_of_the_same_principal_does_not_hide_a_loop():
    anonymous = {"run_id": None, "principal": "bot"}
    others = [call(n + 0.6, "ok", n, tool="edit", trace="other", **anonymous) for n in range(30)]
    assert loops(others, repeats=[one._replace(**anonymous) for one in REPEATS]) == [(30, 0)]
