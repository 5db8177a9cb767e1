"""Tasks as SkyPilot's, and the driver's."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from respot.base.addresses import is_bucket
from respot.base.defaults import DEFAULT_GRACE
from respot.base.errors import UsageError
from respot.base.units import parse_size
from respot.journal.retries import MOVE_AFTER, Exit
from respot.orchestrators.installing import PIP
from respot.pipeline.graph import Task
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted

Definition = dict[str, Any]  # SkyPilot's task, with respot's `arguments` in place of its `run`
_WHERE = ("infra", "cloud", "region", "zone")


class _Dumper(yaml.SafeDumper):
    """Scripts are shown as blocks, where their text allows it."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def job_name(scope: str, key: str) -> str:
    return f"{key}.{scope[:8]}"


def driver_name(scope: str, submission: str) -> str:
    return f"respot.{scope[:8]}.{submission}"


def render(submission: Submission, task: Task) -> str:
    made = as_task(_definition(submission, task, is_spot=task.settings.spot != "never"))
    return yaml.dump(made, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=1 << 20)


def as_task(definition: Mapping[str, Any]) -> dict[str, Any]:
    words = " \\\n  ".join(map(shlex.quote, definition["arguments"]))
    rest = {name: value for name, value in definition.items() if name != "arguments"}
    return rest | {"run": f"exec respot {words}\n"}


def define(submission: Submission, tasks: Sequence[Task]) -> Submitted:
    def definition_of(task: Task) -> Definition:
        spot = task.settings.spot
        move_after = MOVE_AFTER if spot == "prefer" else None
        own = {
            "task": _definition(submission, task, is_spot=spot != "never", move_after=move_after)
        }
        if move_after:
            own["on_demand"] = _definition(submission, task, is_spot=False)
        return own

    defined = submission.steps(tasks, definition_of)
    return Submitted("skypilot", defined, {"scope": submission.scope, "driver": _driver(tasks)})


def driver(store: str, submitted: Submitted, version: str) -> dict[str, Any]:
    own = submitted.shared["driver"]
    install = f"{PIP} {shlex.quote(f'skypilot=={version}')}"
    return as_task(
        {
            "name": driver_name(submitted.shared["scope"], submitted.digest),
            **own,
            "setup": f"{own.get('setup', '')}command -v sky >/dev/null || {install}\n",
            "arguments": ["reconcile", f"--store={store}", f"--submission={submitted.digest}"],
        }
    )


def _driver(tasks: Sequence[Task]) -> Definition:
    """It reaches the store as the first task does, and has every secret, to pass them on."""
    block = tasks[0].settings.skypilot
    resources = {name: block.resources[name] for name in _WHERE if name in block.resources}
    resources |= {"cpus": "2+", "use_spot": False, **_image(tasks[0])}
    resources["job_recovery"] = {"max_restarts_on_errors": 5}
    secrets = {name: None for task in tasks for name in task.settings.secrets}
    own = {"resources": resources, "envs": dict(block.env), "secrets": secrets}
    return _without_the_empty(own | {"setup": _setup(tasks[0])})


def _definition(
    submission: Submission, task: Task, *, is_spot: bool, move_after: int | None = None
) -> Definition:
    block, store = task.settings.skypilot, submission.graph.store
    if not is_bucket(store):
        raise UsageError(f"SkyPilot's machines cannot reach the store {store}. Use a bucket.")
    if not (task.image_name or block.install or block.setup):
        raise task.place.error(
            f'task "{task.name}" would find no respot on its machine. '
            'Set "skypilot.install", or an "image" that has it.'
        )
    for path, mount in block.file_mounts.items():
        source = mount.get("source", "://") if isinstance(mount, dict) else mount
        if "://" not in str(source):
            raise task.place.error(
                f'"skypilot.file_mounts" takes buckets, and {path} is from this machine, which '
                'will be gone. Name those files under "data".'
            )
    arguments = submission.exec_arguments(task, f"/tmp/respot-{task.key}", move_after=move_after)
    if task.settings.own_grace is None:  # It depends on the cloud that SkyPilot chooses.
        arguments.remove(f"--grace={DEFAULT_GRACE:g}")
    own = {
        "name": job_name(submission.scope, task.key),
        "num_nodes": task.settings.nodes,
        "resources": _resources(task, is_spot),
        "envs": dict(block.env),
        "secrets": dict.fromkeys(task.settings.secrets),
        **{name: dict(getattr(block, name)) for name in ("file_mounts", "volumes", "config")},
        "setup": _setup(task),
        "arguments": arguments,
    }
    return _without_the_empty(own) | {"api_server_access": False}


def _resources(task: Task, is_spot: bool) -> dict[str, Any]:
    wanted, given = task.settings.resources, dict[str, Any](task.settings.skypilot.resources)
    names, count = given.get("accelerators"), wanted.gpu or wanted.tpu
    if count and not (names or given.keys() & {"any_of", "ordered", "instance_type"}):
        example = "L4" if wanted.gpu else "tpu-v5litepod-8"
        raise task.place.error(
            f'task "{task.name}" must say which accelerator SkyPilot is to find. '
            f'Set "skypilot.resources.accelerators", such as {example}.'
        )
    if wanted.gpu and isinstance(names, str | list):  # A TPU's name has its count in it.
        each = [names] if isinstance(names, str) else names
        counted = [name if ":" in str(name) else f"{name}:{wanted.gpu}" for name in each]
        given["accelerators"] = counted[0] if isinstance(names, str) else counted
    recovery = given.pop("job_recovery", None) or {}
    recovery = {"strategy": recovery} if isinstance(recovery, str) else recovery
    codes = recovery.get("recover_on_exit_codes", [])
    codes = {*(codes if isinstance(codes, list) else [codes]), Exit.STORE_UNAVAILABLE, Exit.AGAIN}
    own = {
        "cpus": wanted.cpu and f"{wanted.cores:g}+",
        "memory": wanted.memory and f"{math.ceil(wanted.most_memory / 2**30)}+",
        "disk_size": wanted.disk and math.ceil(parse_size(wanted.disk) / 2**30),
    }
    if "use_spot" in given:
        raise task.place.error(f'task "{task.name}": set "spot", and not SkyPilot\'s "use_spot".')
    recovery = recovery | {"recover_on_exit_codes": sorted(map(int, codes))}
    ours = {"use_spot": is_spot, "job_recovery": recovery}
    return _without_the_empty(own) | _image(task) | given | ours


def _image(task: Task) -> dict[str, str]:
    return {"image_id": f"docker:{task.settings.image}"} if task.settings.image else {}


def _setup(task: Task) -> str:
    block = task.settings.skypilot
    lines = [*block.setup, *[f"{PIP} {shlex.join(block.install)}"] * bool(block.install)]
    return "".join(f"{line.rstrip()}\n" for line in ["set -e", *lines]) if lines else ""


def _without_the_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
