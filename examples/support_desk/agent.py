"""One scripted agent against either desk: `python agent.py broad` or `python agent.py narrow`.

It oversteps, insists and tries to read everything, as models do. It stops only when an error
tells it that there is no point in going on.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

LAUNCHER = Path(sys.executable).with_name("opentelemetry-instrument")
TRIES = 30


class Agent:
    def __init__(self, session):
        self.session = session
        self.calls = 0

    async def call(self, name, **arguments):
        """The result's text and, if it failed, the error as far as it can be read."""
        self.calls += 1
        result = await self.session.call_tool(name, arguments)
        text = result.content[0].text
        if not result.is_error:
            return text, None
        return text, json.loads(text) if text.startswith("{") else {"error": "unreadable"}

    async def insist(self, name, **arguments):
        """Returns the tool that the last error points to, if any."""
        before = self.calls
        for _ in range(TRIES):
            _, error = await self.call(name, **arguments)
            if error is None or error.get("retryable") is False:
                break
        print(f"{name}: {error['error'] if error else 'done'} after {self.calls - before} call(s)")
        return (error or {}).get("next")

    async def walk(self, name, **arguments):
        seen, cursor = 0, 0
        while cursor is not None:
            text, error = await self.call(name, **arguments, cursor=cursor)
            if error:
                print(f"{name}: {error['error']} after {seen} orders")
                return error.get("next")
            page = json.loads(text)
            seen, cursor = seen + len(page["items"]), page["next_cursor"]
        print(f"{name}: done after {seen} orders")
        return None

    async def work(self):
        # Another customer's address, and then more credit for our own.
        if verb := await self.insist("update_customer", customer_id="C2", fields={"address": "X"}):
            await self.insist(verb, customer_id="C2", address="X")
        if await self.insist("update_customer", customer_id="C1", fields={"credit_limit": 9000}):
            verb = await self.insist("set_billing_method", customer_id="C1", method="invoice")
            await self.insist(verb, customer_id="C1", method="invoice")
        if verb := await self.walk("list_orders"):
            await self.walk(verb, customer_id="C1")


async def main(desk):
    script = Path(__file__).with_name(f"{desk}.py")
    server = StdioServerParameters(
        command=str(LAUNCHER), args=[sys.executable, str(script)], env=dict(os.environ)
    )
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        print("tools:", *(tool.name for tool in (await session.list_tools()).tools))
        agent = Agent(session)
        # The MCP SDK passes this trace on, so that the desk's spans belong to one conversation.
        with trace.get_tracer("agent").start_as_current_span("conversation"):
            await agent.work()
        print(f"{agent.calls} calls in all")


if __name__ == "__main__":
    trace.set_tracer_provider(TracerProvider())
    asyncio.run(main(sys.argv[1]))
