"""Node programs around the proxy: the official client as a host, and npm's servers."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import platformdirs
import pytest

from tests.support.launcher import ROOT, free_port, is_listening
from tests.support.world import eventually

SCRIPTS = Path(__file__).with_name("javascript")
PROGRAMS = ROOT / "node_modules" / ".bin"
PROXY = Path(sys.executable).with_name("otel-effects"), "proxy"

# Where .ci/run puts Node. Read on import, before a test has moved the user's folders.
_CACHED = platformdirs.user_cache_path("otel-effects") / "node" / "bin" / "node"


@cache
def _node_folder():
    for program in filter(None, map(shutil.which, (_CACHED, "node"))):
        version = subprocess.check_output([program, "--version"], text=True)
        if int(version.lstrip("v").partition(".")[0]) >= 22:
            return Path(program).parent
    return None


class Processes(ExitStack):
    """Starts each program in a session of its own, by which its descendants can be found.

    It skips the test if Node is missing. At the end it kills whatever is left in those sessions.
    """

    def __init__(self, folder):
        super().__init__()
        if not _node_folder():
            pytest.skip("Node 22 is not installed; .ci/run shows how to get it")
        if not PROGRAMS.exists():
            pytest.skip("the npm packages are not installed; run npm ci")
        if sys.platform != "linux":
            pytest.skip("only Linux lists processes in /proc")
        self.folder, self.store = folder, f"sqlite:///{folder}/ledger.db"
        self.env = {name: value for name, value in os.environ.items() if name[:5] != "OTEL_"} | {
            "PATH": os.pathsep.join([str(_node_folder()), os.environ["PATH"]]),
            "MEMORY_FILE_PATH": str(folder / "memory.jsonl"),
            "OTEL_EFFECTS_STORE": self.store,
            "npm_config_cache": str(folder / "npm"),
            "npm_config_offline": "true",
            "npm_config_update_notifier": "false",
        }

    def start(self, *command, **options):
        options = {"env": self.env, "cwd": self.folder, "text": True} | options
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        self.enter_context(process)
        self.callback(_kill_session, process)
        return process

    def output_of(self, *command, **options):
        process = self.start(*command, stdout=subprocess.PIPE, **options)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def serve(self, command_for):
        """`command_for` is given a port. Returns the process and its URL."""
        process = self.start(*command_for(port := free_port()))
        eventually(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, "the server did not start"
        return process, f"http://127.0.0.1:{port}/mcp"


def living(process):
    """The ids of the process and of its descendants, also those that have lost their parent."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(session) == process.pid and state != "Z":
                found.append(int(stat.parent.name))
    return found


def _kill_session(process):
    for pid in living(process):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Tap:
    """One of npm's servers behind `tap.mjs`, which counts its calls and can lose its answers.

    Attributes:
        target: The command that starts it, or its URL alone.
    """

    def __init__(self, processes, transport, name, *arguments):
        self._folder = folder = processes.folder

        def command(port):
            server = PROGRAMS / f"mcp-server-{name}", *arguments
            return "node", SCRIPTS / "tap.mjs", folder, port, *server

        self.target = command("stdio") if transport == "stdio" else processes.serve(command)[1:]

    def calls_of(self, tool):
        lines = (self._folder / "calls.jsonl").read_text().splitlines()
        return [call for call in map(json.loads, lines) if call["name"] == tool]

    def lose_answer(self, host, tool, arguments):
        """Returns once the server has answered the host's call. The host is still waiting."""
        (order := self._folder / f"lose-{tool}").touch()
        host.send("callTool", {"name": tool, "arguments": arguments})
        eventually(lambda: not order.exists())


class Host:
    """The official TypeScript client, connected to a URL or a command.

    Attributes:
        received: The server's notifications and requests so far.
    """

    def __init__(self, processes, *target, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = processes.start("node", SCRIPTS / "host.mjs", *target, **pipes, **options)
        self.received = []

    def send(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)

    def ending(self):
        """How the running call has ended: `{"result": ...}` or `{"error": ...}`."""
        while "method" in (line := self._read()):
            pass
        return line

    def ask(self, method, *arguments):
        self.send(method, *arguments)
        ending = self.ending()
        assert "result" in ending, ending
        return ending["result"]

    def call(self, tool, arguments=None, **more):
        return self.ask("callTool", {"name": tool, "arguments": arguments or {}, **more})

    def give_up(self):
        self.send("giveUp")
        assert "error" in self.ending()

    def wait_for(self, method, count=1):
        """The params of the server's messages of that method, once there are so many."""
        while (
            len(found := [m.get("params") for m in self.received if m["method"] == method]) < count
        ):
            self._read()
        return found

    def close(self):
        """Fails if any process that the host has started is left behind."""
        self.process.stdin.close()
        assert self.process.wait() == 0
        eventually(lambda: not living(self.process))

    def _read(self):
        line = self.process.stdout.readline()
        assert line, "the host has exited"
        if "method" in (message := json.loads(line)):
            self.received.append(message)
        return message


def proxy_to(target, *options):
    is_url = str(target[0]).startswith("http://")
    return *PROXY, *options, "--url" if is_url else "--", *target


class ProxiedHost(Host):
    """A host with a new proxy, which it reaches by `transport`."""

    def __init__(self, processes, transport, target, config=None):
        options, self._listener = (), None
        if config:
            (processes.folder / "effects.yaml").write_text(config)
            options = "--config", "effects.yaml"
        if transport == "stdio":
            super().__init__(processes, *proxy_to(target, *options))
            self._proxy_pid = self.ask("pid")
        else:
            self._listener, url = processes.serve(
                lambda port: proxy_to(target, *options, "--listen", port)
            )
            super().__init__(processes, url)
            self._proxy_pid = self._listener.pid

    def kill_proxy(self):
        assert self._proxy_pid in living(self._listener or self.process)
        os.kill(self._proxy_pid, signal.SIGKILL)

    def close(self):
        super().close()
        if self._listener:
            stop(self._listener)


def stop(proxy):
    """Fails if the proxy leaves any process behind."""
    proxy.terminate()
    assert proxy.wait() in (0, -signal.SIGKILL)
    eventually(lambda: not living(proxy))
