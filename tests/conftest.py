import os

import pytest

from otel_effects.runtime import tool
from otel_effects.runtime.engine import using
from otel_effects.telemetry import contain
from tests.support.provider import Provider
from tests.support.world import World


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's settings, their ledger, or another test's tools."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "KUBERNETES_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(tool, "_declared", {})
    monkeypatch.setattr(contain, "_said", set())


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
def provider():
    return Provider()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI everything is installed, so a test that skips for want of something has failed."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr[2]}"
    return report
