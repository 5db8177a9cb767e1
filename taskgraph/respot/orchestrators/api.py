"""What the commands ask of an orchestrator."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from respot.base.errors import RespotError, name_some
from respot.base.parallel import in_parallel
from respot.base.registry import ORCHESTRATORS
from respot.journal import rules
from respot.journal.records import State
from respot.orchestrators import own_target
from respot.orchestrators.reconcile import Phase, Phases
from respot.pipeline.graph import Graph, Task
from respot.planning.plan import Plan, PlanKind, Planner
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted, SubmittedTask, get_submitted, put_submitted
from respot.store.api import Store
from respot.store.catalog.descriptions import read_description
from respot.store.catalog.last_submission import LastTarget, read_last_target, write_last_target
from respot.store.opening import open_store, probe

IsTaken = Callable[[str], bool]  # whether the orchestrator is at work on a key
_UNREADABLE = "a driver whose submission cannot be read"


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
    last: LastTarget | None = None  # this user's own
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
    def at_work(self) -> Mapping[str, str]:
        """The pipeline's keys that run there or wait to, whoever submitted them, with labels."""

    @abstractmethod
    def cancel(self, keys: Collection[str]) -> Mapping[str, str]:
        """Stop those of these keys that are at work, and no others. Return them, with labels."""

    @staticmethod
    def reconcile(
        store: Store, submitted: Submitted, *, after: str | None, say: Callable[[str], None]
    ) -> Mapping[str, Phase]:
        """Keep a submission going, from inside. `after` is a key whose task has just ended."""
        raise RespotError(f"{submitted.orchestrator} orders tasks itself, so it needs no reconcile")

    def send(self, due: Sequence[Task], submitted: Submitted | None, target: LastTarget) -> None:
        """Store all that the tasks and reconcile will read, and where they can be found."""
        self.submission.send(self.planner.store, due)
        if submitted:
            put_submitted(self.planner.store, submitted)
        write_last_target(self.planner.store, self.submission.graph.name, target)
        own_target.remember(self.submission, target)

    @property
    def place(self) -> str:
        """Where it looks, if it has several places, as in "in the namespace x"."""
        return ""

    def label_of(self, key: str) -> str:
        journal = self.planner.journal(key)
        description = None if journal.state().label else read_description(journal.store, key)
        return description.recipe["label"] if description else journal.state().label or key

    def due_in(self, name: str) -> dict[str, str]:
        """The keys that a stored submission's reconcile has yet to finish, with their labels."""
        due, lost, tasks = {}, set[str](), self.tasks_of(name)
        if not tasks:  # It can still be stopped, by its own name.
            return {name: _UNREADABLE}
        states = in_parallel(lambda task: self.planner.journal(task.key).state(), tasks)
        for task, state in zip(tasks, states, strict=True):
            is_cached = state.output and not state.may_reset
            if state.failed or state.cancelled or (lost.intersection(task.needs) and not is_cached):
                lost.add(task.label)
            elif not is_cached:
                due[task.key] = task.label
        return due

    def tasks_of(self, name: str) -> Sequence[SubmittedTask]:
        submitted = self.stored(name)
        return submitted.steps if submitted else []

    def stored(self, name: str) -> Submitted | None:
        """A submission, unless it cannot be read."""
        try:
            return get_submitted(self.planner.store, name)
        except RespotError as error:
            if error.may_pass:
                raise
            return None

    def mark_cancelled(self, keys: Collection[str]) -> dict[str, str]:
        """Mark those of these keys that are at work and unfinished. Gives them, with labels."""

        def mark(key: str) -> bool:
            if meant[key] == _UNREADABLE:
                return True

            def change(state: State, _: int) -> State:
                return state if state.output and not state.may_reset else rules.cancel(state)

            return self.planner.journal(key).append("cancel", change).cancelled

        meant = {key: label for key, label in self.at_work().items() if key in keys}
        return dict(itertools.compress(meant.items(), in_parallel(mark, meant)))

    def is_spent(self, name: str, keys: Collection[str]) -> bool:
        """Whether a submission has nothing to run but these keys. Ask before they are marked."""
        rest = self.due_in(name) or [task.key for task in self.tasks_of(name)]
        return all(key in keys for key in rest)


def connect(name: str, submission: Submission, context: str | None = None) -> Orchestrator:
    orchestrator: Orchestrator = ORCHESTRATORS.load(name)(submission, context)
    return orchestrator


def find(name: str | None, planner: Planner, context: str | None) -> Orchestrator | None:
    """The named orchestrator, or else the one that the pipeline was last submitted to.

    Only this user's own submission says where to look there.
    """
    own = own_target.recall(planner.submission)
    last = own or read_last_target(planner.store, planner.submission.graph.name)
    if not (name := name or (last.orchestrator if last else None)):
        return None
    orchestrator = connect(name, planner.submission, context)
    orchestrator.planner = planner
    if own and own.orchestrator == name and not context:
        orchestrator.last = own
    return orchestrator


def check_all(orchestrator: Orchestrator) -> Iterator[Check]:
    graph, store = orchestrator.submission.graph, orchestrator.planner.store
    tasks = list(graph.tasks.values())
    yield from orchestrator.check(tasks)
    try:
        if store.is_browsable:
            probe(store)
            yield Check(f"the store {graph.store}, from this machine")
        if setting := store.keeps_deleted():
            billed = f"it has {setting}, so the checkpoints that `keep` deletes are still billed"
            yield Check("the store's bucket", billed, is_fatal=False)
    except RespotError as error:
        yield Check("the store", str(error))
    wandb = graph.tracking.wandb
    if wandb.mode == "online" or (wandb.mode == "auto" and wandb.project):
        keyless = dict.fromkeys(t.name for t in tasks if "WANDB_API_KEY" not in t.settings.secrets)
        problem = f'{name_some(keyless)} would send nothing: add WANDB_API_KEY to "secrets"'
        yield Check("the W&B API key", problem if keyless else "", is_fatal=wandb.mode == "online")
