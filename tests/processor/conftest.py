import contextlib

import pytest

from otel_effects.store.url import open_store
from tests.support.browser import chromium
from tests.support.in_process import InProcess
from tests.support.processor import Processor


def pytest_itemcollected(item):
    """A test that starts a processor of its own is slow."""
    if "serve" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def serve(tmp_path):
    """Call it with further flags. The store is a new SQLite file, unless one is given."""
    with contextlib.ExitStack() as running:

        def serve(*flags, store=f"sqlite:///{tmp_path}/processor.db", **options):
            return running.enter_context(Processor(tmp_path, store, *flags, **options))

        yield serve


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    """One for a whole module, whose tests use operation ids and tool names of their own."""
    folder = tmp_path_factory.mktemp("processor")
    with Processor(folder, f"sqlite:///{folder}/processor.db") as processor:
        yield processor


@pytest.fixture(scope="module")
def window():
    """One for a whole module, because a new one costs more than most tests do."""
    with chromium() as browser:
        yield browser.new_context(ignore_https_errors=True).new_page()


@pytest.fixture
def page(window):
    """The window's only tab, signed out."""
    complaints = []

    def note(message):
        complaints.append(message.text)

    window.on("console", note)
    yield window
    window.remove_listener("console", note)
    for other in window.context.pages[1:]:
        other.close()
    window.context.clear_cookies()
    window.set_extra_http_headers({})
    window.set_viewport_size({"width": 1280, "height": 720})
    assert not [text for text in complaints if "Content Security Policy" in text]


@pytest.fixture
def pipeline(store_url):
    with contextlib.closing(open_store(store_url)) as store:
        yield InProcess(store)
