"""A curve is read in batches, and only where it is wanted."""

import json
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from respot.journal.records import Attempt, Checkpoint, Claimant, FileSet
from respot.store import streams
from respot.store.curve.rows import Curves
from respot.store.curve.segments import RowWriter


class Memory:
    url, files_at_once = "memory", 1

    def __init__(self):
        self.objects, self.bytes_read = {}, 0
        self.write = self.objects.__setitem__

    def read(self, path):
        self.bytes_read += len(self.objects[path])
        return self.objects[path]

    def names(self, prefix):
        folders = (path.rpartition("/") for path in self.objects)
        return sorted(name for folder, _, name in folders if folder == prefix)


def attempt(number, step=None, written=0):
    saved = Checkpoint("c", step, number - 1, written, FileSet("", "", "", 0), written)
    resumed = None if step is None else saved
    return "key", Attempt(number, Claimant("", "", 0, 0), 0, "", None, resumed)


def log(store, number, rows, writer=None):
    writer = writer or RowWriter(store, "key", number, 0, None)
    for row in rows:
        writer.append(json.dumps(row).encode() + b"\n")
        writer.flush()
    return writer


def plain(steps, **metrics):
    return ({"step": step, "time": step, "metrics": {"x": step, **metrics}} for step in steps)


@pytest.fixture(autouse=True, scope="module")
def small_segments():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_SEGMENT", 500)
        patch.setattr("respot.store.curve.rows._BATCH", 1000)
        yield


def test_only_the_lacking_rows_are_read():
    store = Memory()
    log(store, 0, plain(range(2000), wide="." * 200))
    log(store, 1, plain(range(1501, 3000), wide="," * 200))
    curves = Curves(store, [attempt(0), attempt(1, 1500, 1500)])
    curves.read()
    store.bytes_read = 0
    rows = [row for batch in curves.batches("", first_wanted=lambda: 2990) for row in batch]

    assert [row.step for row in rows] == list(range(2990, 3000))
    assert store.bytes_read < 4000


def test_learning_what_there_is_reads_the_index_and_the_last_segment():
    store = Memory()
    log(store, 0, plain(range(500)))
    full = [path for path in sorted(store.objects) if "index" not in path][:-1]
    store.objects.update(dict.fromkeys(full, b"not to be read"))
    (curves := Curves(store, [attempt(0)])).read()

    assert (curves.roles, curves.newest_step("")) == ([""], 499)


def test_a_live_curve_is_followed_and_no_batch_is_large():
    store, steps = Memory(), []
    curves = Curves(store, [attempt(0)])
    writer = None
    for start, end in ((0, 3), (3, 4), (4, 400), (400, 405)):
        writer = log(store, 0, plain(range(start, end)), writer)
        curves.read()
        for batch in curves.batches("", curves.newest_step(""), steps.__len__):
            assert len(batch) < 50
            steps += [row.step for row in batch]
        assert steps == list(range(end - 1))


ROWS = st.lists(st.tuples(st.integers(0, 40), st.sampled_from(["", "", "other"])), max_size=60)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(ROWS, st.booleans(), st.none() | st.integers(0, 40)), max_size=4),
    st.booleans(),
)
def test_it_is_what_replaying_every_row_gives(attempts, is_indexed):
    store, lineage, expected, clock, has_stages = Memory(), [], {}, 0, False
    for number, (rows, is_ordered, step) in enumerate(attempts):
        written = clock - len(rows) % 7 + 0.5
        lineage.append(attempt(number, step, written))
        until = written if has_stages and step is not None else 0
        rows = sorted(rows) if is_ordered else rows
        for role, own in expected.items():
            # Only the steps from an attempt's first row on are done again.
            silent = step if number == len(attempts) - 1 else math.inf
            first = next((at - 1 for at, other in rows if other == role), silent)
            after = -1 if step is None else max(step, first)
            own[:] = [row for row in own if row["step"] <= after or row["time"] < until]
        made, last = [], {}
        for at, role in rows:
            clock += 1
            made.append(
                {"step": at, "time": clock, "metrics": {f"m{clock % 3}": clock}, "role": role}
            )
            has_stages |= at < last.get(role, 0)
            last[role] = at
            expected.setdefault(role, []).append(made[-1])
        log(store, number, made)
    if not is_indexed:  # as an older release left it
        store.objects = {path: data for path, data in store.objects.items() if "index" not in path}
    (curves := Curves(store, lineage)).read()

    assert curves.roles == sorted(expected)
    for role, rows in expected.items():
        merged = {}
        for row in rows:
            merged.setdefault(row["step"], {}).update(row["metrics"])
        assert [(row.step, row.metrics) for row in curves.rows(role)] == sorted(merged.items())


def test_a_step_from_a_name_voids_rows_only_if_they_agree():
    store, (key, second) = Memory(), attempt(1, 5, written=100)
    log(store, 0, plain(range(200)))
    log(store, 1, plain(range(101, 120), again=True))
    second = replace(second, resumed=replace(second.resumed, is_label=True))
    (curves := Curves(store, [attempt(0), (key, second)])).read()

    assert [row.step for row in curves.rows("")] == list(range(120))
