import asyncio
import json
from contextlib import suppress
from dataclasses import replace

import pytest

pytest.importorskip("fastmcp")

import fastmcp
import mcp
from agents import function_tool, tool_namespace
from agents.mcp import MCPServerStdio
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.mcp.tools import as_langchain_tool
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode, ToolRuntime
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ListToolsResult, TextContent, Tool
from opentelemetry import trace
from pydantic_ai import RunContext
from pydantic_ai import Tool as PydanticTool
from pydantic_ai.mcp import MCPToolset

from otel_effects import effect, run
from tests.support import langchain_agent, openai_agent, pydantic_agent
from tests.support.cli import cli
from tests.support.configured import configured
from tests.support.framework_contract import Read
from tests.support.mcp_contract import read
from tests.support.probe_contract import (
    BUG,
    CONFIG,
    ToolProbeContract,
    Tracker,
    check_a_client_probes_until_it_closes,
    nothing,
    server_command,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*beta")
TWICE = [BUG, BUG]


@pytest.fixture(autouse=True)
def global_tracing(world, monkeypatch):
    """These tests run on the fake clock, and the frameworks' own spans go to that world."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", world.tracing)
    proxied = property(lambda proxy: world.tracing.get_tracer(proxy._instrumenting_module_name))
    monkeypatch.setattr(trace.ProxyTracer, "_tracer", proxied)
    monkeypatch.setattr(trace, "get_tracer", lambda name, *_, **__: trace.ProxyTracer(name))


@pytest.fixture
def probed(world, tmp_path):
    with configured(tmp_path, CONFIG), run("conversation"):
        yield world


def serving(kind, functions):
    server = kind("tracker")
    for function in functions:
        server.tool()(function)
    return server


def low_level(functions):
    by_name = {function.__name__: function for function in functions}

    async def list_tools(context, params):
        tools = [Tool(name=name, input_schema={"type": "object"}) for name in by_name]
        return ListToolsResult(tools=tools)

    async def call_tool(context, params):
        result = by_name[params.name](**params.arguments)
        result = await result if asyncio.iscoroutine(result) else result
        return CallToolResult(content=[TextContent(type="text", text=json.dumps(result))])

    return Server("tracker", on_list_tools=list_tools, on_call_tool=call_tool)


def finishing(conversation, then):
    async def main():
        reads = await conversation
        await asyncio.to_thread(then)
        return reads

    return main()


def call_through(client, name, calls, then):
    async def main():
        async with client:
            call = getattr(client, "call_tool_mcp", client.call_tool)
            reads = [read(await call(name, arguments)) for arguments in calls]
            await asyncio.to_thread(then)
            return reads

    return asyncio.run(main())


def langchain(tools, name, calls):
    return langchain_agent.graph(tools, [[(name, call)] for call in calls])


class ScriptedChat(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def prebuilt_agent(tools, name, calls, **options):
    made = ({"name": name, "args": call, "id": f"call_{at}"} for at, call in enumerate(calls))
    messages = [*(AIMessage("", tool_calls=[call]) for call in made), AIMessage("done")]
    return create_agent(ScriptedChat(messages=iter(messages)), tools, **options)


class TestMcpSdk(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        return call_through(mcp.Client(serving(MCPServer, functions)), name, calls, then)


class TestMcpHandler(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        return call_through(mcp.Client(low_level(functions)), name, calls, then)


class TestFastMcp(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        return call_through(fastmcp.Client(serving(fastmcp.FastMCP, functions)), name, calls, then)


class TestMcpServerAlone(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        async def main():
            server = serving(MCPServer, functions)
            return [read(await server.call_tool(name, arguments)) for arguments in calls]

        return asyncio.run(finishing(main(), then))


class TestFastMcpServerAlone(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        server = serving(fastmcp.FastMCP, functions)

        async def main():
            return [Read((await server.call_tool(name, call)).content[0].text) for call in calls]

        return asyncio.run(finishing(main(), then))


class TestLangGraph(ToolProbeContract):
    build = staticmethod(langchain)

    def drive(self, functions, name, calls, then):
        agent = self.build([*map(tool, functions)], name, calls)
        if asyncio.iscoroutinefunction(functions[0]):
            state = asyncio.run(finishing(agent.ainvoke(langchain_agent.GO), then))
        else:
            state = agent.invoke(langchain_agent.GO)
            then()
        return langchain_agent.reads(state)


class TestCreateAgent(TestLangGraph):
    build = staticmethod(prebuilt_agent)


class TestLangGraphThroughMcp(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        async def main():
            async with fastmcp.Client(serving(fastmcp.FastMCP, functions)) as client:
                tools = [await as_langchain_tool(one, client) for one in await client.list_tools()]
                agent = langchain(tools, name, calls)
                return await finishing(agent.ainvoke(langchain_agent.GO), then)

        return langchain_agent.reads(asyncio.run(main()))


class TestOpenAiAgents(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        tools = [*map(function_tool, functions)]
        return asyncio.run(finishing(openai_agent.converse(name, calls, tools=tools), then))


class TestPydanticAi(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        agent = pydantic_agent.scripted(name, calls, reads := [], tools=functions)
        asyncio.run(finishing(agent.run("go"), then))
        return reads


class TestPydanticAiThroughMcp(ToolProbeContract):
    def drive(self, functions, name, calls, then):
        toolset = MCPToolset(serving(fastmcp.FastMCP, functions))
        agent = pydantic_agent.scripted(name, calls, reads := [], toolsets=[toolset])

        async def main():
            async with agent:
                await finishing(agent.run("go"), then)

        asyncio.run(main())
        return reads


@pytest.mark.slow
def test_a_client_probes_until_it_closes(world, tmp_path, caplog):
    check_a_client_probes_until_it_closes(world, tmp_path, caplog)


@pytest.mark.slow
def test_openai_agents_probe_a_server_in_another_process(probed, tmp_path):
    command = server_command(tmp_path)

    async def main():
        async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
            return await openai_agent.converse("create_issue", TWICE, mcp_servers=[server])

    _, second = asyncio.run(main())
    assert (second.refusal["error"], probed.only.verdict) == ("already_applied", "verified_applied")
    assert len((tmp_path / "issues").read_text().splitlines()) == 1


def test_of_two_open_servers_the_one_that_took_the_write_is_asked(probed):
    ours, other = Tracker("lose"), Tracker()

    async def main():
        first, second = (mcp.Client(serving(MCPServer, each.tools())) for each in (ours, other))
        async with first, second:
            await first.call_tool("create_issue", BUG)
            probed.skip(120)
            return read(await second.call_tool("create_issue", BUG))

    assert asyncio.run(main()).refusal["error"] == "already_applied"
    assert (len(ours.issues), other.issues, other.readers) == (1, [], [])


@pytest.mark.slow
def test_a_closed_toolset_is_not_connected_again(probed, tmp_path, caplog):
    toolset = MCPToolset(StdioTransport(**server_command(tmp_path), keep_alive=False))
    agent = pydantic_agent.scripted("create_issue", [BUG], [], toolsets=[toolset])
    asyncio.run(finishing(agent.run("go"), lambda: probed.wait(120)))
    assert (probed.only.verdict, [*probed.only.history.readings]) == ("indeterminate", [])
    assert "no open session" in caplog.text


def test_a_langchain_probe_has_the_runtime_and_fires_no_callback(probed):
    tracker, started, seen = Tracker("lose"), [], []
    create, listing, _ = tracker.tools()

    @tool
    def list_issues(repo: str, runtime: ToolRuntime, config: RunnableConfig) -> dict:
        """List the issues."""
        seen.append((config["configurable"]["account"], runtime.config["configurable"]["account"]))
        runtime.stream_writer("looking")
        return listing(repo)

    class Handler(BaseCallbackHandler):
        def on_tool_start(self, serialized, *_, **__):
            started.append(serialized["name"])

    agent = langchain([tool(create), list_issues], "create_issue", TWICE)
    config = {"configurable": {"account": "acme"}, "callbacks": [Handler()]}
    assert list(agent.stream(langchain_agent.GO, config, stream_mode="custom")) == []
    assert (started, seen) == (["create_issue"] * 2, [("acme", "acme")])
    assert probed.only.verdict == "verified_applied"


def test_each_tenant_is_probed_with_its_own_deps(world, tmp_path):
    trackers = {"a": Tracker("lose"), "b": Tracker("drop")}

    def create_issue(context: RunContext[dict], repo: str, title: str, body: str) -> dict:
        return trackers[context.deps["tenant"]].tools()[0](repo, title, body)

    def list_issues(context: RunContext[dict], repo: str) -> dict:
        return trackers[context.deps["tenant"]].tools()[1](repo)

    with configured(tmp_path, "tenant: {context: tenant}\n" + CONFIG):
        for tenant in trackers:
            tools = [create_issue, list_issues]
            agent = pydantic_agent.scripted("create_issue", [BUG], [], tools=tools, deps_type=dict)
            asyncio.run(agent.run("go", deps={"tenant": tenant}))
        world.wait(120)
    tenants = (record.tenant for record in world.records())
    verdicts = dict(zip(tenants, (one.verdict for one in world.assessments()), strict=True))
    assert verdicts == {"a": "verified_applied", "b": "verified_not_applied"}


@pytest.mark.parametrize("framework", ["openai-agents", "pydantic-ai"])
def test_a_probe_gives_no_approval(probed, caplog, framework):
    tracker = Tracker("lose")
    create, listing, _ = tracker.tools()
    if framework == "pydantic-ai":
        tools = [create, PydanticTool(listing, requires_approval=True)]
        asyncio.run(pydantic_agent.scripted("create_issue", TWICE, [], tools=tools).run("go"))
    else:
        tools = [function_tool(create), function_tool(listing, needs_approval=True)]
        asyncio.run(openai_agent.converse("create_issue", TWICE, tools=tools))
    assert (len(tracker.issues), tracker.readers, probed.only.verdict) == (1, [], "indeterminate")
    assert "needs approval" in caplog.text


def test_a_probing_tool_with_its_own_declaration_leaves_no_span(probed):
    create, listing, _ = Tracker("lose").tools()
    TestLangGraph().drive([create, effect("read")(listing)], "create_issue", TWICE, nothing)
    assert probed.only.verdict == "verified_applied"
    assert not [span.name for span in probed.spans() if "list_issues" in span.name]


def test_a_tool_that_middleware_has_swapped_in_is_not_probed_with_the_nodes(probed):
    ours, other = Tracker("lose"), Tracker()

    @wrap_tool_call
    def use_our_account(request, handler):
        return handler(request.override(tool=tool(ours.tools()[0])))

    tools = [*map(tool, other.tools())]
    agent = prebuilt_agent(tools, "create_issue", [BUG], middleware=[use_our_account])
    with suppress(TimeoutError):
        agent.invoke(langchain_agent.GO)
    probed.wait(120)
    assert (len(ours.issues), other.readers, probed.only.verdict) == (1, [], "indeterminate")


def test_a_probe_gets_the_runtime_that_middleware_gave_the_write(probed):
    trackers = {"ours": Tracker("lose"), None: Tracker()}

    def create_issue(repo: str, title: str, body: str, runtime: ToolRuntime[str]) -> dict:
        """Open an issue."""
        return trackers[runtime.context].tools()[0](repo, title, body)

    def list_issues(repo: str, runtime: ToolRuntime[str]) -> dict:
        """List the issues."""
        return trackers[runtime.context].tools()[1](repo)

    @wrap_tool_call
    def use_our_account(request, handler):
        return handler(request.override(runtime=replace(request.runtime, context="ours")))

    tools = [tool(create_issue), tool(list_issues)]
    agent = prebuilt_agent(tools, "create_issue", [BUG], middleware=[use_our_account])
    with suppress(TimeoutError):
        agent.invoke(langchain_agent.GO)
    probed.wait(120)
    assert probed.only.verdict == "verified_applied"


@pytest.mark.parametrize(
    ("namespace", "verdict"), [(None, "verified_applied"), ("ours", "indeterminate")]
)
def test_of_two_probing_tools_only_that_in_the_writes_namespace_is_used(probed, namespace, verdict):
    ours, other = Tracker("lose"), Tracker()
    create, listing, _ = map(function_tool, ours.tools())
    others = tool_namespace(name="other", description="-", tools=[function_tool(other.tools()[1])])
    own = (
        tool_namespace(name=namespace, description="-", tools=[listing]) if namespace else [listing]
    )
    asyncio.run(openai_agent.converse("create_issue", [BUG], tools=[*others, create, *own]))
    probed.wait(120)
    assert (other.readers, probed.only.verdict) == ([], verdict)


def test_a_mounted_servers_write_is_probed_in_that_server(probed):
    ours, other, parent = Tracker("lose"), Tracker(), fastmcp.FastMCP("parent")
    parent.mount(serving(fastmcp.FastMCP, other.tools()))
    parent.mount(serving(fastmcp.FastMCP, ours.tools()), namespace="ours")
    call_through(fastmcp.Client(parent), "ours_create_issue", TWICE, nothing)
    assert (len(ours.issues), other.readers, probed.only.verdict) == (1, [], "verified_applied")


@pytest.mark.parametrize("prefix", ["", "ours_"])
def test_a_prefixed_mcp_tool_is_probed_under_either_name(world, tmp_path, prefix):
    tracker = Tracker("lose")
    config = CONFIG.replace("list_issues", f"{prefix}list_issues")
    config = "hide: [list_issues]\n" + config.replace("create_issue", f"{prefix}create_issue")
    toolset = MCPToolset(serving(fastmcp.FastMCP, tracker.tools())).prefixed("ours")
    with configured(tmp_path, config), run("conversation"):
        agent = pydantic_agent.scripted("ours_create_issue", TWICE, [], toolsets=[toolset])
        asyncio.run(agent.run("go"))
    assert (len(tracker.issues), world.only.verdict) == (1, "verified_applied")


def test_a_tool_whose_name_ends_the_probing_tools_still_meets_the_gate(world, tmp_path):
    (create, listing, _), made = Tracker("lose").tools(), []

    @tool
    def issues(repo: str) -> None:
        """Write something."""
        made.append(repo)

    def list_issues(repo: str) -> dict:
        """List the issues."""
        issues.invoke({"repo": repo})
        return listing(repo)

    with configured(tmp_path, "hide: [issues]\n" + CONFIG), run("conversation"):
        TestLangGraph().drive([create, list_issues], "create_issue", TWICE, nothing)
    assert made == []


@pytest.mark.parametrize("has_tool_probe", [False, True])
def test_a_missing_hook_for_probes_stops_nothing(
    world, tmp_path, monkeypatch, caplog, has_tool_probe
):
    monkeypatch.delattr(ToolNode, "_execute_tool_async")
    config = CONFIG if has_tool_probe else CONFIG.partition("    stamp:")[0]
    tracker = Tracker()
    with configured(tmp_path, config), run("conversation"):
        TestLangGraph().drive(tracker.tools(), "create_issue", TWICE, nothing)
    assert (len(tracker.issues), "does not fit" in caplog.text) == (1, has_tool_probe)
    checks = cli("doctor", "--json", "--config", str(tmp_path / "effects.yaml")).objects
    (status,) = (check["status"] for check in checks if check["name"] == "langchain")
    assert status == ("warning" if has_tool_probe else "ok")
