"""A complete save."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from respot.files.contents import Contents, Globs, Others, contents_of
from respot.files.snapshot import Snapshot
from respot.formats.checkpoints import AUTO, Format
from respot.formats.names import pattern_of, place_of


@dataclass(frozen=True)
class Save:
    name: str  # `{path}`
    members: frozenset[str]  # its own files
    snapshot: Snapshot  # the folders as they stood then
    written: float  # when the trainer finished it
    step: int | None = None
    seconds: float = 0  # that the command took to write it
    format: Format = AUTO
    others: Others = field(default_factory=Others)
    warnings: Mapping[str, str] = field(default_factory=dict)  # by subject
    is_announced: bool = False
    is_label: bool = False  # The step was only read from a name.
    series: str = ""  # Steps compare only within one.
    place: tuple[int, ...] | None = None  # its step, or the counts in its name
    within: str = ""  # its own path, where `{path}` is a folder of several saves
    in_bucket: int = 0  # its size, where `{path}` is an address that the trainer has saved to
    seconds_behind: float = 0  # more, while the training went on

    def __str__(self) -> str:
        return self.within or self.name

    def contents(self, globs: Globs) -> Contents:
        return contents_of(self.snapshot, self.members, self.others, globs)

    def with_extra(self, now: Snapshot, paths: Collection[str]) -> Save:
        """With more files. The rest stays as it stood, to agree with its weights."""
        return replace(self, snapshot=self.snapshot.joined(now, paths, self.members), warnings={})


def placed(save: Save, path: str) -> Save:
    """With its series, and a step for a label if nothing states one, from a path in it."""
    place = place_of(path) if save.step is None else None
    folder, slash, name = (place.path if place else path).rpartition("/")
    save = replace(save, series=folder + slash + pattern_of(name))
    if not place:
        return save if save.step is None else replace(save, place=(save.step,))
    within = place.path * place.path.startswith(f"{save.name}/")
    return replace(save, within=within, place=place.time or None, step=place.step, is_label=True)
