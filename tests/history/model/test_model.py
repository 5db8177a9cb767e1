"""Random sequences of operations lose nothing, touch nothing foreign and serve nothing stale."""

from tests.history.model.world import World
from tests.sandbox import numbers_in


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", numbers_in(metafunc.config.getoption("histories")))


def test_every_operation_agrees_with_the_plain_model(box, seed):
    world = World(box, seed)
    try:
        world.play(8)
    finally:
        print(*world.told, sep="\n")
