from pathlib import Path

import pytest

from tests.support.proxy import TRANSPORTS, Rig


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent and "new_rig" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def new_rig(tmp_path, request):
    def new_rig(*transport, **options):
        request.addfinalizer((rig := Rig(tmp_path, *transport, **options)).close)
        return rig

    return new_rig


@pytest.fixture
def rig(new_rig):
    """On stdio on both sides."""
    return new_rig()


@pytest.fixture
def http_rig(new_rig):
    return new_rig("http to http")


@pytest.fixture(params=TRANSPORTS)
def any_rig(new_rig, request):
    return new_rig(request.param)
