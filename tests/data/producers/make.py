"""Captures a blind retry as real packages trace it: `python make.py NAME > NAME.jsonl`.

`send_mail` times out and is called again, reworded. Where the package can ask for approval,
`refund` then waits for it, and runs once. Each model is scripted, and nothing leaves the process.
Run it in a virtualenv with the package and opentelemetry-exporter-otlp-proto-common.
"""

import asyncio
import base64
import contextlib
import json
import os
import sys

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

TO = "kim@example.com"
MAILS = [{"to": TO, "text": text} for text in ("Your parcel left.", "The parcel is on its way.")]
CALLS = [*(("send_mail", mail) for mail in MAILS), ("refund", {"order": "order-7"})]
# These are long, or hold paths of the machine.
LEFT_OUT = (
    "code.",
    "exception.stacktrace",
    "logfire.json_schema",
    "process.",
    "host.",
    "os.",
    "vcs.",
)
exporter, sent = InMemorySpanExporter(), []


def send_mail(to: str, text: str) -> str:
    """Send a mail."""
    sent.append(text)
    if len(sent) == 1:
        raise TimeoutError("timed out")
    return "sent"


def refund(order: str) -> str:
    """Refund an order."""
    return "refunded"


def sdk():
    provider = TracerProvider(resource=Resource({"service.name": "post-room"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider


def one_trace():
    return trace.get_tracer("app").start_as_current_span("job")


def configured_logfire():
    import logfire

    logfire.configure(
        send_to_logfire=False,
        console=False,
        metrics=False,
        service_name="post-room",
        additional_span_processors=[SimpleSpanProcessor(exporter)],
    )
    return logfire


def langfuse():
    from langfuse import Langfuse, observe

    unused = InMemorySpanExporter()
    Langfuse(public_key="pk", secret_key="sk", tracer_provider=sdk(), span_exporter=unused)
    tool = observe(as_type="tool")(send_mail)
    with one_trace():
        for mail in MAILS:
            with contextlib.suppress(TimeoutError):
                tool(**mail)


def logfire_agents():
    import agents
    from openai.types.responses import ResponseFunctionToolCall

    class Scripted(agents.Model):
        turns = iter(enumerate(CALLS))

        async def get_response(self, *_, **__):
            output = [
                ResponseFunctionToolCall(
                    type="function_call", call_id=f"c{n}", name=name, arguments=json.dumps(given)
                )
                for n, (name, given) in filter(None, [next(self.turns, None)])
            ]
            return agents.ModelResponse(output, agents.Usage(), None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    agents.set_trace_processors([])
    configured_logfire().instrument_openai_agents()
    tools = [agents.function_tool(send_mail), agents.function_tool(refund, needs_approval=True)]
    agent = agents.Agent("clerk", model=Scripted(), tools=tools)

    async def main():
        result = await agents.Runner.run(agent, "Go.")
        (state := result.to_state()).approve(result.interruptions[0])
        with contextlib.suppress(agents.MaxTurnsExceeded):
            await agents.Runner.run(agent, state)

    with one_trace():
        asyncio.run(main())


def logfire_mcp():
    """With mcp 1.x. Logfire leaves later versions to trace themselves."""
    from mcp.server.fastmcp import FastMCP
    from mcp.shared.memory import create_connected_server_and_client_session as connected

    configured_logfire().instrument_mcp()
    (server := FastMCP(log_level="CRITICAL")).tool()(send_mail)

    async def main():
        async with connected(server._mcp_server) as session:
            for mail in MAILS:
                await session.call_tool("send_mail", mail)

    with one_trace():
        asyncio.run(main())


def strands():
    from strands import Agent, ToolContext, tool
    from strands.models import Model

    class Scripted(Model):
        turns = iter(enumerate(CALLS))
        update_config = get_config = structured_output = lambda *_, **__: {}

        async def stream(self, *_, **__):
            yield {"messageStart": {"role": "assistant"}}
            if turn := next(self.turns, None):
                n, (name, given) = turn
                start = {"toolUse": {"name": name, "toolUseId": f"c{n}"}}
                yield {"contentBlockStart": {"start": start}}
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(given)}}}}
                yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "tool_use" if turn else "end_turn"}}

    @tool(name="refund", context=True)
    def asking(order: str, tool_context: ToolContext) -> str:
        """Refund an order."""
        tool_context.interrupt("approval")
        return refund(order)

    sdk()
    agent = Agent(model=Scripted(), tools=[tool(send_mail), asking], callback_handler=None)
    with one_trace():
        (asked,) = agent("Go.").interrupts
        agent([{"interruptResponse": {"interruptId": asked.id, "response": "yes"}}])


