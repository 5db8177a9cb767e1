"""A series that goes back after a resume means that the trainer has started over."""

from __future__ import annotations

from respot.files.listing import GIVEN
from respot.formats.contents import Save, sure_time
from respot.formats.series import series_in


class Restarts:
    def __init__(self, resumed: Save | None) -> None:
        self._reached: dict[str, tuple[tuple[float, ...], str]] = {}  # by series: where, as what
        if resumed:
            written = (e for e in resumed.snapshot.files.values() if e.origin != GIVEN)
            for series, units in series_in(written).items():
                self._reached[series] = (sure_time(units[-1].place), units[-1].place.path)
            if resumed.place:
                name = resumed.name if resumed.step is None else f"step {resumed.step}"
                self._reached[resumed.series] = (resumed.place, name)

    def behind(self, save: Save) -> str:
        """What a save lies behind, if its series has yet to get back to where it was restored."""
        time, name = self._reached.get(save.series, ((), ""))
        if time and save.place is not None and save.place < time:
            return name
        self._reached.pop(save.series, None)
        return ""
