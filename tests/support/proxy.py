"""Runs `otel-effects proxy` in front of the tracker, and plays its host byte by byte."""

import http.client
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from otel_effects.core.advice import assess
from otel_effects.store import combined
from otel_effects.store.url import open_store
from otel_effects.telemetry.clock import system_clock
from tests.support import proxy_server
from tests.support.world import eventually

COMMAND = str(Path(sys.executable).with_name("otel-effects"))
TRANSPORTS = [f"{host} to {server}" for host in ("stdio", "http") for server in ("stdio", "http")]
MODERN = "2026-07-28"
ISSUE = {"repo": "shop", "title": "Broken", "body": "It is."}


def config(more="", top="", *, probe=True, authority="partial"):
    """`more` adds options to `create_issue`, and `top` adds top-level keys."""
    lookup = f"""
    stamp: {{body: "{{body}} <!-- {{op.id}} -->"}}
    probe:
      tool: list_issues
      arguments: {{repo: "{{repo}}"}}
      items: issues
      match: {{body: {{contains: "{{op.id}}"}}}}
      id_field: number
      pages: {{parameter: cursor, cursor: next}}
      authority: {authority}"""
    options = "".join(f"\n    {option.strip()}" for option in more.split(";"))
    return f"""{top if "proxy:" in top else "proxy: {hold: 0}"}
{"" if "proxy:" in top else top}
tools:
  list_issues: {{class: read}}
  create_issue:
    class: one_shot
    identity: [repo, title]
    mode: enforce{lookup * probe}{options}
"""


def refusal(answer):
    assert answer["result"]["isError"], answer
    return json.loads(answer["result"]["content"][0]["text"])


def number(answer):
    assert not answer["result"].get("isError"), answer
    return answer["result"]["structuredContent"]["number"]


