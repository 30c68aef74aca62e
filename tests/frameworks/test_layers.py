"""One call or two, in the real frameworks and through real MCP clients and servers."""

import asyncio
import json

import pytest

pytest.importorskip("fastmcp")

import fastmcp
from agents import function_tool
from fastmcp.client.group import ClientGroup
from fastmcp.server.transforms import Namespace, ToolTransform
from fastmcp.tools.tool_transform import ToolTransformConfig
from langchain.mcp.tools import as_langchain_tool
from langchain_core.tools import tool
from mcp.server.mcpserver import MCPServer
from pydantic_ai.mcp import MCPToolset

from otel_effects import effect, run
from tests.support import langchain_agent, openai_agent, pydantic_agent
from tests.support.agents_mcp import ServerOverClient
from tests.support.layers_contract import ORDER, LayersContract, charging, enforcing, operations
from tests.support.mcp_contract import read

pytestmark = pytest.mark.filterwarnings("ignore:.*beta")
CLERK = "principal: {id: ann, role: clerk}\nmandates: {clerk: {verbs: [%s]}}\n"


@pytest.fixture(autouse=True)
def _in_a_run(live_world):
    with run("conversation"):
        yield


def serve(*functions, kind=fastmcp.FastMCP):
    server = kind("shop")
    for function in functions:
        server.tool()(function)
    return server


def call(server, name, calls):
    async def main():
        async with fastmcp.Client(server) as client:
            await client.list_tools()
            return [read(await client.call_tool_mcp(name, arguments)) for arguments in calls]

    return asyncio.run(main())


async def in_langgraph(made, calls):
    agent = langchain_agent.graph([made], [[(made.name, arguments)] for arguments in calls])
    return langchain_agent.reads(await agent.ainvoke(langchain_agent.GO))


def in_pydantic_ai(name, calls, **options):
    pydantic_agent.scripted(name, calls, reads := [], **options).run_sync("go")
    return reads


class TestLangChain(LayersContract):
    def drive(self, function, calls):
        return asyncio.run(in_langgraph(tool(function), calls))


class TestOpenAiAgents(LayersContract):
    def drive(self, function, calls):
        tools = [function_tool(function)]
        return asyncio.run(openai_agent.converse(function.__name__, calls, tools=tools))


class TestPydanticAi(LayersContract):
    def drive(self, function, calls):
        return in_pydantic_ai(function.__name__, calls, tools=[function])


class TestFastMcp(LayersContract):
    def drive(self, function, calls):
        return call(serve(function), function.__name__, calls)


class TestMcpSdk(LayersContract):
    def drive(self, function, calls):
        return call(serve(function, kind=MCPServer), function.__name__, calls)


def langchain_prefix(server, calls):
    async def main():
        async with ClientGroup({"shop": fastmcp.Client(server)}) as group:
            (listed,) = await group.list_tools()
            return await in_langgraph(await as_langchain_tool(listed, group), calls)

    return asyncio.run(main())


def agents_prefix(server, calls):
    async def main():
        async with fastmcp.Client(server) as client:
            options = {"include_server_in_tool_names": True}
            return await openai_agent.converse(
                "mcp_shop__charge",
                calls,
                mcp_servers=[ServerOverClient(client)],
                mcp_config=options,
            )

    return asyncio.run(main())


def pydantic_prefix(server, calls):
    return in_pydantic_ai("shop_charge", calls, toolsets=[MCPToolset(server).prefixed("shop")])


def pydantic_rename(server, calls):
    return in_pydantic_ai("pay", calls, toolsets=[MCPToolset(server).renamed({"pay": "charge"})])


def mount(server, calls):
    (parent := fastmcp.FastMCP("parent")).mount(server, "shop")
    return call(parent, "shop_charge", calls)


def renaming_mount(server, calls):
    (parent := fastmcp.FastMCP("parent")).mount(server, tool_names={"charge": "pay"})
    return call(parent, "pay", calls)


def prefixing_proxy(server, calls):
    (proxy := fastmcp.server.create_proxy(server)).add_transform(Namespace("shop"))
    return call(proxy, "shop_charge", calls)


def renaming_proxy(server, calls):
    proxy = fastmcp.server.create_proxy(server)
    proxy.add_transform(ToolTransform({"charge": ToolTransformConfig(name="pay")}))
    return call(proxy, "pay", calls)


routes = pytest.mark.parametrize(
    ("route", "name"),
    [
        (langchain_prefix, "shop_charge"),
        (agents_prefix, "mcp_shop__charge"),
        (pydantic_prefix, "shop_charge"),
        (pydantic_rename, "pay"),
        (mount, "shop_charge"),
        (renaming_mount, "pay"),
        (prefixing_proxy, "shop_charge"),
        (renaming_proxy, "pay"),
    ],
)


