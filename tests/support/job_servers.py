"""Redis and Temporal servers of the tests' own, on loopback."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import platformdirs
import pytest

from tests.support.launcher import free_port, is_listening
from tests.support.world import eventually

# Where .ci/run puts it. Read on import, before a test has moved the user's folders.
_TEMPORAL = platformdirs.user_cache_path("otel-effects") / "temporal" / "bin" / "temporal"


@contextmanager
def running(command, **options):
    """A process, which is killed at the end with all of its children."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def _serving(command, port, is_ready=is_listening, **options):
    with running(command, **options) as server:
        eventually(lambda: server.poll() is not None or is_ready(port))
        assert server.poll() is None, f"{command[0]} did not start"
        yield f"127.0.0.1:{port}"


def redis(folder):
    program, port = shutil.which("redis-server"), free_port()
    if not program:
        pytest.skip("Redis is not installed")
    return _serving([program, "--bind", "127.0.0.1", "--port", port, "--dir", folder], port)


def temporal():
    program, port = shutil.which("temporal") or shutil.which(_TEMPORAL), free_port()
    if not program:
        pytest.skip("the Temporal CLI is not installed; .ci/run shows how to get it")
    command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}

    def answers(port):
        """An open port is no sign: the CLI opens and closes it once, to see whether it is free."""
        question = [program, "operator", "namespace", "describe", "--namespace", "default"]
        question += ["--address", f"127.0.0.1:{port}"]
        return subprocess.run(question, env=env, capture_output=True).returncode == 0

    return _serving(command, port, answers, env=env)
