"""`respot gc`."""

import itertools
import os
import random
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from respot.journal import rules
from respot.store import paths
from respot.store.catalog.descriptions import Uses
from respot.store.catalog.keys import list_keys
from respot.store.curve.rows import curves_of
from respot.store.gc import leases, whole_keys
from respot.store.gc.choosing import PATIENCE, Wanted, choose_keys
from respot.store.gc.inventory import take_inventory
from respot.store.gc.whole_keys import preview
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.store.transfers import fetching
from tests.history.conftest import printed
from tests.sandbox import Sandbox

PIPELINE = """
name: p
tasks:
  prepare: {run: "cp {{ inputs.text }} {{ output }}", data: {text: corpus.txt}}
  base: {run: python valley.py --steps 20, needs: prepare}
  tune: {run: python valley.py --steps 30, checkpoint: {from: base}}
  other: {run: "echo {{ inputs.text }}", data: {text: other.txt}}
"""
ALL = Wanted(older_than=0)


def fill(box):
    box.add("valley.py")
    box.pipeline(PIPELINE)
    for name in ("corpus", "other"):
        box.write(f"{name}.txt", name)
    box.respot("run", *box.store)
    return box.keys()


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("filled"))
    return box.dir, fill(box)


@pytest.fixture
def keys(filled, box):
    shutil.copytree(filled[0], box.dir, dirs_exist_ok=True)
    return filled[1]


@pytest.fixture
def store(box, keys):
    return open_store(str(box.dir / ".respot/store"))


def collect(store, wanted):
    return whole_keys.collect(store, wanted, preview(store, wanted))


def assert_sound(store, folder):
    """Whatever is listed is whole, with all that it needs."""
    entries, problems = list_keys(store)
    states = [s for s in (Journal(store, entry.key).state() for entry in entries) if s.label]
    names = {state.label for state in states}
    assert (problems, "tune" not in names or "base" in names) == ([], True)
    assert "base" not in names or "prepare" in names
    for state in states:
        assert store.read(f"code/{state.code}.zip")
        for number, files in enumerate(state.file_sets):
            fetching.deliver(store, files, folder / f"{state.key}-{number}")
        if state.label == "tune":
            assert len(list(curves_of(Journal(store, state.key)).rows(""))) == 30
    return names


def assert_empty(store):
    tops = ["code", "data", "inputs", "labels", "runs", "leases", "gc"]
    assert [one.path for top in tops for one in store.walk(top)] == []
    assert all("/journal/" in one.path for one in store.walk("tasks"))


@pytest.mark.e2e
def test_it_shows_sizes_asks_first_and_spares_what_kept_keys_need(box, keys, store):
    before = store.walk("tasks")
    assert "nothing to delete" in box.respot("gc", "--older-than=30d").stdout
    refused = box.respot("gc", "other", input="\n", code=1)
    assert ("1 data set that nothing needs" in refused.stdout, "[y/N]" in refused.stderr) == (
        True,
        True,
    )
    plan = printed(box, "gc", "prepare", "base", "other", "--dry-run", code=1)
    assert store.walk("tasks") == before
    assert [key["label"] for key in plan["keys"]] == ["other"]
    assert plan["spared"] == {
        keys["base"]: f"{keys['tune']} branches from it",
        keys["prepare"]: f"{keys['base']} reads it",
    }

    assert "Deleted 1 key" in box.respot("gc", "other", input="y\n").stdout
    assert len(store.folders("data")) == 1
    assert "1 done, 3 cached" in box.respot("run").stdout
    assert box.status()["other"]["attempts"][0]["number"] == 1


def test_it_leaves_only_journals_and_a_day_later_not_those(store, monkeypatch):
    collect(store, ALL)
    assert_empty(store)
    assert list_keys(store) == ([], [])
    monkeypatch.setattr(whole_keys, "_JOURNALS_STAY", 0)
    collect(store, Wanted())
    collect(store, Wanted())

    assert store.walk("tasks") == store.walk("index") == []


class KilledError(Exception):
    pass


class Mortal:
    """A store whose client dies at one of its changes, even in the middle of a batch."""

    def __init__(self, store, changes):
        self._store, self._left = store, changes

    def __getattr__(self, name):
        return getattr(self._store, name)

    def _change(self, path):
        self._left -= not path.startswith("gc/")
        if self._left < 0 and not path.startswith("gc/"):  # A dead process's mark is void too.
            raise KilledError

    def create(self, path, data):
        self._change(path)
        return self._store.create(path, data)

    def delete(self, paths):
        for path in paths:
            self._change(path)
            self._store.delete([path])


