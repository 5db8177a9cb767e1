"""One bad read condemns nothing, and a checkpoint that cannot be read is not deleted."""

import itertools
import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from respot.store import rereading
from respot.store.backends.folder import Folder
from respot.store.journal import Journal
from respot.store.transfers.bucket_data import list_bucket_data
from tests.standins.proxy import refusal
from tests.store.faults.schedule import is_listing, shorten

pytestmark = pytest.mark.e2e
MISSING = refusal(404, "NoSuchKey")


def save(box, *steps, flags=(), code=1):
    box.add("saver.py")
    return box.exec(*flags, "python", "saver.py", *steps, code=code, env={"FROZEN": "shared"})


def harming(is_meant, change, times=1):
    met = itertools.count()

    def fault(request, forward):
        reply = forward(request)
        is_due = request.method == "GET" and is_meant(request) and next(met) < times
        return change(*reply) if is_due else reply

    return fault


def test_the_only_checkpoint_survives_each_bad_read(box, s3):
    save(box, 1)
    harms = [
        lambda status, headers, body: MISSING,
        lambda status, headers, body: (status, headers, body[:3]),
        lambda status, headers, body: (status, headers, body.swapcase()),
    ]
    for name, harm in itertools.product(("/model", "/listing.jsonl"), harms):
        s3.proxy.fault = harming(lambda request, name=name: request.path.endswith(name), harm)
        done = save(box)
        assert (done.stdout, "warning" in done.stderr) == ("resumed model-1\n", False)


def test_nor_do_wrong_404s_that_a_short_listing_bears_out(box, s3):
    save(box, 1)
    refused = []

    def fault(request, forward):
        if len(refused) < 5 and request.path.endswith("/model"):
            refused.append(request)
            return MISSING
        status, headers, body = forward(request)
        if 0 < len(refused) < 5 and is_listing(request):
            body = re.sub(rb"<Contents><Key>[^<]*/model<.*?</Contents>", b"", body)
        return status, headers, body

    s3.proxy.fault = fault

    assert save(box).stdout == "resumed model-1\n"


def test_a_file_that_is_listed_and_cannot_be_read_ends_nothing_for_good(box, s3):
    save(box, 1)
    s3.proxy.fault = lambda r, forward: MISSING if r.path.endswith("/model") else forward(r)
    save(box, flags=["--store-timeout", 0], code=69)
    s3.proxy.heal()

    assert save(box).stdout == "resumed model-1\n"


def test_a_checkpoint_that_was_passed_over_stays_whole_until_gc_is_told_to_drop_it(box, place):
    save(box, 1)
    save(box, 2)
    listing = place.find("/listing.jsonl")[-1]
    sound = place.objects.read(listing)
    place.objects.delete([listing])
    assert save(box, 3, flags=["--keep", 1]).stdout == "resumed model-1\n"
    box.exec("--keep", 1, "python", "saver.py", 4, code=1)  # It shares no file with the others.
    selected = [*box.store, "--key", "job"]
    box.respot("checkpoints", "gc", *selected)
    place.objects.write(listing, sound)

    assert [(c["step"], c["is_unread"]) for c in box.checkpoints()] == [(2, True), (4, False)]
    box.respot("checkpoints", "get", *selected, "--step", 2, "--to", "got")
    assert (box.dir / "got/step-2/frozen").read_text() == "shared"

    place.objects.delete(place.find("/listing.jsonl")[-1:])  # It is the last resort, too.
    assert save(box).stdout == "resumed model-2\n"
    box.respot("checkpoints", "gc", *selected, "--keep", 1)
    assert [place.objects.read(path) for path in place.find("/model")] == [b"model-2"]


