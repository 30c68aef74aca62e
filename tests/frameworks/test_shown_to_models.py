"""What the real frameworks send to a model under a config with limits."""

import asyncio
import json
from types import SimpleNamespace

import pytest

pytest.importorskip("fastmcp")

import agents
import fastmcp
import pydantic
import pydantic_ai
from agents.strict_schema import ensure_strict_json_schema
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from tests.support import langchain_agent, openai_agent
from tests.support.agents_mcp import ServerOverClient
from tests.support.shown_contract import (
    BY_CONTEXT,
    EVERY,
    MAIL,
    OWN,
    RATE,
    TOOLS,
    TOOLS_SECTION,
    Seen,
    ShownContract,
    by_function,
    check_limits,
)

ANN = {"configurable": {"who": "ann"}}


def server():
    made = fastmcp.FastMCP("shop")
    for function in TOOLS:
        made.tool(function, output_schema=None)
    return made


def anthropic_form(given):
    function = convert_to_openai_tool(given)["function"]
    return {"input_schema": function.pop("parameters"), **function}


class Chat(BaseChatModel):
    calls: list = []  # noqa: RUF012
    requests: list = []  # noqa: RUF012
    form: object = convert_to_openai_tool
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=list(map(self.form, tools)), **options)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.requests.append(options)
        turn = sum(isinstance(message, AIMessage) for message in messages)
        calls = [{"name": n, "args": a, "id": f"c{turn}"} for n, a in self.calls[turn : turn + 1]]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    @property
    def seen(self):
        sent = [convert_to_openai_tool(each)["function"] for each in self.requests[-1]["tools"]]
        return {each["name"]: Seen(each["description"], each["parameters"]) for each in sent}


class TestLangChain(ShownContract):
    config = BY_CONTEXT
    tools = tuple(map(tool, TOOLS))  # Shared by all the tests, so that a change to them would show.

    def converse(self, calls, who):
        model = Chat(calls=calls)
        agent = create_agent(model, self.tools)
        state = agent.invoke(langchain_agent.GO, {"configurable": {"who": who}})
        return model.seen, [read.text for read in langchain_agent.reads(state)]


class TestLangChainOverMcp(ShownContract):
    def converse(self, calls, who):
        async def main():
            async with MCPAdapter(server()) as adapter:
                agent = create_agent(model, await adapter.list_tools())
                return await agent.ainvoke(langchain_agent.GO)

        model = Chat(calls=calls)
        state = asyncio.run(main())
        return model.seen, [read.text for read in langchain_agent.reads(state)]


@pytest.mark.parametrize("form", [convert_to_openai_tool, anthropic_form, lambda given: given])
def test_a_bound_model_shows_each_caller_its_own_tools(instrument, form):
    instrument(BY_CONTEXT)
    bound = (model := Chat(form=form)).bind_tools(TestLangChain.tools)

    async def stream():
        return [chunk async for chunk in bound.astream("go", ANN)]

    for request in (lambda: list(bound.stream("go", ANN)), lambda: asyncio.run(stream())):
        request()
        check_limits(model.seen)
        bound.invoke("go", {"configurable": {"who": "clerk"}})
        assert model.seen.keys() == {"refund"}
    assert len(bound.kwargs["tools"]) == len(TOOLS)


def test_no_mandate_takes_away_the_schema_of_a_structured_answer(instrument):
    class Answer(pydantic.BaseModel):
        """The answer."""

        customer_id: str

    instrument(BY_CONTEXT)
    model = Chat(calls=[("Answer", {"customer_id": "C2"})])
    agent = create_agent(model, TestLangChain.tools, response_format=ToolStrategy(Answer))
    assert agent.invoke(langchain_agent.GO, ANN)["structured_response"].customer_id == "C2"
    assert model.seen.keys() == OWN | {"Answer"}
    assert "Only" not in json.dumps(model.seen["Answer"].schema)


def test_langchain_sends_no_request_that_a_provider_would_reject(instrument):
    instrument(BY_CONTEXT)
    model, guest = Chat(), {"configurable": {"who": "guest"}}
    for choice, config in (({"function": {"name": "audit"}}, ANN), ("any", guest)):
        model.bind_tools(TestLangChain.tools, tool_choice=choice).invoke("go", config)
        assert model.seen.keys() == EVERY
    model.bind_tools(TestLangChain.tools, tool_choice="auto").invoke("go", guest)
    assert model.requests[-1] == {}
    model.bind(tools=[{"type": "web_search"}]).invoke("go", guest)
    assert model.requests[-1] == {"tools": [{"type": "web_search"}]}


