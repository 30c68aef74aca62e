"""One story as each producer traces it: `send_mail` times out, and is called again, reworded."""

import itertools
import json

from tests.support import otlp
from tests.support.launcher import ROOT

CONFIG = """
tools:
  send_mail: {class: one_shot, identity: [to]}
  refund: {class: one_shot}
"""
MAILS = [{"to": "kim@example.com", "text": text} for text in ("The parcel left.", "parcel sent")]
PRIVATE = "kim@example.com", "parcel", "order-7", "timed out", "refunded"
GENAI = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "send_mail"}
_SPRING = "spring.ai.tool.definition.name"
_ADK = {"gcp.vertex.agent.tool_call_args": "{}"}
_ADK_RESULT = "gcp.vertex.agent.tool_response"
_LACKING = "Invoking `send_mail()` failed as the following mandatory input parameters are not"
# Calls whose tool never ran, as only private text shows, each with its transport.
NEVER_RAN = [
    (GENAI | _ADK | {_ADK_RESULT: '{"error": "This tool call is rejected."}'}, "paused"),
    (GENAI | _ADK | {_ADK_RESULT: json.dumps({"error": _LACKING})}, "blocked"),
    (
        {
            "langfuse.observation.type": "tool",
            "langfuse.observation.status_message": "(Interrupt(value='order-7', id='1'),)",
        },
        "paused",
    ),
]
_traces = itertools.count(100)


def _smolagents(mail, positional):
    given = {"args": [mail], "kwargs": {}} if positional else {"args": [], "kwargs": mail}
    text = json.dumps(given | {"sanitize_inputs_outputs": False})
    return {"openinference.span.kind": "TOOL", "tool.name": "send_mail", "input.value": text}


# For the producers that have no capture: the scope, and a span's attributes for some arguments.
WRITTEN = {
    "smolagents": ("openinference", lambda mail: _smolagents(mail, False)),
    "smolagents-dict": ("openinference", lambda mail: _smolagents(mail, True)),
    "smolagents-code": (
        "openinference",
        lambda mail: {
            **_smolagents(mail, False),
            "input.value": json.dumps(
                {"args": [*mail.values()], "kwargs": {}, "sanitize_inputs_outputs": False}
            ),
            "tool.parameters": json.dumps({name: {"type": "string"} for name in mail}),
        },
    ),
    "early-strands": (
        "strands",
        lambda mail: {
            **GENAI,
            "gen_ai.event.end_time": "2026-01-01T10:00:00+00:00",
            "tool.status": "success",
            "gen_ai.tool.call.arguments": json.dumps(mail),
        },
    ),
    "vercel-input": (
        "ai",
        lambda mail: {
            "ai.operationId": "ai.toolCall",
            "ai.toolCall.name": "send_mail",
            "ai.toolCall.input": json.dumps(mail),
        },
    ),
    "spring-1": (
        "spring",
        lambda mail: {
            "gen_ai.operation.name": "framework",
            "spring.ai.kind": "tool_call",
            _SPRING: "send_mail",
            "spring.ai.tool.call.arguments": json.dumps(mail),
        },
    ),
    "spring-2": (
        "spring",
        lambda mail: {
            "gen_ai.operation.name": "execute_tool",
            _SPRING: "send_mail",
            "spring.ai.tool.call.arguments": json.dumps(mail),
        },
    ),
    "langsmith": (
        "langsmith",
        lambda mail: GENAI | {"langsmith.span.kind": "tool", "gen_ai.prompt": json.dumps(mail)},
    ),
    "langsmith-text": (
        "langsmith",
        lambda mail: (
            GENAI
            | {"langsmith.span.kind": "tool", "gen_ai.prompt": json.dumps({"input": repr(mail)})}
        ),
    ),
    "agent-framework": (
        "agent_framework",
        lambda mail: (
            GENAI
            | {"gen_ai.tool.call.id": "unknown", "gen_ai.tool.call.arguments": json.dumps(mail)}
        ),
    ),
    "logfire-scrubbed-name": (
        "logfire.openai_agents",
        lambda mail: {
            "logfire.msg_template": "Function: {name}",
            "logfire.msg": "Function: send_mail failed: timed out",
            "name": "[Scrubbed due to 'mail']",
            "input": json.dumps(mail),
        },
    ),
}


def written(name, mails=MAILS):
    scope, attributes = WRITTEN[name]
    trace = next(_traces)
    spans = [
        otlp.span(attributes(mail), 10 * n, trace=trace, failed=not n)
        for n, mail in enumerate(mails)
    ]
    return otlp.request(*spans, service="post-room", scope=scope)


def _captured(path):
    """Moved to the tests' fixed time, because the processor refuses spans from far off."""
    request = json.loads(path.read_text())
    scopes = [scope for part in request["resourceSpans"] for scope in part["scopeSpans"]]
    spans = [span for scope in scopes for span in scope["spans"]]
    shift = otlp.LAST_YEAR * 10**9 - min(int(span["startTimeUnixNano"]) for span in spans)
    for span, key in itertools.product(spans, ("startTimeUnixNano", "endTimeUnixNano")):
        span[key] = str(int(span[key]) + shift)
    return request


_CAPTURES = sorted((ROOT / "tests" / "data" / "producers").glob("*.jsonl"))
STORIES = {path.stem: _captured(path) for path in _CAPTURES} | {n: written(n) for n in WRITTEN}
