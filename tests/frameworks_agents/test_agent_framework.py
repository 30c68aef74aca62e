import asyncio

import pytest

pytest.importorskip("agent_framework")

from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    FunctionTool,
    MCPStdioTool,
    Message,
    function_middleware,
    tool,
)
from agent_framework.exceptions import UserInputRequiredException

from tests.support import scripted
from tests.support.framework_contract import ValidatingContract, both_kinds
from tests.support.layers_contract import LayersContract
from tests.support.mailroom import ENFORCED, HELLO, RETURNING
from tests.support.probe_contract import nothing
from tests.support.scripted import calling
from tests.support.shown_contract import Seen, ShownContract


class Client(FunctionInvocationLayer, BaseChatClient):
    def __init__(self, script):
        super().__init__()
        self.script = script

    def _inner_get_response(self, *, messages, stream, options, **_):
        described = [each.to_json_schema_spec()["function"] for each in options.get("tools") or ()]
        self.script.seen = {d["name"]: Seen(d["description"], d["parameters"]) for d in described}
        results = [c for m in messages for c in m.contents if c.type == "function_result"]
        content = Content.from_text("done")
        if call := self.script.next_call(results[-1].result if results else None):
            content = Content.from_function_call(call[0], call[1], arguments=call[2])

        async def response():
            return ChatResponse(messages=[Message("assistant", [content])])

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=[content])

        return self._build_response_stream(updates()) if stream else response()


def talk(tools, script, then=nothing, stream=False, **options):
    async def main():
        async with Agent(Client(script), tools=list(tools), **options) as agent:
            answer = agent.run("go", session=AgentSession(session_id="chat-1"), stream=stream)
            await (answer.get_final_response() if stream else answer)
            await asyncio.to_thread(then)

    asyncio.run(main())


class AgentFramework:
    talk, tool = staticmethod(talk), staticmethod(tool)

    def agent(self, made):
        return Agent(Client(None), tools=[made])


class TestAgent(AgentFramework, scripted.OneTool, ValidatingContract):
    pass


class TestAgentAlone(
    AgentFramework, scripted.AgentContract, scripted.ContextContract, scripted.McpContract
):
    span_scope = "agent_framework"

    def with_context(self, mail):
        def send_email(to: str, body: str, ctx: FunctionInvocationContext) -> str:
            """Send an email."""
            return mail.send_email(to, body)

        return send_email

    def talk_to_server(self, command, prefix, script):
        talk([MCPStdioTool("tracker", **command, tool_name_prefix=prefix)], script)


class TestLayers(AgentFramework, scripted.OneTool, LayersContract):
    pass


class TestProbes(AgentFramework, scripted.ApprovingProbeContract):
    def needing_approval(self, function):
        return tool(function, approval_mode="always_require")


class TestShown(scripted.Showing, ShownContract):
    def ask(self, tools, script, who):
        talk(tools, script)


@both_kinds
def test_a_streamed_run_makes_one_effect(instrument, mail, kind):
    instrument(RETURNING)
    mail.faults.append(TimeoutError())
    talk([mail.tool(kind)], script := calling("send_email", HELLO, HELLO), stream=True)
    first, second = script.reads
    assert (first.refusal["error"], second.text) == ("outcome_unknown", "sent as m0")
    assert len(mail.sent) == 1


def test_middleware_that_retries_is_guarded(instrument, mail):
    @function_middleware
    async def twice(context, call_next):
        await call_next()
        await call_next()

    instrument(ENFORCED)
    mail.faults.append(TimeoutError())
    talk([mail.tool("sync")], script := calling("send_email", HELLO), middleware=[twice])
    assert (script.reads[0].refusal["error"], len(mail.sent)) == ("outcome_unknown", 1)


def test_a_method_with_a_parser_of_its_own_is_refused_in_words_that_the_model_reads(
    instrument, mail
):
    class Mailer:
        @tool(result_parser=lambda result: result["status"])
        def send_email(self, to: str, body: str) -> dict:
            """Send an email."""
            return {"status": mail.send_email(to, body)}

    instrument(ENFORCED)
    talk([Mailer().send_email], script := calling("send_email", HELLO, HELLO))
    assert (script.reads[0].text, script.reads[1].refusal["error"]) == ("sent", "already_applied")


def test_an_approval_is_neither_a_success_nor_a_retry(instrument, mail):
    world, script = instrument(ENFORCED), calling("send_email", HELLO, HELLO)
    send_email = FunctionTool(
        name="send_email", func=mail.tool("sync"), approval_mode="always_require"
    )
    agent = Agent(Client(script), name="mailer", tools=[send_email])

    async def main():
        session = AgentSession(session_id="chat-1")
        answer = await agent.run("go", session=session)
        assert (not mail.sent, len(answer.user_input_requests)) == (True, 1)
        while asked := answer.user_input_requests:
            approval = asked[0].to_function_approval_response(True)
            answer = await agent.run(Message("user", [approval]), session=session)

    asyncio.run(main())
    scripted.check_a_pause_was_no_attempt(world, mail, script)


def test_an_inner_agents_request_for_approval_is_no_attempt_of_the_outer_tool(instrument):
    world = instrument("tools: {mailer: {class: one_shot, identity: all, mode: enforce}}")

    async def mailer(task: str) -> str:
        """Ask the person first, as an agent that is a tool does."""
        call = Content.from_function_call("inner", "send_email", arguments=HELLO)
        raise UserInputRequiredException([Content.from_function_approval_request("inner", call)])

    answer = asyncio.run(Agent(Client(calling("mailer", {"task": "go"})), tools=[mailer]).run("go"))
    assert len(answer.user_input_requests) == 1
    assert [span.attributes["effect.transport"] for span in world.spans("attempt")] == ["paused"]
