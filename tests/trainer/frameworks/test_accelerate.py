"""The recipes for a loop with accelerate's `save_state`, and for one that wants a new folder."""

import pytest

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]
COMMAND = (
    "--checkpoint-dir=saves",
    "--resume-args=--resume_from_checkpoint {path}",
    *("python", "accel.py", "--output_dir", "saves/run"),
)


def test_it_resumes_exactly_from_its_last_save_and_finds_no_folder_at_a_fresh_start(box):
    box.add("accel.py", "signals.py")
    box.exec("--output=wanted", *COMMAND, key="undisturbed")
    (box.dir / "saves").rename(box.dir / "undisturbed")
    (box.probe / "steps").unlink()
    (box.probe / "signals").write_text("step-2:KILL export:TERM")
    box.exec("--output=got", *COMMAND, code=-9)
    box.wait_until_idle()
    box.exec("--output=got", *COMMAND, code=75)
    assert box.checkpoints()[-1]["step"] == 20
    box.exec("--output=got", *COMMAND)

    assert box.lines("steps") == [str(step) for step in (1, 2, *range(1, 24), *range(21, 41))]
    got, wanted = ((box.dir / name / "result.json").read_text() for name in ("got", "wanted"))
    assert got == wanted
