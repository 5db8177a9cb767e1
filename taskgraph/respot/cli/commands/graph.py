"""`respot graph`."""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Sequence

from respot.base.errors import name_some
from respot.cli import flags
from respot.cli.loading import load_graph
from respot.cli.text import table
from respot.pipeline.graph import Task
from respot.pipeline.standing_in import as_last_seen


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_pipeline(parser)
    parser.add_argument(
        "--format",
        choices=("tree", "json", "mermaid"),
        default="tree",
        help="the format to print the graph in (tree)",
    )


def run(arguments: Namespace) -> int:
    graph = as_last_seen(load_graph(arguments))
    show = {"tree": _tree, "json": _json, "mermaid": _mermaid}[arguments.format]
    print(show(graph.select(arguments.only)))
    return 0


def _json(tasks: Sequence[Task]) -> str:
    rows = ({"label": t.label, "key": t.key, "needs": [n.label for n in t.needs]} for t in tasks)
    return '{"tasks": [\n  ' + ",\n  ".join(map(json.dumps, rows)) + "\n]}"


def _mermaid(tasks: Sequence[Task]) -> str:
    ids = {task.label: f"t{number}" for number, task in enumerate(tasks)}
    lines = ["flowchart LR"]
    for task in tasks:
        text = re.sub(r"[^\w =,./\[\]-]", lambda match: f"#{ord(match[0])};", task.label)
        lines.append(f'  {ids[task.label]}["{text}"]')
        lines += [f"  {ids[n.label]} --> {ids[task.label]}" for n in task.needs if n.label in ids]
    return "\n".join(lines)


def _tree(tasks: Sequence[Task]) -> str:
    """Each task once, under the last of its needs."""
    position = {task.label: number for number, task in enumerate(tasks)}
    children: dict[str | None, list[Task]] = defaultdict(list)
    for task in tasks:
        parent = -1
        for need in task.needs:
            parent = max(parent, position.get(need.label, -1))
        children[tasks[parent].label if parent >= 0 else None].append(task)
    rows = []
    stack = [(task, "", "") for task in reversed(children[None])]
    while stack:
        task, branch, indent = stack.pop()
        needs = f"needs {name_some((n.label for n in task.needs), 3)}" if task.needs[1:] else ""
        rows.append((branch + task.label, task.key, "reused" if task.own_key else needs))
        for number, child in enumerate(reversed(children.get(task.label, []))):
            fork, rail = ("├─ ", "│  ") if number else ("└─ ", "   ")
            stack.append((child, indent + fork, indent + rail))
    return table(rows)
