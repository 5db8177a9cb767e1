"""Why a task has a new key, in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from respot.base.errors import name_some
from respot.pipeline.graph import Task
from respot.pipeline.keys import FROM
from respot.store.catalog.last_submission import LastRun


def why_changed(task: Task, last: LastRun | None) -> str:
    if last is None or last.key == task.key:
        return "it has not run before"
    return "; ".join(_changes(task, last)) or "its definition changed"


def _changes(task: Task, last: LastRun) -> Iterator[str]:
    now, then = task.recipe, last.recipe
    if then["pipeline"] != now.pipeline:
        yield "it is no longer shared" if now.pipeline else "it is now shared"
    env = _differing(then["env"], now.env)
    command_changed = then["command"] != now.command
    variables = [
        f"{name} changed from {last.variables[name]} to {value}"
        for name, value in task.variables.items()
        if last.variables.get(name, value) != value
    ]
    if variables and (command_changed or env):
        yield from variables
    else:
        if command_changed:
            yield "its command changed"
        if env:
            yield f"env {name_some(env)} changed"
    if then["image"] != now.image:
        yield f"its image changed from {then['image'] or 'none'} to {now.image or 'none'}"
    if code := _differing(then["code"], now.code):
        yield f"{name_some(code)} changed"
    if FROM in (needs := _differing(then["needs"], now.needs)):
        needs.remove(FROM)
        yield "what it branches off from changed"
    if both := [label for label in needs if label in then["needs"] and label in now.needs]:
        yield f"it needs {name_some(both)}, which changed"
    if gained := [label for label in needs if label not in then["needs"]]:
        yield f"it now needs {name_some(gained)}"
    if lost := [label for label in needs if label not in now.needs]:
        yield f"it no longer needs {name_some(lost)}"


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]
