"""Putting an address in place of a path, in a command that has been rendered already."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from respot.shell.quoting import quoters
from respot.shell.scripts import script_index


def in_command(command: Sequence[str], addresses: Mapping[str, str]) -> list[str]:
    """Raises ValueError where no quoting keeps an address plain text."""
    script = script_index(command)
    return [(in_script if at == script else in_word)(w, addresses) for at, w in enumerate(command)]


def in_word(word: str, addresses: Mapping[str, str]) -> str:
    return _pattern(addresses).sub(lambda found: addresses[found[0]], word)


def in_script(script: str, addresses: Mapping[str, str]) -> str:
    pieces = _pattern(addresses).split(script)
    gaps = zip(quoters(pieces[::2]), pieces[1::2], strict=True)
    pieces[1::2] = [quote(addresses[path]) for quote, path in gaps]
    return "".join(pieces)


def _pattern(addresses: Mapping[str, str]) -> re.Pattern[str]:
    paths = "|".join(map(re.escape, sorted(addresses, key=len, reverse=True)))
    return re.compile(rf"({paths})(?![\w.-])")
