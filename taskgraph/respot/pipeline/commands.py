"""A task's command and environment, rendered for a working folder."""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple

from respot.base import folders
from respot.base.addresses import bucket_in
from respot.pipeline.document import Items, Map, Text, as_map
from respot.pipeline.graph import Invocation
from respot.pipeline.keys import WORKDIR
from respot.pipeline.templating import (
    Context,
    InputPath,
    Inputs,
    Raw,
    names_in,
    shell_string,
    text_of,
    words_of,
)
from respot.rendering.limits import bounded
from respot.settings.values import VARIABLE_NAME
from respot.shell.conditional import name_of
from respot.shell.resume_args import MARK, with_resume

# Linux refuses a longer argument, and an orchestrator finds that out only on the machine.
MAX_ARGUMENT = 131_071


class Mount(NamedTuple):
    """Where an input lies under `inputs`, and its instances."""

    name: str
    path: str
    instances: tuple[str, ...]
    address: str = ""  # of data that is used in place
    optional: tuple[str, ...] = ()  # those of the instances that may be absent


class CommandTemplate:
    """Checks a definition's shape once, for all of its instances."""

    def __init__(self, definition: Map, shared: Context) -> None:
        self._shared, self._has_statements = shared, "{%" in str(definition)
        self._run = run = definition["run"]
        self._words = (
            [word for word in run if isinstance(word, Text)] if isinstance(run, Items) else []
        )
        if not isinstance(run, Text) and (isinstance(run, Map) or len(self._words) < len(run)):
            raise run.place.error('"run" must be a string for sh, or a list of arguments')
        self._env = _variables(as_map(definition.get("env"), '"env"', definition.place))
        block = as_map(definition.get("checkpoint"), '"checkpoint"', definition.place)
        self._dir, self._resume = _setting(block, "dir"), _setting(block, "resume_args")
        if self._resume is None and "resume" in names_in(run):
            raise run.place.error(f'{MARK} needs "checkpoint.resume_args" to stand for')

    def render(self, point: Context, mounts: tuple[Mount, ...], workdir: str) -> Invocation:
        if not self._has_statements:
            return self._render(point, mounts, workdir)
        with bounded():  # A loop may depend on the working folder.
            return self._render(point, mounts, workdir)

    def _render(self, point: Context, mounts: tuple[Mount, ...], workdir: str) -> Invocation:
        context = {**self._shared, **point, "output": f"{workdir}/{folders.OUTPUT}"}
        context["inputs"] = _inputs(workdir, mounts)
        folder = None if self._dir is None else _checkpoint_dir(self._dir, workdir, context)
        context["checkpoint_dir"] = folder or f"{workdir}/{folders.CHECKPOINTS}"
        env = {name: text_of(value, context) for name, value in self._env} if self._env else {}
        if self._resume is None:
            return Invocation(self._command(context), env, folder, None)
        command = self._command({**context, "resume": Raw(MARK)})
        return Invocation(command, env, folder, self._resume_args(self._resume, command, context))

    def _resume_args(self, text: Text, command: list[str], context: Context) -> str:
        arguments = shell_string(text, context)
        try:
            with_resume(command, arguments, None)
        except ValueError as error:
            raise (text if "split" in str(error) else self._run).place.error(str(error)) from None
        return arguments

    def _command(self, context: Context) -> list[str]:
        run = self._run
        if isinstance(run, Text):
            own = [shell_string(run, context)]
        else:
            own = [word for item in self._words for word in words_of(item, context)]
        if not own or not own[0]:
            raise run.place.error('"run" is empty')
        for word in own:  # A character has at most four bytes.
            if 4 * len(word) > MAX_ARGUMENT and (size := len(os.fsencode(word))) > MAX_ARGUMENT:
                raise run.place.error(
                    f"the command has {size:,} bytes in one argument, and the limit is "
                    f"{MAX_ARGUMENT:,}. Pass an input's folder in place of `| each`."
                )
        return ["sh", "-ec", *own] if isinstance(run, Text) else own


def _checkpoint_dir(text: Text, workdir: str, context: Context) -> str:
    code = f"{workdir}/{folders.CODE}"
    try:
        if address := bucket_in(given := text_of(text, context)):
            return address
    except ValueError as error:
        raise text.place.error(f'"checkpoint.dir" is wrong: {error}') from None
    folder = os.path.normpath(os.path.join(code, given))
    if f"{code}/".startswith(f"{folder.rstrip('/')}/"):
        raise text.place.error('"checkpoint.dir" must be a folder for checkpoints alone')
    return folder


def _setting(block: Map, name: str) -> Text | None:
    text = block.get(name)
    if text is not None and not isinstance(text, Text):
        raise text.place.error(f'"checkpoint.{name}" must be one value, not a list or a map')
    return None if text is None or text.is_null else text


def _variables(env: Map) -> list[tuple[str, Text]]:
    found = []
    for name, value in env.entries():
        if not re.fullmatch(VARIABLE_NAME, name):
            raise name.place.error(f'"{name}" is not a valid name for an environment variable')
        if name.startswith("RESPOT_") or name == "WANDB_RUN_ID":
            raise name.place.error(f'"{name}" is a variable that respot sets')
        if not isinstance(value, Text):
            raise value.place.error(f'"env.{name}" must be one value, not a list or a map')
        found.append((str(name), value))
    return found


@functools.lru_cache(maxsize=256)
def _inputs(workdir: str, mounts: tuple[Mount, ...]) -> Inputs:
    top, paths = f"{workdir}/{folders.INPUTS}", Inputs()
    for mount in mounts:
        if mount.address and workdir != WORKDIR:  # In a key it stands as any other data does.
            paths[mount.name] = path = InputPath(mount.address)
            path.instances = (mount.address,)
            continue
        paths[mount.name] = path = InputPath(f"{top}/{mount.path}")
        path.instances = tuple(f"{top}/{inner}" for inner in mount.instances)
        if mount.optional and workdir != WORKDIR:  # It counts in no key.
            optional = set(mount.optional)
            path.conditions = tuple(name_of(i) if i in optional else "" for i in mount.instances)
    return paths
