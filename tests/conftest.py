from contextlib import suppress

import psutil
import pytest

pytest.register_assert_rewrite("tests.sandbox")

from tests.sandbox import Sandbox, until  # noqa: E402


@pytest.fixture
def box(tmp_path):
    """Every test that uses it also shows that no process is left behind."""
    sandbox = Sandbox(tmp_path)
    yield sandbox
    try:
        until(lambda: not sandbox.processes(), "the test's processes to end", seconds=15)
    finally:
        for process in sandbox.processes():
            with suppress(psutil.Error):
                process.kill()
