"""The README's lines for an MCP host, run from a wheel that is installed with no extras."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.launcher import ROOT
from tests.support.node import Host, Processes
from tests.support.world import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def readme_sample(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def install_wheel(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = folder / "bin/pip", "--quiet"
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    wheel = next(folder.glob("*.whl"))
    subprocess.run(
        [*pip, "install", "--no-compile", "-c", ROOT / "locks/demo.txt", wheel], check=True
    )
    return folder / "bin"


def test_the_readmes_lines_guard_the_memory_server(tmp_path):
    with Processes(tmp_path) as processes:
        programs = install_wheel(tmp_path / "venv")
        processes.env["PATH"] = os.pathsep.join([str(programs), processes.env["PATH"]])
        processes.env.pop("PYTHONPATH", None)
        # npx is offline, and finds the server in the folder in which it starts.
        (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")
        (tmp_path / "memory.yaml").write_text(readme_sample("yaml"))
        server = json.loads(readme_sample("json"))["mcpServers"]["memory"]

        host = Host(processes, server["command"], *server["args"])
        tools = {tool["name"] for tool in host.ask("listTools")["tools"]}
        assert tools & {"add_person", "create_entities"} == {"add_person"}
        first, repeat = (host.call("add_person", {"name": "Ada"}) for _ in range(2))

        # The server itself would answer a repeat with an empty list.
        assert [entity["name"] for entity in repeat["structuredContent"]["entities"]] == ["Ada"]
        assert repeat["content"] == first["content"]
        command = programs / "otel-effects", "ops", "list", "--json"
        eventually(
            lambda: json.loads(processes.output_of(*command))["verdict"] == "verified_applied"
        )
        host.close()
