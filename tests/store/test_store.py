"""One suite for every kind of store."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from respot.base.errors import RespotError
from respot.files.listing import scan
from respot.files.reading import ChangedError
from respot.store.api import Object
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.store.rereading import DamagedError
from respot.store.streams import StreamReader, StreamWriter
from respot.store.transfers import fetching
from respot.store.transfers.listings import find_file_set
from respot.store.transfers.sending import upload


@pytest.fixture
def store(any_store):
    return open_store(any_store.url, write=any_store.kind != "garage", holder="key")


@pytest.fixture
def creating(any_store):
    if any_store.kind == "garage":
        pytest.skip("Garage has no create-if-absent")


def test_objects_are_written_listed_and_deleted(store):
    for path in ("a/1", "a/2", "a/deep/3", "ab/4"):
        store.write(path, path.encode())
    store.write("a/1", b"again")
    assert (store.read("a/1"), store.names("a")) == (b"again", ["1", "2"])
    assert (store.peek("a/1", 2), store.peek("a/1", 99)) == (b"ag", b"again")
    if not store.is_collected:
        return  # Artifacts only expire.
    assert (store.folders("a"), store.folders("nothing")) == (["deep"], [])
    store.delete(["a/gone", "a/2", "a/also gone"])

    assert (store.read("a/1"), store.read("a/2")) == (b"again", None)
    assert sorted((o.path, o.size) for o in store.walk("a")) == [("a/1", 5), ("a/deep/3", 8)]
    assert (store.names("ab"), store.names("nothing"), store.walk("nothing")) == (["4"], [], [])


def test_an_artifact_too_large_for_one_request_comes_back_whole(artifacts, monkeypatch):
    monkeypatch.setattr(
        "respot.orchestrators.taskcluster.store.run_artifacts.PIECE", 5_000_000
    )  # in place of 4 GiB
    store, chunks = open_store(artifacts.url, holder="key"), [os.urandom(3_000_001) for _ in "abcd"]
    store.upload("big/file", chunks, 12_000_004)

    assert store.read("big/file") == b"".join(chunks)
    pieces = store.fetch(Object("big/file", 12_000_004))
    assert b"".join(chunk for _, chunk in pieces) == b"".join(chunks)
    assert store.names("big") == ["file"]


def test_create_never_overwrites(store, creating):
    assert (store.create("once", b"first"), store.create("once", b"second")) == (True, False)
    assert store.read("once") == b"first"


def test_a_file_of_several_parts_comes_back_and_a_cut_one_is_known(store, tmp_path):
    content = os.urandom(20_000_001)
    (tmp_path / "source").mkdir()
    (tmp_path / "source/big").write_bytes(content)
    file_set = upload(store, "b", tmp_path / "source", scan(tmp_path / "source"))
    fetching.deliver(store, file_set, tmp_path / "copy")
    assert (tmp_path / "copy/big").read_bytes() == content

    for size in (9_000_000, 0):
        store.write("b/files/big", content[:size])
        with pytest.raises(DamagedError, match=f"has {size:,} bytes"):
            fetching.deliver(store, file_set, tmp_path / "other")


@pytest.mark.parametrize("size", [100, 20_000_000])
def test_a_file_that_is_rewritten_during_its_upload_is_not_stored(store, tmp_path, size):
    file = tmp_path / "ckpt.pt"
    file.write_bytes(b"a" * size)
    os.utime(file, (0, 0))

    def overwrite(_):
        with file.open("r+b") as trainer:
            trainer.write(b"b" * size)

    with pytest.raises(ChangedError):
        upload(store, "b", tmp_path, scan(tmp_path, ["ckpt.pt"]), overwrite)
    assert store.read("b/files/ckpt.pt") is None
    assert store.walk("b") == [] or not store.is_browsable  # An artifact is listed with no content.


def test_a_file_that_is_deleted_once_it_is_open_is_still_stored(store, tmp_path):
    (tmp_path / "old.pt").write_bytes(b"model")
    listing = scan(tmp_path, ["old.pt"])
    upload(store, "b", tmp_path, listing, lambda _: (tmp_path / "old.pt").unlink())

    assert store.read("b/files/old.pt") == b"model"


def test_a_lost_reply_to_a_journal_write_is_known_for_its_own(store, creating):
    class Resending:
        """A client that never hears the first reply, and sends its request again."""

        def __getattr__(self, name):
            return getattr(store, name)

        def create(self, path, data):
            store.create(path, data)
            return store.create(path, data)

    journal = Journal(Resending(), "key")
    state = journal.append("claim", lambda s, _: replace(s, next_attempt=s.next_attempt + 1))

    assert state.next_attempt == 1
    assert store.names("tasks/key/journal") == ["00000000.json"]


def test_racing_writers_each_get_their_own_record(store, creating):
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
        open_store(store.url, holder="key")


def test_odd_files_come_back_as_they_were(store, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    (source / "empty folder").mkdir(parents=True)
    for name in (
        "a b",
        "#1",
        "100%",
        "%41",
        "ü/模型",
        "empty",
        "run.sh",
        "two\nlines",
        "a\\b",
        "a/b",
        "dot.",
        "caf\udce9",
    ):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(b"" if name == "empty" else os.fsencode(name))
    (source / "run.sh").chmod(0o755)
    (source / "last.ckpt").symlink_to("a b")
    (tmp_path / "far").write_text("far away")
    (source / "outside").symlink_to("../far")

    file_set = upload(store, "set", source, scan(source))
    fetching.deliver(store, file_set, copy)

    def described(root):
        return [replace(entry, stamp=()) for entry in scan(root)]

    assert described(copy) == described(source)
    assert (copy / "a\\b").read_text() == "a\\b"
    assert store.read("set/files/100%") == b"100%"
    assert os.access(copy / "run.sh", os.X_OK)
    assert os.readlink(copy / "last.ckpt") == "a b"
    assert (copy / "ü/模型").read_text() == "ü/模型"
    assert not (copy / "outside").is_symlink()
    assert (copy / "outside").read_text() == "far away"


@pytest.mark.parametrize(
    "rows",
    [
        [{"path": "../escaped", "kind": "folder"}],
        [{"path": "escaped", "kind": "file", "object": "../elsewhere"}],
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
    store.write("set/listing.jsonl", text.encode())

    with pytest.raises(DamagedError):
        fetching.deliver(store, find_file_set(store, "set"), tmp_path / "copy")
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
