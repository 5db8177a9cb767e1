"""Which of a script's runs a call of `wandb.init()` means. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from respot.store.curve.wandb_runs import Opened


def choose_run(
    known: Mapping[int, Opened], taken: Collection[int], asked: Opened, saved: float
) -> int:
    """Its number. `taken` are this attempt's, and `saved` is when the resumed save was written."""
    marks, last = set(asked.marks), max(taken, default=0)

    def is_alike(run: Opened) -> bool:
        return run.place == asked.place and marks.issuperset(run.marks)

    def fits(number: int, run: Opened) -> bool:
        if run.place not in (None, asked.place):
            return False
        if not run.finished:
            return True
        if is_alike(run):  # Unless the script is past it, and its runs all look the same.
            return number > last or not any(is_alike(known[n]) for n in taken if n in known)
        return number > last and run.finished > saved  # It is done again, under another name.

    free = [n for n, run in sorted(known.items()) if n not in taken and fits(n, run)]
    new = max([0, *known, *taken]) + 1
    return max(free, key=lambda n: len(marks.intersection(known[n].marks)), default=new)
