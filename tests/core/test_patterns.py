import itertools
import math
import random
from contextlib import closing

import pytest

from otel_effects.analysis.spool import Spool
from otel_effects.core.error_types import denial
from otel_effects.core.evidence import (
    Attempt,
    Authority,
    ProbeResult,
    Resolution,
    ResolutionKind,
    SpanId,
    Terms,
    ToolClass,
    Transport,
)
from otel_effects.core.patterns.calls import Call, resolution_times
from otel_effects.core.patterns.rules import Sensitivity, Thresholds, scan

_numbers = itertools.count()


def find_patterns(calls, sensitivity):
    with closing(Spool()) as spool:
        for one in calls:
            spool.add_activity(one)
        return [found for stream in spool.streams() for found in scan(stream, sensitivity)]


def call(start, transport="ok", request="a", *, cls="read", took=0.5, trace="t", **more):
    own = {"operation_id": f"op{next(_numbers)}", "service": "shop", "tool": "get", "run_id": "r"}
    return Call(
        evidence_id="e",
        tool_class=ToolClass(cls),
        span=SpanId(trace, "s"),
        start=start,
        end=start + took,
        transport=Transport(transport),
        request_hash=None if request is None else str(request),
        **own | more,
    )


def refusal(start, code, request="a", **more):
    return call(start, "blocked", request, refusal=code, **{"retryable": False, "took": 0} | more)


def limited(start, wait, request="a", **more):
    return refusal(start, "rate_limited", request, retry_after=wait, retryable=True, **more)


def write(start, transport, request, **more):
    return call(start, transport, request, **{"cls": "one_shot"} | more)


def pages(start, count, **more):
    return [call(start + n, "ok", f"{start}.{n}", paged=n > 0, **more) for n in range(count)]


def as_principal(calls):
    """Each in a trace of its own, as a server sees them."""
    spans = (SpanId(f"t{n}", "s") for n in itertools.count())
    return [c._replace(run_id=None, principal="bot", span=next(spans)) for c in calls]


def signs(calls, **thresholds):
    found = find_patterns(calls, Sensitivity(Thresholds(**thresholds)))
    return [(finding.sign, finding.calls) for finding in found]


