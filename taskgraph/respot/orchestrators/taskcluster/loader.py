"""Resuming for one kind of Mozilla's taskgraph. In its `kind.yml`:

    loader: respot.taskgraph:loader

It is a loader because a kind's own transforms run before `retries` exists.
"""

from __future__ import annotations

import importlib
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

from respot.base.addresses import ARTIFACTS
from respot.base.defaults import DEFAULT_GRACE
from respot.base.errors import UsageError
from respot.journal.retries import Exit
from respot.orchestrators.taskcluster.scopes import store_scopes
from respot.settings.exec import add_arguments, parse_arguments
from respot.settings.flags import Parser

__all__ = ["loader"]

_GRACE = int(DEFAULT_GRACE)
_QUEUES_RETRIES = 5  # what a kind has without respot
_NEW_CACHES = 72  # run-task's own exit code, which taskgraph adds
_FOLDERS = ("directory", "volume")


def loader(
    kind: str,
    path: str,
    config: dict[str, Any],
    params: Any,
    loaded_tasks: Any,
    write_artifacts: bool = False,
) -> Any:
    """The default loader, with one more transform after all of its own."""
    has_own = any(
        name.startswith("taskgraph.transforms.task") for name in config.get("transforms", ())
    )
    module = importlib.import_module(f"taskgraph.loader.{'transform' if has_own else 'default'}")
    more = (write_artifacts,) if "write_artifacts" in module.loader.__code__.co_varnames else ()
    tasks = module.loader(kind, path, config, params, loaded_tasks, *more)
    config["transforms"].append(f"{__name__}:_transform")
    return tasks


def _transform(config: Any, tasks: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for task in tasks:
        flags = task["attributes"].get("respot", config.config.get("respot", []))
        if not isinstance(flags, list) or not all(isinstance(f, str | int | float) for f in flags):
            raise ValueError(f"{task['label']}: `respot` must be a list of flags for `respot exec`")
        _wrap(task["label"], task["task"], list(map(str, flags)))
        yield task


def _wrap(label: str, definition: dict[str, Any], flags: list[str]) -> None:
    payload = definition["payload"]
    is_docker = "image" in payload
    command = payload.get("command") if is_docker else (payload.get("command") or [None])[-1]
    if not isinstance(command, list):
        raise ValueError(f"{label}: respot needs a command, as a list of arguments, on Linux")
    given, codes = _read(label, flags), payload.setdefault("onExitStatus", {})
    store = given.store
    ours = [f"--store={store}", f"--name={label}"]
    # The queue would rerun these 49 times, so the entrypoint counts them, and ends with another.
    if counted := [code for code in codes.get("retry", ()) if code != _NEW_CACHES]:
        ours += [f"--retries={_QUEUES_RETRIES}", *(f"--retry-on={code}" for code in counted)]
    # The clock also runs while run-task checks out.
    if (limit := payload["maxRunTime"]) > 4 * _GRACE:
        ours.append(f"--time-limit={limit - max(_GRACE, limit // 20)}")
    if output := _output(payload, command):
        ours.append(f"--output={output}")
    # Inside run-task, which changes the user and passes on no signal.
    start = command.index("--") + 1 if "run-task" in str(command[:1]) and "--" in command else 0
    command[start:start] = ["respot", "exec", *ours, *flags, "--"]

    scopes = store_scopes(ARTIFACTS if store == "taskcluster" else store)
    scopes = [scope for scope in scopes if not scope.startswith(("index:", "queue:get-task:"))]
    if secret := given.taskcluster_secret:
        scopes.append(f"secrets:get:{secret}")
    own = definition.get("scopes", [])  # That of a cache is a reference to a task, and no text.
    definition["scopes"] = [*own, *(scope for scope in dict.fromkeys(scopes) if scope not in own)]
    definition["retries"] = 49
    payload.setdefault("features", {})["taskclusterProxy"] = True
    codes["retry"] = sorted({*codes.get("retry", []), int(Exit.STORE_UNAVAILABLE), int(Exit.AGAIN)})


def _read(label: str, flags: list[str]) -> Namespace:
    """As `exec` will, so that a mistake shows in the decision task."""
    add_arguments(parser := Parser(prog="respot exec"))
    try:
        given = parse_arguments(parser, ["--store=taskcluster", *flags])
    except UsageError as error:
        raise ValueError(f"{label}: in `respot`: {error}") from None
    if given.command:
        raise ValueError(f'{label}: `respot` has "{given.command[0]}", which is no flag')
    # A folder's path would otherwise be made absolute here, on the decision task's machine.
    (own := Parser(add_help=False)).add_argument("--store", default="taskcluster")
    return own.parse_known_args(flags, Namespace(taskcluster_secret=given.taskcluster_secret))[0]


def _output(payload: dict[str, Any], command: list[Any]) -> str | None:
    """The first folder of artifacts. A rerun after the command has finished needs it back."""
    artifacts = payload.get("artifacts", [])
    listed = artifacts.values() if isinstance(artifacts, dict) else artifacts
    path = next((item["path"] for item in listed if item.get("type") in _FOLDERS), None)
    is_elsewhere = any(str(word).startswith("--task-cwd") for word in command)
    return path if path and (path.startswith("/") or not is_elsewhere) else None
