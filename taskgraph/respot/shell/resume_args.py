"""`resume_args`: the words that tell a command where to resume, and their place in it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from respot.shell.quoting import is_unquoted, skeleton
from respot.shell.scripts import script_index

MARK = "{{ resume }}"
_MARK = re.compile(r"(\{\{\s*resume\s*\}\})")
_WORD = re.compile(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""")
_HYDRA_OVERRIDE = re.compile(r"""[\w+][\w+.@/-]*=(['"])\{path\}\1""")


def with_resume(command: Sequence[str], resume_args: str, path: str | None) -> list[str]:
    """The command with the words added if there is a path, and without its marks either way.

    Raises ValueError where the words would not reach the trainer, with or without a path, so
    that this shows at the first attempt and not at the first interruption.
    """
    words = _words(resume_args, path or "")[: None if path else 0]
    if any(_MARK.fullmatch(argument) for argument in command):
        return [
            w for argument in command for w in (words if _MARK.fullmatch(argument) else [argument])
        ]
    if (index := script_index(command)) is None:
        if any(_MARK.search(argument) for argument in command):
            raise ValueError(f"{MARK} must be an argument by itself")
        return [*command, *words]
    script = _in_script(command[index], shlex.join(words))
    return [*command[:index], script, *command[index + 1 :]]


def _words(resume_args: str, path: str) -> list[str]:
    try:
        shlex.split(resume_args)
    except ValueError as error:
        raise ValueError(f"the resume arguments cannot be split into words: {error}") from None
    # Hydra cannot read `ckpt_path=epoch=1.ckpt` unless the quotes reach it.
    keeps_quotes = re.search(r"[=,\[\]{}()]", path)
    words = (
        word if keeps_quotes and _HYDRA_OVERRIDE.fullmatch(word) else shlex.split(word)[0]
        for word in _WORD.findall(resume_args)
    )
    return [word.replace("{path}", path) for word in words]


def _in_script(script: str, words: str) -> str:
    pieces = _MARK.split(script)
    places = is_unquoted(pieces[::2])
    if any(places):
        pieces[1::2] = [
            words if bare else mark for bare, mark in zip(places, pieces[1::2], strict=True)
        ]
        return "".join(pieces)
    if places or not _is_one_command(script.strip()):
        raise ValueError(
            f"a shell string with several commands must say where the resume arguments go: "
            f"put {MARK} there, outside any quotes"
        )
    return f"{script.rstrip()} {words}".rstrip()


def _is_one_command(script: str) -> bool:
    """Whether words added at the end of a script would be arguments of its only command."""
    plain = re.sub("[<>]&", "__", skeleton(script))
    if plain.endswith(" ") or re.search(r"[;&|()\n]|<<", plain):  # The space was a comment.
        return False
    words = [script[word.start() : word.end()] for word in re.finditer(r"\S+", plain)]
    return script_index(words) is None
