"""A step or a series that goes back after a resume means that the trainer has started over."""

from __future__ import annotations

from respot.formats.save import Save


class Restarts:
    def __init__(self, resumed: Save | None) -> None:
        self._expected = self._ahead = resumed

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
        ahead = self._ahead
        if not (ahead and ahead.series == save.series):
            return ""
        if ahead.place and save.place and save.place < ahead.place:
            return ahead.name if ahead.step is None else f"step {ahead.step}"
        self._ahead = None
        return ""
