"""What a change to a file means for a save: it makes one, belongs to one, or is just there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum

from respot.files.globs import matcher
from respot.files.listing import Entry
from respot.files.snapshot import OUTPUT
from respot.formats import names
from respot.formats.checkpoints import Format, holds_weights
from respot.formats.file_checks import is_text
from respot.formats.folder_state import FolderState
from respot.formats.names import Rank

_SMALL = 64 << 10


class Role(Enum):
    MAKES = "makes a save"
    JOINS = "is part of a save that it is written with"
    RIDES = "is kept with each save, and makes none"
    TEMPORARY = "has a temporary name"


class FileRoles:
    """Whatever its role, a file is in the checkpoint. The role only says when one is due."""

    def __init__(self, state: FolderState, companions: Sequence[str]) -> None:
        self.is_named = matcher(companions)
        self.least_rank = Rank.BEST
        self._state = state
        self._largest = -1  # of the weights that the command has written
        self._has_model = False

    def role_of(self, entry: Entry, format: Format) -> Role:
        path, rank = entry.path, names.rank_of(entry.path)
        if path.startswith(f"{OUTPUT}/"):
            return Role.RIDES
        if names.is_temporary(path) and not self.is_named(path):
            return Role.TEMPORARY
        if re.fullmatch(format.path, path) or (format.sign and re.fullmatch(format.sign, path)):
            return Role.MAKES
        is_weights = self.holds_weights(path)
        if path in self._state.always_open or (
            self._state.only_grows(path) and not (is_weights and names.is_log(path))
        ):
            return Role.RIDES
        if names.is_no_save(path, is_text=not is_weights) or names.is_result(path):
            return Role.JOINS if self.is_named(path) else Role.RIDES
        if rank < self.least_rank or (self.is_named(path) and rank < Rank.MODEL):
            return Role.JOINS
        if not is_weights:  # Beside weights, text is a data position or the like.
            is_outweighed = self._has_model or (self._largest >= 0 and rank < Rank.MODEL)
            return Role.JOINS if is_outweighed and not names.says_checkpoint(path) else Role.MAKES
        if rank > Rank.BEST:
            self._largest = max(self._largest, entry.size)
        self._has_model |= rank is Rank.MODEL
        is_minor = entry.size < _SMALL and (self._has_model or 100 * entry.size < self._largest)
        return Role.JOINS if is_minor and rank is Rank.PLAIN else Role.MAKES

    def holds_weights(self, path: str) -> bool:
        return holds_weights(path) or not is_text(self._state.roots.locate(path))
