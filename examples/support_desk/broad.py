"""The same desk as it is often served: the API, passed straight through."""

import shop
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("support-api", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def list_orders(customer_id: str | None = None, cursor: int | None = None, limit: int = 20) -> dict:
    """List orders."""
    items, next_cursor = shop.orders(customer_id, cursor or 0, limit)
    return {"items": items, "next_cursor": next_cursor}


@server.tool()
def update_customer(customer_id: str, fields: dict) -> str:
    """Update a customer."""
    shop.update(customer_id, **fields)
    return "ok"


if __name__ == "__main__":
    server.run()
