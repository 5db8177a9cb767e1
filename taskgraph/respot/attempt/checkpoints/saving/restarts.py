"""A step or a series that goes back after a resume means that the trainer has started over."""

from __future__ import annotations

from respot.files.listing import GIVEN
from respot.formats.contents import Save, sure_time
from respot.formats.series import series_in


class Restarts:
    def __init__(self, resumed: Save | None) -> None:
        self._reached: dict[str, tuple[tuple[float, ...], str]] = {}  # by series: where, as what
        self._expected = resumed
        if resumed:
            written = (e for e in resumed.snapshot.files.values() if e.origin != GIVEN)
            for series, units in series_in(written).items():
                self._reached[series] = (sure_time(units[-1].place), units[-1].place.path)
            if resumed.place:
                name = resumed.name if resumed.step is None else f"step {resumed.step}"
                self._reached[resumed.series] = (resumed.place, name)

    def trust(self) -> None:
        """A callback checks the resume itself, and knows which stage it is in."""
        self._expected = None

    def begins_before(self, step: int) -> str:
        """The checkpoint that the first step lies behind. It answers once."""
        resumed, self._expected = self._expected, None
        if not resumed or resumed.step is None:
            return ""
        # A loop may count from 0 and do the saved step again. A name may count something else.
        is_behind = step < resumed.step - 1 and (not resumed.is_label or step <= 1)
        return f"step {resumed.step}" if is_behind else ""

    def behind(self, save: Save) -> str:
        """What a save lies behind, if its series has yet to get back to where it was restored."""
        time, name = self._reached.get(save.series, ((), ""))
        if time and save.place is not None and save.place < time:
            return name
        self._reached.pop(save.series, None)
        return ""
