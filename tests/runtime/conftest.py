import pytest

from otel_effects.runtime.engine import using
from tests.support.world import World


@pytest.fixture
def world(store_url):
    """The guard and the reconciler are tested on each kind of store."""
    with World(store_url) as world, using(world.engine):
        yield world
