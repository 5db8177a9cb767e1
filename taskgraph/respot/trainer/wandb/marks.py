"""What tells one `wandb.init()` of a script from the others, in every attempt.

Their order does not: a script that resumes in its second fold may skip the first.
"""

from __future__ import annotations

import hashlib
import itertools
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any

from respot.trainer.callers import loop_values

_MOST = 500
_DATE = re.compile(r"(?<![\d.])(20\d\d[-_.]?\d\d[-_.]?\d\d|1\d{9})([-_.:T ]?\d\d+)*(\.\d)?")


def place_of(arguments: Mapping[str, Any]) -> str:
    """The job type, and the values of the script's `for` loops that this call is in."""
    values: list[object] = [arguments.get("job_type")]
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if (
            "-packages/" not in file
            and "/lib/python" not in file
            and not file.startswith("<frozen")
        ):
            values += filter(_is_mark, loop_values(frame))
        frame = frame.f_back
    return _digest(values)


def marks_of(arguments: Mapping[str, Any]) -> list[str]:
    """A resume may add some, and change a few, such as a random name."""
    config = arguments.get("config")
    named = {name: arguments.get(name) for name in ("name", "group", "project")}
    pairs = [*named.items(), *itertools.pairwise(["", *sys.argv])]
    with suppress(Exception):  # A config can be any object.
        pairs += _flat(config if isinstance(config, Mapping) else vars(config), "config")
    stated = (pair for pair in pairs[:_MOST] if pair[1] and _is_mark(pair[1]))
    return sorted({_digest(_DATE.sub("", ascii(pair))) for pair in stated})


def _flat(config: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", str(value) if type(value) is int else value


def _is_mark(value: object) -> bool:
    """Paths differ from one machine to the next."""
    return isinstance(value, int | float) or (isinstance(value, str) and "/" not in value)


def _digest(value: object) -> str:
    """They go to the store, and a config may hold a secret."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
