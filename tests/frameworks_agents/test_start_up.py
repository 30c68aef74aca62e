"""The other tests import a framework first. Under the launcher the hooks come before it."""

import importlib
import subprocess
import sys

import pytest

pytest.importorskip("google.adk")

from otel_effects import run
from tests.support.cli import cli
from tests.support.mailroom import ENFORCED, HELLO
from tests.support.probe_contract import ROOT
from tests.support.scripted import calling

FRAMEWORKS = "google_adk", "strands", "llama_index", "smolagents", "agent_framework", "agno"
AGENT = """
import importlib, sys
import otel_effects
from tests.support import mailroom

otel_effects.instrument(sys.argv[1])
assert not {"google.adk", *sys.argv[2:]} & sys.modules.keys()
from tests.support.scripted import calling

for name in sys.argv[2:]:
    mailroom.reset()
    mailroom.faults.append(TimeoutError())
    script = calling("send_email", *[{"to": name}] * 2)
    tests = importlib.import_module(f"tests.frameworks_agents.test_{name}")
    tests.talk([mailroom.tool("sync")], script)
    assert [read.refusal["error"] for read in script.reads] == ["outcome_unknown"] * 2, name
    assert len(mailroom.sent) == 1, name
    assert "At most 50 calls" in script.seen["send_email"].description, name
"""
CONFIG = ENFORCED + "    rate: {calls: 50, per: 1h}\n"


@pytest.mark.slow
def test_a_framework_that_is_imported_after_instrumenting_is_hooked(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    (config := tmp_path / "c.yaml").write_text(CONFIG)
    command = [sys.executable, "-c", AGENT, config, *FRAMEWORKS]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr[-3000:]


def test_doctor_finds_every_hook(tmp_path):
    (config := tmp_path / "c.yaml").write_text(CONFIG)
    checks = cli("doctor", "--json", "--config", config).objects
    found = {check["name"] for check in checks if check["status"] == "ok"}
    names = {name.replace("_", "-") for name in FRAMEWORKS}
    assert found >= names | {f"{name} definitions" for name in names}


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("agno", "agno.models.base.Model"),
        ("smolagents", "smolagents.agents.ToolCallingAgent"),
        ("smolagents", "smolagents.local_python_executor.LocalPythonExecutor"),
    ],
)
def test_a_missing_hook_for_probes_leaves_the_guard_on(instrument, mail, name, moved):
    tests = importlib.import_module(f"tests.frameworks_agents.test_{name}")
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(moved)
        instrument(ENFORCED)
    with run("conversation"):
        tests.talk([mail.tool("sync")], script := calling("send_email", HELLO, HELLO))
    assert (script.reads[1].refusal["error"], len(mail.sent)) == ("already_applied", 1)
