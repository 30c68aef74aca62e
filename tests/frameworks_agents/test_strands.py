import asyncio
import json
import sys

import pytest

pytest.importorskip("strands")

import pydantic
from mcp import StdioServerParameters, stdio_client
from strands import Agent, ToolContext, tool
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent
from strands.models import Model
from strands.session import FileSessionManager
from strands.tools.mcp import MCPClient
from strands.tools.tools import PythonAgentTool
from strands.types.tools import AgentTool

from otel_effects import run
from tests.support import scripted
from tests.support.framework_contract import Read, ValidatingContract
from tests.support.layers_contract import LayersContract
from tests.support.mailroom import ENFORCED, HELLO, RETURNING
from tests.support.probe_contract import nothing
from tests.support.scripted import Script, calling
from tests.support.shown_contract import BY_CONTEXT, Seen, ShownContract


@pytest.fixture(autouse=True)
def _new_tracer(monkeypatch):
    """Strands would keep the tracer of the first test."""
    monkeypatch.setattr("strands.telemetry.tracer._tracer_instance", None)


class Scripted(Model):
    update_config = structured_output = None

    def __init__(self, script):
        self.script = script

    def get_config(self):
        return {}

    async def stream(self, messages, tool_specs=None, *_, **__):
        specs = tool_specs or ()
        self.script.seen = {
            s["name"]: Seen(s["description"], s["inputSchema"]["json"]) for s in specs
        }
        result = messages[-1]["content"][0].get("toolResult")
        read = result and Read(result["content"][0]["text"], result["status"] == "error")
        yield {"messageStart": {"role": "assistant"}}
        if call := self.script.next_call(read):
            start = {"toolUse": {"toolUseId": f"{call[0]}_{len(messages)}", "name": call[1]}}
            yield {"contentBlockStart": {"start": start}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(call[2])}}}}
        else:
            yield {"contentBlockDelta": {"delta": {"text": "done"}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if call else "end_turn"}}


def as_tool(given):
    if isinstance(given, AgentTool | MCPClient):
        return given
    return tool(given, context="tool_context" in given.__annotations__)


def agent_with(tools, script, **options):
    tools = [*map(as_tool, tools)]
    return Agent(model=Scripted(script), tools=tools, callback_handler=None, **options)


def talk(tools, script, then=nothing, state=None, **options):
    async def main():
        await agent_with(tools, script, **options).invoke_async("go", invocation_state=state)
        await asyncio.to_thread(then)

    asyncio.run(main())


class Strands:
    talk, tool = staticmethod(talk), staticmethod(as_tool)

    def agent(self, made):
        return agent_with([made], None)


class TestAgent(Strands, scripted.OneTool, ValidatingContract):
    pass


class TestAgentAlone(Strands, scripted.AgentContract, scripted.ContextContract):
    span_scope = "strands.telemetry.tracer"

    @pytest.fixture(autouse=True)
    def _with_sessions(self, tmp_path_factory):
        def manager():
            return FileSessionManager("chat-1", str(tmp_path_factory.mktemp("sessions")))

        self.talk = lambda tools, script: talk(tools, script, session_manager=manager())

    def with_context(self, mail):
        def send_email(to: str, body: str, tool_context: ToolContext, agent: Agent) -> str:
            """Send an email."""
            return mail.send_email(to, body)

        return send_email


class TestMcp(scripted.McpContract):
    def talk_to_server(self, command, prefix, script):
        server = StdioServerParameters(**command)
        client = MCPClient(lambda: stdio_client(server, sys.__stderr__), prefix=prefix)
        agent = agent_with([client], script)
        try:
            agent("go")
        finally:
            agent.cleanup()


class TestLayers(Strands, scripted.OneTool, LayersContract):
    pass


class TestProbes(Strands, scripted.ApprovingProbeContract):
    def needing_approval(self, function):
        def list_issues(repo: str, tool_context: ToolContext) -> dict:
            """List the issues."""
            tool_context.interrupt("approval")
            return function(repo)

        return list_issues


class TestShown(scripted.Showing, ShownContract):
    config = BY_CONTEXT

    def ask(self, tools, script, who):
        talk(tools, script, state={"who": who})


