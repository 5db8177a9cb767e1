"""`respot init`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from respot.errors import UsageError
from respot.rendering import render_template


def main(arguments: Namespace) -> int:
    file = arguments.file or Path("respot.yaml")
    written = {file: "starter/respot.yaml.j2", file.parent / "starter.py": "starter/starter.py"}
    for path in written:
        if path.exists():
            raise UsageError(f"{path} exists already, so nothing was written")
    file.parent.mkdir(parents=True, exist_ok=True)
    name = file.absolute().parent.name or "pipeline"
    for path, template in written.items():
        path.write_text(render_template(template, pipeline=name), encoding="utf-8")
    print(f"Wrote {' and '.join(map(str, written))}.")
    print(
        f"Next: `respot run{f' {file}' if arguments.file else ''}`. Press Ctrl-C, and run it again."
    )
    return 0
