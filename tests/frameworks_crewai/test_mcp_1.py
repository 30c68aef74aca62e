import asyncio

import pytest

pytest.importorskip("mcp.shared.memory")

from mcp.server.fastmcp import FastMCP
from mcp.server.lowlevel import Server
from mcp.shared.memory import create_connected_server_and_client_session as connect
from mcp.types import TextContent

from otel_effects import effect, run
from tests.support.framework_contract import FrameworkContract
from tests.support.mailroom import HELLO
from tests.support.mcp_contract import McpBetweenProcesses, read


def call(server, name, calls):
    async def main():
        async with connect(server) as session:
            await session.list_tools()
            return [read(await session.call_tool(name, arguments)) for arguments in calls]

    return asyncio.run(main())


class TestSdk(FrameworkContract):
    def drive(self, function, calls):
        server = FastMCP("shop")
        server.tool()(function)
        return call(server, function.__name__, calls)


class TestBetweenProcesses(McpBetweenProcesses):
    pass


def test_a_low_level_handler_joins_its_clients_operation(instrument, mail):
    world, server = instrument(), Server("shop")
    send = effect("one_shot", identity=["to"])(mail.tool("sync"))

    @server.list_tools()
    async def list_tools():
        return []

    @server.call_tool()
    async def call_tool(name, arguments):
        return [TextContent(type="text", text=send(**arguments))]

    with run("r"):
        first, second = call(server, "send_email", [HELLO, HELLO])
    assert (first.text, second.refusal["error"]) == ("sent", "already_applied")
    assert len(world.only.history.attempts) == 1
