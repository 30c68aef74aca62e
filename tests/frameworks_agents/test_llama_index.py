import asyncio
import json

import pytest

pytest.importorskip("llama_index.core")

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.tools.calling import call_tool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent

from otel_effects import run
from tests.support import scripted
from tests.support.framework_contract import FrameworkContract, Read
from tests.support.layers_contract import LayersContract
from tests.support.mailroom import ENFORCED, HELLO, RETURNING
from tests.support.probe_contract import nothing
from tests.support.scripted import calling
from tests.support.shown_contract import BY_CONTEXT, RATE, TOOLS, Seen, ShownContract

# LlamaIndex's workflows read every attribute of an agent, the deprecated ones too.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning")


def model(script):
    def respond(messages, tools=(), **_):
        described = [tool.metadata.to_openai_tool()["function"] for tool in tools]
        script.seen = {d["name"]: Seen(d["description"], d["parameters"]) for d in described}
        call = script.next_call(messages[-1].content if messages[-1].role == "tool" else None)
        if call is None:
            return ChatMessage(role="assistant", content="done")
        block = ToolCallBlock(tool_call_id=call[0], tool_name=call[1], tool_kwargs=call[2])
        return ChatMessage(role="assistant", blocks=[block])

    return MockFunctionCallingLLM(response_generator=respond, is_chat_model=True)


def as_tool(given):
    """By default the description would begin with the function's signature."""
    if isinstance(given, BaseTool):
        return given
    return FunctionTool.from_defaults(given, description=given.__doc__)


def buffer():
    """The default tokenizer is slow to load."""
    return ChatMemoryBuffer.from_defaults(tokenizer_fn=str.split)


def run_agent(agent, then=nothing, memory=buffer):
    async def main():
        await agent.run("go", memory=memory())
        await asyncio.to_thread(then)

    asyncio.run(main())


def talk(tools, script, then=nothing, memory=buffer, **options):
    agent = FunctionAgent(tools=[*map(as_tool, tools)], llm=model(script), **options)
    run_agent(agent, then, memory)


class LlamaIndex:
    talk, tool = staticmethod(talk), staticmethod(as_tool)

    def agent(self, made):
        return FunctionAgent(tools=[made], llm=model(None))


class TestAgent(LlamaIndex, scripted.OneTool, FrameworkContract):
    pass


class TestSyncCalls(FrameworkContract):
    """As `predict_and_call` and hand-written workflows make them."""

    def drive(self, function, calls):
        tool = as_tool(function)
        outputs = [call_tool(tool, arguments) for arguments in calls]
        return [Read(output.content, output.is_error) for output in outputs]


class TestAgentAlone(LlamaIndex, scripted.AgentContract, scripted.ContextContract):
    def talk(self, tools, script):
        talk(tools, script, memory=lambda: Memory.from_defaults("chat-1", tokenizer_fn=str.split))

    def with_context(self, mail):
        def send_email(ctx: Context, to: str, body: str) -> str:
            """Send an email."""
            return mail.send_email(to, body)

        return send_email


class TestLayers(LlamaIndex, scripted.OneTool, LayersContract):
    pass


class TestProbes(scripted.ApprovingProbeContract):
    def needing_approval(self, function):
        async def list_issues(ctx: Context, repo: str) -> dict:
            """List the issues."""
            await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent())
            return function(repo)

        return list_issues

    def talk(self, tools, script, then):
        agent = FunctionAgent(tools=[*map(as_tool, tools)], llm=model(script), streaming=False)
        run_agent(AgentWorkflow([agent]), then)


class TestShown(scripted.Showing, ShownContract):
    config = BY_CONTEXT

    def ask(self, tools, script, who):
        talk(tools, script, initial_state={"who": who})


def test_a_react_agent_is_shown_the_limits_and_guarded(instrument):
    instrument(BY_CONTEXT)
    prompts, steps = [], ["Thought: -\nAnswer: done", "Thought: -\nAction: audit\nAction Input: {}"]

    def respond(messages, **_):
        prompts.append(messages)
        return ChatMessage(role="assistant", content=steps.pop())

    llm = MockFunctionCallingLLM(response_generator=respond, is_chat_model=True)
    run_agent(ReActAgent(tools=[*map(as_tool, TOOLS)], llm=llm, initial_state={"who": "ann"}))
    system, *_, observation = (message.content for message in prompts[-1])
    assert (RATE in system, '"maximum": 20' in system, "audit" in system) == (True, True, False)
    assert json.loads(observation.removeprefix("Observation: "))["error"] == "scope_denied"


def test_a_tool_of_another_class_sends_once_and_is_replayed(instrument, mail):
    class Sender(BaseTool):
        metadata = ToolMetadata("Send an email.", "send_email")

        def __call__(self, input):  # noqa: A002
            text = mail.send_email(input)
            return ToolOutput("send_email", text, raw_input={}, raw_output=text)

    instrument(RETURNING.replace("[to]", "[input]").replace("    recover:", "    #"))
    mail.faults.append(TimeoutError())
    with run("conversation"):
        talk([Sender()], script := calling("send_email", *({"input": to} for to in "aabb")))
    assert [read.refusal["error"] for read in script.reads[:2]] == ["outcome_unknown"] * 2
    assert ([read.text for read in script.reads[2:]], len(mail.sent)) == (["sent"] * 2, 2)


def test_waiting_for_a_person_is_neither_a_success_nor_a_retry(instrument, mail):
    async def send_email(ctx: Context, to: str, body: str) -> str:
        """Send an email."""
        await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(), waiter_id="approval")
        return mail.send_email(to, body)

    world, script = instrument(ENFORCED), calling("send_email", HELLO, HELLO)

    async def main():
        handler = FunctionAgent(tools=[send_email], llm=model(script)).run("go", memory=buffer())
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                assert not mail.sent
                handler.ctx.send_event(HumanResponseEvent())
        await handler

    with run("conversation"):
        asyncio.run(main())
    scripted.check_a_pause_was_no_attempt(world, mail, script)
