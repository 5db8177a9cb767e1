"""A graph on its way to an orchestrator: what its tasks read, and how each is started."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from respot.base.addresses import is_bucket
from respot.base.parallel import in_parallel
from respot.base.version import VERSION
from respot.files.checksums import digest
from respot.files.listing import total_size
from respot.journal.records import About
from respot.pipeline.graph import Data, Graph, Need, Task
from respot.planning import downloads
from respot.planning.local_data import list_data
from respot.planning.submitted import SubmittedTask
from respot.settings import flags
from respot.settings.exec import SUBMITTED_BY, ExecSettings
from respot.settings.fields import values_for
from respot.settings.task import TaskSettings
from respot.store.api import Store
from respot.store.catalog.descriptions import Description, Uses, checkout_of, write_description
from respot.store.catalog.last_submission import LastRun, read_last_run, write_last_run
from respot.store.gc.leases import leased
from respot.store.inputs import project_copy
from respot.store.inputs.sources import Input, inputs_name, put_data, put_inputs
from respot.store.journal import Journal
from respot.store.opening import WITH_ADDRESSES, mark, require_format
from respot.store.transfers.progress import Meter


class Submission:
    def __init__(
        self, graph: Graph, say: Callable[[str], None], hold_on_failure: float | None = None
    ) -> None:
        """`hold_on_failure` is in place of each task's own."""
        self.hold_on_failure = hold_on_failure
        self.warn = functools.cache(lambda text: say(f"warning: {text}"))  # once
        self.graph = graph
        self.say = say
        self.scope = digest([graph.store, graph.name])[:16]
        self._shared = functools.lru_cache(256)(self._shared_arguments)
        self._data = functools.cache(lambda address: list_data(Path(address), graph.project.root))

    @functools.cached_property
    def about(self) -> About:
        project = self.graph.project
        checkout = checkout_of(project.root, project.files - project.withheld)
        return replace(checkout, values=dict(self.graph.overrides))

    def inputs(self, task: Task) -> list[Input]:
        needs = (self._from_need(need) for need in task.needs if need.path)
        return [*needs, *map(self._from_data, task.data)]

    def _from_need(self, need: Need) -> Input:
        tasks = self.graph.tasks
        upon = _required_by(tasks[need.label], tasks) if need.is_optional else ()
        key, in_place = tasks[need.label].key, need.in_place
        return Input(need.path, key, need.globs, "", "", in_place, need.is_optional, upon)

    def _from_data(self, data: Data) -> Input:
        if data.sha256:
            return Input(data.name, data=downloads.name_of(data))
        if data.in_place or is_bucket(data.address):
            return Input(data.name, url=data.address, in_place=data.in_place)
        return Input(data.name, data=self._data(data.address).digest)

    def upload(self, store: Store, tasks: Iterable[Task]) -> None:
        """Store all that these tasks will read, other than one another's outputs."""
        project, tasks = self.graph.project, [task for task in tasks if not task.own_key]
        if any(task.uses_addresses for task in tasks):
            require_format(store, WITH_ADDRESSES)
        if tasks:
            project_copy.put_code(store, project.root, project.listing)
        for address in {data.address for task in tasks for data in task.data if not data.in_place}:
            if not is_bucket(address):
                data = self._data(address)
                meter = Meter(f"storing {address}", total_size(data.listing), self.say)
                put_data(store, data.root, data.listing, meter)
        for item in {downloads.name_of(d): d for t in tasks for d in t.data if d.sha256}.values():
            downloads.put_download(store, item, project.root, self.say)
        lists = {inputs_name(found): found for found in map(self.inputs, tasks) if found}
        in_parallel(lambda wanted: put_inputs(store, wanted), lists.values())
        if tasks and store.is_browsable:
            about = self.about

            def describe(task: Task) -> None:
                variables, recipe = {**task.variables, **task.matrix}, task.recipe._asdict()
                optional = tuple(self.graph.tasks[label].key for label in task.optional)
                description = Description(about, variables, recipe, self.uses([task]), optional)
                write_description(store, task.key, description)

            in_parallel(describe, tasks, store.files_at_once)

    def uses(self, tasks: Iterable[Task]) -> Uses:
        tasks = list(tasks)
        lists = [found for found in map(self.inputs, tasks) if found]
        keys = {item.key for found in lists for item in found} | {t.source_key for t in tasks}
        return Uses(
            tuple(sorted(filter(None, keys))),
            self.graph.project.digest,
            tuple(sorted({item.data for found in lists for item in found if item.data})),
            tuple(sorted(set(map(inputs_name, lists)))),
        )

    def lease(
        self, store: Store, tasks: Sequence[Task]
    ) -> AbstractContextManager[Callable[[], None]]:
        return leased(store, [task.key for task in tasks], self.uses(tasks), self.say)

    def send(self, store: Store, tasks: Sequence[Task]) -> None:
        """Make the store ready for tasks that will start elsewhere."""
        mark(store)
        self.upload(store, tasks)
        in_parallel(lambda task: self.remember(store, task), tasks)

    def steps(
        self, tasks: Iterable[Task], define: Callable[[Task], Mapping[str, Any]]
    ) -> list[SubmittedTask]:
        """Those that may run. No orchestrator hears of one that stands on another key."""
        return [self._step(task, define(task)) for task in tasks if not task.own_key]

    def _step(self, task: Task, definition: Mapping[str, Any]) -> SubmittedTask:
        graph, settings = self.graph, task.settings
        needs = [need.label for need in task.needs if not graph.tasks[need.label].own_key]
        common = {
            "notify": settings.notify.to and vars(settings.notify) | {"pipeline": graph.name},
            "optional": task.optional,
            "limits": graph.limits_of(task),
            "retry_on": settings.retry_on,
            "is_shared": settings.shared,
        }
        definition = {**definition, **{name: value for name, value in common.items() if value}}
        inputs = self.inputs(task)
        return SubmittedTask(task.label, task.key, needs, inputs, settings.retries, definition)

    def own_template(self, task: Task, name: str | None) -> Path | None:
        if name and not (self.graph.project.root / name).is_file():
            raise task.place.error(f'task "{task.name}" has the template {name}, which is no file')
        return self.graph.project.root / name if name else None

    def remember(self, store: Store, task: Task) -> None:
        """Note the task's key under its label, so that the next change can be explained."""
        last = read_last_run(store, name := self.graph.name, task.label)
        before, finished = (last.key_before(task.key), last.finished) if last else (None, None)
        own = LastRun(task.label, task.key, before, task.recipe._asdict(), dict(task.variables))
        if task.own_key:  # Its recipe is not that key's.
            own = next((run for run in (last, finished) if run and run.key == task.key), own)
        if last and last.key != task.key and Journal(store, last.key).state().output:
            finished = structs.replace(last, finished=None)
        own = structs.replace(own, before=before, pipeline=name, finished=finished)
        write_last_run(store, name, own)

    def exec_arguments(self, task: Task, workdir: str, **more: object) -> list[str]:
        """The arguments of `respot` for an orchestrator. `more` has fields of `ExecSettings`."""
        return self._arguments(task, workdir, task.key, self._shared(task.settings, None, **more))

    def local_arguments(self, task: Task, workdir: str, key: str = "", **more: object) -> list[str]:
        """Likewise for this machine, which has the project's folder and this very release."""
        shared = self._shared(task.settings, self.graph.project.root, **more)
        return self._arguments(task, workdir, key or task.key, shared)

    def _arguments(self, task: Task, workdir: str, key: str, shared: Sequence[str]) -> list[str]:
        invocation, wanted = task.invocation(workdir), self.inputs(task)
        own = {
            "store": self.graph.store,
            "key": key,
            "label": task.label,
            "workdir": workdir,
            "code": self.graph.project.digest,
            "inputs": inputs_name(wanted) if wanted else None,
            "env": invocation.env,
            "checkpoint_dir": invocation.checkpoint_dir,
            "resume_args": invocation.resume_args,
            "checkpoint_from": task.checkpoint_from,
        }
        return ["exec", *flags.to_words(ExecSettings, own), *shared, *invocation.command]

    def _shared_arguments(
        self, settings: TaskSettings, root: Path | None, **more: object
    ) -> list[str]:
        """Those that the instances of a task have in common, as a rule. They end in `--`."""
        tracking = flags.to_values(self.graph.tracking.placed(root))
        values = values_for(ExecSettings, settings) | tracking | {"wandb_group": self.graph.name}
        values["checkpoint_from"] = None
        if not (values | more)["notify"]:
            values |= {"notify_when": None, "notify_stuck_after": None}
        hold = self.hold_on_failure or settings.hold_on_failure
        values["hold_on_failure"] = None if root else hold  # This machine keeps the folder anyway.
        values["env"] = {} if root else {SUBMITTED_BY: VERSION}
        return flags.from_values(ExecSettings, values | more).to_arguments()


def _required_by(task: Task, tasks: Mapping[str, Task]) -> list[str]:
    """The keys of all that it cannot do without."""
    found, due = dict[str, str](), [task]
    while due:
        for need in due.pop().needs:
            if need.path and not need.is_optional and need.label not in found:
                found[need.label] = tasks[need.label].key
                due.append(tasks[need.label])
    return list(found.values())
