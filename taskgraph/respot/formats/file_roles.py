"""What a change to a file means for a save: it makes one, belongs to one, or is just there."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum

from respot.files.folder_state import FolderState
from respot.files.globs import matcher
from respot.files.listing import Entry
from respot.files.snapshot import OUTPUT
from respot.formats import names
from respot.formats.checkpoints import Format, holds_weights
from respot.formats.file_checks import is_text
from respot.formats.names import Rank

SMALL = 64 << 10


class Role(Enum):
    MAKES = "makes a save"
    JOINS = "is part of a save that it is written with"
    RIDES = "is kept with each save, and makes none"
    TEMPORARY = "has a temporary name"


class FileRoles:
    """Whatever its role, a file is in the checkpoint. The role only says when one is due."""

    def __init__(self, state: FolderState, companions: Sequence[str]) -> None:
        self.is_named = matcher(companions)
        self.least_size = 0  # of a save, as far as the model's size is known
        self.has_weights = False
        self._state, self._has_model = state, False

    def role_of(self, entry: Entry, format: Format) -> Role:
        path, rank = entry.path, names.rank_of(entry.path)
        if path.startswith(f"{OUTPUT}/"):
            return Role.RIDES
        if names.is_temporary(path) and not self.is_named(path):
            return Role.TEMPORARY
        if re.fullmatch(format.path, path) or (format.sign and re.fullmatch(format.sign, path)):
            return Role.MAKES
        is_weights = holds_weights(path) or not is_text(self._state.roots.locate(path))
        if self._state.only_grows(path) or names.is_no_save(path, is_text=not is_weights):
            return Role.JOINS if self.is_named(path) else Role.RIDES
        is_lesser = rank is Rank.PART or (self.is_named(path) and rank < Rank.MODEL)
        is_small = entry.size < SMALL or not is_weights
        if is_weights:
            is_minor = rank is Rank.PLAIN and (self._has_model or entry.size < self.least_size)
        else:  # Beside weights, text is a data position or the like.
            is_outweighed = self.has_weights or entry.size < self.least_size
            is_minor = self._has_model or (is_outweighed and rank < Rank.MODEL)
        if is_small and (is_lesser or is_minor):
            return Role.JOINS
        if rank > Rank.BEST:
            self.least_size = max(self.least_size, entry.size // 100)
            self.has_weights |= is_weights
        self._has_model |= is_weights and rank is Rank.MODEL
        return Role.MAKES
