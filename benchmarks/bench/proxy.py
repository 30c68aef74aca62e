"""What the MCP proxy adds to a read and to a start, on stdio, beside FastMCP's proxy."""

import itertools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc

from benchmarks.bench.timing import Row, interleave, per_call

READS, SLOW_CALLS = 100, 20
CONFIG = """
proxy: {service: bench}
tools:
  read: {class: read}
  slow_read: {class: read}
  slow_write: {class: one_shot, mode: enforce, identity: [number]}
"""
# The server does next to nothing, so that its own time hides no proxy's. It answers a slow call
# only once `release` is called, and each answer says how many such calls are running.
SERVER = """
import json, sys

def answer(id, **outcome):
    print(json.dumps({"jsonrpc": "2.0", "id": id, **outcome}), flush=True)

names, running = ["read", "release", "slow_read", "slow_write"], []
for message in map(json.loads, sys.stdin):
    id, method, params = message.get("id"), message["method"], message.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bench", "version": "1"}}
        answer(id, result={"protocolVersion": "2025-11-25", **about})
    elif method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
        answer(id, result={"tools": tools})
    elif method == "tools/call" and params["name"].startswith("slow"):
        running.append(id)
    elif method == "tools/call":
        while running and params["name"] == "release":
            answer(running.pop(), result={"content": []})
        answer(id, result={"content": [{"type": "text", "text": str(len(running))}]})
    elif id is not None:
        answer(id, error={"code": -32601, "message": "There is no such method."})
"""
# By default FastMCP opens a session for each request. Given a connected client, it keeps one.
FASTMCP = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main(sessions, command, *arguments):
    transport = StdioTransport(command, list(arguments))
    if sessions == "default":
        return await create_proxy(transport).run_async(show_banner=False)
    async with Client(transport) as client:
        await create_proxy(client).run_async(show_banner=False)

asyncio.run(main(*sys.argv[1:]))
"""
_ids = itertools.count()


class Client(subprocess.Popen):
    """Starts a server or a proxy, and is ready once a first read has been answered."""

    def __init__(self, command, **env):
        started, pipe = time.perf_counter(), subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, env=os.environ | env)
        about = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self._send("initialize", {"protocolVersion": "2025-11-25", **about}, id=next(_ids))
        self._result()
        self._send("notifications/initialized", {})
        self.read()
        self.start_time = time.perf_counter() - started

    def __exit__(self, *error):
        self.stdin.close()
        self.wait()
        super().__exit__(*error)

    def read(self):
        self._call("read")
        return int(self._result()["content"][0]["text"])

    @contextmanager
    def slow_calls(self):
        """The calls end only after the block, so a read that waited for them would hang."""
        for tool in ["slow_read", "slow_write"] * (SLOW_CALLS // 2):
            self._call(tool)
        while self.read() < SLOW_CALLS:
            pass
        yield
        self._call("release")
        for _ in range(SLOW_CALLS + 1):
            self._result()

    def _call(self, tool):
        arguments = {"number": (number := next(_ids)), "customer": "C1", "open": True, "limit": 20}
        self._send("tools/call", {"name": tool, "arguments": arguments}, id=number)

    def _send(self, method, params, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        self.stdin.write(json.dumps(message).encode() + b"\n")
        self.stdin.flush()

    def _result(self):
        answer = json.loads(self.stdout.readline())
        if "result" not in answer or answer["result"].get("isError"):
            raise RuntimeError(f"a call has failed: {answer}")
        return answer["result"]


@contextmanager
def otlp_endpoint():
    """The setting for an endpoint that takes spans over gRPC, and drops them."""
    export = {"Export": grpc.unary_unary_rpc_method_handler(lambda *_: b"")}
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, export)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
    finally:
        server.stop(0)


def added(found, name):
    return [through - direct for through, direct in zip(found[name], found["direct"], strict=True)]


def reads(clients):
    ours, timed = clients["ours"], {n: per_call(c.read, READS) for n, c in clients.items()}

    def beside_slow_calls():
        with ours.slow_calls():
            return timed["ours"]()

    found = interleave(timed | {"beside": beside_slow_calls}, rounds=15)
    work, kept = (
        "What the MCP proxy adds to a read",
        ("FastMCP's, with one session", added(found, "kept")),
    )
    yield Row(work, added(found, "ours"), "FastMCP's proxy", added(found, "default"), at_most=1)
    yield Row(work, added(found, "ours"), *kept, at_most=1)
    yield Row("The same, exporting its spans", added(found, "exporting"), *kept, at_most=1)
    work = f"A read through it, while {SLOW_CALLS} slow calls run"
    yield Row(work, found["beside"], "With none", found["ours"], at_most=1.5)


def starts(launchers):
    def start_time(launch):
        with launch() as client:
            return client.start_time

    names = "direct", "ours", "exporting", "default"
    found = interleave({n: lambda n=n: start_time(launchers[n]) for n in names}, rounds=7)
    work, limit = "From its start to the first read's answer", [1.0] * len(found["ours"])
    yield Row(work, found["ours"], "With no proxy", found["direct"])
    yield Row(work, found["ours"], "FastMCP's proxy", found["default"])
    yield Row("Our share of that", added(found, "ours"), "The limit", limit, at_most=1)
    work = "The same, with an OTLP endpoint"
    yield Row(work, added(found, "exporting"), "The limit", limit, at_most=1)


def measure(folder):
    os.environ |= {
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_LOG_LEVEL": "ERROR",
        "OTEL_EFFECTS_STORE": f"sqlite:///{folder}/ledger.db",
    }
    (config := folder / "effects.yaml").write_text(CONFIG)
    server = sys.executable, "-c", SERVER
    ours = (
        Path(sys.executable).with_name("otel-effects"),
        "proxy",
        "--config",
        config,
        "--",
        *server,
    )
    with otlp_endpoint() as exporting:
        launchers = {
            "direct": lambda: Client(server),
            "ours": lambda: Client(ours),
            "exporting": lambda: Client(ours, **exporting),
            "default": lambda: Client([sys.executable, "-c", FASTMCP, "default", *server]),
            "kept": lambda: Client([sys.executable, "-c", FASTMCP, "kept", *server]),
        }
        with ExitStack() as running:
            yield from reads(
                {n: running.enter_context(launch()) for n, launch in launchers.items()}
            )
        yield from starts(launchers)