def streaming(mail):
    async def send_email(to: str, body: str):
        """Send an email."""
        yield "sending"
        yield mail.send_email(to, body)

    return tool(send_email)


def from_a_module(mail):
    def send_email(use, **_):
        text = mail.send_email(**use["input"])
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": text}]}

    spec = {"name": "send_email", "description": "Send.", "inputSchema": {"json": {}}}
    return PythonAgentTool("send_email", spec, send_email)


@pytest.mark.parametrize("make", [streaming, from_a_module])
def test_a_tool_of_another_kind_sends_once_and_is_replayed(instrument, mail, make):
    instrument(RETURNING)
    mail.faults.append(TimeoutError())
    other = HELLO | {"to": "b@example.com"}
    talk([make(mail)], script := calling("send_email", HELLO, HELLO, other, other))
    assert script.reads[0].refusal["error"] == "outcome_unknown"
    assert [read.text for read in script.reads[1:]] == ["sent as m0", "sent", "sent"]
    assert len(mail.sent) == 2


def test_a_tools_events_arrive_before_it_goes_on(instrument, mail):
    instrument(ENFORCED)

    async def main():
        events = agent_with([streaming(mail)], calling("send_email", HELLO)).stream_async("go")
        streamed = (e["tool_stream_event"] async for e in events if "tool_stream_event" in e)
        return [(event["data"], len(mail.sent)) async for event in streamed]

    assert asyncio.run(main()) == [("sending", 0), ("sent", 1)]


def test_a_cancelled_run_cancels_the_tool_and_leaves_its_outcome_unknown(instrument):
    world, began, ended = instrument(ENFORCED), asyncio.Event(), []

    async def send_email(to: str, body: str) -> str:
        """Send an email."""
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(to)

    async def main():
        agent = agent_with([send_email], calling("send_email", HELLO))
        running = asyncio.create_task(agent.invoke_async("go"))
        await began.wait()
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(main())
    assert (len(ended), world.only.reason) == (1, "outcome_unknown")


def test_a_hooks_retry_and_a_direct_call_are_guarded(instrument, mail):
    instrument(ENFORCED)
    mail.faults.append(TimeoutError())
    agent, retries = agent_with([mail.tool("sync")], calling("send_email", HELLO)), [1, 2]

    def retry(event):
        event.retry = bool(retries and retries.pop())

    agent.hooks.add_callback(AfterToolCallEvent, retry)
    agent("go")
    direct = agent.tool.send_email(**HELLO)
    assert (Read(direct["content"][0]["text"]).refusal["error"], retries) == ("outcome_unknown", [])
    assert len(mail.sent) == 1


@pytest.mark.parametrize("asker", ["hook", "tool"])
def test_an_interrupt_is_neither_a_success_nor_a_retry(instrument, mail, asker):
    def send_email(to: str, body: str, tool_context: ToolContext) -> str:
        """Send an email."""
        if asker == "tool":
            tool_context.interrupt("approval")
        return mail.send_email(to, body)

    world, script = instrument(ENFORCED), calling("send_email", HELLO, HELLO)
    agent = agent_with([send_email], script)
    if asker == "hook":
        agent.hooks.add_callback(
            BeforeToolCallEvent, lambda e: mail.sent or e.interrupt("approval")
        )
    (asked,) = agent("go").interrupts
    assert not mail.sent
    agent([{"interruptResponse": {"interruptId": asked.id, "response": "yes"}}])
    scripted.check_a_pause_was_no_attempt(world, mail, script)


def test_a_new_turn_may_write_again(instrument, mail):
    instrument(ENFORCED + "    repeats: next_turn\n")
    agent = agent_with([mail.tool("sync")], None)
    for text in ("send it", "once more"):
        agent.model.script = calling("send_email", HELLO, HELLO)
        agent(text)
    assert len(mail.sent) == 2


def test_a_structured_answer_needs_no_mandate(instrument):
    class Answer(pydantic.BaseModel):
        text: str

    instrument("principal: {id: ann, role: clerk}\nmandates: {clerk: {verbs: [refund]}}")
    script = Script([("Answer", {"text": "hi"})])
    with run("conversation"):
        result = agent_with([], script)("go", structured_output_model=Answer)
    assert (result.structured_output, script.seen.keys()) == (Answer(text="hi"), {"Answer"})
