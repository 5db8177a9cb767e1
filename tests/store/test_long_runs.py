"""What a month of milestones, attempts and rows costs, counted in bytes and in rounds."""

import threading
from dataclasses import replace

import pytest

from respot.journal import lines, rules
from respot.journal.records import Checkpoint, Claimant, FileSet, Retention
from respot.report.series import Series
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.store.rereading import DamagedError


def claim(journal, number):
    named = dict.fromkeys(("label", "inputs", "code", "salt"), "")
    who = Claimant("", "", number, 0)
    journal.append("claim", lambda s, at: rules.claim(s, who, after=at, now=number, **named))


def commit(journal, step):
    one = Checkpoint(f"step-{step}", step, 0, step, FileSet(f"p/{step}", "", "", 1), step)
    journal.append("checkpoint", lambda s, _: rules.commit(s, one, Retention(3, every=1)))


def test_milestones_grow_the_journal_in_line_and_all_come_back(tmp_path):
    store, sizes = open_store(str(tmp_path), write=True), {}
    claim(journal := Journal(store, "key"), 0)
    for step in range(1, 201):
        commit(journal, step)
        sizes[step] = sum(one.size for one in store.walk("tasks")) if step % 100 == 0 else 0

    assert sizes[200] < 2 * sizes[100]
    assert [one.step for one in Journal(store, "key").state().checkpoints] == [*range(1, 201)]
    assert len(Journal(store, "key").at(150).checkpoints) == 150
    assert store.read("respot.json") == b'{"format": 3}\n'

    def change(state, record):
        first = replace(state.checkpoints[0], metrics={"late": 1})
        state = replace(state, checkpoints=(first, *state.checkpoints[1:]))
        return lines.roll_back(state, state, state.checkpoints[99], record, "")

    now, again = journal.append("rollback", change), Journal(store, "key").state()
    assert (again, again.checkpoints[0].metrics, len(again.lent)) == (now, {"late": 1}, 200)


def test_a_damaged_shelf_is_named(tmp_path):
    claim(journal := Journal(store := open_store(str(tmp_path), write=True), "key"), 0)
    for step in range(1, 34):
        commit(journal, step)
    store.write(path := store.walk("tasks/key/journal/shelves")[0].path, b"{}")

    with pytest.raises(DamagedError, match=f"{path} has the wrong checksum"):
        Journal(store, "key").state()


def test_attempts_are_read_many_at_once(tmp_path, monkeypatch):
    journal = Journal(store := open_store(str(tmp_path), write=True), "key")
    for number in range(100):
        claim(journal, number)
    plain, in_turn, waiting = store.read, [], threading.get_ident()

    def read(path):
        in_turn.extend([path] * (threading.get_ident() == waiting))
        return plain(path)

    monkeypatch.setattr(store, "read", read)

    assert [one.number for one in Journal(store, "key").attempts()] == [*range(100)]
    assert len(in_turn) < 4


def test_a_series_is_bounded_and_keeps_its_spikes_and_ends():
    series, values = Series(), [1.0] * 100_001
    values[777], values[50_000], values[-1] = 9.0, -9.0, 2.0
    for at in range(0, len(values), 997):
        series.add(range(at, at + 997), values[at : at + 997], 1000)

    assert {(0, 1), (777, 9), (50_000, -9), (100_000, 2)} <= set(series.outline)
    assert 150 <= len(series.outline) <= 602 and 75 <= len(series.means) <= 150
    assert (series.lowest, series.highest, series.means[1][1]) == (-9, 2, 1)
