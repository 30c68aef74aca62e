"""An HTTP server on loopback that goes wrong on demand, before a stand-in or another's server."""

import json
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def fields(self):
        if "json" in self.headers.get("Content-Type", "") and self.body:
            return json.loads(self.body)
        return dict(parse_qsl(urlsplit(self.target).query) + parse_qsl(self.body.decode()))


def answer(body, status=200, **headers):
    return status, {"Content-Type": "application/json", **headers}, json.dumps(body).encode()


def forward(port, request):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(request.method, request.target, request.body, dict(request.headers))
        response = connection.getresponse()
        return response.status, {"Content-Type": response.headers["Content-Type"]}, response.read()


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


class Rig:
    """A provider, its real client, and a tool that writes to it."""

    def __init__(self):
        self.faults = []  # One for each coming write.
        self.reads_fail = False

    def next_fault(self):
        return self.faults.pop(0) if self.faults else None


class HttpRig(Rig):
    """Subclasses have `write` and `read`, from a request to its status, headers and body."""

    def __init__(self, stack):
        super().__init__()
        self.requests = []
        self.read_answer = None
        rig = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                reply = rig._reply(Request(self.command, self.path, self.headers, body))
                if reply is None:
                    return  # The connection closes with nothing said.
                status, headers, body = reply
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_PATCH = do_POST = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        port = stack.enter_context(serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)))
        self.url = f"http://127.0.0.1:{port}"

    def is_write(self, request):
        return request.method != "GET"

    def write_again(self, request):
        return self.write(request)

    @property
    def writes(self):
        return [request for request in self.requests if self.is_write(request)]

    @property
    def reads(self):
        return [request for request in self.requests if not self.is_write(request)]

    def _reply(self, request):
        self.requests.append(request)
        if not self.is_write(request):
            if self.reads_fail:
                return answer({"ok": False, "error": {"message": "Not Found"}}, 404)
            return self.read_answer or self.read(request)
        fault = self.next_fault()
        if fault == "drop_request":
            return None
        if isinstance(fault, tuple):
            return fault
        reply = self.write(request)
        if fault == "apply_twice":
            self.write_again(request)
        return None if fault == "lose_response" else reply
