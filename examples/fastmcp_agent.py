import asyncio
import logging

from fastmcp import Client, FastMCP
from post_office import MAIL, report, send_email

logging.getLogger("fastmcp").setLevel(logging.CRITICAL)
server = FastMCP("post", tools=[send_email])


async def main() -> None:
    async with Client(server) as client:
        results = [await client.call_tool_mcp("send_email", MAIL) for _ in range(2)]
    report(result.content[0].text for result in results)


asyncio.run(main())
