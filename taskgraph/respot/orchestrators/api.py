"""What the commands ask of an orchestrator."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from respot.base.errors import RespotError, name_some
from respot.base.registry import ORCHESTRATORS
from respot.journal import rules
from respot.orchestrators.reconcile import Phase, Phases
from respot.pipeline.graph import Graph, Task
from respot.planning.plan import Plan, PlanKind, Planner
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted, put_submitted
from respot.store.api import Store
from respot.store.last_submission import LastTarget, read_last_target, write_last_target
from respot.store.opening import open_store, probe

IsTaken = Callable[[str], bool]  # whether the orchestrator is at work on a key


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


@dataclass(frozen=True)
class Planned:
    plans: Sequence[Plan]
    is_changed: bool  # A task that had failed, finished or been cancelled is to run again.

    @property
    def due(self) -> list[Task]:
        return [plan.task for plan in self.plans if plan.kind is not PlanKind.CACHED]

    @property
    def cached(self) -> list[str]:
        return [plan.task.label for plan in self.plans if plan.kind is PlanKind.CACHED]


@dataclass(frozen=True)
class CiFile:
    """What `init --ci` writes."""

    name: str
    starter_settings: str  # for a new pipeline file
    render: Callable[[Graph, str], str]  # from the graph, and its file's path


@dataclass
class Orchestrator(ABC):
    """One opens the store and imports its client only on first use, as `render` needs neither."""

    submission: Submission
    context: str | None = None
    last: LastTarget | None = None
    will_follow: bool = False  # after `submit`
    needs_following: bool = False  # What `submit` has begun cannot finish without `follow`.

    @functools.cached_property
    def planner(self) -> Planner:
        return Planner(self.submission, open_store(self.submission.graph.store))

    @abstractmethod
    def render(self, tasks: Sequence[Task], *, upload: bool) -> str:
        """The definitions. With `upload`, also store all that they read."""

    @abstractmethod
    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        """Find what would stop these tasks, without starting any."""

    @abstractmethod
    def submit(self, tasks: Sequence[Task], plan: Callable[[IsTaken], Planned]) -> str:
        """Refuse what cannot run, call `plan` once the store can be written, and start what is due.

        Return what was done, in a sentence, or "" if nothing was due.
        """

    @abstractmethod
    def follow(self) -> Iterator[Phases]:
        """Where the tasks of `submit` stand, again and again until nothing more will run."""

    @abstractmethod
    def describe(self, tasks: Sequence[Task]) -> Mapping[str, RemoteStatus]:
        """By key, for the tasks that the orchestrator has something to say of."""

    @abstractmethod
    def log(self, task: Task | None) -> bytes:
        """The orchestrator's own copy of a task's last output, or of reconcile's."""

    @abstractmethod
    def cancel(self, tasks: Sequence[Task] | None) -> Mapping[str, str]:
        """Stop these tasks, or all that the pipeline has there. Return their keys, by label."""

    @staticmethod
    @abstractmethod
    def reconcile(
        store: Store, submitted: Submitted, *, after: str | None, say: Callable[[str], None]
    ) -> Mapping[str, Phase]:
        """Keep a submission going, from inside. `after` is a key whose task has just ended."""

    def send(self, due: Sequence[Task], submitted: Submitted | None, target: LastTarget) -> None:
        """Store all that the tasks and reconcile will read, and where they can be found."""
        self.submission.send(self.planner.store, due)
        if submitted:
            put_submitted(self.planner.store, submitted)
        write_last_target(self.planner.store, self.submission.graph.name, target)

    def mark_cancelled(self, keys: Iterable[str], tasks: Sequence[Task] | None) -> dict[str, str]:
        """Of these keys, mark the unfinished ones that are, or were, of those tasks. By label."""
        labels = {task.key: label for label, task in self.submission.graph.tasks.items()}
        wanted = None if tasks is None else {task.label for task in tasks}
        marked = {}
        for key in keys:
            journal = self.planner.journal(key)
            label = labels.get(key) or journal.state().label or key
            if wanted is None or label in wanted:
                state = journal.append("cancel", lambda s, _: s if s.output else rules.cancel(s))
                if not state.output:
                    marked[key if label in marked else label] = key
        return marked


def connect(name: str, submission: Submission, context: str | None = None) -> Orchestrator:
    orchestrator: Orchestrator = ORCHESTRATORS.load(name)(submission, context)
    return orchestrator


def find(name: str | None, planner: Planner, context: str | None) -> Orchestrator | None:
    """The named orchestrator, or else the one that the pipeline was last submitted to."""
    last = read_last_target(planner.store, planner.submission.graph.name)
    if not (name := name or (last.orchestrator if last else None)):
        return None
    orchestrator = connect(name, planner.submission, context)
    orchestrator.planner = planner
    if last and last.orchestrator == name and not context:
        orchestrator.last = last
    return orchestrator


def check_all(orchestrator: Orchestrator) -> Iterator[Check]:
    graph, store = orchestrator.submission.graph, orchestrator.planner.store
    tasks = list(graph.tasks.values())
    yield from orchestrator.check(tasks)
    try:
        if not store.objects_expire:
            probe(store)
            yield Check(f"the store {graph.store}, from this machine")
    except RespotError as error:
        yield Check("the store", str(error))
    wandb = graph.tracking.wandb
    if wandb.mode == "online" or (wandb.mode == "auto" and wandb.project):
        keyless = dict.fromkeys(t.name for t in tasks if "WANDB_API_KEY" not in t.settings.secrets)
        problem = f'{name_some(keyless)} would send nothing: add WANDB_API_KEY to "secrets"'
        yield Check("the W&B API key", problem if keyless else "", is_fatal=wandb.mode == "online")
