"""Where the trainer saves: in the checkpoint folder, or straight to a bucket."""

from __future__ import annotations

from typing import TYPE_CHECKING

from respot.attempt.checkpoints.saving.folder_source import FolderSource
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.source import Source
from respot.attempt.context import Context
from respot.attempt.workspace import Workspace

if TYPE_CHECKING:
    from respot.attempt.checkpoints.restoring.bucket_saves import BucketSaves


class Location:
    """The checkpoint folder."""

    is_common = False  # to all nodes, whatever their disks

    def __init__(self, context: Context, workspace: Workspace) -> None:
        self._context, self._workspace = context, workspace

    def take_up(self) -> None:
        """On node 0, before the restore: record a save that no attempt has seen."""

    def source(self, folders: TaskFolders, *, is_shared: bool) -> Source:
        return FolderSource(self._context, self._workspace, folders, is_shared=is_shared)


class _InBucket(Location):
    """Its parts are imported late, as obstore is slow to import."""

    is_common = True
    _saves: BucketSaves | None = None

    def take_up(self) -> None:
        from respot.attempt.checkpoints.restoring.bucket_saves import take_up

        self._saves = take_up(self._context, self._workspace)

    def source(self, folders: TaskFolders, *, is_shared: bool) -> Source:
        from respot.attempt.checkpoints.saving.bucket_source import BucketSource

        if not (saves := self._saves):
            return Source(folders)
        return self._context.retry_store(lambda: BucketSource(self._context, folders, saves))


def location_of(context: Context, workspace: Workspace) -> Location:
    return (_InBucket if context.settings.checkpoint_address else Location)(context, workspace)
