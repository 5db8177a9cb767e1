"""The graph of keyed tasks: small values, with no I/O.

Nothing changes them. Those of each task are not frozen, as that takes four times as long to make.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from respot.base.errors import UsageError, suggest
from respot.files.globs import label_pattern
from respot.pipeline.document import Place
from respot.pipeline.keys import FROM, Recipe
from respot.pipeline.project import Project
from respot.settings.task import TaskSettings
from respot.settings.tracking import TrackingSettings, Wandb


class Need(NamedTuple):
    """An instance whose output a task reads, and where under `inputs` it finds it.

    With no path, the task only waits for it: for a checkpoint to branch off from, or an image.
    """

    label: str
    path: str
    globs: Sequence[str]
    in_place: bool
    is_optional: bool = False


class Branch(NamedTuple):
    """A task's `checkpoint.from`."""

    source: str  # a label, or a key
    step: int | None
    is_label: bool

    def start_at(self, key: str) -> str:
        return key if self.step is None else f"{key}@{self.step}"


class Image(NamedTuple):
    """An `image` that is a Taskcluster task's artifact."""

    path: str
    namespace: str  # in the index
    need: str  # a label


class Data(NamedTuple):
    name: str
    address: str  # an absolute path, a place in a bucket, or a file on the web
    in_place: bool
    sha256: str = ""  # of the last


class Invocation(NamedTuple):
    """The parts of a task that hold paths."""

    command: Sequence[str]
    env: Mapping[str, str]
    checkpoint_dir: str | None
    resume_args: str | None


@dataclass
class Instance:
    """A task at one point of its matrix."""

    name: str
    label: str
    place: Place
    matrix: Mapping[str, str]
    needs: Sequence[Need]
    data: Sequence[Data]
    settings: TaskSettings
    variables: Mapping[str, str]  # those that its definition uses
    invocation: Callable[[str], Invocation]  # for a working folder
    branch: Branch | None
    image: Image | None


@dataclass
class Task(Instance):
    key: str
    recipe: Recipe
    checkpoint_address: str  # if it saves to a bucket
    checkpoint_folder: str  # if it names one
    own_key: str = ""  # if `key` is one that it reuses. It then needs nothing, and never runs.
    terms: str = ""  # of a `--reuse`: a digest of its data, and of the files that the key read

    @property
    def optional(self) -> list[str]:
        return [need.label for need in self.needs if need.is_optional]

    @property
    def image_name(self) -> str | None:
        """For an orchestrator that knows only registries and files."""
        if self.image:
            raise self.place.error(
                f'task "{self.name}" has an artifact for its "image", which takes Taskcluster'
            )
        return self.settings.image

    @property
    def checkpoint_from(self) -> str | None:
        """KEY or KEY@STEP."""
        return self.recipe.needs.get(FROM)

    @property
    def source_key(self) -> str:
        return (self.checkpoint_from or "").partition("@")[0]

    @property
    def uses_addresses(self) -> bool:
        is_in_place = any(n.in_place for n in self.needs) or any(d.in_place for d in self.data)
        return is_in_place or bool(self.checkpoint_address)


def samples(tasks: Iterable[Task]) -> list[Task]:
    """One instance of each."""
    return list({task.name: task for task in tasks}.values())


@dataclass(frozen=True)
class Graph:
    name: str
    project: Project
    store: str
    tracking: TrackingSettings
    tasks: Mapping[str, Task]  # by label; needs come before their dependants
    warnings: Sequence[str]
    overrides: Mapping[str, str]  # the values of `--set`
    max_parallel: int | None

    def limits_of(self, task: Task) -> dict[str, int]:
        """How many may run at once in each group that it is in: its own, and "" for all."""
        limits = {"": self.max_parallel, task.name: task.settings.max_parallel}
        return {group: limit for group, limit in limits.items() if limit}

    def select(self, patterns: Iterable[str]) -> list[Task]:
        """The tasks that `--only` names, or all. A name means all its instances."""
        chosen: set[str] = set()
        for pattern in patterns:
            regex = label_pattern(pattern)
            found = {
                label
                for label, task in self.tasks.items()
                if regex.fullmatch(label) or regex.fullmatch(task.name)
            }
            if not found:
                names = {*self.tasks, *(task.name for task in self.tasks.values())}
                raise UsageError(f'no task matches "{pattern}".{suggest(pattern, names)}')
            chosen |= found
        return [task for label, task in self.tasks.items() if not chosen or label in chosen]

    def untracked(self) -> Graph:
        return replace(self, tracking=TrackingSettings(Wandb(mode="disabled")))

    def with_needs(self, tasks: Iterable[Task]) -> list[Task]:
        wanted = {task.label for task in tasks}
        for label, task in reversed(list(self.tasks.items())):
            if label in wanted:
                wanted.update(need.label for need in task.needs)
        return [task for label, task in self.tasks.items() if label in wanted]
