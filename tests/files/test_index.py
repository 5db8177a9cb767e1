"""The listing that is kept current equals a fresh one, whatever was done to the folder."""

import os
import random
import shutil
from contextlib import suppress

import pytest

from respot.files.index import FolderIndex
from respot.files.listing import scan


@pytest.mark.parametrize("seed", range(10))
def test_it_follows_writes_renames_and_removals(tmp_path, seed):
    rng, root = random.Random(seed), tmp_path / "root"
    root.mkdir()
    index, seen = FolderIndex(root, lambda path, is_folder: False), {}

    def some_path():
        return root.joinpath(*rng.choices("abc", k=rng.randint(1, 3)))

    def remake():
        shutil.rmtree(root)
        root.mkdir()

    actions = [
        *[lambda: some_path().write_bytes(rng.randbytes(rng.randrange(9)))] * 4,
        *[lambda: some_path().mkdir(parents=True)] * 4,
        *[lambda: some_path().rename(some_path())] * 3,
        lambda: some_path().unlink(),
        lambda: shutil.rmtree(some_path()),
        lambda: os.utime(some_path(), (5, rng.randrange(1000))),
        lambda: rng.random() < 0.1 and remake(),
    ]
    for _ in range(100):
        for action in rng.choices(actions, k=rng.randint(1, 4)):
            with suppress(OSError):
                action()
        seen |= index.refresh()
        assert {p: e for p, e in seen.items() if e} == {e.path: e for e in scan(root)}


def test_it_follows_a_file_under_all_its_names(tmp_path):
    first, second = tmp_path / "last.pt", tmp_path / "best.pt"
    first.write_text("1")
    index = FolderIndex(tmp_path, lambda path, is_folder: False)
    index.rescan()

    for action in (lambda: os.link(first, second), lambda: second.write_text("22"), first.unlink):
        action()
        index.refresh()
        assert index.entries == {entry.path: entry for entry in scan(tmp_path)}
