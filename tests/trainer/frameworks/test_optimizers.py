"""The next step of a real optimizer ends a save."""

import json
import signal
import sys

import pytest

pytestmark = pytest.mark.e2e


def checkpoints(box, manner, *flags, until="is in the store", launcher=("python",)):
    """Of each, oldest first, the step in each of its files."""
    import torch

    box.add("plain_torch.py")
    attempt = box.start_exec("--keep=20", *flags, *launcher, "plain_torch.py", manner)
    attempt.expect_all("idle", until)
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    found = []
    for back in reversed(range(len(box.checkpoints()))):
        box.respot(
            "checkpoints", "get", "--key=job", "--back", back, "--to", got := box.top / str(back)
        )
        files = {p: torch.load(p) for p in got.rglob("*.pt")}
        files |= {path: json.loads(path.read_text()) for path in got.rglob("*.json")}
        found.append({str(path.relative_to(got)): own["step"] for path, own in files.items()})
    return found


AT_FIVE = {"walnut.pt": 5, "harbor.pt": 5, "meadow0.json": 5}


@pytest.mark.parametrize("manner", ["plain", "compiled"])
def test_a_long_pause_inside_the_first_save_and_a_file_of_each_step_are_exact(box, manner):
    assert checkpoints(box, manner) == [AT_FIVE]


def test_saves_at_every_step_are_told_apart(box):
    found = checkpoints(box, "quick", until="run9 is in the store")

    for files in found:
        steps = range(5, files["meadow0.json"] + 1)
        saves = {f"run{n}/{name}.pt": n for n in steps for name in ("walnut", "harbor")}
        assert files == saves | {"meadow0.json": steps[-1]}
    assert found[-1]["meadow0.json"] == 9


def test_a_step_does_not_end_what_another_thread_writes(box):
    assert [files.keys() for files in checkpoints(box, "thread")] == [AT_FIVE.keys()]


def test_a_step_shows_that_every_rank_has_left_its_save(box):
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2")
    launcher += ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    box.env["GLOO_SOCKET_IFNAME"] = "lo"

    assert checkpoints(box, "ranks", launcher=launcher) == [AT_FIVE | {"meadow1.json": 5}]


@pytest.mark.parametrize(("manner", "flags"), [("plain", ["--no-hook"]), ("one graph", [])])
def test_with_no_hook_or_within_one_graph_only_the_folder_shows_a_save(box, manner, flags):
    assert "harbor.pt" not in checkpoints(box, manner, *flags)[0]
