"""A file that only its owner may read stays so."""

import os
import stat
import tempfile
import zipfile

import pytest

from respot.base.errors import RespotError
from respot.store.opening import open_store

MAKE = """
cd $RESPOT_OUTPUT_DIR; echo open > open; cp {{ inputs.keys }}/token copy; cat $OLDPWD/named > named
chmod 600 named; mkdir -m 700 shut; echo SECRET > shut/inner
"""


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_others(top):
    """The files that another user could read, by the whole way from `top`."""

    def lets_in(path, bits):
        return path.stat().st_mode & bits and (path.parent == top or lets_in(path.parent, 0o011))

    return {path for path in top.rglob("*") if path.is_file() and lets_in(path, 0o044)}


def test_neither_the_project_copy_nor_the_store_nor_get_opens_it(box, place):
    for name in ("key.json", "named", "keys/token", ".ssh/config"):
        box.write(name, "SECRET").chmod(0o644 if ".ssh" in name else 0o600)
    (box.dir / ".ssh").chmod(0o700)
    task = {"run": MAKE, "watch": ["named"], "data": {"keys": "keys"}}
    box.pipeline(f"name: p\ntasks:\n  t: {task!r}".replace("'", '"'))
    said = box.respot("run", *box.store).stderr
    box.respot("get", "t", *box.store, "--to", box.top / "got/output")
    box.respot("get", "t", *box.store, "--code", "--to", box.top / "got/code")

    assert "leaves out .ssh/config, key.json, which only you may read" in said
    assert {path.name for path in open_to_others(box.top / "got")} >= {"open", "respot.yaml"}
    assert sorted(p.name for p in box.top.glob("got/code/**/*") if p.is_file()) == [
        "named",
        "respot.yaml",
    ]
    for path in open_to_others(box.top):
        assert not zipfile.is_zipfile(path) and path.read_bytes().strip() != b"SECRET", path


@pytest.mark.e2e
def test_under_a_umask_that_shuts_every_file_the_copy_is_whole_and_private(box):
    os.umask(0o077)
    box.write("config", "text")
    box.pipeline("name: p\ntasks: {t: {run: 'cat conf*'}}")
    os.umask(0o022)

    assert "text" in box.respot("run").stdout
    [archive] = box.dir.glob(".respot/store/code/*.zip")
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600


@pytest.mark.e2e
def test_a_checkpoint_comes_back_private_and_what_is_moved_aside_stays_so(box):
    save = "import respot\nwith respot.current().checkpoint(1) as f: (f / 'a').touch(0o600)"
    box.exec("--checkpoint-dir=out", "python", "-c", f"{save}\nexit(3)", code=3)
    assert box.exec("sh", "-c", "stat -c %a $RESPOT_RESUME_FROM/a").stdout == "600\n"

    (box.dir / "out").chmod(0o700)
    box.exec("--checkpoint-dir=out", "touch", "out/b.pt", key="second")
    box.exec("--checkpoint-dir=out", "true", key="third")
    [moved] = box.dir.glob(".respot-leftovers/*/b.pt")
    assert moved not in open_to_others(box.dir)


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")
def test_two_users_share_a_folder_store_as_the_manual_says_but_for_private_files():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, 0, 4242)
        os.chmod(folder, 0o2770)
        os.umask(0o002)
        first = open_store(folder, write=True)
        first.write("tasks/a/record", b"shared")
        first.upload("tasks/a/key", [b"mine"], 4, is_private=True)
        os.setegid(4242)
        os.seteuid(4243)
        try:
            second = open_store(folder)
            assert second.read("tasks/a/record") and second.create("tasks/a/next", b"")
            with pytest.raises(RespotError, match="is private to user 0") as refusal:
                second.read("tasks/a/key")
            assert not refusal.value.may_pass
        finally:
            os.seteuid(0)
            os.setegid(0)
