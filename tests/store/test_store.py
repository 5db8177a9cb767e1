import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from respot import files
from respot.errors import RespotError
from respot.store import transfer
from respot.store.journal import Journal
from respot.store.location import open_store
from respot.store.streams import StreamReader, StreamWriter


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"), write=True)


def test_racing_writers_each_get_their_own_record(store):
    def count(_):
        change = lambda state, _: replace(state, next_attempt=state.next_attempt + 1)  # noqa: E731
        return Journal(store, "key").append("claim", change).next_attempt

    with ThreadPoolExecutor(10) as pool:
        assert sorted(pool.map(count, range(10))) == list(range(1, 11))


def test_a_damaged_record_is_named(store):
    store.write("tasks/key/journal/00000000.json", b"[1]")

    with pytest.raises(RespotError, match=r"00000000\.json is damaged"):
        Journal(store, "key").state()


def test_a_store_from_a_newer_release_is_refused(store):
    store.write("respot.json", b'{"format": 99}')

    with pytest.raises(RespotError, match="newer respot"):
        open_store(store.url)


def test_odd_files_come_back_as_they_were(store, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    (source / "empty folder").mkdir(parents=True)
    for name in ("a b", "#1", "100%", "%41", "ü/模型", "empty", "run.sh", "two\nlines"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text("" if name == "empty" else name)
    (source / "run.sh").chmod(0o755)
    (source / "last.ckpt").symlink_to("a b")
    (tmp_path / "far").write_text("far away")
    (source / "outside").symlink_to("../far")

    bundle = transfer.upload(store, "bundle", source, files.scan(source))
    transfer.deliver(store, bundle, copy)

    def described(root):
        return [replace(entry, stamp=()) for entry in files.scan(root)]

    assert described(copy) == described(source)
    assert os.access(copy / "run.sh", os.X_OK)
    assert os.readlink(copy / "last.ckpt") == "a b"
    assert (copy / "ü/模型").read_text() == "ü/模型"
    assert not (copy / "outside").is_symlink()
    assert (copy / "outside").read_text() == "far away"


@pytest.mark.parametrize(
    "rows",
    [
        [{"path": "../escaped", "kind": "folder"}],
        [{"path": "{top}/escaped", "kind": "folder"}],
        [{"path": "a", "kind": "link", "target": "{top}"}, {"path": "a/escaped", "kind": "folder"}],
        [
            {"path": "a", "kind": "link", "target": "{top}"},
            {"path": "a/escaped", "kind": "link", "target": "x"},
        ],
    ],
)
def test_no_listing_can_write_outside_its_folder(store, tmp_path, rows):
    text = "\n".join(map(json.dumps, rows)).replace("{top}", str(tmp_path))
    store.write("bundle/listing.jsonl", text.encode())

    with pytest.raises(transfer.DamagedError):
        transfer.deliver(store, transfer.find_bundle(store, "bundle"), tmp_path / "copy")
    assert not list(tmp_path.rglob("escaped"))


def test_a_stream_can_be_followed_across_segments(store, tmp_path):
    writer = StreamWriter(store, "key", 0, "log", tmp_path)
    reader = StreamReader(store, "key", 0, "log")
    for size in (10, 300_000, 5, 0, 400_000):
        chunks = [os.urandom(size), os.urandom(size)]
        for chunk in chunks:
            writer.append(chunk)
        writer.flush()
        assert b"".join(reader.read()) == b"".join(chunks)
    assert len(os.listdir(tmp_path / "log")) == 1