@pytest.mark.parametrize("harm", ["short listing", "flipped digit", "cut", "missing"])
def test_a_journal_is_not_misled_by_one_bad_reply(s3, harm):
    def label(text):
        return lambda state, _: replace(state, label=state.label + text)

    for text in ("111", "222", "333"):
        Journal(s3.objects, "key").append("label", label(text))
    journal = Journal(s3.objects, "key")

    def change(status, headers, body):
        bodies = {
            "short listing": shorten(body, random.Random(0)),
            "flipped digit": body.replace(b"111222333", b"111222332"),
            "cut": body[:50],
        }
        return (status, headers, bodies[harm]) if harm in bodies else MISSING

    s3.proxy.fault = harming(lambda r: is_listing(r) == (harm == "short listing"), change)

    assert journal.confirmed().label == "111222333"


@pytest.mark.parametrize(
    ("found", "said", "at_once"),
    [
        (rb"[0-9a-f]{32}(?=[^<]*</ETag>)", b"0" * 32, 1),
        (rb"<Size>1<", b"<Size>3<", 1),
        (
            rb"<Contents><Key>([^<]*)/b<(.*?)</Contents>",
            rb"\g<0><Contents><Key>\1/c<\2</Contents>",
            1,
        ),
        (rb"<Contents><Key>[^<]*/b<.*?</Contents>", b"", 2),
    ],
    ids=["another ETag", "another size", "too long", "twice too short"],
)
def test_data_does_not_seem_changed_whichever_listing_is_bad(s3, found, said, at_once):
    for name in ("a", "b"):
        s3.objects.write(f"corpus/{name}", name.encode())
    sound = list_bucket_data(f"{s3.url}/corpus").content

    for bad in itertools.combinations(range(3), at_once):
        listings, harmed = itertools.count(), []

        def fault(request, forward, bad=bad, listings=listings, harmed=harmed):
            status, headers, body = forward(request)
            if is_listing(request) and next(listings) in bad:
                body, changes = re.subn(found, said, body)
                harmed.append(changes > 0)
            return status, headers, body

        s3.proxy.fault = fault
        assert list_bucket_data(f"{s3.url}/corpus").content == sound, bad
        assert harmed == [True] * at_once


@pytest.mark.parametrize(("right", "wrong"), [(b",", b"-"), (b"2.5", b"3.5")])
def test_a_bad_read_of_the_rows_neither_fails_a_resume_nor_makes_it_differ(box, s3, right, wrong):
    script = """
import respot
task = respot.current()
if not task.resume_from:
    with task.checkpoint(1) as folder:
        (folder / "model").write_text("1")
task.log({"loss": 2.5}, step=2)
raise SystemExit(not task.resume_from)
"""
    box.exec("python", "-c", script, code=1)
    s3.proxy.fault = harming(
        lambda request: "/0000/rows/" in request.path,
        lambda status, headers, body: (status, headers, body.replace(right, wrong)),
    )

    assert "warning" not in box.exec("python", "-c", script).stderr


def only_right(data):
    if data != b"right":
        raise rereading.DamagedError("it has the wrong checksum")
    return data


def test_reads_that_are_each_wrong_in_another_way_are_no_damage(tmp_path, monkeypatch):
    (store := Folder(str(tmp_path))).write("a/b", b"right")
    reads = iter([b"Right", b"rIght", b"riGht", b"right"])
    monkeypatch.setattr(store, "read", lambda path: next(reads))
    monkeypatch.setattr(rereading, "_LEAST", 0)

    assert rereading.require(store, "a/b", only_right) == b"right"


def test_bad_reads_with_outages_between_them_do_not_use_up_the_patience(tmp_path, monkeypatch):
    (store := Folder(str(tmp_path))).write("a/b", b"right")
    reads, clock = iter([None, b"rig", None, b"Right", b"right"]), itertools.count(1, 60)
    monkeypatch.setattr(store, "read", lambda path: next(reads))
    slow = SimpleNamespace(monotonic=lambda: next(clock), sleep=lambda seconds: None)
    monkeypatch.setattr(rereading, "time", slow)

    assert rereading.require(store, "a/b", only_right) == b"right"


@pytest.mark.parametrize("reads", ["rr", "Arr", "rArBrr", "ArArArr"])
def test_bad_reads_between_good_ones_are_not_believed(reads):
    rest = iter(reads[1:])
    assert rereading.agreed(lambda: next(rest), reads[0]) == "r"
