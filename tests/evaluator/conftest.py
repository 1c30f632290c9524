import pytest

from tests.support.world import World


@pytest.fixture
def make_world(tmp_path):
    worlds = []

    def make(*rules, **config):
        worlds.append(World(tmp_path, *rules, **config))
        return worlds[-1]

    yield make
    for world in worlds:
        world.ledger.close()


@pytest.fixture
def world(make_world):
    """Warns after an hour under 10%, and cancels an hour later."""
    return make_world()
