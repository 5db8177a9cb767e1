"""What a finished task passes on, and how it reaches a folder of the user's."""

import os
import signal
import threading

import pytest

from tests.sandbox import until

pytestmark = pytest.mark.e2e
MAKE = "cd $RESPOT_OUTPUT_DIR; mkdir sub; echo 1 > a; echo 2 > sub/b; echo 3 > slow; ln -s a link"
WHOLE = {"a": "1\n", "sub/b": "2\n", "slow": "3\n", "link": "1\n"}


def held(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    "words",
    [["exec", "--output", "out", "--", "false"], ["get", "--to", "out"]],
    ids=lambda words: words[0],
)
def test_a_killed_delivery_is_finished_by_the_next_try(box, s3, words):
    box.exec("sh", "-c", MAKE)
    command, killed, asked = [words[0], *box.store, "--key=job", *words[1:]], threading.Event(), []
    s3.proxy.fault = lambda r, forward: (r.path.endswith("slow") and killed.wait(60), forward(r))[1]
    first = box.start(*command)
    until(lambda: {"1\n", "2\n"} <= set(held(box.dir / "out").values()), "two of three files")
    first.signal(signal.SIGKILL)
    first.wait()
    s3.proxy.fault = lambda r, forward: asked.append(r.path) or forward(r)
    killed.set()
    box.respot(*command)

    assert held(box.dir / "out") == WHOLE
    assert sorted(os.listdir(box.dir / "out")) == ["a", "link", "slow", "sub"]
    assert [path.rpartition("/")[2] for path in asked if "/files/" in path] == ["slow"]


def test_a_finished_key_completes_a_folder_that_has_part_of_its_output(box):
    stale = box.write("out/a", "of an attempt that was killed")
    box.exec("sh", "-c", MAKE)
    box.write("out/slow", "edited")
    said = box.exec("--output", "out", "false").stderr

    [aside] = box.dir.glob(".respot-leftovers/*/a")
    assert (aside.read_text(), stale.read_text()) == ("of an attempt that was killed", "1\n")
    assert (WHOLE | {"slow": "edited"}).items() <= held(box.dir / "out").items()
    assert "keeps its own slow" in said


def test_get_leaves_a_folder_with_other_files_alone(box):
    box.exec("sh", "-c", MAKE)
    box.write("out/mine", "mine")

    assert "is not empty" in box.respot("get", "--key=job", "--to=out", code=2).stderr


def test_a_link_from_the_output_to_our_own_folders_is_left_out_and_named(box):
    box.write("datasets/words", "words")
    links = {"store": ".respot/store", "tasks": ".respot/store/tasks", "project": "."}
    links |= {"work": ".respot/work/job", "data": "datasets"}
    script = "; ".join(f"ln -s $PWD/{to} $RESPOT_OUTPUT_DIR/{name}" for name, to in links.items())
    said = box.exec("sh", "-c", script).stderr
    box.respot("get", "--key=job", "--to=got")

    assert held(box.dir / "got") == {"data/words": "words"}
    assert [name for name in links if f"{name} is left out of the output" not in said] == ["data"]
