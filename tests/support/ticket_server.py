"""A small MCP server on stdio: `ticket_server.py FOLDER [FAULT]`.

It appends each call to FOLDER/calls, writes its process id to FOLDER/pid, and lists the tools in
FOLDER/tools.json in place of its own if that file exists.
"""

import json
import os
import sys
from pathlib import Path

TEXT = {"type": "string"}


def shape(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


TOOLS = [
    {
        "name": "create_ticket",
        "inputSchema": shape(
            ["queue", "title"],
            queue=TEXT,
            title=TEXT,
            body=TEXT,
            priority={"type": "integer", "default": 3},
        ),
    },
    {"name": "delete_ticket", "inputSchema": shape(["id"], id=TEXT)},
    {
        "name": "list_tickets",
        "annotations": {"readOnlyHint": True},
        "inputSchema": shape(["queue"], queue=TEXT),
        "outputSchema": shape(
            tickets={"type": "array", "items": shape(id=TEXT, title=TEXT, body=TEXT)}
        ),
    },
]


def serve(folder, fault=None):
    (folder / "pid").write_text(str(os.getpid()))
    listed, tickets = folder / "tools.json", []
    tools = json.loads(listed.read_text()) if listed.exists() else TOOLS

    def call(name, arguments, **_):
        with (folder / "calls").open("a") as calls:
            calls.write(json.dumps([name, arguments]) + "\n")
        if name == "list_tickets":
            found = [ticket for ticket in tickets if ticket["queue"] == arguments["queue"]]
            return {"result": {"content": [], "structuredContent": {"tickets": found}}}
        if fault == "dies at the write":
            sys.exit(3)
        if fault == "is_error":
            return {"result": {"content": [{"type": "text", "text": "full"}], "isError": True}}
        if fault == "rpc_error":
            return {"error": {"code": -32603, "message": "full"}}
        tickets.append({"id": f"T{len(tickets) + 1}", "body": "", "priority": 3} | arguments)
        if fault != "loses the answer":
            return {"result": {"content": [], "structuredContent": tickets[-1]}}
        return None

    for line in sys.stdin:
        asked, answer = json.loads(line), {"result": {}}
        if fault == "dies":
            sys.exit(3)
        if fault == "hangs" or "id" not in asked:
            continue
        if asked["method"] == "initialize":
            answer = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}}
        elif asked["method"] == "tools/list":
            refusal = {"error": {"code": -32601, "message": "no\ntools"}}
            answer = refusal if fault == "lists nothing" else {"result": {"tools": tools}}
        elif asked["method"] == "tools/call":
            answer = call(**asked["params"])
        if answer:
            print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | answer), flush=True)


class Tickets:
    """The server as a test sees it."""

    def __init__(self, folder):
        self.folder = folder

    def command(self, *extra):
        return ["--", sys.executable, __file__, str(self.folder), *extra]

    def calls(self, tool):
        log = self.folder / "calls"
        calls = map(json.loads, log.read_text().splitlines() if log.exists() else ())
        return [arguments for name, arguments in calls if name == tool]

    def is_running(self):
        try:
            os.kill(int((self.folder / "pid").read_text()), 0)
        except ProcessLookupError:
            return False
        return True


if __name__ == "__main__":
    serve(Path(sys.argv[1]), *sys.argv[2:3])
