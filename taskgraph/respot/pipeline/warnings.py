"""What is valid in a pipeline, and is unlikely to do what its writer meant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from respot.base.errors import name_some
from respot.pipeline.graph import Task, samples
from respot.pipeline.keys import WORKDIR
from respot.pipeline.project import Project
from respot.shell import pipes, scripts

_TEMPLATES = (".example", ".sample", ".template")


def of_commands(tasks: Iterable[Task], project: Project) -> Iterator[str]:
    """A matrix changes a command's values, and seldom its shape. So one instance stands for all."""
    for task in samples(tasks):
        start = f'{task.place}: warning: task "{task.name}"'
        command = [word.replace(WORKDIR, "…") for word in task.recipe.command]
        index = scripts.script_index(command)
        for cut in scripts.cuts_in("" if index is None else command[index]):
            yield (
                f"{start} has {cut}. Under `run: >-`, indent every line alike and use no "
                "backslash. Under `run: |`, end each line but the last with a backslash"
            )
        for pipe in pipes.hiding_pipes(command):
            yield (
                f"{start} has the pipe `{_short(pipe)}`, which hides a crash before its last "
                'command. Write `run: [bash, -eo, pipefail, -c, "…"]`'
            )
        for path in (path for path in task.recipe.code if path.endswith((".sh", ".bash"))):
            text = (project.root / path).read_text(errors="replace")
            for pipe in pipes.hiding_pipes_in_file(text)[:1]:
                yield (
                    f"{start} runs {path}, whose pipe `{_short(pipe)}` hides a crash before its "
                    "last command. Run it with bash, and begin it with `set -eo pipefail`"
                )


def of_sharing(tasks: Mapping[str, Task]) -> Iterator[str]:
    for task in samples(task for task in tasks.values() if task.settings.shared):
        needs = (tasks[label] for label in task.recipe.needs if label in tasks)
        if own := name_some(dict.fromkeys(n.name for n in needs if not n.settings.shared)):
            yield (
                f'{task.place}: warning: task "{task.name}" is shared, but it needs {own}, which '
                "is not. So no other pipeline will have its key"
            )


def of_project(project: Project, file: str) -> Iterator[str]:
    if private := sorted(project.withheld & project.private):
        yield (
            f"{file}: warning: the project copy leaves out {name_some(private)}, which only you "
            "may read. If that is no secret, share it with `chmod g+rX`. If it is, list it in "
            ".respotignore or, to put it in the store for a task, name it under `watch`"
        )
    others = project.withheld - project.private
    if paths := sorted(path for path in others if not path.endswith(_TEMPLATES)):
        yield (
            f"{file}: warning: the project copy leaves out {name_some(paths)}, as such files "
            "hold secrets. List their variables under `secrets`, and list the files in "
            ".respotignore. If a task needs the file itself, name it under `watch`, which puts "
            "it in the store"
        )


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) < 80 else f"{text[:38]} … {text[-38:]}"
