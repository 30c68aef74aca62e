"""An agent that a tool runs loses a response, and the outer model delegates the same work again."""

import asyncio

import pytest

pytest.importorskip("google.adk")

from agno.team import Team
from google.adk.tools.agent_tool import AgentTool

from tests.frameworks_agents import test_agent_framework as agent_framework
from tests.frameworks_agents import test_agno as agno
from tests.frameworks_agents import test_google_adk as adk
from tests.frameworks_agents import test_llama_index as llama_index
from tests.frameworks_agents import test_strands as strands
from tests.support.mailroom import ENFORCED, HELLO
from tests.support.scripted import Script, calling

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning")


class EachTime(Script):
    """Sends the mail whenever its agent is run."""

    def __init__(self):
        super().__init__([("send_email", HELLO)])

    def next_call(self, read=None):
        if (call := super().next_call(read)) is None:
            self.made = 0
        return call


def twice(tool, argument, **more):
    return calling(tool, *({argument: task, **more} for task in ("send it", "try again")))


def in_adk(send_email):
    inner = adk.agent_with([send_email], EachTime())
    adk.talk([AgentTool(inner)], twice(inner.name, "request"))


def in_agent_framework(send_email):
    client = agent_framework.Client(EachTime())
    inner = agent_framework.Agent(client, name="mailer", tools=[send_email])
    agent_framework.talk([inner.as_tool()], twice("mailer", "task"))


def in_strands(send_email):
    inner = strands.agent_with([send_email], EachTime(), name="mailer")
    strands.talk([inner.as_tool()], twice("mailer", "input"))


def agno_agent(send_email, **options):
    model = agno.Scripted(script=EachTime())
    return agno.Agent(model=model, id="mailer", tools=[send_email], telemetry=False, **options)


def agno_team(send_email, **options):
    model = agno.Scripted(script=twice("delegate_task_to_member", "task", member_id="mailer"))
    return Team(members=[agno_agent(send_email)], model=model, telemetry=False, **options)


def in_an_agno_team(send_email):
    asyncio.run(agno_team(send_email, session_id="chat-1").arun("go"))


def llama_memory(session_id=None):
    return llama_index.Memory.from_defaults(session_id, tokenizer_fn=str.split)


def in_a_function(work):
    def mailer(task: str) -> str:
        """Have an agent do the task."""
        work()
        return "done"

    agno.talk([mailer], twice("mailer", "task"))


NEW_AGENTS = {
    "agno": lambda tool: agno_agent(tool).run("go"),
    "agno team": lambda tool: agno_team(tool).run("go"),
    "llama-index": lambda tool: llama_index.talk([tool], EachTime(), memory=llama_memory),
    "strands": lambda tool: strands.talk([tool], EachTime()),
}
NAMED_AGENTS = {
    "adk": lambda tool: adk.talk([tool], EachTime()),
    "agent-framework": lambda tool: agent_framework.talk([tool], EachTime()),
    "agno": lambda tool: agno_agent(tool).run("go", session_id="chat-1"),
    "llama-index": lambda tool: llama_index.talk(
        [tool], EachTime(), memory=lambda: llama_memory("chat-1")
    ),
}


@pytest.fixture
def runs(instrument, mail):
    world = instrument(ENFORCED)
    mail.faults.append(TimeoutError())
    return lambda: {record.subject.run_id for record in world.records()}


@pytest.mark.parametrize("delegate", [in_adk, in_agent_framework, in_strands, in_an_agno_team])
def test_an_agent_that_is_a_tool_stays_in_its_callers_run(runs, mail, delegate):
    delegate(mail.tool("sync"))
    assert (len(mail.sent), len(runs())) == (1, 1)


@pytest.mark.parametrize("name", NEW_AGENTS)
def test_an_id_that_is_made_up_in_a_tool_yields_to_the_tools_run(runs, mail, name):
    in_a_function(lambda: NEW_AGENTS[name](mail.tool("sync")))
    assert (len(mail.sent), runs()) == (1, {"chat-1"})


@pytest.mark.parametrize("name", NAMED_AGENTS)
def test_an_inner_agent_keeps_the_id_that_it_is_given(runs, mail, name):
    def mailer(task: str) -> str:
        """Have an agent do the task."""
        NAMED_AGENTS[name](mail.tool("sync"))
        return "done"

    agno.agent_with([mailer], twice("mailer", "task")).run("go", session_id="outer")
    assert (len(mail.sent), runs()) == (1, {"outer", "chat-1"})


def test_a_made_up_id_holds_in_a_tool_that_has_no_run(instrument, mail):
    def mailer(task: str) -> str:
        """Have an agent do the task."""
        strands.talk([mail.tool("sync")], calling("send_email", HELLO, HELLO))
        return "done"

    instrument(ENFORCED)
    llama_index.talk([mailer], calling("mailer", {"task": "go"}))
    assert len(mail.sent) == 1
