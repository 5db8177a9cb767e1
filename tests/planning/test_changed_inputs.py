"""Changed inputs set a task's work aside, and there is a way back."""

import pytest

from tests.sandbox import until

PIPELINE = """
name: p
tasks:
  train:
    data: {corpus: %s}
    run: python saver.py $(cat $PROBE/steps)
    retries: %d
"""


def run(box, steps, *flags, code=1):
    (box.probe / "steps").write_text(steps)
    return box.respot("run", *box.store, *flags, code=code).stdout


@pytest.fixture
def trained(box):
    box.add("saver.py")
    box.write("corpus/train.txt", "text")
    box.pipeline(PIPELINE % ("corpus", 0))
    run(box, "900")
    return box.status()["train"]["attempts"][0]["wandb_id"]


@pytest.mark.e2e
def test_a_new_run_starts_afresh_names_the_file_and_can_be_undone(box, trained):
    stray = box.write("corpus/notes.txt", "stray")
    said = run(box, "1")
    assert "corpus/notes.txt is new. To go back to step 900, restore the earlier inputs" in said
    assert "resumed None" in said

    stray.unlink()
    assert "resumed model-900" in run(box, "901 done", code=0)
    assert box.status()["train"]["attempts"][-1]["wandb_id"] == trained
    assert [row["step"] for row in box.curve("train")] == [900, 901]

    box.write("corpus/notes.txt", "stray")
    assert "resumed model-1" in run(box, "")
    stray.unlink()
    assert "has already finished" in run(box, "", code=0)


@pytest.mark.e2e
def test_after_gc_there_is_no_way_back_and_none_is_promised(box, trained):
    stray = box.write("corpus/notes.txt", "stray")
    run(box, "1")
    box.respot("checkpoints", "gc")
    stray.unlink()

    assert "resumed None" in run(box, "")


def test_an_automatic_retry_stops_and_gives_the_choices(box, s3):
    box.add("saver.py")
    s3.objects.write("corpus/train.txt", b"text")
    box.pipeline(PIPELINE % (f"{s3.url}/corpus", 5))
    (box.probe / "steps").write_text("900 wait:go")
    running = box.start("run", *box.store)
    running.expect("is in the store")
    s3.objects.write("corpus/.DS_Store", b"x")
    (box.probe / "go").touch()

    assert running.wait() == 1
    note = until(lambda: box.status()["train"]["note"], "the reason")
    assert "corpus/corpus/.DS_Store is new. An automatic retry will not give up step 900" in note
    assert "--continue" in note
    assert "resumed model-900" in run(box, "901 done", "--continue=train", code=0)
