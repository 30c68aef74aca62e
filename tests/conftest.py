import os

import pytest

import otel_effects
from otel_effects.contracts import registry as tool
from otel_effects.instrumentation.instrumentor import EffectsInstrumentor
from otel_effects.runtime.engine import using
from otel_effects.telemetry import diagnostics
from tests.support import mailroom
from tests.support.postgres import Postgres
from tests.support.provider import Provider
from tests.support.world import World

# Frameworks read these when they are imported, and child processes inherit them.
os.environ |= {
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "NO_GCE_CHECK": "true",
    "TRACELOOP_TELEMETRY": "false",
}
pytest.register_assert_rewrite(
    "tests.support.framework_contract",
    "tests.support.layers_contract",
    "tests.support.mcp_contract",
    "tests.support.probe_contract",
    "tests.support.scripted",
)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's settings, their ledger, or another test's tools."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "KUBERNETES_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(tool, "_declared", {})
    monkeypatch.setattr(diagnostics, "_logged", {})


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def world(tmp_path):
    """A process on a fake clock, whose reconciler runs only when the test says so."""
    with World(tmp_path / "ledger.db") as world, using(world.engine):
        yield world


@pytest.fixture
def live_world(tmp_path):
    """A process on the real clock, with its background threads."""
    with World(tmp_path / "ledger.db", live=True) as world, using(world.engine):
        yield world


@pytest.fixture
def instrument(live_world, tmp_path):
    """Call it with the config's text, or with nothing for none."""

    def instrument(config=None):
        path = None
        if config is not None:
            (path := tmp_path / "effects.yaml").write_text(config)
        otel_effects.instrument(path)
        return live_world

    yield instrument
    if EffectsInstrumentor().is_instrumented_by_opentelemetry:
        otel_effects.uninstrument()


@pytest.fixture
def mail():
    """The provider behind the framework tests' tools."""
    mailroom.reset()
    yield mailroom
    mailroom.release.set()


@pytest.fixture
def provider():
    return Provider()


def _no_skips_in_ci(report):
    """In CI everything is installed, so a test that skips for want of something has failed."""
    if (
        report.skipped
        and os.environ.get("CI")
        and "not part of the project" not in report.longrepr[2]
    ):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _no_skips_in_ci((yield))
