"""Where in the script a trainer is, which tells stages apart that are otherwise alike."""

from __future__ import annotations

import ast
import functools
import hashlib
import linecache
import numbers
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def calling_site() -> str:
    """Equal for two calls that come through the same lines, with the same numbers as arguments."""
    lines = [(frame.f_code.co_name, line) for frame, line in _outside_respot()]
    counts = [word for word in sys.argv if re.fullmatch(r"([\w.-]+=)?\d+", word)]
    return hashlib.sha256(repr((lines, counts)).encode()).hexdigest()[:12]


def loop_turn() -> str:
    """The numbers and words that the `for` loops around this call have come to."""
    values = (
        frame.f_locals.get(name)
        for frame, line in _outside_respot()
        for lines, name in _loops_in(frame.f_code.co_filename)
        if line in lines
    )
    # A path may be another on the next machine.
    words = (str(value) for value in values if isinstance(value, numbers.Real | str))
    return " ".join(word[:40] for word in words if "/" not in word)


def _outside_respot() -> Iterator[tuple[FrameType, int]]:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not str(frame.f_globals.get("__name__")).startswith("respot."):
            yield frame, line


@functools.cache
def _loops_in(file: str) -> list[tuple[range, str]]:
    """Each loop variable, with the lines of its loop."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [
        (range(node.lineno, (node.end_lineno or 0) + 1), name.id)
        for node in ast.walk(tree)
        if isinstance(node, (ast.For, *_COMPREHENSIONS))
        for loop in ([node] if isinstance(node, ast.For) else node.generators)
        for name in ast.walk(loop.target)
        if isinstance(name, ast.Name)
    ]
