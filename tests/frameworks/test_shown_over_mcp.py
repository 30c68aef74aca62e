"""What MCP servers list, and what the SDK's client returns, under a config with limits."""

import asyncio
import json

import pytest

pytest.importorskip("fastmcp")

import fastmcp
from mcp import Client
from mcp.server.caching import CacheHint
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import MCPServer
from mcp.types import ListToolsRequest, ListToolsResult

from tests.support.desk import ME, make_desk
from tests.support.mcp_wire import wire_server
from tests.support.shown_contract import (
    BY_FUNCTION,
    EVERY,
    OWN,
    RATE,
    TOOLS,
    TOOLS_SECTION,
    Seen,
    ShownContract,
    by_function,
    check_limits,
    signed_in,
)

PUBLIC = {"tools/list": CacheHint(60_000, "public")}


def serve(kind, **options):
    server = kind("shop", **options)
    for function in TOOLS:
        server.tool()(function)
    return server


def low_level(**options):
    inner = serve(MCPServer)

    async def list_tools(*_):
        return ListToolsResult(tools=await inner.list_tools())

    async def call_tool(_, params):
        return await inner.call_tool(params.name, params.arguments)

    return Server("shop", on_list_tools=list_tools, on_call_tool=call_tool, **options)


def by_name(listing):
    return {tool.name: Seen(tool.description, tool.input_schema) for tool in listing.tools}


def on_the_wire(server):
    """`send_request` is below the client's hook, so this is what any client would receive."""

    async def main():
        async with Client(getattr(server, "_mcp_server", server)) as client:
            return await client.session.send_request(ListToolsRequest(), ListToolsResult)

    return asyncio.run(main())


class TestSdk(ShownContract):
    server = serve(MCPServer)  # Older than `instrument()`, and shared by all the tests.

    def converse(self, calls, who):
        async def main():
            async with Client(getattr(self.server, "_mcp_server", self.server)) as client:
                seen = by_name(await client.list_tools())
                return seen, [(await client.call_tool(*call)).content[0].text for call in calls]

        return asyncio.run(main())

    def test_the_server_needs_no_help_from_the_client(self, instrument):
        instrument(self.config)
        with signed_in("ann"):
            check_limits(by_name(on_the_wire(self.server)))


class TestFastMcp(TestSdk):
    server = serve(fastmcp.FastMCP)


class TestLowLevel(TestSdk):
    server = property(lambda _: low_level())


def who_asks(call):
    return "ann" if call.context.request_context.protocol_version else "guest"


@pytest.mark.parametrize("kind", [MCPServer, fastmcp.FastMCP])
def test_the_principals_function_gets_the_context_that_it_gets_at_a_call(instrument, kind):
    instrument(by_function(f"{__name__}:who_asks"))
    check_limits(by_name(on_the_wire(serve(kind))))


@pytest.mark.parametrize(
    "make",
    [
        lambda: serve(MCPServer, cache_hints=PUBLIC),
        lambda: low_level(cache_hints=PUBLIC),
        lambda: serve(fastmcp.FastMCP, cache_ttl=60, cache_scope="public"),
    ],
)
def test_a_list_that_depends_on_the_caller_is_not_cached_for_another(instrument, make):
    instrument(TOOLS_SECTION)
    listing = on_the_wire(make())
    assert (listing.cache_scope, listing.ttl_ms) == ("public", 60_000)
    instrument(BY_FUNCTION)
    listing = on_the_wire(make())
    assert (listing.cache_scope, listing.ttl_ms) == ("private", 0)


def test_a_mounted_tool_is_shown_by_the_name_under_which_it_is_called(instrument):
    instrument(BY_FUNCTION)
    (middle := fastmcp.FastMCP("middle")).mount(serve(fastmcp.FastMCP), "shop")
    (top := fastmcp.FastMCP("top")).mount(middle, "eu")
    with signed_in("ann"):
        seen = by_name(on_the_wire(top))
    check_limits({name.removeprefix("eu_shop_"): each for name, each in seen.items()})


def test_a_fastmcp_proxy_refuses_a_tool_that_it_has_left_out(instrument):
    instrument(BY_FUNCTION)

    async def main():
        async with fastmcp.Client(fastmcp.server.create_proxy(serve(fastmcp.FastMCP))) as client:
            return await client.list_tools_mcp(), await client.call_tool_mcp("audit", {})

    with signed_in("ann"):
        listing, answer = asyncio.run(main())
    check_limits(by_name(listing))
    assert json.loads(answer.content[0].text)["error"] == "scope_denied"


@pytest.mark.parametrize("kind", [MCPServer, fastmcp.FastMCP])
def test_the_application_still_sees_all_of_its_own_tools(instrument, kind):
    instrument(BY_FUNCTION)
    tools = asyncio.run(serve(kind).list_tools())
    assert {tool.name for tool in tools} == EVERY
    assert not any(RATE in tool.description for tool in tools)


def test_a_surface_lists_by_its_own_policy(instrument):
    server = make_desk([]).mcp_server(lambda _: ME)
    bare = by_name(on_the_wire(server))
    instrument(BY_FUNCTION)
    with signed_in("ann"):
        assert by_name(on_the_wire(server)) == bare
    assert bare.keys() - OWN


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("tools: {pay: {class: one_shot, rate: {calls: 5, per: 1h}}}", {"pay": RATE}),
        ("hide: [pay]", {}),
        # The application may put a prefix on the names before its model sees them.
        ("principal: {id: a, role: r}\nmandates: {r: {verbs: [bank_pay]}}", {"pay": None}),
        ("principal: {id: a, role: r}\nmandates: {r: {verbs: [x]}, s: {verbs: [pay]}}", {}),
    ],
)
def test_the_client_shows_the_limits_of_a_server_that_is_not_ours(instrument, config, expected):
    async def main():
        async with Client(server.url) as client:
            return {tool.name: tool.description for tool in (await client.list_tools()).tools}

    instrument(config)
    with wire_server() as server:
        assert asyncio.run(main()) == expected
