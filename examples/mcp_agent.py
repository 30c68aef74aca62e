import asyncio

from mcp import Client
from mcp.server.mcpserver import MCPServer
from post_office import MAIL, report, send_email

server = MCPServer("post", log_level="CRITICAL")
server.tool()(send_email)


async def main() -> None:
    async with Client(server) as client:
        results = [await client.call_tool("send_email", MAIL) for _ in range(2)]
    report(result.content[0].text for result in results)


asyncio.run(main())