def is_running(pid):
    """A process that nobody has reaped yet is not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


class Rig(ExitStack):
    def __init__(self, folder, transport="stdio to stdio", store=None):
        super().__init__()
        self.folder, self.tracker = folder, proxy_server.Tracker(folder)
        self.store = store or f"sqlite:///{folder}/ledger.db"
        self.listens, on_http = transport.startswith("http"), transport.endswith("http")
        self.server = ["--", sys.executable, "-S", proxy_server.__file__, str(folder)]
        if on_http:
            self.http = self.enter_context(proxy_server.http_server(self.tracker))
            threading.Thread(target=self.http.serve_forever, args=[0.02], daemon=True).start()
            self.callback(self.http.shutdown)
            self.server = ["--url", f"http://127.0.0.1:{self.http.server_port}/mcp"]
        self.callback(self.release)
        (folder / "log").touch()

    def arguments(self, text=None, *flags):
        if text is not None:
            (self.folder / "effects.yaml").write_text(text)
            flags = "--config", str(self.folder / "effects.yaml"), *flags
        return ["proxy", *flags, *(["--listen", "0"] if self.listens else []), *self.server]

    def environment(self, **more):
        return os.environ | {"OTEL_EFFECTS_STORE": self.store, "OTEL_EFFECTS_LEASE": "2s"} | more

    def with_constant(self, module, name, value):
        """The variables with which a proxy has another value for one of its time limits."""
        (self.folder / "sitecustomize.py").write_text(
            f"from otel_effects.proxy import {module}\n{module}.{name} = {value!r}"
        )
        return {"PYTHONPATH": str(self.folder)}

    def start(self, text=None, *flags, **env):
        with (self.folder / "log").open("a") as log:
            seen = len(self.log)
            self.process = process = subprocess.Popen(
                [COMMAND, *self.arguments(text, *flags)],
                env=self.environment(**env),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self.callback(_end, process)
        self._last_start = text, flags, env
        if self.listens:
            self.url = eventually(lambda: re.search(r"listening on (\S+)\n", self.log[seen:]))[1]
        return self

    def connect(self, headers=None, *, revision="2025-11-25"):
        host = HttpHost(self.url, headers) if self.listens else StdioHost(self.process)
        self.callback(host.close)
        return host.begin(revision) if revision else host

    def reconnect(self, *, kill=False):
        """A new connection: on stdio, that takes a new proxy."""
        if kill or not self.listens:
            self.process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
            self.process.wait()
            text, flags, env = self._last_start
            self.start(text, *flags, **env)
        return self.connect()

    def plan(self, *faults):
        (self.folder / "faults").write_text("".join(f"{fault}\n" for fault in faults))

    def expire(self, *credentials):
        (self.folder / "expired").write_text("".join(f"{one}\n" for one in credentials))

    def release(self):
        (self.folder / "release").touch()

    def written(self, name):
        return [json.loads(line) for line in self.tracker.lines(name)]

    def received(self, method=None, tool=None):
        """Each message that the server has got, with its `text` and its `headers`."""
        found = [json.loads(entry["text"]) | entry for entry in self.written("received")]
        found = [message for message in found if method in (None, message.get("method"))]
        return [m for m in found if tool is None or m.get("params", {}).get("name") == tool]

    @property
    def issues(self):
        return self.written("issues")

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def records(self):
        with closing(open_store(self.store)) as store:
            return list(combined.records(store))[::-1]

    @property
    def verdicts(self):
        judged = (assess(record.evidence, system_clock()) for record in self.records)
        return [f"{so_far.verdict}/{so_far.reason}" for so_far in judged]

    def ends(self, *verdicts):
        with suppress(AssertionError):
            eventually(lambda: self.verdicts == list(verdicts), timeout=30)
        return self.verdicts == list(verdicts) or print(self.verdicts, self.log)


def _end(process):
    process.terminate()
    process.wait()
    with suppress(OSError):
        process.stdin.close()


class Host:
    revision = None

    def __init__(self):
        self.lines, self._ids = [], itertools.count(1)

    def begin(self, revision):
        self.revision = revision
        if revision != MODERN:
            about = {"capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}
            assert "result" in self.ask("initialize", {"protocolVersion": revision, **about})
            self.notify("notifications/initialized")
        return self

    def start(self, method, params=None):
        params = dict(params or {})
        if self.revision == MODERN:
            envelope = {"protocolVersion": MODERN, "clientCapabilities": {}}
            named = {f"io.modelcontextprotocol/{key}": value for key, value in envelope.items()}
            params["_meta"] = named | params.get("_meta", {})
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self.send(json.dumps(request))
        return request["id"]

    def start_call(self, tool="create_issue", arguments=ISSUE, **params):
        return self.start("tools/call", {"name": tool, "arguments": arguments, **params})

    def ask(self, method, params=None):
        return self.answer(self.start(method, params))

    def call(self, *call, **params):
        return self.answer(self.start_call(*call, **params))

    def tools(self):
        first = self.ask("tools/list")["result"]
        rest = self.ask("tools/list", {"cursor": first["nextCursor"]})["result"]
        return {tool["name"]: tool for tool in first["tools"] + rest["tools"]}

    def notify(self, method, params=None):
        self.send(
            json.dumps({"jsonrpc": "2.0", "method": method, "params": params or {}}), wait=True
        )

    def cancel(self, request_id):
        self.notify("notifications/cancelled", {"requestId": request_id, "reason": "too slow"})

    def answers(self, request_id):
        said = (json.loads(line) for line in list(self.lines) if not line.startswith("["))
        return [m for m in said if "method" not in m and m.get("id") == request_id]

    def answer(self, request_id):
        return eventually(lambda: self.answers(request_id))[-1]


class StdioHost(Host):
    def __init__(self, process):
        super().__init__()
        self._process = process
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send(self, text, wait=False):
        self._process.stdin.write(text.encode() + b"\n")
        self._process.stdin.flush()

    def close(self):
        with suppress(OSError):
            self._process.stdin.close()

    def _read(self):
        with self._process.stdout as output:
            for line in output:
                self.lines.append(line.decode().removesuffix("\n"))


class HttpHost(Host):
    """`responses` has the status and the headers of each response."""

    def __init__(self, url, headers):
        super().__init__()
        self._url, self.headers = urlsplit(url), dict(headers or {})
        self.responses, self._open = [], set()

    def send(self, text, wait=False):
        posting = threading.Thread(target=self.request, args=["POST", text], daemon=True)
        posting.start()
        if wait:
            posting.join()

    def request(self, method, text=None, **more):
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        if text and self.revision == MODERN:
            message = json.loads(text)
            headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": message["method"]}
            headers |= {"Mcp-Name": message["params"].get("name", "")}
        connection = http.client.HTTPConnection(self._url.netloc)
        with closing(connection), suppress(OSError, http.client.HTTPException, AttributeError):
            connection.request(method, self._url.path, text, headers | self.headers | more)
            self._open.add(connection.sock)
            response = connection.getresponse()
            if session := response.headers["Mcp-Session-Id"]:
                self.headers["Mcp-Session-Id"] = session
            self.responses.append((response.status, response.headers))
            if response.headers["Content-Type"] != "text/event-stream":
                self.lines += filter(None, [response.read().decode()])
            for line in response:
                if line.startswith(b"data: "):
                    self.lines.append(line.decode()[6:-1])
            return response.status
        return None

    def close(self):
        """Breaks every stream."""
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(2)
