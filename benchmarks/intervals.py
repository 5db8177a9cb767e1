"""A long task with hard kills, simulated over the journal's real rules. Restarts take no time."""

import math
import random

from respot.journal import rules
from respot.journal.interval import choose_interval
from respot.journal.records import Checkpoint, Claimant, FileSet, Retention, State

SAVES, LIVES = (1, 2, 5, 15, 60), (1800, 3600, 3 * 3600, 12 * 3600)  # seconds
# Seconds for each GiB, from the benchmark `stated`: the stall, and what the steps behind it lose.
STALL, BEHIND = 0.0875, 0.245


def machines(mean, count):
    """How long each lasts: even quantiles of an exponential distribution, in a random order."""
    lives = [-mean * math.log((n + 0.5) / count) for n in range(count)]
    return random.Random(1).sample(lives, count)


def useful_if_fixed(every, save, upload, lives):
    """A save counts once its upload has ended, while training goes on."""
    return sum(max(0, life - upload) // (every + save) * every for life in lives) / sum(lives)


def best_fixed(save, upload, lives):
    tried = (max(upload, 10 * 1.04**power) for power in range(170))
    return max((useful_if_fixed(every, save, upload, lives), every) for every in tried)


def useful_if_auto(save, upload, lives, slowed=0):
    """The steps behind each save are `slowed` by that many seconds."""
    state, now, useful, step = State("key"), 0.0, 0.0, 0
    named = {"after": 0, "label": "", "inputs": "", "code": "", "salt": ""}
    for number, life in enumerate(lives):
        state = rules.claim(state, Claimant("", "", number, 0), now=now, last_seen=now, **named)
        killed = now + life
        while now + (every := choose_interval(state, now, 30).seconds) + save + upload <= killed:
            now, useful, step = now + every + save, useful + every - slowed, step + 1
            files, costs = FileSet("", "", "", 0), {"save_seconds": save, "upload_seconds": upload}
            state = rules.commit(
                state, Checkpoint("", step, number, now, files, now, **costs), Retention(3)
            )
        now = killed
    return useful / sum(lives)


def main():
    print(
        "| save and upload | a kill every | auto | ten minutes | the best fixed | points behind |"
    )
    for save in SAVES:
        for mean in LIVES:
            lives = machines(mean, 1000)
            ours, ten = useful_if_auto(save, save, lives), useful_if_fixed(600, save, save, lives)
            best, every = best_fixed(save, save, lives)
            figures = f"{ours:.1%} | {ten:.1%} | {best:.1%} at {every:.0f} s"
            print(f"| {save} s | {mean / 3600:g} h | {figures} | {100 * (best - ours):.2f} |")
    print("\n| state | save and upload | a kill every | in place | behind the loop |")
    for size, save, mean in ((2, 2, 3600), (12, 60, 1800), (12, 60, 43200), (120, 60, 1800)):
        lives = machines(mean, 1000)
        plain = useful_if_auto(save, save, lives)
        behind = useful_if_auto(size * STALL, 2 * save, lives, size * BEHIND)
        print(f"| {size} GiB | {save} s | {mean / 3600:g} h | {plain:.1%} | {behind:.1%} |")


if __name__ == "__main__":
    main()
