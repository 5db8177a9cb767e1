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

    With no path, the task only waits for it, as it is to branch off from a checkpoint of it.
    """

    label: str
    path: str
    globs: Sequence[str]
    in_place: bool


class Branch(NamedTuple):
    """A task's `checkpoint.from`."""

    source: str  # a label, or a key
    step: int | None
    is_label: bool


class Data(NamedTuple):
    name: str
    address: str  # an absolute path, or a place in a bucket
    in_place: bool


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


@dataclass
class Task(Instance):
    key: str
    recipe: Recipe
    checkpoint_address: str  # if it saves to a bucket
    checkpoint_folder: str  # if it names one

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


@dataclass(frozen=True)
class Graph:
    name: str
    project: Project
    store: str
    tracking: TrackingSettings
    tasks: Mapping[str, Task]  # by label; needs come before their dependants
    warnings: Sequence[str]
    overrides: Mapping[str, str]  # the values of `--set`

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
