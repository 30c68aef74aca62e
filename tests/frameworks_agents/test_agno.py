import asyncio
import inspect
import json
import sys
from dataclasses import dataclass
from typing import Any

import pytest

pytest.importorskip("agno")

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.run import RunContext
from agno.tools import Toolkit, tool
from agno.tools.mcp import MCPTools
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support import scripted
from tests.support.framework_contract import Read, ValidatingContract, both_kinds
from tests.support.layers_contract import LayersContract
from tests.support.mailroom import ENFORCED, HELLO, RETURNING
from tests.support.probe_contract import nothing
from tests.support.scripted import calling
from tests.support.shown_contract import BY_CONTEXT, Seen, ShownContract


@dataclass
class Scripted(Model):
    id: str = "scripted"
    script: Any = None
    _parse_provider_response = _parse_provider_response_delta = None

    def invoke(self, messages, tools=None, **_):
        described = [each["function"] for each in tools or ()]
        self.script.seen = {d["name"]: Seen(d["description"], d["parameters"]) for d in described}
        last = messages[-1]
        read = Read(last.content, last.tool_call_error) if last.role == "tool" else None
        if (call := self.script.next_call(read)) is None:
            return ModelResponse(role="assistant", content="done")
        function = {"name": call[1], "arguments": json.dumps(call[2])}
        made = {"id": f"{call[0]}_{len(messages)}", "type": "function", "function": function}
        return ModelResponse(role="assistant", tool_calls=[made])

    async def ainvoke(self, **request):
        return self.invoke(**request)

    def invoke_stream(self, **request):
        yield self.invoke(**request)

    async def ainvoke_stream(self, **request):
        yield self.invoke(**request)


def agent_with(tools, script, **options):
    model = Scripted(script=script)
    return Agent(model=model, tools=list(tools), session_id="chat-1", telemetry=False, **options)


def talk(tools, script, then=nothing, **options):
    """Agno runs an async tool only in an async run."""
    agent = agent_with(tools, script, **options)

    async def main():
        await agent.arun("go")
        await asyncio.to_thread(then)

    if any(map(inspect.iscoroutinefunction, tools)):
        asyncio.run(main())
    else:
        agent.run("go")
        then()


class Agno:
    talk, tool = staticmethod(talk), staticmethod(tool)

    def agent(self, made):
        return agent_with([Toolkit("issues", tools=[made])], None)


class TestAgent(Agno, scripted.OneTool, ValidatingContract):
    pass


class TestAgentAlone(Agno, scripted.AgentContract, scripted.ContextContract, scripted.McpContract):
    def with_context(self, mail):
        def send_email(to: str, body: str, run_context: RunContext, agent: Agent) -> str:
            """Send an email."""
            return mail.send_email(to, body)

        return send_email

    def talk_to_server(self, command, prefix, script):
        async def main():
            async with (
                stdio_client(StdioServerParameters(**command), sys.__stderr__) as pipes,
                ClientSession(*pipes) as session,
            ):
                tools = MCPTools(session=session, tool_name_prefix=prefix)
                await tools.initialize()
                await agent_with([tools], script).arun("go")

        asyncio.run(main())


class TestLayers(Agno, scripted.OneTool, LayersContract):
    pass


class TestProbes(Agno, scripted.ApprovingProbeContract):
    def needing_approval(self, function):
        return tool(requires_confirmation=True)(function)


class TestShown(scripted.Showing, ShownContract):
    config = BY_CONTEXT

    def ask(self, tools, script, who):
        talk(tools, script, dependencies={"who": who})


@both_kinds
def test_a_streamed_async_run_of_a_toolkit_makes_one_effect(instrument, mail, kind):
    instrument(RETURNING)
    mail.faults.append(TimeoutError())
    script = calling("send_email", HELLO, HELLO)

    async def main():
        agent = agent_with([Toolkit("mail", tools=[mail.tool(kind)])], script)
        return [event async for event in agent.arun("go", stream=True)]

    asyncio.run(main())
    first, second = script.reads
    assert (first.refusal["error"], second.text) == ("outcome_unknown", "sent as m0")
    assert len(mail.sent) == 1


def test_a_hook_that_retries_a_toolkits_method_is_guarded(instrument, mail):
    class Mailer(Toolkit):
        def __init__(self):
            super().__init__("mail", tools=[self.send_email])

        def send_email(self, to: str, body: str) -> str:
            """Send an email."""
            return mail.send_email(to, body)

    def retrying(function_call, arguments):
        try:
            return function_call(**arguments)
        except TimeoutError:
            return function_call(**arguments)

    instrument(ENFORCED)
    mail.faults.append(TimeoutError())
    talk([Mailer()], script := calling("send_email", HELLO), tool_hooks=[retrying])
    assert (script.reads[0].refusal["error"], len(mail.sent)) == ("outcome_unknown", 1)


def test_a_generator_is_not_taken_for_a_success_before_it_has_run(instrument, mail, caplog):
    def send_email(to: str, body: str):
        """Send an email."""
        yield mail.send_email(to, body)

    world = instrument(ENFORCED)
    talk([send_email], script := calling("send_email", HELLO, HELLO))
    assert (script.reads[0].text, script.reads[1].refusal["error"]) == ("sent", "outcome_unknown")
    assert (len(mail.sent), world.only.reason) == (1, "outcome_unknown")
    assert "send_email is a generator" in caplog.text


def test_a_confirmation_is_neither_a_success_nor_a_retry(instrument, mail):
    world, script = instrument(ENFORCED), calling("send_email", HELLO, HELLO)
    send_email = tool(requires_confirmation=True)(mail.tool("sync"))
    agent = agent_with([send_email], script, db=InMemoryDb())
    answer = agent.run("go")
    assert (answer.is_paused, mail.sent) == (True, [])
    while answer.is_paused:
        for requirement in answer.active_requirements:
            requirement.confirm()
        answer = agent.continue_run(answer, requirements=answer.requirements)
    scripted.check_a_pause_was_no_attempt(world, mail, script)


def test_a_new_turn_may_write_again(instrument, mail):
    instrument(ENFORCED + "    repeats: next_turn\n")
    agent = agent_with([mail.tool("sync")], None, db=InMemoryDb(), add_history_to_context=True)
    for text in ("send it", "once more"):
        agent.model.script = calling("send_email", HELLO, HELLO)
        agent.run(text)
    assert len(mail.sent) == 2
