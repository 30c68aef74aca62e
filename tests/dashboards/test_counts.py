"""The headline panels over made-up series, for what a short live run cannot show."""

import pytest

from tests.support.prometheus import (
    calls,
    check_rules,
    operations,
    panel,
    query_of,
    replica,
    verified,
)

# The time range is minutes 30.5 to 90, so its first scrape is in minute 31.
RANGE = 59 * 60 + 30
COUNTS = {
    "a series from before the range": (replica() | calls("ok", "100x49 103x70"), 3),
    "a series that appears at 1": (replica() | calls("ok", "_x50 1x70"), 1),
    "nothing at all": (replica(), 0),
    "Prometheus began inside the range": (
        replica("_x50 1x70") | calls("ok", "_x50 1000x9 1002x60"),
        2,
    ),
    "the store was down when the range began": (
        replica("1x19 0x19 1x80") | calls("ok", "1000x19 stale _x19 1000x9 1002x70"),
        2,
    ),
    "the store is down when it ends": (replica("1x69 0x50") | calls("ok", "5x49 9x19 stale"), 4),
    "a replica is replaced, and a series appears in between": (
        replica("1x49 stale")
        | replica("_x55 1x65", "b")
        | calls("ok", "100x39 101x9 stale")
        | calls("ok", "_x55 104x65", instance="b")
        | calls("error", "_x55 2x65", instance="b"),
        6,
    ),
    "two replicas, one a scrape behind": (
        replica()
        | replica(instance="b")
        | calls("ok", "10x49 15x70")
        | calls("ok", "10x50 15x69", instance="b"),
        5,
    ),
    "two deployments": (
        replica()
        | replica(job="other")
        | calls("ok", "10x49 15x70")
        | calls("ok", "_x50 2x70", job="other"),
        7,
    ),
    "calls that are no write attempts": (
        replica()
        | calls("rejected", "_x50 1x70")
        | calls("ok", "0+1x120", source="sdk")
        | calls("ok", "0+1x120", class_="read")
        | calls("ok", "0+1x120", class_="unknown")
        | calls("blocked", "0+1x120")
        | calls("paused", "0+1x120")
        | calls("not_sent", "0+1x120"),
        1,
    ),
}


def check(folder, series, title, value):
    query = query_of("activity", title, seconds=RANGE)
    samples = {} if value is None else {"{}": value}
    check_rules(folder, series, answers=[(90, query, samples)], rules=False)


@pytest.mark.parametrize("case", COUNTS)
def test_write_attempts_are_exact_with(tmp_path, case):
    series, expected = COUNTS[case]
    check(tmp_path, series, "Write attempts", expected)


def test_pruning_takes_nothing_from_the_verified_effects(tmp_path):
    series = replica() | verified("500x49 504x70")
    series |= operations("verified_applied", "done", "500x49 504x9 300x60")
    check(tmp_path, series, "Verified effects", 4)


def test_with_nothing_verified_there_is_no_ratio(tmp_path):
    series = replica() | calls("error", "0+1x120") | verified("3x120")
    check(tmp_path, series, "Attempts per verified effect", None)


@pytest.mark.parametrize(("store_up", "expected"), [("1x120", 0), ("1x49 0x70", None)])
def test_nobody_is_needed_only_if_the_store_says_so(tmp_path, store_up, expected):
    check(tmp_path, replica(store_up), "Need a person now", expected)


PROGRESS = calls("ok", "0+1x120") | verified("0+1x120")
STUCK = calls("error", "0+1x120", tool="refund")


@pytest.mark.parametrize(
    ("words", "series"),
    [
        ("No writes", replica() | calls("ok", "9x120") | calls("ok", "0+9x120", class_="read")),
        ("Active, none verified", replica() | calls("no_response", "_x85 1x35")),
        ("Work is getting done", replica() | PROGRESS),
        ("Busy, with no progress", replica() | STUCK),
        ("Progress, but a tool is stuck", replica() | PROGRESS | STUCK),
        ("Processor or store is down", replica("1x87 0x32") | PROGRESS),
        ("Processor or store is down", replica("1x87 stale") | PROGRESS),
    ],
)
def test_the_first_panel_says(tmp_path, words, series):
    title = "The last 15 minutes"
    meanings = panel("activity", title)["fieldConfig"]["defaults"]["mappings"][-1]["options"]
    (value,) = (int(value) for value, result in meanings.items() if result["text"] == words)
    check(tmp_path, series, title, value)
