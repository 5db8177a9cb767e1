"""A checkpoint may hold a pickled task or callback, which names where respot keeps it."""

import pickletools
import subprocess
import sys

import pytest

from tests.release.pins import PINS


def loaded_and_pickled_again(box, name, check):
    script = f"""
import gc, os, pickle, sys
gc.disable()
it = pickle.load(sys.stdin.buffer)
{check}
sys.stdout.buffer.write(pickle.dumps(it, protocol=4))
sys.stdout.flush()
os._exit(0)
"""
    pin = (PINS / "pickles" / f"{name}.pickle").read_bytes()
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, input=pin, cwd=box.dir, env=box.env)


def names_in(data):
    return [value for _, value, _ in pickletools.genops(data) if isinstance(value, str)]


def test_a_pickled_task_loads_and_a_new_one_names_the_same_function(box):
    check = "import respot; assert it is respot.current() and isinstance(it, respot.Task)"

    assert names_in(loaded_and_pickled_again(box, "task", check)) == ["respot.task", "current"]


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("Callback", "lightning.pytorch"),
        ("_ForLightning", "lightning.pytorch"),
        pytest.param("_ForPytorchLightning", "pytorch_lightning", marks=pytest.mark.thorough),
    ],
)
def test_a_pickled_lightning_callback_loads_and_keeps_its_name(box, name, package):
    check = f"import {package} as package; assert isinstance(it, package.Callback)"
    again = loaded_and_pickled_again(box, f"lightning-{name.lstrip('_')}", check)

    assert names_in(again)[:2] == ["respot.lightning", name]
