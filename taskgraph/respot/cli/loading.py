"""From the arguments that commands share to a graph."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from respot.base.errors import UsageError
from respot.cli.text import note

if TYPE_CHECKING:
    from respot.pipeline.graph import Graph
    from respot.planning.plan import Planner


def find_file(arguments: Namespace) -> Path | None:
    defaults = (Path("respot.yaml"), Path("respot.yml"))
    return arguments.file or next(filter(Path.exists, defaults), None)


def load_graph(arguments: Namespace, *, warn: bool = False, with_reuse: bool = True) -> Graph:
    """`warn` is for a command that starts tasks, or checks that they can start.

    It has the file's `reuse`. Only the store knows of a `--reuse`: see `open_as_it_stands`.
    """
    from respot.pipeline.load import load_pipeline  # Slow to import, and --key does without.
    from respot.pipeline.shared_folders import check_folders
    from respot.pipeline.standing_in import as_stated

    if (file := find_file(arguments)) is None:
        raise UsageError(
            "there is no respot.yaml here. Name a pipeline file, or run `respot init`."
        )
    graph = load_pipeline(file, dict(arguments.set), arguments.store)
    if warn:
        check_folders(graph)
        for warning in graph.warnings:
            print(warning, file=sys.stderr)
    return as_stated(graph) if with_reuse else graph


def open_as_it_stands(graph: Graph) -> Planner:
    """For a command that starts nothing. Its planner's graph has the keys that are reused."""
    from respot.planning.reuse import resolve

    resolve(planner := open_planner(graph))
    return planner


def open_planner(graph: Graph, *, write: bool = False) -> Planner:
    from respot.planning.plan import Planner  # Slow to import, and `graph` does without.
    from respot.planning.submission import Submission
    from respot.store.opening import open_store

    return Planner(Submission(graph, note), open_store(graph.store, write=write))
