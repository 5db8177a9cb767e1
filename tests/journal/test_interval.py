"""`every: auto`."""

from dataclasses import replace

import pytest

from benchmarks.intervals import best_fixed, machines, useful_if_auto, useful_if_fixed
from respot.journal.interval import choose_interval
from respot.journal.records import Checkpoint, FileSet, State

DAY = 86400


def after(save, upload, **history):
    saved = Checkpoint("", 1, 0, 0, FileSet("", "", "", 0))
    saved = replace(saved, save_seconds=save, upload_seconds=upload)
    return choose_interval(State("key", checkpoints=(saved,), **history), 0, grace=30)


def test_with_a_kill_an_hour_and_a_short_save_96_percent_is_useful():
    lives = machines(3600, 200)

    assert useful_if_auto(2, 2, lives) >= 0.96
    assert useful_if_fixed(600, 2, 2, lives) < 0.93


@pytest.mark.parametrize(
    ("save", "life", "kills"), [(1, 1800, 200), (60, 1800, 400), (60, 43200, 200), (1, 43200, 30)]
)
def test_it_is_within_a_point_of_the_best_fixed_interval(save, life, kills):
    lives = machines(life, kills)

    assert useful_if_auto(save, save, lives) > best_fixed(save, save, lives)[0] - 0.01


def test_it_is_never_shorter_than_an_upload():
    chosen = after(2, 900, spent=DAY, losses=24)

    assert (chosen.seconds, chosen.why) == (900, "as an upload takes that long")


def test_notices_are_losses_only_where_a_last_save_would_not_fit():
    fits, too_slow = (after(20, upload, spent=DAY, notices=26) for upload in (5, 15))

    assert (round(fits.seconds), round(too_slow.seconds)) == (1958, 366)
    assert "(none yet)" in fits.why
    assert "every 1 h 0 min (26 in 24 h 0 min, counting notices" in too_slow.why


def test_it_has_bounds():
    assert after(0.001, 0.001).seconds == 30
    assert after(60, 5, spent=100 * DAY).seconds == 3600
