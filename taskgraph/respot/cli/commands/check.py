"""`respot check`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from respot.base.units import count_text, size_text
from respot.cli import flags
from respot.cli.loading import find_file, load_graph
from respot.cli.text import note
from respot.files.listing import total_size
from respot.pipeline.graph import Graph


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser, only=False)
    flags.add_orchestrator(
        parser, "--on", "also check this orchestrator, the store, the secrets and the W&B API key"
    )


def run(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    tasks = count_text(len(graph.tasks), "task")
    files = count_text(len(graph.project.files), "file")
    size = size_text(total_size(graph.project.listing))
    print(f"{find_file(arguments)} is valid: {tasks}, and a project copy of {files} ({size})")
    return _check_on(graph, arguments) if arguments.on else 0


def _check_on(graph: Graph, arguments: Namespace) -> int:
    from respot.orchestrators.api import check_all, connect  # Slow to import.
    from respot.planning.submission import Submission

    is_sound = True
    for check in check_all(connect(arguments.on, Submission(graph, note), arguments.context)):
        word = "ok" if not check.problem else "problem" if check.is_fatal else "note"
        word = "unchecked" if check.is_unchecked else word
        print(f"{word:8} {check.subject}" + f": {check.problem}" * bool(check.problem))
        is_sound = is_sound and word != "problem"
    return 0 if is_sound else 1
