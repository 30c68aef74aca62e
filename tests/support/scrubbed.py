"""Operations whose run ids, refs and keys all hold words that Logfire scrubs."""

import contextlib

from otel_effects import Match, Probe, report, run
from tests.support import otlp
from tests.support.cli import cli
from tests.support.provider import Provider

# The fault that the call meets, what the probe finds, what webhooks report, and the verdict.
STORIES = {
    "found": ("lose", [Match("auth_1")], [], "verified_applied"),
    "absent": ("drop", [], [], "verified_not_applied"),
    "discarded": ("discard", [], [], "false_success"),
    "two_found": ("lose", [Match("auth_1"), Match("auth_2")], [], "duplicate_effect"),
    "two_reported": ("lose", None, [("auth_1", "done"), ("auth_2", "done")], "duplicate_effect"),
    "found_and_reported": ("lose", [Match("auth_1")], [("auth_1", "done")], "verified_applied"),
    "pending": ("lose", [Match("auth_1", status="pending")], [], "indeterminate"),
    "failed_later": ("lose", None, [("auth_1", "done"), ("auth_1", "failed")], "indeterminate"),
    "another_failed": ("lose", [Match("auth_1")], [("auth_2", "failed")], "verified_applied"),
}
EXPECTED = {f"open_session_{name}": story[-1] for name, story in STORIES.items()}


def play(world):
    for name, (fault, found, reports, _) in STORIES.items():
        provider = Provider()
        provider.fail(fault)
        probe = None if found is None else Probe(lambda op, f=found: f, authority="authoritative")
        with run(f"session-{name}"), contextlib.suppress(TimeoutError):
            provider.tool(name=f"open_session_{name}", probe=probe)("A1")
        world.wait(100)
        for ref, status in reports:
            report(provider.requests[0]["operation"], ref, status=status)
            world.wait(1)


def as_otlp(span, change=dict):
    times = {"startTimeUnixNano": str(span.start_time), "endTimeUnixNano": str(span.end_time)}
    return otlp.span(change(span.attributes), name=span.name) | times


def analysed(folder, spans):
    (path := folder / "traces.jsonl").write_bytes(otlp.lines(otlp.request(*spans)))
    return [found for found in cli("analyze", "--json", path).objects if "verdict" in found]


def verdicts(operations):
    return {operation["tool"]: operation["verdict"] for operation in operations}
