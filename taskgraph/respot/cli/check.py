"""`respot check`."""

from __future__ import annotations

from argparse import Namespace

from respot.cli.loading import find_file, load_graph
from respot.files import total_size
from respot.units import count_text, size_text


def main(arguments: Namespace) -> int:
    graph = load_graph(arguments, warn=True)
    tasks, files = (
        count_text(len(graph.tasks), "task"),
        count_text(len(graph.project.files), "file"),
    )
    size = size_text(total_size(graph.project.listing))
    print(f"{find_file(arguments)} is valid: {tasks}, and a project copy of {files} ({size})")
    return 0