@pytest.mark.e2e
def test_it_can_die_at_each_of_its_changes(box, store):
    for changes in itertools.count():
        copy = open_store(str(shutil.copytree(store.url, box.top / f"store-{changes}")))
        try:
            collect(Mortal(copy, changes), ALL)
            break
        except KilledError:
            assert_sound(copy, box.top / f"got-{changes}")
            collect(copy, ALL)
            assert_empty(copy)
    assert changes > 40


@pytest.mark.e2e
def test_it_can_be_killed(box, place, request):
    rng, store = random.Random(0), place.objects
    for kill in range(max(1, request.config.getoption("kills") // 4)):
        fill(box)
        gc = box.start("gc", *box.store, "--older-than=0", "--yes")
        gc.expect("In all")
        time.sleep(rng.uniform(0, 0.5 if place.proxy else 0.08))
        gc.signal(signal.SIGKILL)
        gc.wait()
        if place.proxy:
            place.proxy.drain()
        print("left:", assert_sound(store, box.top / f"got-{kill}"))
    fill(box)
    assert len(assert_sound(store, box.top / "all")) == 4
    box.respot("gc", *box.store, "--older-than=0", "--yes")
    if not place.proxy:  # A write that a kill cut off may as well be under way, so `gc` spares it.
        for cut_off in Path(store.url).glob(f"*/{paths.TEMPORARY}*"):
            cut_off.unlink()
    assert_empty(store)


def test_a_write_that_was_cut_off_goes_after_a_week(box, keys, store):
    young, old = (Path(store.url, "code", paths.TEMPORARY + digit * 16) for digit in "01")
    young.touch(), old.touch()
    os.utime(old, (0, time.time() - PATIENCE - 60))
    box.respot("gc", "--yes")

    assert (young.exists(), old.exists()) == (True, False)


def test_a_key_that_is_written_to_at_the_last_moment_stays_with_all_that_it_needs(
    box, keys, store, monkeypatch
):
    shown = preview(store, ALL)

    def overtaken(store):
        inventory = take_inventory(store)
        Journal(store, keys["tune"]).append("note", lambda s, _: rules.set_note(s, "late"))
        return inventory

    monkeypatch.setattr(whole_keys, "take_inventory", overtaken)
    whole_keys.collect(store, ALL, shown)
    assert assert_sound(store, box.top) == {"prepare", "base", "tune"}


def test_a_submission_holds_its_keys_and_code_until_it_is_over_or_forgotten(box, keys, store):
    box.write("respot.yaml", PIPELINE.replace("--steps 30", "--steps 40") + "defaults: {image: i}")
    box.respot("render", "--to=kubernetes", "--upload", "--only=other")
    box.pipeline(PIPELINE.replace("--steps 30", "--steps 40"))
    box.respot("render", "--to=slurm", "--upload", "--only=tune")
    sweep = collect(store, ALL)

    assert set(sweep.spared) == {keys["base"], keys["prepare"]}
    assert (len(store.names("code")), len(store.folders("data"))) == (6, 2)
    inventory = take_inventory(store)
    assert not choose_keys(replace(inventory, time=inventory.time + PATIENCE), ALL).spared
    leases.end_submitted(store, {key for lease in inventory.leases.values() for key in lease.keys})
    assert not preview(store, ALL).spared


def test_a_submission_is_over_when_all_that_is_left_needs_a_failed_task(box):
    box.pipeline("{name: p, tasks: {a: {run: x}, b: {run: x, needs: a}}}")
    box.respot("render", "--to=slurm", "--upload")
    store, key = open_store(str(box.dir / ".respot/store")), box.keys()["a"]
    assert not preview(store, ALL).keys
    Journal(store, key).append("refuse", lambda state, _: rules.refuse(state, "no"))

    assert len(preview(store, ALL).keys) == 2


def test_a_run_waits_for_it_and_it_spares_what_a_run_is_at(box, keys, store):
    (box.probe / "hold").write_text("10")
    with leases.collecting(store):
        run = box.start("run", "--only=base", "--if-exists=override")
        run.expect("waiting for `respot gc`")
    run.expect("step 10 is in the store")
    with leases.leased(store, (), Uses(keys=(keys["other"],)), print):
        spared = collect(store, Wanted(keys=keys.values())).spared  # What runs has no age.
        assert set(spared) == {keys["prepare"], keys["base"], keys["other"]}
    (box.probe / "hold").unlink()

    assert run.wait() == 0
    assert assert_sound(store, box.top) == {"prepare", "base", "other"}