def strands_latest():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    strands()


def pydantic_ai(**settings):
    import pydantic_ai as ai
    from pydantic_ai.models.function import FunctionModel

    turns = iter([("send_mail", {"to": TO}), *CALLS, ("final_result", {"summary": "Done."})])
    model = FunctionModel(lambda *_: ai.ModelResponse([ai.ToolCallPart(*next(turns))]))

    def finish(summary: str) -> str:
        return summary

    sdk()
    ai.Agent.instrument_all(ai.InstrumentationSettings(**settings))
    agent = ai.Agent(model, output_type=[finish, ai.DeferredToolRequests], retries=3)

    @agent.tool_plain(name="send_mail")
    def retried(to: str, text: str) -> str:
        try:
            return send_mail(to, text)
        except TimeoutError as error:
            raise ai.ModelRetry("timed out") from error

    @agent.tool(name="refund")
    def asking(context: ai.RunContext, order: str) -> str:
        if not context.tool_call_approved:
            raise ai.ApprovalRequired
        return refund(order)

    with one_trace():
        first = agent.run_sync("Go.")
        approved = ai.DeferredToolResults(approvals={first.output.approvals[0].tool_call_id: True})
        agent.run_sync(message_history=first.all_messages(), deferred_tool_results=approved)


def pydantic_ai_2():
    pydantic_ai(version=2)


def adk():
    from google.adk.agents import Agent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import FunctionTool
    from google.genai.types import Content, FunctionResponse, Part

    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    turns = iter(CALLS)

    class Scripted(BaseLlm):
        async def generate_content_async(self, *_, **__):
            turn = next(turns, None)
            part = Part.from_function_call(name=turn[0], args=turn[1]) if turn else Part(text="Ok.")
            yield LlmResponse(content=Content(role="model", parts=[part]))

    sdk()
    agent = Agent(
        name="clerk",
        model=Scripted(model="scripted"),
        tools=[send_mail, FunctionTool(refund, require_confirmation=True)],
        on_tool_error_callback=lambda error, **_: {"error": str(error)},
    )
    runner = InMemoryRunner(agent)

    async def main():
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")

        async def say(part):
            message = Content(role="user", parts=[part])
            events = runner.run_async(user_id="u", session_id=session.id, new_message=message)
            return [call async for event in events for call in event.get_function_calls()]

        asked = (await say(Part(text="Go.")))[-1]
        answer = FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": True})
        await say(Part(function_response=answer))

    with one_trace():
        asyncio.run(main())


def adk_1():
    os.environ["ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN"] = "1"
    adk()


def as_otlp_json(node):
    for key in node.keys() & {"traceId", "spanId", "parentSpanId"}:
        node[key] = base64.b64decode(node[key]).hex()
    if "attributes" in node:
        node["attributes"] = [a for a in node["attributes"] if not a["key"].startswith(LEFT_OUT)]
    return node


def is_about_a_tool(span):
    return any(word in f"{span.name} {span.attributes.get('name')}" for word in TOOL_WORDS)


TOOL_WORDS = "send_mail", "refund", "final_result", "running ", "tools/call"

if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        globals()[sys.argv[1].replace("-", "_")]()
    request = encode_spans(list(filter(is_about_a_tool, exporter.get_finished_spans())))
    text = json.dumps(MessageToDict(request, use_integers_for_enums=True))
    print(json.dumps(json.loads(text, object_hook=as_otlp_json), separators=(",", ":")))
