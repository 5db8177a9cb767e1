"""Copies of files that the trainer goes on writing."""

from respot.files import snapshot
from respot.files.listing import scan


def test_a_file_that_was_taken_for_a_log_is_not_copied_while_it_is_emptied(tmp_path, monkeypatch):
    (file := tmp_path / "feeder.log").write_text("line 1")
    (entry,) = scan(tmp_path)
    file.write_text("")
    monkeypatch.setattr(snapshot.time, "sleep", lambda _: file.write_text("line 2"))

    copy = snapshot.copy_of(file, entry, tmp_path, is_rewritten=False)

    assert b"".join(copy.chunks()) == b"line 2"
