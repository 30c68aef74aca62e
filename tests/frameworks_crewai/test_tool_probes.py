import asyncio
import json

import pytest

pytest.importorskip("crewai")

from crewai import Agent, Crew, Task
from crewai.tools import tool
from mcp.server.fastmcp import FastMCP
from mcp.server.lowlevel import Server
from mcp.shared.memory import create_connected_server_and_client_session as connect
from mcp.types import TextContent, Tool

from tests.frameworks_crewai.test_crewai import Scripted
from tests.support.mcp_contract import read
from tests.support.probe_contract import ToolProbeContract, check_a_client_probes_until_it_closes


class TestNativeCalling(ToolProbeContract):
    native = True

    def drive(self, functions, name, calls, then):
        llm = Scripted(model="scripted", tool_name=name, calls=calls, native=self.native)
        tools = [*map(tool, functions)]
        agent = Agent(role="clerk", goal="file", backstory="-", llm=llm, tools=tools, cache=False)
        task = Task(description="go", expected_output="done", agent=agent)
        Crew(agents=[agent], tasks=[task], cache=False, tracing=False).kickoff()
        then()
        return llm.reads


class TestTextCalling(TestNativeCalling):
    native = False

    def drive(self, functions, name, calls, then):
        """CrewAI answers a repeat itself, unless it differs. It drops the unknown argument."""
        calls = [call | {"try": number} for number, call in enumerate(calls)]
        return super().drive(functions, name, calls, then)


class TestMcp1(ToolProbeContract):
    def server(self, functions):
        server = FastMCP("tracker")
        for function in functions:
            server.tool()(function)
        return server

    def drive(self, functions, name, calls, then):
        async def main():
            async with connect(self.server(functions)) as session:
                reads = [read(await session.call_tool(name, arguments)) for arguments in calls]
                await asyncio.to_thread(then)
                return reads

        return asyncio.run(main())


class TestMcp1Handler(TestMcp1):
    def server(self, functions):
        server, by_name = Server("tracker"), {each.__name__: each for each in functions}

        @server.list_tools()
        async def list_tools():
            return [Tool(name=name, inputSchema={"type": "object"}) for name in by_name]

        @server.call_tool()
        async def call_tool(name, arguments):
            result = by_name[name](**arguments)
            result = await result if asyncio.iscoroutine(result) else result
            return [TextContent(type="text", text=json.dumps(result))]

        return server


@pytest.mark.slow
def test_a_client_probes_until_it_closes(world, tmp_path, caplog):
    check_a_client_probes_until_it_closes(world, tmp_path, caplog)
