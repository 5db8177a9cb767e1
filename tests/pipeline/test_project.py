import subprocess

import pytest

from respot.base.errors import UsageError

PIPELINE = "name: p\nstore: models\ntasks:\n  t: {run: x, data: {corpus: corpus}}\n"


@pytest.mark.parametrize("repository", [None, "project", "parent", "parent that ignores it"])
def test_the_copy_leaves_out_what_is_ignored_private_or_data(box, load, repository):
    if repository:
        subprocess.run(
            ["git", "init", "-q", box.dir if repository == "project" else box.top], check=True
        )
    if repository == "parent that ignores it":
        (box.top / ".gitignore").write_text("project/\n")
    box.write(".gitignore", "*.log\nbuild/\n")
    box.write("sub/.respotignore", "*.md\n!keep.md\n")
    left_out = (
        "a.log sub/b.log build/x sub/notes.md .env env/pyvenv.cfg corpus/x models/x .respot/x"
    )
    for path in ["train.py", "sub/keep.md", "README.md", *left_out.split()]:
        box.write(path, "")

    assert load(PIPELINE).project.files == {
        *("respot.yaml", ".gitignore", "train.py", "README.md"),
        *("sub/.respotignore", "sub/keep.md"),
    }


def test_naming_a_file_that_the_copy_lacks_gets_a_warning(box):
    box.write(".gitignore", "local.yaml\n")
    box.write("local.yaml", "")
    box.pipeline("name: p\ntasks:\n  t: {run: cat local.yaml}\n")

    assert 'respot.yaml:3: task "t" names local.yaml' in box.respot("check").stderr


def test_a_project_that_is_too_big_names_its_big_files(box, load):
    with box.write("runs/old/model.pt", "").open("wb") as file:
        file.truncate(300_000_000)

    with pytest.raises(UsageError, match=r"runs/old/model\.pt \(300 MB\)"):
        load("name: p\ntasks:\n  t: {run: x}\n")
