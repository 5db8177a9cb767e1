"""Copies of files that the trainer goes on writing."""

import os

import pytest

from respot.files import snapshot
from respot.files.listing import scan
from respot.files.reading import ChangedError, read_unchanged


def test_a_file_that_was_taken_for_a_log_is_not_copied_while_it_is_emptied(tmp_path, monkeypatch):
    (file := tmp_path / "feeder.log").write_text("line 1")
    (entry,) = scan(tmp_path)
    file.write_text("")
    monkeypatch.setattr(snapshot.time, "sleep", lambda _: file.write_text("line 2"))

    copy = snapshot.copy_of(file, entry, tmp_path, is_rewritten=False)

    assert b"".join(copy.chunks()) == b"line 2"


def test_a_hard_link_is_no_change_to_a_listed_file_but_a_write_through_it_is(tmp_path):
    (file := tmp_path / "last.pt").write_text("old")
    os.utime(file, (5, 5))
    (entry,) = scan(tmp_path)
    os.link(file, tmp_path / "best.pt")

    assert b"".join(read_unchanged(tmp_path, entry)) == b"old"

    (tmp_path / "best.pt").write_text("new")
    with pytest.raises(ChangedError):
        b"".join(read_unchanged(tmp_path, entry))
