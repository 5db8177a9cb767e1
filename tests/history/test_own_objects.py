"""Both `gc`s delete only what respot's records show that it wrote."""

import json
import os
import shutil

import pytest

from respot.files.listing import content_digest
from respot.planning.local_data import list_data
from respot.store import paths
from respot.store.inputs.sources import put_data
from respot.store.transfers.progress import Meter
from tests.history.conftest import printed

DIGEST = "0123456789abcdef" * 2
FOREIGN = [
    *("README", "data/corpus/a", f"data/{DIGEST}/listing.jsonl", f"data/{DIGEST}/files/a"),
    *(f"code/{DIGEST}.zip", f"code/{DIGEST}.jsonl", "code/.notes", f"inputs/{DIGEST}.json"),
    *(f"runs/{DIGEST[:16]}/config.json", "runs/baseline/run.json", "index/faiss.json"),
    *(f"labels/{DIGEST}.json", f"submissions/{DIGEST}.json", "pipelines/ci.json", "gc/content"),
    *("tasks/ner/about.json", "tasks/ner/journal/1.json", "tasks/todo.txt"),
]
IN_A_KEY = [
    *("notes.txt", "attempts/0000/notes.txt", "attempts/0000/log/mine.txt"),
    *("attempts/0000/output/files/scores", "attempts/0007/checkpoints/000001/files/a"),
    "attempts/0000/checkpoints/000001/files/in a dropped one",
]
TEXT = json.dumps({"id": "mine", "steps": [], "path": "a", "kind": "file"}).encode()
PIPELINE = """
name: p
tasks:
  train: {run: python valley.py --steps 20, data: {text: corpus.txt}, checkpoint: {keep: 1}}
"""


@pytest.fixture
def key(box, place):
    box.pipeline(PIPELINE)
    box.write("corpus.txt", "text")
    box.respot("run", *box.store)
    return box.keys()["train"]


def everything(store):
    return {one.path for top in store.folders("") for one in store.walk(top)} | {*store.names("")}


def test_a_store_among_other_files_is_cleared_of_its_own_and_of_nothing_else(box, place, key):
    store, foreign = place.objects, {*FOREIGN, *(f"tasks/{key}/{path}" for path in IN_A_KEY)}
    for path in foreign:
        store.write(path, TEXT)
    store.write(unfinished := f"tasks/{key}/attempts/0000/checkpoints/000009/files/a", b"half")
    assert "deleted 1 file" in box.respot("checkpoints", "gc", *box.store).stdout
    assert store.read(unfinished) is None

    asked = box.respot("gc", *box.store, "--older-than=0", input="y\n")
    left = {path for path in everything(store) if not path.startswith(("locks/", "respot.json"))}
    assert {path for path in left - foreign if "/journal/" not in path} == {f"index/{key}.json"}
    assert all(store.read(path) == TEXT for path in foreign)
    assert all(word in asked.stderr for word in (place.url, f"tasks/{key}/", "code/", "data/"))
    assert asked.stdout.count("Not respot's own") == 1
    assert printed(box, "runs")["runs"] == []


def test_a_place_that_is_no_store_is_refused(box, place):
    place.objects.write("data/corpus/a", b"mine")

    assert "is not a store" in box.respot("gc", *box.store, "--yes", code=2).stderr
    assert everything(place.objects) == {"data/corpus/a"}


@pytest.mark.e2e
@pytest.mark.parametrize("linked", ["data", "tasks/KEY", "tasks/KEY/attempts/0000/output"])
def test_nothing_is_deleted_through_a_link(box, linked):
    box.pipeline(PIPELINE)
    box.write("corpus.txt", "text")
    box.respot("run")
    box.respot("run", "--if-exists=override")
    path = box.dir / ".respot/store" / linked.replace("KEY", box.keys()["train"])
    path.symlink_to(moved := shutil.move(path, box.top / "other disk"))
    before = sorted(moved.rglob("*"))
    said = box.respot("gc", "--older-than=0", "--yes").stdout

    assert (sorted(moved.rglob("*")), path.is_symlink()) == (before, True)
    assert ("lies behind a link" in said) == (linked == "tasks/KEY")
    box.respot("checkpoints", "gc")
    assert all(map(os.path.exists, before))


@pytest.mark.e2e
def test_a_copy_of_a_keys_folder_is_not_that_key(box):
    box.exec("python", "valley.py", "--steps=10")
    tasks = box.dir / ".respot/store/tasks"
    files = len(list(shutil.copytree(tasks / "job", tasks / "job.bak").rglob("*")))

    assert [one["key"] for one in printed(box, "runs")["runs"]] == ["job"]
    assert [one["key"] for one in printed(box, "gc", "--older-than=0", "--yes")["keys"]] == ["job"]
    assert len(list((tasks / "job.bak").rglob("*"))) == files


@pytest.mark.e2e
def test_data_whose_upload_was_cut_off_is_still_known(box, folder_place):
    class Cut(Meter):
        def __call__(self, size):
            if folder_place.objects.walk(f"{paths.data_path(content_digest(data.listing))}/files"):
                raise KeyboardInterrupt

    box.exec("true")
    for name in "ab":
        box.write(f"corpus/{name}", name)
    data, store = list_data(box.dir / "corpus", box.dir), folder_place.objects
    store.files_at_once = 1
    with pytest.raises(KeyboardInterrupt):
        put_data(store, data.root, data.listing, Cut("storing", 2, print))

    assert "1 data set that nothing needs" in box.respot("gc", *box.store, "--yes").stdout
    assert store.walk("data") == []
