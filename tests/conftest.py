from contextlib import suppress

import psutil
import pytest

pytest.register_assert_rewrite("tests.sandbox")
pytest_plugins = ["tests.places"]

from tests.sandbox import Sandbox  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="seeded kills for each store and trainer")


@pytest.fixture
def box(tmp_path):
    """Every test that uses it also shows that no process is left behind."""
    sandbox = Sandbox(tmp_path)
    yield sandbox
    try:
        sandbox.wait_until_idle(seconds=15)
    finally:
        for process in sandbox.processes():
            with suppress(psutil.Error):
                process.kill()
