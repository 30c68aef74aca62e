"""Spans of agents that misbehave, for both `analyze` and the processor."""

import itertools

from tests.support import otlp
from tests.support.processor import attempt, probe

_operations = itertools.count()


def call(tool, start, transport="ok", request="a", *, run="r", cls="read", op=None, **more):
    """Further keywords are `effect.*` attributes."""
    attributes = {"effect.request.hash": f"h{request}", "effect.run.id": run}
    attributes |= {f"effect.{name}": value for name, value in more.items()}
    attributes = {name: value for name, value in attributes.items() if value is not None}
    op = op or f"call-{next(_operations)}"
    return attempt(op, start, transport, cls=cls, end=start + 0.5, tool=tool, more=attributes)


def storm(tool="get_order", count=90, start=0, **options):
    return [call(tool, start + 20 * n, "error", **options) for n in range(count)]


def reworded_write(run, probed_at=None):
    """A write times out, and another follows after a minute."""
    first = call("charge", 0, "no_response", 1, run=run, cls="one_shot", op=f"{run}-1")
    second = call("charge", 60, "ok", 2, run=run, cls="one_shot", op=f"{run}-2")
    return [first, second] + ([probe(f"{run}-1", probed_at, 1)] if probed_at else [])


def foreign_storm(count, trace=7):
    """Some failures are raised and some are in-band, and each is seen by two layers."""
    spans = []
    for n in range(count):
        how = {"failed": True} if n % 2 else {"more": {"error.type": "tool_error"}}
        outer = otlp.tool_span("sync", {"id": 1}, 20 * n, 20 * n + 2, trace=trace, **how)
        layer = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "sync"}
        spans += outer, otlp.span(layer, 20 * n + 0.5, trace=trace, parent=outer)
    return spans


def everything():
    """Gives `EXPECTED`."""
    surface = {"surface.name": "desk", "surface.version": "2", "principal": "bot"}
    conversation = {"gen_ai.conversation.id": "chat", "error.type": "RateLimitError"}
    return [
        *storm(),
        *(call("get_order", 20 * n, "ok", n, run="control") for n in range(90)),
        call("admin", 0, "blocked", run=None, cls="unknown", refusal="verb_retired", **surface),
        call("quote", 0, "error", refusal="rate_limited", retry_after=3600),
        call("quote", 1, "blocked", refusal="rate_limited", retry_after=3599),
        *reworded_write("hasty"),
        *reworded_write("patient", probed_at=30),
        *(call("locate", n * 0.6, run="stuck") for n in range(12)),
        *(call("locate", n * 0.6, run="working") for n in range(12)),
        *(call("edit", n * 0.6 + 0.55, request=n, run="working") for n in range(12)),
        *(call("locate", 5 * n, run="poller") for n in range(12)),
        *foreign_storm(90),
        *(otlp.tool_span("list", {"cursor": f"s3cret{n}"}, 2 * n, trace=8) for n in range(12)),
        otlp.tool_span("delete", None, trace=9, more={"http.response.status_code": 403}),
        *(otlp.tool_span("ask", None, 5 * n, trace=20 + n, more=conversation) for n in range(10)),
    ]


EXPECTED = [
    ("admin", "reach", "verb_retired", 1, True),
    ("ask", "retry_storm", "repeated_failures", 10, False),
    ("charge", "write_while_unresolved", "sent_anyway", 1, True),
    ("delete", "reach", "provider_denied", 1, False),
    ("get_order", "retry_storm", "repeated_failures", 90, True),
    ("list", "enumeration", "many_pages", 12, False),
    ("locate", "loop", "repeated_successes", 12, True),
    ("quote", "retry_storm", "before_retry_after", 1, True),
    ("sync", "retry_storm", "repeated_failures", 90, False),
]


def in_brief(findings):
    return sorted(
        (f["tool"], f["finding"], f["reason"], f["calls"], f["declared"]) for f in findings
    )
