"""An issue tracker that speaks MCP: `python proxy_server.py FOLDER`, or `http_server`.

It is written by hand, so that it can misbehave and shows the very bytes that it has got. All its
state is in files, which outlast it. Each write takes the next line of the file `faults`.
"""

import json
import os
import secrets
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TEXT = {"type": "string"}


def _tool(name, required, **properties):
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": f"Does {name}.", "inputSchema": schema}


TOOLS = [
    _tool("list_issues", ["repo"], repo=TEXT, cursor=TEXT, limit={"type": "integer"})
    | {"annotations": {"readOnlyHint": True}, "x-vendor": 1},
    _tool("create_issue", ["repo", "title"], repo=TEXT, title=TEXT, body=TEXT, key=TEXT),
    _tool(
        "update_issue",
        ["repo", "issue_number"],
        repo=TEXT,
        issue_number={"type": "integer"},
        state=TEXT,
        title=TEXT,
        reason={"enum": ["done", "duplicate"]},
    ),
    _tool("delete_repo", ["repo"], repo=TEXT),
]
ALIASES = {"edit_issue": "update_issue"}  # An old name that the server still takes.


class Hangup(Exception):
    pass


class Tracker:
    def __init__(self, folder):
        self.folder, self._lock = Path(folder), threading.Lock()

    def lines(self, name):
        path = self.folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def append(self, name, value):
        with self._lock, (self.folder / name).open("a") as file:
            file.write(json.dumps(value) + "\n")

    def next_fault(self):
        with self._lock:
            fault, *rest = self.lines("faults") or [""]
            (self.folder / "faults").write_text("".join(f"{line}\n" for line in rest))
        return fault

    def wait_for_release(self):
        give_up = time.monotonic() + 60  # So that the server of a failed test ends.
        while not (self.folder / "release").exists() and time.monotonic() < give_up:
            time.sleep(0.02)

    def handle(self, text, send, headers):
        """`send` takes a line. Raises `Hangup` to break the connection."""
        self.append("received", {"text": text, "headers": headers, "pid": os.getpid()})
        message = json.loads(text)
        method, params = message.get("method"), message.get("params") or {}
        if method is None or "id" not in message:
            return

        def reply(**body):
            send(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}))

        if method == "initialize":
            about = {
                "serverInfo": {"name": "tracker", "version": "1"},
                "capabilities": {"tools": {}},
            }
            reply(result={"protocolVersion": params["protocolVersion"], **about})
        elif method == "tools/list":
            first = "cursor" not in params
            rest = TOOLS[2:] + [json.loads(line) for line in self.lines("more tools")]
            reply(result={"tools": TOOLS[:2], "nextCursor": "2"} if first else {"tools": rest})
        elif method == "tasks/result":
            reply(result=_result({"number": 1}))
        elif method == "test/say":
            for line in params["lines"]:
                send(line.replace("$ID", json.dumps(message["id"])))
        elif method == "test/progress":
            token = {"progressToken": params["_meta"]["progressToken"], "progress": params["n"]}
            self.wait_for_release()
            send(
                json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": token})
            )
            reply(result={"n": params["n"]})
        elif method == "tools/call":
            self._call(params, reply, send)
        else:
            reply(error={"code": -32601, "message": "no such method"})

    def _call(self, params, reply, send):
        name, arguments = ALIASES.get(params["name"], params["name"]), params.get("arguments", {})
        if name == "list_issues":
            return reply(result=_result(self._page(arguments)))
        before, _, after = self.next_fault().rpartition(",")
        if before != "drop":
            number = len(self.lines("issues")) + 1
            self.append("issues", issue := {"number": number, "tool": name, **arguments})
        if before == "log":
            send("a line of the server's log")
        if before == "hold" or after == "hold":
            self.wait_for_release()
        answers = {
            "fail": {"result": {"content": [{"type": "text", "text": "no good"}], "isError": True}},
            "error": {"error": {"code": -32603, "message": f"cannot do {arguments}"}},
            "mismatch": {"error": {"code": -32020, "message": "header mismatch"}},
            "not ok": {"result": _result({"ok": False})},
            "lie": {"result": _result({"number": 99})},
            "shapeless": {"result": "fine"},
            "task": {"result": {"task": {"taskId": "t1", "status": "working"}}},
            "ask": {"result": {"resultType": "input_required", "requestState": "s"}},
            "huge": {"result": _result("x" * 17 * 2**20)} if after == "huge" else None,
        }
        if after == "die":
            raise Hangup
        if after == "babble":
            return send(f"Traceback: cannot do {arguments}")
        if after != "lose":
            reply(**(answers[after] if after in answers else {"result": _result(issue)}))
        return None

    def _page(self, arguments):
        issues = [json.loads(line) for line in self.lines("issues")]
        issues = [{"body": ""} | i for i in issues if i.get("repo") == arguments["repo"]]
        start = int(arguments.get("cursor", 0))
        more = {"next": str(start + 2)} if len(issues) > start + 2 else {}
        return {"issues": issues[start : start + 2], **more}


def _result(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value}


def serve_stdio(tracker):
    lock = threading.Lock()

    def send(line):
        with lock:
            print(line, flush=True)

    def handle(line):
        try:
            tracker.handle(line, send, None)
        except Hangup:
            os._exit(3)

    tracker.append("pids", os.getpid())
    if stubborn := (tracker.folder / "stubborn").exists():
        child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 120"])
        tracker.append("pids", child.pid)
    for line in sys.stdin:
        if '"tools/call"' in line or '"test/progress"' in line:
            threading.Thread(target=handle, args=[line.rstrip("\n")], daemon=True).start()
        else:
            handle(line.rstrip("\n"))
    time.sleep(120 * stubborn)


class Handler(BaseHTTPRequestHandler):
    """Every answer is a stream of events. `expired` lists the tokens and sessions that ended."""

    def do_POST(self):
        tracker, headers = self.server.tracker, {k.lower(): v for k, v in self.headers.items()}
        text = self.rfile.read(int(headers["content-length"])).decode()
        message, expired = json.loads(text), tracker.lines("expired")
        if self.path != "/mcp":
            return self._status(307, Location="/mcp")
        if headers.get("authorization") in expired:
            return self._status(401, **{"WWW-Authenticate": 'Bearer error="invalid_token"'})
        if headers.get("mcp-session-id") in expired:
            return self._status(404)
        if message.get("method") == "tools/call" and tracker.lines("faults")[:1] == ["502"]:
            tracker.next_fault()
            return self._status(502)
        if "id" not in message or "method" not in message:
            tracker.handle(text, None, headers)
            return self._status(202)
        if message["method"] == "initialize" and tracker.lines("faults")[:1] == ["cold start"]:
            tracker.next_fault()
            tracker.wait_for_release()
        begins = (
            {"Mcp-Session-Id": secrets.token_hex(8)} if message["method"] == "initialize" else {}
        )
        self._status(200, **{"Content-Type": "text/event-stream", "Set-Cookie": "a=b"}, **begins)
        sent = []

        def send(line):
            sent.append(line)
            self.wfile.write(f"data: {line}\r\n\r\n".encode())

        try:
            tracker.handle(text, send, headers)
            if not sent:
                tracker.wait_for_release()
        except (Hangup, OSError):
            pass
        return None

    def do_GET(self):
        self._status(405)

    def do_DELETE(self):
        self.server.tracker.append("deleted", self.headers["Mcp-Session-Id"])
        self._status(200)

    def _status(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        """Keep the access log out of the tests' output."""


def http_server(tracker):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.tracker = tracker
    return server


if __name__ == "__main__":
    serve_stdio(Tracker(sys.argv[1]))
