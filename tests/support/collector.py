"""A real OpenTelemetry Collector, built once from tests/collector/builder.yaml.

The build takes minutes, so it comes before the tests: `python -m tests.support.collector`.
"""

import hashlib
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import platformdirs
import pytest

from tests.support.launcher import ROOT, free_port, is_listening
from tests.support.world import eventually

SHIPPED = ROOT / "collector-config.yaml"
MANIFEST = ROOT / "tests" / "collector" / "builder.yaml"
BUILDER = "go.opentelemetry.io/collector/cmd/builder@v0.165.0"
_RECIPE = hashlib.sha256(BUILDER.encode() + MANIFEST.read_bytes()).hexdigest()[:16]
BINARY = platformdirs.user_cache_path("otel-effects") / f"otelcol-{_RECIPE}"
# Its own metrics would take a fixed port.
_NO_OWN_METRICS = "yaml:service::telemetry::metrics::level: none"


def build():
    BINARY.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BINARY.parent) as folder:
        subprocess.run(["go", "run", BUILDER, "--config", MANIFEST], cwd=folder, check=True)
        (Path(folder) / "build" / "otelcol").replace(BINARY)


class Collector:
    """Settings are the environment variables that the configs read."""

    def __init__(self, folder, *configs, **settings):
        if not BINARY.exists():
            pytest.skip("no Collector: with Go installed, run python -m tests.support.collector")
        self.grpc = settings.get("COLLECTOR_GRPC") or f"127.0.0.1:{free_port()}"
        self.http = settings.get("COLLECTOR_HTTP") or f"127.0.0.1:{free_port()}"
        self._log = folder / "collector.log"
        self._configs = [f"--config={config}" for config in (*configs, _NO_OWN_METRICS)]
        self.environment = {
            "COLLECTOR_GRPC": self.grpc,
            "COLLECTOR_HTTP": self.http,
            "COLLECTOR_DECISION_WAIT": "1s",
            "OTEL_EFFECTS_QUEUE": str(folder / "queue"),
            **settings,
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log)  # Shown if the test fails.

    @property
    def log(self):
        return self._log.read_text()

    def validate(self):
        command = [BINARY, "validate", *self._configs]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                [BINARY, *self._configs], env=self.environment, stdout=log, stderr=log
            )
        ports = [int(address.rpartition(":")[2]) for address in (self.grpc, self.http)]
        eventually(lambda: self._process.poll() is not None or all(map(is_listening, ports)))
        assert self._process.poll() is None, self.log

    def stop(self):
        """Makes the pending sampling decisions, and sends what is queued in memory."""
        self._process.terminate()
        assert self._process.wait() == 0, self.log

    def kill(self):
        self._process.kill()
        self._process.wait()

    def send(self, requests):
        """Export requests in OTLP/JSON, one a line."""
        headers = {"Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for line in requests.splitlines():
            request = urllib.request.Request(f"http://{self.http}/v1/traces", line, headers)
            opener.open(request).close()


if __name__ == "__main__":
    if not BINARY.exists() and shutil.which("go"):
        build()
    print(BINARY if BINARY.exists() else "Go is not installed, so the Collector's tests will skip.")
