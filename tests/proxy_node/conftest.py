import pytest

from tests.support.node import Processes


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes
