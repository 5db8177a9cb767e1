"""Every guard on paths holds when a symbolic link is in the way."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from respot.base.errors import UsageError
from respot.cli.commands.get import require_empty
from respot.drill.subject import of_command
from respot.pipeline import project
from respot.pipeline.load import load_pipeline
from respot.trainer.frameworks.client import CallbackClient

WRITE = ("--", "sh", "-c", "touch $PROBE/ran")
# The folder that holds the pipeline, how the pipeline names a folder, where that really is, and
# the links between them. All but the name are from the folder above the project.
WAYS = {
    "project through a link": ("door", "{top}/project/big", "project/big", {"door": "project"}),
    "named through a link": ("project", "{top}/door/big", "project/big", {"door": "project"}),
    "named by a link in it": ("project", "near", "project/big", {"project/near": "project/big"}),
    "a second name in it": ("project", "big", "project/big", {"project/near": "project/big"}),
    "a link out to it": ("project", "{top}/far/big", "far/big", {"project/near": "far/big"}),
    "a link out to its parent": ("project", "{top}/far/big", "far/big", {"project/near": "far"}),
}
USES = {
    "store": "store: '%s'\ntasks: {t: {run: 'true'}}",
    "data": "tasks: {t: {run: 'true', data: {d: '%s'}}}",
    "tensorboard": "tracking: {tensorboard: {dir: '%s'}}\ntasks: {t: {run: 'true'}}",
}


def lay_out(box, files=(), links=()):
    for path in (box.top / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("pass\n")
    for path, target in dict(links).items():
        (box.top / path).parent.mkdir(parents=True, exist_ok=True)
        (box.top / path).symlink_to(box.top / target)


def load(box, text, folder="project"):
    box.pipeline(f"name: p\n{text}")
    return load_pipeline(box.top / folder / "respot.yaml", {})


def copied(graph):
    return {entry.path for entry in graph.project.listing if entry.kind == "file"}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("way", WAYS)
def test_the_project_copy_leaves_out(box, monkeypatch, use, way):
    folder, name, real, links = WAYS[way]
    lay_out(box, [f"{real}/x"], links)
    (box.top / real / "x").write_bytes(bytes(2000))
    monkeypatch.setattr(project, "MAX_SIZE", 1000)
    assert copied(load(box, USES[use] % name.format(top=box.top), folder)) == {"respot.yaml"}


def test_the_project_copy_leaves_out_a_file_of_data(box):
    lay_out(box, ["project/v3.txt"], {"project/current.txt": "project/v3.txt"})
    assert copied(load(box, USES["data"] % "current.txt")) == {"respot.yaml"}


@pytest.mark.parametrize(
    ("file", "links"),
    [
        ("project/disk/work/t/x", {"project/.respot": "project/disk"}),
        ("project/.respot/work/t/x", {"project/work": "project/.respot/work"}),
    ],
)
def test_the_project_copy_leaves_out_the_working_folders(box, file, links):
    lay_out(box, [file], links)
    assert copied(load(box, "tasks: {t: {run: 'true'}}")) == {"respot.yaml"}


def test_code_that_is_also_data_through_a_link_stays_in_the_key_and_the_copy(box):
    lay_out(box, ["project/tools/a.py"], {"project/near": "project/tools"})
    graph = load(box, "tasks: {t: {run: python tools/a.py}, u: {run: 'true', data: {d: near}}}")
    assert "tools/a.py" in copied(graph)
    assert graph.tasks["t"].key == load(box, "tasks: {t: {run: python tools/a.py}}").tasks["t"].key


def test_no_key_watches_the_store(box):
    lay_out(box, ["project/a.py", "far/store/b.py"], {"project/near": "far"})
    text = f"store: {box.top}/far/store\ntasks: {{t: {{run: 'true', watch: ['**/*.py']}}}}"
    key = load(box, text).tasks["t"].key
    lay_out(box, ["far/store/c.py"])
    assert load(box, text).tasks["t"].key == key


def test_a_file_cannot_include_itself(box):
    lay_out(box, links={"project/other.yaml": "project/respot.yaml"})
    with pytest.raises(UsageError, match="includes the file that includes it"):
        load(box, "include: [other.yaml]")


@pytest.mark.parametrize("target", ["project", "."])
def test_the_checkpoint_folder_cannot_hold_the_commands_folder(box, target):
    lay_out(box, links={"project/near": target})
    said = box.exec("--checkpoint-dir=near", *WRITE, code=None)
    assert "holds the command's own folder" in said.stderr
    assert not (box.probe / "ran").exists()


@pytest.mark.parametrize(
    ("flag", "store", "links"),
    [
        ("--checkpoint-dir=near", "own/store", {"project/near": "project/own"}),
        ("--output=own", "near/store", {"project/near": "project/own"}),
        ("--output=own", "own/near/store", {"project/own/near": "far"}),
    ],
)
def test_the_store_cannot_lie_in_a_folder_that_is_stored(box, flag, store, links):
    lay_out(box, ["project/own/x", "far/x"], links)
    said = box.exec(flag, f"--store={store}", *WRITE, code=None)
    assert "must not lie inside" in said.stderr
    assert not (box.probe / "ran").exists()


def test_a_working_folder_cannot_be_one_with_the_users_files(box):
    lay_out(box, ["far/code/a.py"], {"project/near": "far"})
    assert "did not make" in box.exec("--workdir=near", *WRITE, code=None).stderr
    assert (box.top / "far/code/a.py").exists()


def test_a_download_needs_an_empty_folder(box):
    lay_out(box, ["far/x"], {"near": "far"})
    with pytest.raises(UsageError, match="not empty"):
        require_empty(box.top / "near")


def test_a_pipelines_checkpoint_folder_cannot_be_its_project_copy(box):
    lay_out(box, links={"project/near": "project"})
    box.pipeline("name: p\ntasks: {t: {run: touch $PROBE/ran, checkpoint: {dir: near}}}")
    said = box.respot("run", code=None)
    assert "holds the command's own folder" in said.stdout + said.stderr
    assert not (box.probe / "ran").exists()


def test_data_cannot_hold_the_project(box):
    lay_out(box, links={"door": "project"})
    with pytest.raises(UsageError, match="must not hold the project"):
        load(box, USES["data"] % "../door")


@pytest.mark.parametrize("named", ["own", "near"])
def test_a_drill_does_not_reach_the_users_saves(box, monkeypatch, named):
    lay_out(box, ["project/own/x"], {"project/near": "project/own"})
    monkeypatch.chdir(box.dir)
    [(_, folder)] = of_command(["true"], [], [Path(named)], 1, box.probe).prepare("k")
    assert not list((folder / "own").iterdir())
    assert (folder / "near").samefile(folder / "own")


def test_a_callback_names_a_save_through_links(box):
    lay_out(box, ["far/x"], {"door": "project", "project/near": "far"})
    client = SimpleNamespace(folder=box.top / "door")
    assert CallbackClient.name_of(client, box.dir / "near/x") == "near/x"
    assert CallbackClient.name_of(client, box.top / "probe/x") is None
