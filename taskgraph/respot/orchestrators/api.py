"""What the commands ask of Kubernetes and of Taskcluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from respot.base.errors import RespotError, name_some
from respot.orchestrators.reconcile import Phase
from respot.pipeline.graph import Task
from respot.planning.plan import Plan, Planner
from respot.store.last_submission import LastTarget, read_last_target
from respot.store.opening import probe


@dataclass(frozen=True)
class RemoteStatus:
    """What the orchestrator knows of a task that the store may not."""

    state: str
    note: str = ""


@dataclass(frozen=True)
class Check:
    subject: str
    problem: str = ""
    is_fatal: bool = True


class Orchestrator(Protocol):
    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        """Find what would stop these tasks, without starting any."""

    def submitting(self, tasks: Sequence[Task]) -> AbstractContextManager[Callable[[str], bool]]:
        """Refuse what cannot run, then let the store be written. Gives which keys are taken."""

    def stage(self, plans: Sequence[Plan]) -> None:
        """While submitting: store all that the tasks will read."""

    def start(self, is_changed: bool) -> str:
        """Start what was staged, and say what was done.

        `is_changed` is whether a task that had failed, finished or been cancelled is to run again.
        """

    def follow(self) -> Iterator[Mapping[str, tuple[Phase, str]]]:
        """Each submitted label's phase and a note, again and again until nothing more will run."""

    def sight(self, tasks: Sequence[Task]) -> Mapping[str, RemoteStatus]:
        """By key, for the tasks that the orchestrator has something to say of."""

    def log(self, task: Task | None) -> bytes:
        """The orchestrator's own copy of a task's last output, or of reconcile's."""

    def cancel(self, tasks: Sequence[Task] | None) -> Mapping[str, str]:
        """Stop these tasks, or all that the pipeline has there. Return their keys, by label."""


def connect(
    name: str, planner: Planner, context: str | None, last: LastTarget | None = None
) -> Orchestrator:
    if name == "taskcluster":
        from respot.orchestrators.taskcluster.orchestrator import TaskclusterOrchestrator

        return TaskclusterOrchestrator(planner, last)
    from respot.orchestrators.kubernetes.orchestrator import KubernetesOrchestrator

    return KubernetesOrchestrator(planner, context, last)


def find(name: str | None, planner: Planner, context: str | None) -> Orchestrator | None:
    """The named orchestrator, or else the one that the pipeline was last submitted to."""
    last = read_last_target(planner.store, planner.submission.graph.name)
    if last and name in (None, last.orchestrator):
        return connect(last.orchestrator, planner, context, None if context else last)
    return connect(name, planner, context) if name else None


def check_all(cluster: Orchestrator, planner: Planner) -> Iterator[Check]:
    graph = planner.submission.graph
    tasks = list(graph.tasks.values())
    yield from cluster.check(tasks)
    try:
        if not planner.store.objects_expire:
            probe(planner.store)
            yield Check(f"the store {graph.store}, from this machine")
    except RespotError as error:
        yield Check("the store", str(error))
    wandb = graph.tracking.wandb
    if wandb.mode == "online" or (wandb.mode == "auto" and wandb.project):
        keyless = dict.fromkeys(t.name for t in tasks if "WANDB_API_KEY" not in t.settings.secrets)
        problem = f'{name_some(keyless)} would send nothing: add WANDB_API_KEY to "secrets"'
        yield Check("the W&B key", problem if keyless else "", is_fatal=wandb.mode == "online")
