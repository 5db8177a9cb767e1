"""What says that a save is complete."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.context import Fields
from respot.files.contents import Contents
from respot.formats.save import Save


class Source:
    """This one sees no save, as on a further node of a task that saves to a bucket."""

    def __init__(self, folders: TaskFolders) -> None:
        self._folders = folders

    @property
    def has_saves(self) -> bool:
        """Whether this node is known to write a part of each save."""
        return False

    def watch(self, is_wanted: bool, *, is_hooked: bool) -> None:
        """Unless it `is_wanted`, only the trainer says what is a save."""
        self._folders.is_watched = False
        self._folders.finder.stand_down()

    def hear(self, message: Fields) -> None:
        """Take in what a hook or the user's own loop says."""

    def poll(self) -> Iterator[Save | None]:
        """The newest complete ones, once each."""
        return iter(())

    def is_between_saves(self) -> bool:
        """With the trainer frozen: whether SIGTERM would spoil nothing."""
        return True

    def finish(self, *, clean_exit: bool, finished: bool) -> Iterator[Save | None]:
        """The last ones, once every process of the command has gone."""
        return self.poll()

    def passed_on(self, save: Save, contents: Contents) -> None: ...

    def review(self) -> None:
        """Warn of what will not come back."""

    def tidy(self, needed: Collection[str]) -> None:
        """Remove respot's own old saves, but for the `needed` ones."""
