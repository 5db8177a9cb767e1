"""A `run` takes another's attempt for its own only if that has read the same files."""

import json

import pytest

from tests.sandbox import until

pytestmark = pytest.mark.e2e
TRAIN = """
import os, time
first = open("early.txt").read()
print("has read")
while not os.path.exists(os.environ["PROBE"] + "/go"):
    time.sleep(0.01)
open(os.environ["RESPOT_OUTPUT_DIR"] + "/model", "w").write(first + open("late.txt").read())
"""


@pytest.fixture
def first(box):
    box.pipeline("name: p\ntasks: {train: {run: python train.py, data: {text: corpus.txt}}}")
    for name, text in {
        "train.py": TRAIN,
        "early.txt": "1",
        "late.txt": "1",
        "corpus.txt": "",
    }.items():
        box.write(name, text)
    run = box.start("run")
    run.expect("has read")
    yield run
    (box.probe / "go").touch()
    assert run.wait() == 0


@pytest.mark.parametrize("name", ["early.txt", "corpus.txt"])
def test_it_does_not_attach_to_one_that_has_read_others_and_says_which(box, first, name):
    def is_on_record():
        beat = next(box.dir.glob(".respot/store/tasks/*/attempts/*/heartbeat.json"), None)
        name = beat and json.loads(beat.read_text())["read"]
        return name and "early.txt" in (beat.parents[2] / f"read/{name}.json").read_text()

    until(is_on_record, "the record of what it has read")
    box.write(name, "2")
    said = box.respot("run", code=1).stderr

    assert f"{name} has changed" in said
    assert "--if-exists override" in said


def test_one_that_reads_another_file_later_does_not_give_the_result(box, first):
    box.write("late.txt", "2")
    second = box.start("run")
    second.expect("attached")
    (box.probe / "go").touch()

    assert second.wait() == 0
    box.respot("get", "train", "--to", box.top / "got")
    assert (box.top / "got/model").read_text() == "12"
