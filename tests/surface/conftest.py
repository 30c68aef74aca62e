import pytest

from tests.support.desk import ME, make_desk


@pytest.fixture
def done():
    return []


@pytest.fixture
def desk(world, done):
    return make_desk(done)


@pytest.fixture
def tools(desk):
    return desk.bind(ME)
