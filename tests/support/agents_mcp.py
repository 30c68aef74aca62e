"""An MCP server for the OpenAI Agents SDK, behind a FastMCP client in the same process."""

from agents.mcp import MCPServer


class ServerOverClient(MCPServer):
    name = "shop"
    connect = cleanup = list_prompts = get_prompt = None

    def __init__(self, client):
        super().__init__()
        self.client = client

    async def list_tools(self, *_, **__):
        return await self.client.list_tools()

    async def call_tool(self, tool_name, arguments, meta=None):
        return await self.client.session.call_tool(tool_name, arguments, meta=meta)