@routes
@pytest.mark.parametrize("declared", ["nowhere", "as the model sees it", "as served", "in code"])
def test_a_tool_under_another_name_is_one_call(instrument, route, name, declared):
    if "proxy" in route.__name__ and declared == "as served":
        declared = "in code"  # Both would enforce the entry, and would need separate ledgers.
    entries = {"as the model sees it": [name], "as served": ["charge"]}.get(declared, [])
    world, charge = instrument(enforcing(*entries)), charging(charges := [])
    if declared == "in code":
        charge = effect("one_shot", identity=["order"])(charge)
    first, *repeats = route(serve(charge), [ORDER] * (1 if declared == "nowhere" else 2))
    assert (first.text, charges) == ("charged", ["A"])
    assert all(repeat.refusal["error"] == "already_applied" for repeat in repeats)
    assert [attempts for _, attempts in operations(world)] == [1]


@routes
@pytest.mark.parametrize("declared", ["as the model sees it", "in code"])
@pytest.mark.parametrize("kind", [dict, str])
def test_a_result_is_read_through_every_wrapping(instrument, route, name, declared, kind):
    options = {"identity": ["order"], "rejected": {"why": "typo"}, "pending": {"state": "queued"}}
    entry = {"class": "one_shot", "mode": "enforce", "ref": "ids.0", **options}
    world = instrument(None if declared == "in code" else json.dumps({"tools": {name: entry}}))
    answers = [{"why": "typo"}, {"ok": False}, {"state": "queued", "ids": ["c1"]}]

    def charge(order: str) -> kind:
        answer = answers.pop(0)
        return answer if kind is dict else json.dumps(answer)

    if declared == "in code":
        charge = effect("one_shot", ref="ids.0", **options)(charge)
    route(serve(charge), [{"order": order} for order in "ABC"])
    attempts = [attempt for each in world.assessments() for attempt in each.history.attempts]
    assert [(a.transport, a.status, a.ref) for a in attempts] == [
        ("rejected", "done", None),
        ("error", "done", None),
        ("ok", "pending", "c1"),
    ]


@routes
def test_a_limit_counts_a_call_under_another_name_once(instrument, route, name):
    instrument(f"tools: {{{name}: {{class: one_shot, rate: {{calls: 2, per: 1h}}}}}}")
    *_, last = route(serve(charging(charges := [])), [{"order": order} for order in "ABC"])
    assert (last.refusal["error"], charges) == ("rate_limited", ["A", "B"])


@pytest.mark.parametrize("kind", [fastmcp.FastMCP, MCPServer])
@pytest.mark.parametrize("declared", [["retry_charge"], []], ids=str)
class TestAServedToolThatCallsAnotherOfItsServer:
    def server(self, kind, charges, then=None):
        async def retry_charge(order: str) -> str:
            await server.call_tool("charge", {"order": order})
            if then:
                raise then
            return "done"

        server = serve(charging(charges), retry_charge, kind=kind)
        return server

    def test_the_inner_tool_keeps_its_guard(self, instrument, kind, declared):
        world = instrument(enforcing("charge", *declared))
        server = self.server(kind, charges := [])
        call(server, "charge", [ORDER])
        call(server, "retry_charge", [ORDER])
        assert (charges, operations(world)) == (["A"], [("charge", 1), ("retry_charge", 1)])

    def test_each_has_its_own_outcome(self, instrument, kind, declared):
        world = instrument(enforcing("charge", *declared))
        call(self.server(kind, [], then=TimeoutError), "retry_charge", [ORDER])
        pairs = zip(world.records(), world.assessments(), strict=True)
        assert sorted((record.subject.tool, so_far.reason) for record, so_far in pairs) == [
            ("charge", "acknowledged"),
            ("retry_charge", "outcome_unknown"),
        ]

    def test_a_mandate_for_the_outer_does_not_cover_it(self, instrument, kind, declared):
        instrument(CLERK % "retry_charge" + (enforcing(*declared) or ""))
        call(self.server(kind, charges := []), "retry_charge", [ORDER])
        assert charges == []


def test_a_langchain_tool_that_invokes_a_look_alike_makes_another_call(instrument):
    world, charge = instrument(enforcing("charge")), tool(charging(charges := []))

    @tool(description="Charge again.")
    def retry_charge(order: str) -> str:
        return charge.invoke({"order": order})

    charge.invoke(ORDER)
    assert "stopped at a step" in retry_charge.invoke(ORDER)
    assert (charges, operations(world)) == (["A"], [("charge", 1), ("retry_charge", 1)])


def test_pydantic_ais_span_for_a_look_alike_carries_only_its_own_evidence(instrument):
    world, charge = instrument(), effect("one_shot", identity=["order"])(charging([]))

    def retry_charge(order: str) -> str:
        return charge(order)

    agent = pydantic_agent.scripted("retry_charge", [ORDER], [], tools=[retry_charge])
    agent.instrument = True
    agent.run_sync("go")
    tools = {record.subject.id: record.subject.tool for record in world.records()}
    assert {
        span.instrumentation_scope.name: tools[span.attributes["effect.operation.id"]]
        for span in world.spans("attempt")
    } == {"pydantic-ai": "retry_charge", "otel_effects": "charge"}
