"""Traffic for `demo --serve`: a guarded and an observed agent, which run until stopped."""

import itertools
import re
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from otel_effects.demo.script import ServerState
from otel_effects.demo.stage import DemoFailed, agent_environment, clean_environment, providers

AGENTS = {"guarded-agent": "enforce", "unguarded-agent": "observe"}
_STOP_TIMEOUT = 30


@dataclass(frozen=True, slots=True)
class Traffic:
    state: ServerState
    agents: list[subprocess.Popen[bytes]]

    def wait(self) -> None:
        for agent in self.agents:
            if code := agent.wait():
                raise DemoFailed(f"a demo agent failed with exit code {code}")


@contextmanager
def traffic(
    folder: Path,
    store_url: str,
    endpoints: Sequence[str],
    rounds: int | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Iterator[Traffic]:
    """The agents share out `endpoints`, which are processors' HTTP addresses."""
    state = ServerState(kill_caller=lambda: None, say=say)
    with providers(state, folder / "mail") as addresses, ExitStack() as running:
        agents = []
        for (service, mode), endpoint in zip(AGENTS.items(), itertools.cycle(endpoints)):
            agent = subprocess.Popen(
                [sys.executable, "-m", "otel_effects.demo.busy_agent", endpoint]
                + [str(rounds)] * (rounds is not None),
                env=agent_environment(service, mode, store_url) | addresses,
                stdin=subprocess.PIPE,
                start_new_session=True,  # Only the parent gets Ctrl-C, and stops each in order.
            )
            running.callback(_finish, agent)
            agents.append(agent)
        yield Traffic(state, agents)


def serve_until_stopped(folder: Path, http: str, say: Callable[[str], None]) -> None:
    store_url, token = f"sqlite:///{folder / 'store.db'}", secrets.token_urlsafe(12)
    with (
        suppress(KeyboardInterrupt),
        _processor(store_url, http, token, say) as url,
        traffic(folder, store_url, [url], say=say) as flowing,
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        say(f"operator page: {url}/")
        say(f"operator token, to resolve: {token}")
        say(f"for Prometheus to scrape: {url}/metrics")
        say(f"a double charge to undo, in a moment: {url}/?verdict=duplicate_effect&tool=charge")
        say("two agents are at work; Ctrl-C stops them")
        flowing.wait()


@contextmanager
def _processor(store_url: str, http: str, token: str, say: Callable[[str], None]) -> Iterator[str]:
    """Yields its URL."""
    command = [sys.executable, "-m", "otel_effects", "serve", "--store", store_url, "--open-reads"]
    command += ["--http", http, "--grpc", "127.0.0.1:0", "--grace", "2s"]
    environment = clean_environment() | {"OTEL_EFFECTS_OPERATOR_TOKEN": token}
    process = subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, start_new_session=True
    )
    assert process.stderr is not None
    lines, line = (raw.decode().rstrip() for raw in process.stderr), "the processor did not start"
    try:
        for line in lines:
            if listening := re.match(r"listening: .*(http://\S+);", line):
                threading.Thread(target=list, args=[map(say, lines)], daemon=True).start()
                yield listening[1]
                return
        raise DemoFailed(line.removeprefix("error: "))
    finally:
        process.terminate()
        _finish(process)


def _finish(process: subprocess.Popen[bytes]) -> None:
    if process.stdin:
        process.stdin.close()
    try:
        process.wait(_STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        process.kill()
