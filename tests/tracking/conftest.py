import pytest

from tests.standins.wandb_server import StandIn


@pytest.fixture
def wandb(box):
    with StandIn() as server:
        box.env |= {
            "WANDB_BASE_URL": server.url,
            "WANDB_API_KEY": "d" * 40,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_X_DISABLE_STATS": "true",
            "WANDB_X_DISABLE_MACHINE_INFO": "true",
            "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": server.url,
        }
        box.add("curve.py")
        yield server