HEALTHY = {
    "90 different successes": [call(20 * n, "ok", n, retryable=False) for n in range(90)],
    "90 different successes, fast": [call(n, "ok", n) for n in range(90)],
    "a day of steady lookups": [call(20 * n, "ok", n) for n in range(4000)],
    "polling": [call(n) for n in range(500)],
    "polling at uneven, long pauses": [call(5 * n + n % 3) for n in range(50)],
    "polling that backs off": [call(sum(range(n)) / 4, took=0) for n in range(50)][4:],
    "one request between others": [call(n, "ok", n % 2 or n, took=1) for n in range(90)],
    "one request in parallel": [call(n / 100, took=5) for n in range(50)],
    "one request for many people": as_principal(call(n, took=1) for n in range(50)),
    "successes with unknown arguments": [call(n, "ok", None, took=1) for n in range(50)],
    "nine equal successes": [call(n, took=1) for n in range(9)],
    "polling with a cursor": [call(10 * n, paged=True) for n in range(500)],
    "polling that fails now and then": [call(n, "ok" if n % 4 else "error") for n in range(500)],
    "waiting as told": [limited(30 * n, 30) for n in range(50)],
    "waiting for a provider": [
        call(31 * n, "error", refusal="rate_limited", retry_after=30, retryable=False)
        for n in range(50)
    ],
    "waiting for a probe": [refusal(9 * n, "outcome_unknown", retry_after=9) for n in range(20)],
    "another request during one's wait": [refusal(0, "in_flight", retry_after=5), call(2, "ok", 2)],
    "another principal during a wait": [limited(0, 60, principal="a"), call(2, principal="b")],
    "one turn's calls meet a limit": [limited(n / 1000, 60, n) for n in range(5)],
    "a success and a refusal at one instant": [limited(0, 60), call(0, took=0)],
    "a list of three pages": pages(0, 3),
    "many lists of three pages": [c for n in range(30) for c in pages(10 * n, 3)],
    "a few retries": [*(call(n, "error", retryable=False) for n in range(5)), call(5)],
    "a burst of parallel failures": [call(n / 100, "error", n, took=5) for n in range(50)],
    "failures hours apart": [call(7200 * n, "error") for n in range(50)],
    "one repeat of a refused call": [refusal(n, "already_applied") for n in range(2)],
    "a few invalid calls": [refusal(n, "invalid_arguments") for n in range(4)],
    "a batch of writes": [write(n, "ok", n) for n in range(500)],
    "writes in parallel": [write(0, "no_response", 1, took=30), write(1, "ok", 2)],
    "a corrected write": [write(0, "rejected", 1), write(1, "ok", 2)],
    "a write after a probe": [write(0, "error", 1, resolved_at=4), write(5, "ok", 2)],
    "a write after a resend": [write(0, "error", 1), write(1, "ok", 1), write(2, "ok", 2)],
    "a superseding upsert": [write(0, "error", 1, cls="upsert"), write(1, "ok", 2, cls="upsert")],
    "an undeclared error": [call(0, "error", 1, cls="unknown"), call(1, "ok", 2, cls="unknown")],
    "unknown arguments": [write(0, "no_response", None), write(1, "ok", None)],
    "a read that timed out": [call(0, "no_response", 1), call(1, "ok", 2)],
    "pauses and heartbeats": [call(n, ("paused", "pending")[n % 2]) for n in range(50)],
    "a busy principal": as_principal(call(n / 2, "ok", n) for n in range(500)),
    "a principal's other task": as_principal([write(0, "no_response", 1), write(1, "ok", 2)]),
    "many runs that each fail once": [call(n, "error", run_id=f"r{n}") for n in range(50)],
}

