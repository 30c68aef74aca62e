import contextlib

import pytest

from tests.support.collector import SHIPPED, Collector
from tests.support.sink import Sink


@pytest.fixture
def backend():
    """The user's own trace store."""
    with Sink() as sink:
        yield sink


@pytest.fixture
def collect(tmp_path, backend):
    """Starts a Collector that feeds `endpoint`, on the shipped config unless given others."""
    with contextlib.ExitStack() as stack:

        def collect(endpoint, *configs, **settings):
            settings |= {
                "OTEL_EFFECTS_ENDPOINT": endpoint,
                "COLLECTOR_EXPORTER": "otlp_http/backend",
                "COLLECTOR_BACKEND": backend.url,
            }
            return stack.enter_context(Collector(tmp_path, *configs or [SHIPPED], **settings))

        yield collect
