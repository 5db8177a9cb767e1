"""What the commands ask of an orchestrator."""

from __future__ import annotations

import functools
import getpass
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from msgspec import structs

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.base.registry import ORCHESTRATORS
from respot.journal import rules
from respot.journal.records import State
from respot.notifying.teller import has_apprise, problem_with
from respot.orchestrators import own_target
from respot.orchestrators.lookout import Lookout
from respot.orchestrators.reconcile import Phase, Phases, still_due
from respot.pipeline.graph import Graph, Task
from respot.planning.plan import Plan, PlanKind, Planner
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted, SubmittedTask, get_submitted, put_submitted
from respot.store.api import Store
from respot.store.catalog.descriptions import read_description
from respot.store.catalog.last_submission import LastTarget, read_last_target, write_last_target
from respot.store.catalog.submissions import Sent, write_sent
from respot.store.opening import open_store, probe

IsTaken = Callable[[str], bool]  # whether the orchestrator is at work on a key
USER_VARIABLE = "RESPOT_USER"
_MOST_NAMED = 50  # submissions, in a store that cannot be listed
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
    is_unchecked: bool = False  # `problem` says why.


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
    render: Callable[[Graph, str, str], str]  # from the graph, its file's path and the orchestrator
    orchestrators: Sequence[str]  # that it can submit to, the usual one first
    next_step: str


@dataclass
class Orchestrator(ABC):
    """One opens the store and imports its client only on first use, as `render` needs neither."""

    name: ClassVar[str]
    lists_everybodys: ClassVar[bool] = True  # jobs, in that place

    submission: Submission
    context: str | None = None
    last: LastTarget | None = None  # this user's own
    will_follow: bool = False  # after `submit`
    needs_following: bool = False  # What `submit` has begun cannot finish without `follow`.
    sent: Sent | None = None  # what `submit` is to put on record, once it has its plan
    is_elsewhere: bool = False  # Only `last` says where to look, and not the pipeline file.

    @functools.cached_property
    def planner(self) -> Planner:
        return Planner(self.submission, open_store(self.submission.graph.store))

    @functools.cached_property
    def lookout(self) -> Lookout:
        return Lookout(self.planner.store, self.submission.say)

    @functools.cached_property
    def user(self) -> str:
        """Whose submissions are the user's own."""
        return os.environ.get(USER_VARIABLE) or self._who_is(_login())

    def _who_is(self, login: str) -> str:
        """Many people have one login name, such as root."""
        return f"{login}@{os.uname().nodename}"

    @property
    def target(self) -> LastTarget:
        return LastTarget(self.name)

    def sees(self, sent: Sent) -> bool:
        """Whether that submission went to the place where it looks."""
        return sent.target.orchestrator == self.name

    def owns(self, sent: Sent) -> bool:
        return self.sees(sent) and sent.user == self.user

    def render_driver(
        self, tasks: Sequence[Task], schedule: str | None, plan: Callable[[IsTaken], Planned] | None
    ) -> str:
        """What runs them all. With a `plan`, also store all that it reads."""
        raise UsageError(f"only Kubernetes has a driver to render. Submit to {self.name} instead.")

    @abstractmethod
    def render(self, tasks: Sequence[Task], *, upload: bool) -> str:
        """The definitions. With `upload`, also store all that they read."""

    @abstractmethod
    def check(self, tasks: Sequence[Task]) -> Iterator[Check]:
        """Find what would stop these tasks, without starting any."""

    @abstractmethod
    def vet(self, tasks: Sequence[Task]) -> None:
        """Before the store is opened, refuse a fault of the file. It gets one of each task."""

    @abstractmethod
    def submit(
        self, tasks: Sequence[Task], prepare: Callable[[], None], plan: Callable[[IsTaken], Planned]
    ) -> str:
        """Refuse what cannot run, `prepare`, look at what is there, `plan`, and start what is due.

        The store can be written by the time of `plan`. Return what was done, in a sentence, or ""
        if nothing was due.
        """

    @abstractmethod
    def follow(self) -> Iterator[Phases]:
        """Where the tasks of `submit` stand, again and again until nothing more will run."""

    @abstractmethod
    def describe(self, keys: Sequence[str]) -> Mapping[str, RemoteStatus]:
        """By key, for the tasks that the orchestrator has something to say of."""

    @abstractmethod
    def log(self, key: str | None) -> bytes:
        """The orchestrator's own copy of a task's last output, or of reconcile's."""

    @abstractmethod
    def at_work(self) -> Mapping[str, str]:
        """The pipeline's keys that run there or wait to, whoever submitted them, with labels."""

    @abstractmethod
    def cancel(self, keys: Collection[str]) -> Mapping[str, str]:
        """Stop those of these keys that are at work, and no others. Return them, with labels."""

    def release(self, keys: Collection[str]) -> None:
        """Leave these keys to a submission elsewhere, if it can take them over by itself."""
        return

    @staticmethod
    def reconcile(
        store: Store, submitted: Submitted, *, after: str | None, say: Callable[[str], None]
    ) -> Mapping[str, Phase]:
        """Keep a submission going, from inside. `after` is a key whose task has just ended."""
        raise RespotError(f"{submitted.orchestrator} orders tasks itself, so it needs no reconcile")

    def send(
        self, due: Sequence[Task], submitted: Submitted | None, target: LastTarget | None = None
    ) -> None:
        """Store all that the tasks and reconcile will read, and where they can be found."""
        store, name, target = self.planner.store, self.submission.graph.name, target or self.target
        self.submission.send(store, due)
        if submitted:
            put_submitted(store, submitted)
        if self.sent:
            write_sent(store, self.sent)
        if not store.is_browsable:
            last = read_last_target(store, name) or target
            ids = dict.fromkeys([*last.sent, self.sent.id] if self.sent else last.sent)
            target = structs.replace(target, sent=tuple(ids)[-_MOST_NAMED:])
        write_last_target(store, name, target)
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
        if not (tasks := self.tasks_of(name)):  # It can still be stopped, by its own name.
            return {name: _UNREADABLE}
        return still_due(tasks, in_parallel(lambda t: self.planner.journal(t.key).state(), tasks))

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


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"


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


def find_place_of(sent: Sent, planner: Planner, context: str | None) -> Orchestrator:
    """Where a submission went, whatever the pipeline file says by now."""
    submission = Submission(
        replace(planner.submission.graph, name=sent.pipeline), planner.submission.say
    )
    orchestrator = connect(sent.target.orchestrator, submission, context)
    orchestrator.planner = Planner(submission, planner.store)
    orchestrator.last, orchestrator.is_elsewhere = sent.target, True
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
    for name in dict.fromkeys(name for task in tasks for name in task.settings.notify.to):
        if name in os.environ and has_apprise():
            yield Check(f"the address in {name}, on this machine", problem_with(name))
    wandb = graph.tracking.wandb
    if wandb.mode == "online" or (wandb.mode == "auto" and wandb.project):
        keyless = dict.fromkeys(t.name for t in tasks if "WANDB_API_KEY" not in t.settings.secrets)
        problem = f'{name_some(keyless)} would send nothing: add WANDB_API_KEY to "secrets"'
        yield Check("the W&B API key", problem if keyless else "", is_fatal=wandb.mode == "online")