SUSPECT = {
    "a loop with no pause": ([call(n, took=0.99) for n in range(45)], "repeated_successes", 45),
    "a loop at a model's uneven pace": (
        [call(1.5 * n + n % 3 / 4) for n in range(12)],
        "repeated_successes",
        12,
    ),
    "a denied call": ([refusal(0, "scope_denied")], "scope_denied", 1),
    "a retired verb": ([refusal(0, "verb_retired")], "verb_retired", 1),
    "a 403": ([call(0, "error", refusal="scope_denied")], "provider_denied", 1),
    "a slow storm": ([call(20 * n, "error") for n in range(90)], "repeated_failures", 90),
    "a reworded storm": ([call(n, "error", n) for n in range(10)], "repeated_failures", 10),
    "a storm among successes": (
        [call(n, *(("error", "a") if n % 2 else ("ok", n))) for n in range(20)],
        "repeated_failures",
        10,
    ),
    "a storm in two layers": (
        [call(n + skew, "error", took=0.5 - 2 * skew) for n in range(12) for skew in (0, 0.1)],
        "repeated_failures",
        12,
    ),
    "a principal's storm": (
        as_principal(call(n, "error") for n in range(10)),
        "repeated_failures",
        10,
    ),
    "an early retry": (
        [call(0, "error", refusal="rate_limited", retry_after=3600), limited(0.5, 3600)],
        "before_retry_after",
        1,
    ),
    "an early call for another id": ([limited(0, 60), call(5, "ok", 2)], "before_retry_after", 1),
    "repeats of a refused call": (
        [refusal(n, "already_applied") for n in range(3)],
        "not_retryable",
        2,
    ),
    "an endless cursor": (pages(0, 11), "many_pages", 10),
    "a stuck cursor": ([call(n, paged=True) for n in range(10)], "many_pages", 10),
    "a spent budget": ([refusal(0, "budget_exhausted")], "budget_exhausted", 1),
    "a walk over ids": ([call(n, "ok", n) for n in range(120)], "many_requests", 120),
    "a reworded write": ([write(0, "no_response", 1), write(1, "ok", 2)], "sent_anyway", 1),
    "a write before the probe": (
        [write(0, "error", 1, resolved_at=9), write(5, "ok", 2)],
        "sent_anyway",
        1,
    ),
    "a reworded write that is stopped": (
        [write(0, "no_response", 1), refusal(1, "request_changed", 2, cls="one_shot")],
        "tried_anyway",
        1,
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_ordinary_behaviour_is_no_finding(name):
    assert signs(HEALTHY[name]) == []


@pytest.mark.parametrize("name", SUSPECT)
def test_each_sign_gives_one_finding(name):
    calls, sign, count = SUSPECT[name]
    assert signs(calls) == [(sign, count)]


def test_order_and_repeats_do_not_matter():
    calls = [
        c._replace(tool=name) for name, (some, *_) in SUSPECT.items() for c in some
    ]  # fmt: skip
    expected = find_patterns(calls, Sensitivity())
    assert len(expected) == len(SUSPECT)
    copies = [c._replace(reconstructed=True, retry_after=None, paged=False) for c in calls]
    for seed in range(5):
        mixed = [*calls, *calls, *copies]
        random.Random(seed).shuffle(mixed)
        assert find_patterns(mixed, Sensitivity()) == expected


def test_a_client_and_its_server_give_one_finding():
    server = [call(n, "error", service="server") for n in range(10)]
    client = [c._replace(service="client", start=c.start - 0.1, end=c.end + 0.1) for c in server]
    assert signs(server + client) == [("repeated_failures", 10)]


def test_a_trace_id_that_stands_in_for_a_run_gives_way_to_the_principal():
    calls = [call(n, "error", trace=f"t{n}", run_id=f"t{n}", principal="bot") for n in range(10)]
    (finding,) = find_patterns(calls, Sensitivity())
    assert (finding.latest.group, finding.run_id) == (("principal", "bot"), None)


def test_thresholds_move_and_switch_off():
    failures = [call(n, "error") for n in range(20)]
    assert signs(failures[:3], failures=3) == [("repeated_failures", 3)]
    assert signs(failures, failures=math.inf) == []
    assert find_patterns(failures, Sensitivity(tools={"get": Thresholds(failures=21)})) == []


def test_an_outcome_is_learnt_only_from_evidence_that_proves_it():
    attempt = Attempt(
        id="a", start=0, end=1, transport=Transport.ERROR, request_hash="h", terms=Terms(settle=30)
    )

    def probe(at, matches, authority=Authority.AUTHORITATIVE):
        return ProbeResult(id=f"p{at}", start=at, end=at, authority=authority, matches=matches)

    idle = [attempt, probe(5, 0), probe(40, None), probe(50, 1, Authority.HEURISTIC)]
    ruling = Resolution(id="r", start=90, end=90, ruling=ResolutionKind.NOT_APPLIED)
    assert resolution_times(idle) == {}
    assert resolution_times([*idle, probe(7, 1)]) == {"a": 7}
    assert resolution_times([*idle, ruling]) == {"a": 90}
    assert resolution_times([*idle, probe(60, 0), ruling]) == {"a": 60}


@pytest.mark.parametrize(
    ("sign", "code"),
    [
        (403, "scope_denied"),
        ("401", "scope_denied"),
        ("openai.PermissionDeniedError", "scope_denied"),
        ("anthropic.RateLimitError", "rate_limited"),
        ("TOO_MANY_REQUESTS", "rate_limited"),
        ("PermissionError", None),
        ("ratelimit.ConfigError", None),
        (4030, None),
    ],
)
def test_a_providers_denial_is_recognised_by_status_or_name(sign, code):
    assert denial([None, sign]) == code


def test_a_rate_limit_that_comes_as_403_is_no_denial():
    assert denial([403, "github.RateLimitExceededException"]) == "rate_limited"
