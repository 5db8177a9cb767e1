import pytest

from tests.standins.wandb_server import StandIn, environment_for


@pytest.fixture
def wandb(box):
    with StandIn() as server:
        box.env |= environment_for(server)
        box.add("curve.py")
        yield server
