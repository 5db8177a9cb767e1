"""Earlier saves never hold up the newest, on the way to the store."""

import os
import shutil
import signal
import threading

import pytest

from respot.attempt.checkpoints.restoring.earlier_saves import newest_of_globs
from respot.files.listing import SAVE, Entry
from tests.attempt.checkpoints.test_watched_folder import trainer

FLAGS = ["--checkpoint-dir=out", "--checkpoint-format=marker:DONE"]
SAVING = """
def save(step):
    put(f"step_{step}/model.bin", str(step).rjust(3) * 100_000); put(f"step_{step}/DONE")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
"""
AT_A_NOTICE = SAVING + "print('idle'); signal.sigwait([signal.SIGTERM]); save(21)"
LOOK = "print(*sorted(int(name[5:]) for name in os.listdir())); exit(1)"


def give_saves(box, count=20):
    for step in range(1, count + 1):
        box.write(f"out/step_{step}/model.bin", str(step).rjust(3, "0") * 100_000)
        os.utime(box.write(f"out/step_{step}/DONE", "x"), (step, step))


def hold_up(s3, name):
    """Keeps uploads of such objects waiting until the second event is set."""
    came, released = threading.Event(), threading.Event()

    def fault(request, forward):
        if request.method == "PUT" and name in request.path:
            came.set()
            released.wait(60)
        return forward(request)

    s3.proxy.fault = fault
    return came, released


def found_on_a_new_machine(box, *flags):
    shutil.rmtree(box.dir / "out")
    done = box.exec(*FLAGS, *flags, *trainer(LOOK), code=1)
    return list(map(int, done.stdout.split())), done.stderr


def test_at_a_notice_the_newest_is_committed_alone_and_the_rest_joins_it(box):
    give_saves(box)
    attempt = box.start_exec(*FLAGS, *trainer(AT_A_NOTICE))
    attempt.expect("idle")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75

    records = sorted(box.dir.glob(".respot/store/tasks/job/journal/*.json"))
    first = next(path.read_text() for path in records if "step_21" in path.read_text())
    assert '"size": 300001' in first
    assert "the earlier files have joined step 21" in attempt.output
    assert [checkpoint["lacks"] for checkpoint in box.checkpoints()] == [[]]
    steps, said = found_on_a_new_machine(box)
    assert (steps, "warning" in said) == (list(range(1, 22)), False)


def test_what_never_arrived_is_named_and_no_earlier_save_comes_back_in_part(box, s3):
    give_saves(box, 2)
    came, released = hold_up(s3, "step_1/model.bin")
    attempt = box.start_exec(*FLAGS, *trainer(SAVING + "save(3); signal.pause()"))
    assert "step_1, step_2" in attempt.expect("earlier files follow it")
    assert came.wait(60)
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    released.set()

    steps, said = found_on_a_new_machine(box)
    assert steps == [3]
    assert "warning: step 3 lacks the earlier step_1, step_2" in said


def test_a_skipped_save_and_what_came_beside_it_join_a_later_checkpoint(box, s3):
    came, released = hold_up(s3, "step_1/model.bin")
    script = "save(1); wait('go'); put('notes.bin', 'n' * 500_000); save(2); wait('on'); save(3)"
    attempt = box.start_exec(*FLAGS, "--debug", *trainer(f"{SAVING}{script}; signal.pause()"))
    assert came.wait(60)
    for name, step in (("go", 2), ("on", 3)):
        (box.probe / name).touch()
        attempt.expect(f"step_{step} is complete")
    released.set()
    assert attempt.expect("earlier files follow it").endswith(": step_2\n")
    attempt.expect("have joined step 3")
    attempt.signal(signal.SIGKILL)
    attempt.wait()

    box.respot("checkpoints", "get", *box.store, "--key=job", "--to=got")
    assert sorted(os.listdir(box.dir / "got")) == ["notes.bin", "step_1", "step_2", "step_3"]
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [1, 3]


def test_newest_of_applies_to_the_restore_that_follows_it(box):
    box.exec(
        *FLAGS, *trainer(SAVING + "for n in 1, 2, 3: save(n); time.sleep(0.02)\nexit(1)"), code=1
    )
    assert found_on_a_new_machine(box)[0] == [1, 2, 3]

    assert found_on_a_new_machine(box, "--checkpoint-newest-of=step_*")[0] == [3]


@pytest.mark.e2e
def test_earlier_files_give_way_to_the_next_save(box):
    (box.dir / "out").mkdir()
    with open(box.dir / "out/old.bin", "wb") as file:
        file.truncate(2_000_000_000)
    script = SAVING + "save(1); wait('go'); save(2); signal.pause()"
    attempt = box.start_exec(*FLAGS, "--transfer-rate=2MB/s", *trainer(script))
    attempt.expect("uploading earlier files")
    (box.probe / "go").touch()
    attempt.expect("step 2 is in the store")
    attempt.signal(signal.SIGKILL)
    attempt.wait()

    assert box.checkpoints()[-1]["lacks"] == ["old.bin"]


@pytest.mark.parametrize(
    ("layout", "globs"),
    [
        (["checkpoint-{}/a.pt"], ["checkpoint-*"]),
        (["run/model_{}.pt", "run/optim_{}.pt"], ["run/model_*.pt", "run/optim_*.pt"]),
        (["fold_2/step_{}/a.pt"], ["fold_*/step_*"]),
        (["last.pt"], []),
    ],
)
def test_a_slow_restore_names_the_globs_that_would_shorten_it(layout, globs):
    listing = {
        name.format(step): Entry(name.format(step), "file", 10, origin=SAVE * (step == 4))
        for step in range(5)
        for name in layout
    }

    assert newest_of_globs([*listing.values(), Entry("vocab", "file", 5)]) == globs
