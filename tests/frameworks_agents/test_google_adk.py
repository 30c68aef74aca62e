import asyncio
import json
import sys
from typing import Any

import pytest

pytest.importorskip("google.adk")

from google.adk import Workflow
from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode, ToolThreadPoolConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import BaseTool, FunctionTool, ToolContext
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.genai import types
from mcp import StdioServerParameters

from tests.support import scripted
from tests.support.framework_contract import FrameworkContract, both_kinds
from tests.support.layers_contract import LayersContract
from tests.support.mailroom import ENFORCED, HELLO, RETURNING
from tests.support.probe_contract import nothing
from tests.support.scripted import calling
from tests.support.shown_contract import BY_CONTEXT, Seen, ShownContract

CONFIRM = "adk_request_confirmation"


def text_of(response):
    """ADK puts a result that is no dict under `result`, and an MCP result's text in a block."""
    if "content" in response:
        return response["content"][0]["text"]
    value = response["result"] if response.keys() == {"result"} else response
    return value if isinstance(value, str) else json.dumps(value, default=str)


class Model(BaseLlm):
    script: Any

    async def generate_content_async(self, llm_request, stream=False):
        declared = [
            d for tool in llm_request.config.tools or () for d in tool.function_declarations
        ]
        self.script.seen = {d.name: Seen(d.description, d.parameters_json_schema) for d in declared}
        answer = llm_request.contents[-1].parts[0].function_response
        part = types.Part(text="done")
        if call := self.script.next_call(answer and text_of(answer.response)):
            part = types.Part(function_call=types.FunctionCall(name=call[1], args=call[2]))
        if stream:
            yield LlmResponse(content=types.ModelContent("Let me see"), partial=True)
        yield LlmResponse(content=types.ModelContent([part]))


def agent_with(tools, script):
    """With no callback, a tool's exception would end the run."""
    return LlmAgent(
        name="clerk",
        model=Model(model="scripted", script=script),
        tools=list(tools),
        on_tool_error_callback=lambda error, **_: {"error": repr(error)},
    )


async def session_of(agent, state=None):
    runner = InMemoryRunner(agent=agent, app_name="shop")
    await runner.session_service.create_session(
        app_name="shop", user_id="ann", session_id="chat-1", state=state
    )

    async def say(part, config=None):
        message, session = types.UserContent([part]), {"user_id": "ann", "session_id": "chat-1"}
        return [
            e async for e in runner.run_async(**session, new_message=message, run_config=config)
        ]

    return say


def talk(tools, script, then=nothing, config=None, state=None):
    async def main():
        say = await session_of(agent_with(tools, script), state)
        await say("go", config)
        await asyncio.to_thread(then)
        for tool in tools:
            if isinstance(tool, McpToolset):
                await tool.close()

    asyncio.run(main())


class Adk:
    talk, tool = staticmethod(talk), FunctionTool

    def agent(self, made):
        return agent_with([made], None)


class TestAgent(Adk, scripted.OneTool, FrameworkContract):
    pass


class TestAgentAlone(Adk, scripted.AgentContract, scripted.ContextContract, scripted.McpContract):
    span_scope = "gcp.vertex.agent"

    def with_context(self, mail):
        def send_email(to: str, body: str, tool_context: ToolContext) -> str:
            """Send an email."""
            return mail.send_email(to, body)

        return send_email

    def talk_to_server(self, command, prefix, script):
        server = StdioConnectionParams(server_params=StdioServerParameters(**command), timeout=60)
        options = {"tool_name_prefix": prefix, "errlog": sys.__stderr__}
        talk([McpToolset(connection_params=server, **options)], script)


class TestLayers(Adk, scripted.OneTool, LayersContract):
    pass


class TestProbes(Adk, scripted.ApprovingProbeContract):
    def needing_approval(self, function):
        return FunctionTool(function, require_confirmation=True)


class TestShown(scripted.Showing, ShownContract):
    config = BY_CONTEXT

    def ask(self, tools, script, who):
        talk(tools, script, state={"who": who})


