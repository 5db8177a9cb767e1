import signal
from contextlib import suppress

import psutil
import pytest

pytest.register_assert_rewrite("tests.sandbox", "tests.outside_data")
pytest_plugins = ["tests.places", "tests.inbox", "tests.outside_data"]

from tests.sandbox import Sandbox  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="seeded kills for each store and trainer")
    parser.addoption("--seeds", default="3-19", help="of random trainers, as in 7,20-29")
    parser.addoption("--trainers-at-once", type=int, default=6, help="random trainers at a time")
    parser.addoption("--histories", default="4-5,7", help="seeds of operations, as in 7,20-29")
    parser.addoption("--schedules", default="0-9", help="seeds of faults, as in 7,20-29")
    parser.addoption("--schedules-at-once", type=int, default=5, help="schedules at a time")
    parser.addoption("--one-s3", action="store_true", help="one S3 server for all workers")
    parser.addoption("--gpu", action="store_true", help="train the generated scripts on a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets all the tests of a costly server. Long tests come first, to end in time."""
    for item in items:
        harness = getattr(item, "callspec", None) and item.callspec.params.get("harness")
        for name, server in (("kubernetes", "plane"), ("slurm", "slurm")):
            if harness == name or server in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group(name))
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


@pytest.fixture(scope="session", autouse=True)
def default_signals():
    """What tests start gets each signal, whatever `nohup` or a background shell has set.

    A child inherits an ignored signal, but not a handler. So one that does nothing gives children
    the default, and the test run itself still ignores the signal.
    """
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "CHLD"):
        if signal.getsignal(number := signal.Signals[f"SIG{name}"]) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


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
