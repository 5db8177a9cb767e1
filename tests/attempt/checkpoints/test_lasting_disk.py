"""A disk that outlives an attempt: what it has is not fetched, and what only it has is not lost."""

import os
import signal
import zipfile

import pytest

from tests.sandbox import until

TRAINER = """
import os, sys, time, respot
task, stop = respot.current(), int(sys.argv[1])
root, step = os.environ["RESPOT_CHECKPOINT_DIR"], 0
if task.resume_from:
    step = int((task.resume_from / "model").read_text()[:8])
    position = open(f"{root}/position").read()
    print("resumed", step, position, (task.resume_from / "model").stat().st_ino, flush=True)
for step in range(step + 1, stop + 1):
    task.log({"loss": step}, step)
    with open(f"{root}/position", "w") as file:
        file.write(str(step))
    if step % 10 == 0:
        with task.checkpoint(step) as folder:
            (folder / "model").write_text(f"{step:8}" * 20_000)
        print("saved", step, (folder.parent / f"step-{step}/model").stat().st_ino, flush=True)
    if step == 10 and stop > 20:
        while not os.path.exists(os.environ["PROBE"] + "/go"):
            time.sleep(0.01)
print("idle", flush=True)
time.sleep(60 * (stop > 20))
sys.exit(1)
"""
RUN = ("python", "-c", TRAINER)
VOLUME = ("--checkpoint-dir", "volume/out")


def word_after(text, start):
    return text.partition(start)[2].split()[0]


@pytest.mark.parametrize("flags", [VOLUME, ()], ids=["named", "respot's own"])
def test_a_file_that_matches_is_kept_and_one_that_only_seems_to_is_fetched(box, place, flags):
    inode = word_after(box.exec(*flags, *RUN, 10, code=1).stdout, "saved 10")
    again = box.exec(*flags, *RUN, 10, code=1)
    assert f"resumed 10 10 {inode}" in again.stdout
    assert "160 kB was here already" in again.stderr

    [model] = box.dir.rglob("step-10/model")
    times = model.stat()
    model.write_text("      99" * 20_000)
    os.utime(model, ns=(times.st_atime_ns, times.st_mtime_ns))
    again = box.exec(*flags, *RUN, 10, code=1)
    assert "resumed 10 10" in again.stdout
    assert "here already" not in again.stderr


def test_a_file_that_the_store_has_lost_does_not_pass_for_stored(box, place):
    box.exec(*VOLUME, *RUN, 10, code=1)
    place.objects.write(place.find("/model")[0], b"cut")

    assert "has 3 bytes" in box.exec(*VOLUME, *RUN, 10, code=78).stderr


def kill_with_an_unsent_save(box, place, flags=VOLUME, note="synced.zip"):
    """Step 10 is stored, step 20 only saved, and the trainer has got on to 25."""
    attempt = box.start_exec(*flags, *RUN, 25)
    attempt.expect("step 10 is in the store")
    with place.outage():
        (box.probe / "go").touch()
        attempt.expect("idle")
        [note] = until(lambda: list(box.dir.rglob(f".respot-unsent*/{note}")), "the note")
        attempt.signal(signal.SIGKILL)
        attempt.wait()
        box.wait_until_idle()
    return note, word_after(attempt.output, "saved 20")


def steps(box):
    return [row["step"] for row in box.curve("--key", "job")]


@pytest.mark.parametrize("flags", [VOLUME, ()], ids=["named", "respot's own"])
def test_a_save_that_was_never_uploaded_is_stored_and_resumed_from(box, place, flags):
    note, inode = kill_with_an_unsent_save(box, place, flags)
    again = box.exec(*flags, *RUN, 20, code=1)

    assert f"resumed 20 20 {inode}" in again.stdout
    assert steps(box) == list(range(1, 21))
    assert [(c["step"], c["attempt"]) for c in box.checkpoints()] == [(10, 0), (20, 0)]
    assert not note.parent.exists()
    box.respot("checkpoints", "get", *box.store, "--key=job", "--to=got")
    assert (box.dir / "got/step-20/model").read_text() == "      20" * 20_000


@pytest.mark.e2e
def test_an_attempt_on_another_disk_outdoes_it_only_by_storing_a_checkpoint(box, place):
    note, _ = kill_with_an_unsent_save(box, place)
    kept, elsewhere = note.read_bytes(), ("--checkpoint-dir", "other")
    box.exec(*elsewhere, *RUN, 12, code=1)
    assert "resumed 20 20" in box.exec(*VOLUME, *RUN, 20, code=1).stdout
    assert steps(box) == list(range(1, 21))

    note.parent.mkdir()
    note.write_bytes(kept)
    assert "stored first" not in box.exec(*VOLUME, *RUN, 20, code=1).stderr


@pytest.mark.e2e
@pytest.mark.parametrize("harm", ["written over", "power cut"])
def test_one_that_cannot_be_trusted_is_named_and_not_resumed_from(box, folder_place, harm):
    note, _ = kill_with_an_unsent_save(box, folder_place)
    if harm == "written over":
        (box.dir / "volume/out/step-20/model").write_text("half")
    else:  # It is another boot's, and its files were not yet synced.
        with (
            zipfile.ZipFile(note) as old,
            zipfile.ZipFile(note.with_name("newest.zip"), "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b'"boot": "', b'"boot": "other'))
        note.unlink()
    again = box.exec(*VOLUME, *RUN, 10, code=1)

    assert "resumed 10 10" in again.stdout
    assert "step 20 was never stored, and is lost" in again.stderr
