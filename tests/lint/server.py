"""An MCP server that pages its tools, well or badly: `python server.py MANNER`."""

import json
import sys


def answer(request, manner):
    if request["method"] == "initialize":
        result = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "pager", "version": "7"},
        }
    elif request["method"] == "tools/list":
        page = int((request.get("params") or {}).get("cursor", 0))
        tool = {
            "name": f"get_{page}",
            "inputSchema": {"type": "object"},
            "_meta": {"otel-effects/verb": {"class": "read"}},
        }
        result = {"tools": [tool]}
        if manner != "honest" or page < 2:
            result["nextCursor"] = "1" if manner == "stuck" else str(page + 1)
    else:
        return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no"}}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


if __name__ == "__main__":
    if sys.argv[1] == "crashing":
        sys.exit("SHOP_TOKEN is not set")
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and sys.argv[1] != "silent":
            print(json.dumps(answer(request, sys.argv[1])), flush=True)
