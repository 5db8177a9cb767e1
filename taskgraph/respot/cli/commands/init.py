"""`respot init`."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from respot.base.errors import UsageError
from respot.base.registry import CI_FILES, ORCHESTRATORS
from respot.cli.loading import find_file
from respot.orchestrators.api import CiFile
from respot.pipeline.load import load_pipeline
from respot.rendering.templates import render_template


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="the file to write (respot.yaml)"
    )
    parser.add_argument(
        "--ci",
        choices=CI_FILES.names,
        help="also write a file that submits the pipeline from this CI service",
    )
    about = "the orchestrator that it submits to (kubernetes, or Taskcluster's own)"
    parser.add_argument("--to", choices=ORCHESTRATORS.names, help=about)


def run(arguments: Namespace) -> int:
    file = find_file(arguments) or Path("respot.yaml")
    starter = {file: "starter/respot.yaml.j2", file.parent / "starter.py": "starter/starter.py"}
    ci: CiFile | None = CI_FILES.load(arguments.ci) if arguments.ci else None
    if arguments.to and not (ci and arguments.to in ci.orchestrators):
        raise UsageError(f"--to {arguments.to} needs --ci github or --ci gitlab")
    to = (arguments.to or ci.orchestrators[0]) if ci else ""
    starter = {} if ci and file.exists() else starter
    written = [*starter, Path(ci.name)] if ci else list(starter)
    for path in written:
        if path.exists():
            raise UsageError(f"{path} exists already, so nothing was written")
    file.parent.mkdir(parents=True, exist_ok=True)
    name = file.absolute().parent.name or "pipeline"
    for path, template in starter.items():
        path.write_text(render_template(template, pipeline=name, orchestrator=to), "utf-8")
    if ci:
        text = ci.render(load_pipeline(file, {}), os.path.relpath(file), to)
        Path(ci.name).parent.mkdir(parents=True, exist_ok=True)
        Path(ci.name).write_text(text, "utf-8")
    print(f"Wrote {' and '.join(map(str, written))}.")
    named = f" {file}" if arguments.file else ""
    if ci:
        own = {"taskcluster": "queues", "kubernetes": "images"}.get(to, "settings")
        print(
            f"Put your own {own} in {'both' if to == arguments.ci else file}. " * bool(starter),
            end="",
        )
        print(ci.next_step.format(file=named))
    else:
        print(f"Next: `respot run{named}`. Press Ctrl-C, and run it again.")
    return 0
