"""What tells one `wandb.init()` of a script from the others, in every attempt.

Their order does not: a script that resumes in its second fold may skip the first.
"""

from __future__ import annotations

import hashlib
import itertools
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from respot.trainer.callers import is_mark, script_loops, without_dates

_MOST = 500


def place_of(arguments: Mapping[str, Any]) -> str:
    """The job type, and the values of the script's `for` loops that this call is in."""
    return _digest([arguments.get("job_type"), *script_loops()])


def marks_of(arguments: Mapping[str, Any]) -> list[str]:
    """A resume may add some, and change a few, such as a random name."""
    config = arguments.get("config")
    named = {name: arguments.get(name) for name in ("name", "group", "project")}
    pairs = [*named.items(), *itertools.pairwise(["", *sys.argv])]
    with suppress(Exception):  # A config can be any object.
        pairs += _flat(config if isinstance(config, Mapping) else vars(config), "config")
    stated = (pair for pair in pairs[:_MOST] if pair[1] and is_mark(pair[1]))
    return sorted({_digest(without_dates(ascii(pair))) for pair in stated})


def _flat(config: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", str(value) if type(value) is int else value


def _digest(value: object) -> str:
    """They go to the store, and a config may hold a secret."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