@both_kinds
@pytest.mark.parametrize(
    "options",
    [{"streaming_mode": StreamingMode.SSE}, {"tool_thread_pool_config": ToolThreadPoolConfig()}],
    ids=["streaming", "thread pool"],
)
def test_a_lost_response_makes_one_effect(instrument, mail, kind, options):
    instrument(RETURNING)
    mail.faults.append(TimeoutError())
    script = calling("send_email", HELLO, HELLO)
    talk([mail.tool(kind)], script, config=RunConfig(**options))
    first, second = script.reads
    assert (first.refusal["error"], second.text) == ("outcome_unknown", "sent as m0")
    assert len(mail.sent) == 1


def own_class(mail):
    class Sender(BaseTool):
        def _get_declaration(self):
            return types.FunctionDeclaration(name=self.name, description=self.description)

        async def run_async(self, *, args, tool_context):
            return mail.send_email(**args)

    return Sender(name="send_email", description="Send an email.")


def subclass(mail):
    class Logged(FunctionTool):
        async def run_async(self, *, args, tool_context):
            return await super().run_async(args=args, tool_context=tool_context)

    return Logged(mail.tool("sync"))


@pytest.mark.parametrize("make", [own_class, subclass])
def test_a_tool_of_another_class_is_one_operation(instrument, mail, make):
    world = instrument(ENFORCED)
    mail.faults.append(TimeoutError())
    talk([make(mail)], script := calling("send_email", HELLO, HELLO))
    assert [read.refusal["error"] for read in script.reads] == ["outcome_unknown"] * 2
    assert (len(mail.sent), len(world.only.history.attempts)) == (1, 1)


def test_a_tool_may_call_its_base_class_by_position(instrument, mail):
    class Sender(BaseTool):
        def _get_declaration(self):
            return types.FunctionDeclaration(name=self.name, description=self.description)

        async def run_async(self, args, tool_context):
            return mail.send_email(**args)

    class Logged(Sender):
        async def run_async(self, args, tool_context):
            return await super().run_async(args, tool_context)

    instrument(ENFORCED)
    for kind in (Sender, Logged):
        script = calling("send_email", {"to": kind.__name__})
        talk([kind(name="send_email", description="Send an email.")], script)
        assert script.reads[0].text == "sent"


def test_a_workflows_tool_node_is_guarded(instrument, mail):
    instrument(ENFORCED)

    def compose():
        return HELLO

    async def main():
        edges = [("START", compose, FunctionTool(mail.tool("sync")))]
        say = await session_of(Workflow(name="flow", edges=edges))
        return [(await say("go"))[-1].output for _ in range(2)]

    first, second = asyncio.run(main())
    assert (first, second["error"], len(mail.sent)) == ("sent", "already_applied", 1)


@pytest.mark.parametrize("asker", ["framework", "tool"])
def test_an_approval_is_neither_a_success_nor_a_retry(instrument, mail, asker):
    def send_email(to: str, body: str, tool_context: ToolContext) -> str:
        """Send an email."""
        if not (tool_context.tool_confirmation or mail.sent):
            tool_context.request_confirmation(hint="May I?")
            tool_context.actions.skip_summarization = True
            return "asked"
        return mail.send_email(to, body)

    world, script = instrument(ENFORCED), calling("send_email", HELLO, HELLO)
    tool = FunctionTool(
        send_email, require_confirmation=lambda **_: asker == "framework" and not mail.sent
    )

    async def main():
        say = await session_of(agent_with([tool], script))
        calls = [call for event in await say("go") for call in event.get_function_calls()]
        (asked,) = [call for call in calls if call.name == CONFIRM]
        assert not mail.sent
        answer = types.FunctionResponse(id=asked.id, name=CONFIRM, response={"confirmed": True})
        await say(types.Part(function_response=answer))

    asyncio.run(main())
    scripted.check_a_pause_was_no_attempt(world, mail, script)


def test_a_new_turn_may_write_again(instrument, mail):
    instrument(ENFORCED + "    repeats: next_turn\n")
    agent = agent_with([mail.tool("sync")], None)

    async def main():
        say = await session_of(agent)
        for text in ("send it", "once more"):
            agent.model.script = calling("send_email", HELLO, HELLO)
            await say(text)

    asyncio.run(main())
    assert len(mail.sent) == 2


def test_a_tool_that_has_been_called_is_described_as_before(instrument, mail):
    tool = FunctionTool(mail.tool("async"))
    before = tool._get_declaration()
    instrument()
    talk([tool], calling("send_email", HELLO))
    assert tool._get_declaration() == before