class AgentsModel(openai_agent.Scripted):
    def __init__(self, calls):
        super().__init__("", [arguments for _, arguments in calls])
        self.names = [name for name, _ in calls]

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):  # noqa: A002
        self.seen = {t.name: Seen(t.description, t.params_json_schema) for t in tools}
        turn = sum(item.get("type") == "function_call_output" for item in input)
        self.name = [*self.names, ""][turn]
        return await super().get_response(system_instructions, input)


async def run_agents(calls, who, *, streamed=False, **options):
    model, context = AgentsModel(calls), SimpleNamespace(who=who)
    agent = agents.Agent("agent", model=model, **options)
    if streamed:
        async for _ in agents.Runner.run_streamed(agent, "go", context=context).stream_events():
            pass
    else:
        await agents.Runner.run(agent, "go", context=context)
    return model.seen, [read.text for read in model.reads]


class TestOpenAiAgents(ShownContract):
    config, streamed = BY_CONTEXT, False
    tools = tuple(map(agents.function_tool, TOOLS))

    def converse(self, calls, who):
        return asyncio.run(run_agents(calls, who, streamed=self.streamed, tools=list(self.tools)))

    def test_a_strict_schema_stays_strict(self, instrument):
        instrument(self.config)
        for _, schema in self.talk()[0].values():
            assert ensure_strict_json_schema(json.loads(json.dumps(schema))) == schema


class TestOpenAiAgentsStreamed(TestOpenAiAgents):
    streamed = True


class TestOpenAiAgentsOverMcp(ShownContract):
    def converse(self, calls, who):
        async def main():
            async with fastmcp.Client(server()) as client:
                return await run_agents(calls, who, mcp_servers=[ServerOverClient(client)])

        return asyncio.run(main())


def run_pydantic(calls, who, **options):
    seen, reads = {}, []

    def model(messages, info):
        seen.update(
            {t.name: Seen(t.description, t.parameters_json_schema) for t in info.function_tools}
        )
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if isinstance(part := messages[-1].parts[0], ToolReturnPart):
            reads.append(part.model_response_str())
        return ModelResponse([ToolCallPart(*calls[turn]) if calls[turn:] else TextPart("done")])

    pydantic_ai.Agent(FunctionModel(model), **options).run_sync("go", deps={"who": who})
    return seen, reads


class TestPydanticAi(ShownContract):
    config = BY_CONTEXT
    tools = tuple(map(pydantic_ai.Tool, TOOLS))

    def converse(self, calls, who):
        return run_pydantic(calls, who, tools=self.tools)

    def test_a_stream_shows_the_same(self, instrument):
        async def stream(_, info):
            yield " ".join(sorted(tool.name for tool in info.function_tools))

        async def main():
            agent = pydantic_ai.Agent(FunctionModel(stream_function=stream), tools=self.tools)
            async with agent.run_stream("go", deps={"who": "ann"}) as result:
                return await result.get_output()

        instrument(self.config)
        assert asyncio.run(main()) == "list_orders send_email"


class TestPydanticAiOverMcp(ShownContract):
    def converse(self, calls, who):
        return run_pydantic(calls, who, toolsets=[MCPToolset(server())])


def test_a_tool_that_the_request_forces_is_kept(instrument):
    instrument(BY_CONTEXT)
    settings = agents.ModelSettings(tool_choice="audit")
    options = {"tools": list(TestOpenAiAgents.tools), "model_settings": settings}
    assert "audit" in asyncio.run(run_agents([], "ann", **options))[0]
    settings = {"tool_choice": pydantic_ai.settings.ToolOrOutput(["audit"])}
    assert "audit" in run_pydantic([], "ann", tools=TOOLS, model_settings=settings)[0]


def test_a_renamed_mcp_tool_keeps_its_limit_and_its_mandate(instrument):
    mandate = "principal: {id: ann, role: r}\nmandates: {r: {verbs: [shop_send_email, refund]}}"
    instrument(mandate + TOOLS_SECTION)
    seen, _ = run_pydantic([], None, toolsets=[MCPToolset(server()).prefixed("shop")])
    assert {name: each.description for name, each in seen.items()} == {
        "shop_send_email": f"Send an email.\n\n{RATE}"
    }


def who_sends(call):
    return "ann" if call.name == "send_email" else "guest"


def test_a_source_that_needs_the_call_hides_nothing(instrument, caplog):
    instrument(by_function(f"{__name__}:who_sends"))
    seen, reads = run_pydantic([MAIL], None, tools=TOOLS)
    assert (seen.keys(), reads, caplog.text) == (OWN | {"refund"}, ["sent"], "")
