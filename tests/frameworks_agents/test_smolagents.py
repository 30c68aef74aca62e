import asyncio
import functools
import inspect
import json

import pytest

pytest.importorskip("smolagents")

from smolagents import ChatMessage, CodeAgent, Model, Tool, ToolCallingAgent, tool
from smolagents.models import ChatMessageToolCall, ChatMessageToolCallFunction

from otel_effects import run
from tests.support import scripted
from tests.support.framework_contract import FrameworkContract, Read, ValidatingContract
from tests.support.layers_contract import LayersContract
from tests.support.mailroom import ENFORCED, HELLO
from tests.support.probe_contract import ToolProbeContract, nothing
from tests.support.scripted import Script, calling
from tests.support.shown_contract import BY_FUNCTION, RATE, TOOLS, Seen, ShownContract


def blocking(function):
    """smolagents never awaits a tool, so an application gives it a sync function that does."""

    @functools.wraps(function)
    def call(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return call if inspect.iscoroutinefunction(function) else function


def as_tool(given):
    """`@tool` wants each argument in the docstring, and a return type."""
    if isinstance(given, Tool):
        return given
    function = blocking(given)

    @functools.wraps(function)
    def documented(*args, **kwargs):
        return function(*args, **kwargs)

    names = inspect.signature(function).parameters
    documented.__doc__ = f"{function.__doc__}\n\nArgs:\n" + "".join(f"  {n}: -\n" for n in names)
    documented.__annotations__ = {"return": object, **function.__annotations__}
    return tool(documented)


def call_of(call_id, name, arguments):
    return ChatMessageToolCall(ChatMessageToolCallFunction(arguments, name), call_id, "function")


class Scripted(Model):
    def __init__(self, script):
        super().__init__(model_id="scripted")
        self.script = script

    def generate(self, messages, tools_to_call_from=None, **_):
        request = self._prepare_completion_kwargs(messages, tools_to_call_from=tools_to_call_from)
        described = [each["function"] for each in request.get("tools", ())]
        described = [each for each in described if each["name"] != "final_answer"]
        self.script.seen = {d["name"]: Seen(d["description"], d["parameters"]) for d in described}
        self.script.prompt, last = messages[0].content[0]["text"], messages[-1].content[0]["text"]
        call = self.script.next_call(self.read(last))
        return self.message(*call or ("last", "final_answer", {"answer": "done"}))

    def read(self, text):
        return Read(text.removeprefix("Observation:\n"))

    def message(self, *call):
        return ChatMessage("assistant", tool_calls=[call_of(*call)])


class ScriptedCoder(Scripted):
    def read(self, text):
        if "Refused: " in text:
            return Read(text.partition("Refused: ")[2].partition("\nNow let's retry")[0], True)
        return Read(text.partition("Last output from code snippet:\n")[2] or text)

    def message(self, _, name, arguments):
        return ChatMessage("assistant", f"<code>{name}(**{arguments!r})</code>")


def talk(tools, script, then=nothing):
    ToolCallingAgent([*map(as_tool, tools)], Scripted(script), verbosity_level=-1).run("go")
    then()


def talk_in_code(tools, script, then=nothing):
    CodeAgent([*map(as_tool, tools)], ScriptedCoder(script), verbosity_level=-1).run("go")
    then()


class Calling:
    talk, tool = staticmethod(talk), staticmethod(as_tool)

    def agent(self, made):
        return ToolCallingAgent([made], Scripted(None))


class Coding(Calling):
    talk = staticmethod(talk_in_code)


class TestToolCalling(Calling, scripted.OneTool, ValidatingContract):
    pass


class TestCode(Coding, scripted.OneTool, FrameworkContract):
    pass


class TestToolCallingAlone(Calling, scripted.AgentContract):
    run_id = None


class TestLayers(Coding, scripted.OneTool, LayersContract):
    pass


class TestProbes(Calling, scripted.SeveralTools, ToolProbeContract):
    pass


class TestProbesInCode(Coding, scripted.SeveralTools, ToolProbeContract):
    pass


class TestShown(scripted.Showing, ShownContract):
    def ask(self, tools, script, who):
        talk(tools, script)


def test_a_code_agents_prompt_has_the_limits(instrument):
    instrument(BY_FUNCTION)
    talk_in_code(TOOLS, script := Script([]))
    assert (RATE in script.prompt, "def audit" in script.prompt) == (True, False)


class Sender(Tool):
    name, description, output_type = "send_email", "Send an email.", "string"
    inputs = {  # noqa: RUF012
        "to": {"type": "string", "description": "-"},
        "body": {"type": "string", "description": "-"},
    }

    def forward(self, to, body):
        from tests.support import mailroom

        return mailroom.send_email(to, body)


def test_code_cannot_go_on_past_a_refusal_however_it_passes_the_arguments(instrument, mail):
    world = instrument(ENFORCED)
    agent = CodeAgent([Sender()], Scripted(Script([])), verbosity_level=-1)
    agent.python_executor.send_tools(agent.tools)
    with run("conversation"):
        with pytest.raises(Exception, match="TypeError"):
            agent.python_executor("send_email('a')")
        assert agent.python_executor("send_email('a', 'hi')").output == "sent"
        for arguments in ("body='hi', to='a'", "{'to': 'a', 'body': 'hi'}"):
            with pytest.raises(Exception, match="already_applied"):
                agent.python_executor(f"send_email({arguments})\nsend_email('b', 'hi')")
    assert (len(mail.sent), world.records()[0].subject.run_id) == (1, "conversation")


def test_a_tool_that_has_been_called_is_saved_as_before(instrument, mail):
    before = Sender().to_dict()
    instrument()
    Sender()(**HELLO)
    assert Sender().to_dict() == before


def test_parallel_calls_make_one_effect(instrument, mail):
    class Twice(Scripted):
        def message(self, call_id, name, arguments):
            ids = [call_id, "again"] if name == "send_email" else [call_id]
            return ChatMessage("assistant", tool_calls=[call_of(i, name, arguments) for i in ids])

    instrument(ENFORCED)
    script = calling("send_email", HELLO)
    with run("conversation"):
        ToolCallingAgent([Sender()], Twice(script), verbosity_level=-1).run("go")
    (refusal,) = set(script.reads[0].text.splitlines()) - {"sent"}
    assert json.loads(refusal)["error"] in ("in_flight", "already_applied")
    assert len(mail.sent) == 1
