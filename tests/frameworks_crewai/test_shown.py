"""What CrewAI sends to a model, and what mcp 1 lists, under a config with limits."""

import asyncio
import json
import re

import pytest

pytest.importorskip("crewai")

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool
from mcp.server.fastmcp import FastMCP
from mcp.server.lowlevel import Server
from mcp.shared.memory import create_connected_server_and_client_session as connect
from mcp.types import CallToolResult, ClientRequest, ListToolsRequest, ListToolsResult

from tests.support.shown_contract import TOOLS, Seen, ShownContract, check_limits, signed_in

IN_PROMPT = r"(?s)Tool Name: (\w+)\nTool Arguments: (.*?)\nTool Description: (.*?)\n+(?=Tool N|IMP)"


class Scripted(BaseLLM):
    calls: list
    native: bool
    seen: dict = {}  # noqa: RUF012
    reads: list = []  # noqa: RUF012
    prompt: str = ""
    turn: int = 0

    def supports_function_calling(self):
        return self.native

    def call(self, messages, tools=None, *_, **__):
        if self.turn == 0:
            self.note(messages[0]["content"], tools)
        else:
            role = "tool" if self.native else "assistant"
            said = [message["content"] for message in messages if message["role"] == role][-1]
            self.reads.append(said.split("Observation:")[1 - self.native].strip().split("\n\n")[0])
        self.turn += 1
        if self.turn > len(self.calls):
            return "Final Answer: done"
        name, arguments = self.calls[self.turn - 1]
        if self.native:
            function = {"name": name, "arguments": json.dumps(arguments)}
            return [{"id": f"call_{self.turn}", "type": "function", "function": function}]
        return f"Thought: go\nAction: {name}\nAction Input: {json.dumps(arguments)}"

    def note(self, prompt, tools):
        self.prompt = prompt
        for function in (each["function"] for each in tools or ()):
            self.seen[function["name"]] = Seen(function["description"], function["parameters"])
        for name, schema, description in re.findall(IN_PROMPT, prompt):
            self.seen[name] = Seen(description, json.loads(schema))


class TestNativeCalling(ShownContract):
    native = True
    tools = tuple(map(tool, TOOLS))  # Shared by all the tests, so that a change to them would show.

    def converse(self, calls, who):
        llm = Scripted(model="scripted", calls=calls, native=self.native)
        agent = Agent(role="a", goal="b", backstory="c", llm=llm, tools=self.tools, cache=False)
        task = Task(description="go", expected_output="done", agent=agent)
        Crew(agents=[agent], tasks=[task], cache=False, tracing=False).kickoff()
        assert ("audit" in llm.prompt) <= ("audit" in llm.seen)
        return llm.seen, llm.reads


class TestTextCalling(TestNativeCalling):
    native = False


def high_level():
    server = FastMCP("shop")
    for function in TOOLS:
        server.tool(structured_output=False)(function)
    return server


def by_name(listing):
    return {tool.name: Seen(tool.description, tool.inputSchema) for tool in listing.tools}


class TestMcp(ShownContract):
    server = high_level()  # Older than `instrument()`.

    def converse(self, calls, who):
        async def main():
            async with connect(self.server) as session:
                seen = by_name(await session.list_tools())
                return seen, [(await session.call_tool(*call)).content[0].text for call in calls]

        return asyncio.run(main())

    def test_the_server_refuses_and_shows_with_no_help_from_the_client(self, instrument):
        async def main():
            async with connect(self.server) as session:
                listing = ClientRequest(ListToolsRequest())
                call = {"name": "list_orders", "arguments": {"customer_id": "C1", "limit": 21}}
                request = ClientRequest.model_validate({"method": "tools/call", "params": call})
                return (
                    await session.send_request(listing, ListToolsResult),
                    await session.send_request(request, CallToolResult),
                )

        instrument(self.config)
        with signed_in("ann"):
            listing, answer = asyncio.run(main())
        check_limits(by_name(listing))
        assert json.loads(answer.content[0].text)["error"] == "invalid_arguments"


class TestLowLevelMcp(TestMcp):
    @property
    def server(self):
        server, inner = Server("shop"), high_level()

        @server.list_tools()
        async def list_tools():
            return await inner.list_tools()

        @server.call_tool()
        async def call_tool(name, arguments):
            return await inner.call_tool(name, arguments)

        return server
