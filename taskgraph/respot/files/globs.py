"""Globs in a pipeline file. They follow .gitignore's rules, anchored at the top folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence


def matching(glob: str, paths: Iterable[str]) -> list[str]:
    """The paths that the glob names, or that lie in a folder that it names."""
    return list(filter(matcher([glob]), paths))


def matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """Whether any of the globs names a path, or a folder that it lies in."""
    if not globs:
        return lambda path: False
    from pathspec import GitIgnoreSpec  # Slow to import, and most tasks have no glob.

    lines = ["/" + glob.removeprefix("./").lstrip("/") for glob in globs]
    return GitIgnoreSpec.from_lines(lines).match_file


def label_pattern(pattern: str) -> re.Pattern[str]:
    """Only * is a wildcard, as labels have brackets."""
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
