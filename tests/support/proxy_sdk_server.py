"""A server on the Python SDK: `python -m tests.support.proxy_sdk_server FOLDER [PORT]`."""

import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field


class Consent(BaseModel):
    agreed: bool


def consent() -> Elicit[Consent]:
    return Elicit("Pay?", Consent)


def main(folder, port=None):
    server, payments = MCPServer("till", log_level="ERROR"), Path(folder) / "payments"
    payments.touch()
    region = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]

    @server.tool()
    async def pay(order: str, region: region, context: Context, note: str = "") -> dict[str, str]:
        await context.report_progress(1, 2)
        with payments.open("a") as file:
            file.write(f"{order} {note}\n")
        if order == "flaky" and payments.read_text().count("flaky") == 1:
            raise TimeoutError
        return {"id": order}

    @server.tool()
    def pay_if_agreed(order: str, answer: Annotated[Consent, Resolve(consent)]) -> str:
        with payments.open("a") as file:
            file.write(f"{order}\n" * answer.agreed)
        return "paid"

    @server.tool()
    def list_payments(region: region) -> list[dict[str, str]]:
        lines = payments.read_text().splitlines()
        return [{"id": line.partition(" ")[0], "note": line} for line in lines]

    @server.tool()
    async def change_tools(context: Context) -> None:
        await context.notify_tools_changed()

    @server.resource("till://motto")
    def motto() -> str:
        return "Pay once."

    address = {"host": "127.0.0.1", "port": int(port)} if port else {}
    server.run("streamable-http" if port else "stdio", **address)


if __name__ == "__main__":
    main(*sys.argv[1:])
