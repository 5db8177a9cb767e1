"""Globs in a pipeline file. They follow .gitignore's rules, anchored at the top folder."""

from __future__ import annotations

from collections.abc import Iterable


def matching(glob: str, paths: Iterable[str]) -> list[str]:
    """The paths that the glob names, or that lie in a folder that it names."""
    from pathspec import GitIgnoreSpec  # Slow to import, and most tasks have no glob.

    spec = GitIgnoreSpec.from_lines(["/" + glob.removeprefix("./").lstrip("/")])
    return [path for path in paths if spec.match_file(path)]
