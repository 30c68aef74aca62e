"""The product as a user installs it, with no checkout on the path."""

import json
import re
import subprocess
import sys

import httpx
import pytest

from tests.support.launcher import ROOT
from tests.support.world import eventually

pytestmark = pytest.mark.timeout(900)

AGENT = """
from otel_effects.instrumentation import ToolCall, intercept

def body(_):
    print("sent")

for _ in range(2):
    intercept(ToolCall(framework="f", name="send", arguments={"to": "a"}, conversation_id="chat",
                       proceed=body, refuse=lambda refusal: print(refusal.error)))
"""


def succeed(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, tmp_path_factory):
    """The `bin` folder of a new virtualenv. From git, dependencies are resolved afresh."""
    folder = tmp_path_factory.mktemp(request.param)
    succeed(sys.executable, "-m", "venv", folder / "venv")
    pip = folder / "venv/bin/pip"
    source, pins = f"git+{ROOT.as_uri()}", ()
    if request.param == "wheel":
        succeed(pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        source, pins = next(folder.glob("*.whl")).as_uri(), ("-c", ROOT / "locks/demo.txt")
    succeed(pip, "install", *pins, f"otel-effects[demo,processor] @ {source}")
    return pip.parent


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def test_the_demo(programs):
    results = map(json.loads, succeed(programs / "otel-effects", "demo", "--json").splitlines())
    assert len({result["verdict"] for result in results}) == 6


def test_the_assets_are_those_of_the_checkout(programs, tmp_path):
    written = succeed(programs / "otel-effects", "assets", "out").splitlines()
    assert sum(name.endswith(".json") for name in written) == len(
        [*ROOT.glob("dashboards/json/*.json")]
    )
    assert {"out/collector-config.yaml", "out/dashboards/alerts.yaml"} <= set(written)
    for name in written:
        assert (tmp_path / name).read_bytes() == (ROOT / name.removeprefix("out/")).read_bytes()


def test_an_instrumented_agent_reaches_the_processor_and_its_page(programs, tmp_path, monkeypatch):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "c.yaml").write_text(
        "tools: {send: {class: one_shot, identity: all, mode: enforce}}"
    )
    free = "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"
    command = [programs / "otel-effects", "serve", "--store", "sqlite:///processor.db", *free]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as processor:
        try:
            grpc, url = re.search(r"gRPC (\S+), (\S+);", processor.stderr.readline()).groups()
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{grpc}")
            monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
            monkeypatch.setenv("OTEL_LOGS_EXPORTER", "none")
            monkeypatch.setenv("OTEL_EFFECTS_CONFIG", "c.yaml")
            said = succeed(programs / "opentelemetry-instrument", programs / "python", "agent.py")
            assert said.split() == ["sent", "already_applied"]

            client = httpx.Client(base_url=url, trust_env=False)
            (found,) = eventually(lambda: client.get("/api/v1/operations").json()["operations"])
            assert (found["attempts"], found["refusals"]) == (1, 1)
            assert found["operation_id"] in client.get("/").text
            assert client.get("/static/page.css").status_code == 200
        finally:
            processor.terminate()
    assert processor.returncode == 0
