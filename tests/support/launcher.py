"""Starts a program as a user would: under `opentelemetry-instrument`, with no edit to it."""

import atexit
import os
import pwd
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [str(Path(sys.executable).with_name("opentelemetry-instrument")), sys.executable]


def not_as_root(account, command):
    """The command, to be run as `account` if the tests run as root.

    Popen's `user` would make a full fork, in which gRPC's handlers can abort the child.
    """
    if os.geteuid() != 0:
        return command
    entry = pwd.getpwnam(account)
    ids = f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--clear-groups"
    return ["setpriv", *ids, *command]


def environment(folder, config=None, **more):
    settings = {
        "OTEL_SERVICE_NAME": "agent",
        "OTEL_TRACES_EXPORTER": "none",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
        "OTEL_EFFECTS_STORE": f"sqlite:///{folder}/launched.db",
        # Other tests need these installed. Here they would only slow the start.
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "langchain,openai_agents,genai_langchain",
        "PYTHONPATH": str(ROOT),
    }
    if config is not None:
        path = folder / f"config-{len(list(folder.glob('config-*')))}.yaml"
        path.write_text(config)
        settings["OTEL_EFFECTS_CONFIG"] = str(path)
    return os.environ | settings | more


def launch(*arguments, env, check=True, cwd=ROOT):
    command = [*COMMAND, *map(str, arguments)]
    finished = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert not (check and finished.returncode), finished.stderr
    return finished


def free_port():
    """A port that refuses connections until the caller starts a server on it.

    On Linux a socket that never listens stays bound to the port, so that the kernel gives it to
    no parallel test before the server starts, or while it restarts. The server must set
    SO_REUSEADDR, as all of ours do. Other systems would not let the server share the port.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:
        holder.close()
    return port


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def check_example(name, folder, *, model_retries=True):
    """Unedited, it sends twice. With the config, once, and a retry gets the result."""
    script = ROOT / "examples" / f"{name}_agent.py"
    env = environment(folder)
    assert launch(script, env=env).stdout.endswith("mails sent: 2\n")
    guarded = launch(script, env=env | {"OTEL_EFFECTS_CONFIG": "examples/effects.yaml"}).stdout
    assert '"error": "outcome_unknown"' in guarded
    assert guarded.endswith("the model read: sent\n" * model_retries + "mails sent: 1\n")
