"""`every: auto`: the time between saves that wastes least, by Young's and Daly's rule."""

from __future__ import annotations

import math
from typing import NamedTuple

from respot.base.units import duration_text
from respot.journal.records import State

# Until more is known. The first counts as one observed loss, so a few real ones outweigh it.
_ASSUMED_LIFE, _ASSUMED_SAVE = 3 * 3600.0, 5.0
_SHORTEST, _LONGEST = 30.0, 3600.0


class Interval(NamedTuple):
    seconds: float
    save: float | None  # None until one has been measured
    upload: float
    ran: float
    losses: int
    counts_notices: bool

    @property
    def why(self) -> str:
        if self.save is None:
            return "until a save has been measured"
        if self.seconds == self.upload:
            return "as an upload takes that long"
        seen = f"{self.losses} in {duration_text(self.ran)}" if self.losses else "none yet"
        if self.counts_notices:
            seen += ", counting notices, as a last save would not fit in the grace"
        life = duration_text(_life(self.ran, self.losses))
        return (
            f"as a save takes {duration_text(self.save)}, and a loss is due every {life} ({seen})"
        )


def choose_interval(state: State, now: float, grace: float) -> Interval:
    """A loss is an attempt that ended with no last save."""
    measured = [c for c in state.checkpoints if c.upload_seconds]
    save = _middle([c.save_seconds for c in measured]) if measured else None
    upload = _middle([c.upload_seconds for c in measured]) if measured else 0
    counts_notices = (save or 0) + upload > grace
    losses = state.losses + state.notices * counts_notices
    ran = state.spent + max(0, now - state.attempt.started if state.attempt else 0)
    best = _daly(_ASSUMED_SAVE if save is None else save, _life(ran, losses))
    seconds = max(min(best, _LONGEST), _SHORTEST, upload)
    return Interval(seconds, save, upload, ran, losses, counts_notices)


def _life(ran: float, losses: int) -> float:
    return (ran + _ASSUMED_LIFE) / (losses + 1)


def _daly(save: float, life: float) -> float:
    """J. T. Daly, "A higher order estimate of the optimum checkpoint interval", 2006."""
    if (share := save / (2 * life)) >= 1:
        return life
    return math.sqrt(2 * save * life) * (1 + math.sqrt(share) / 3 + share / 9) - save


def _middle(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
