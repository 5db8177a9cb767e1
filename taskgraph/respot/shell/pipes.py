"""A pipe has the status of its last command, so `train | tee log` hides a crash.

`pipefail` is not in every sh, and would fail `producer | head`. So respot guards just the pipes
whose later commands read to the end: a command before those has no excuse for failing.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from respot.shell.quoting import skeleton
from respot.shell.scripts import script_index

_BOURNE = {"sh", "ash", "bash", "dash"}
# These read to the end of their input, unless their arguments match.
_READERS: dict[str, str | None] = {
    **dict.fromkeys(("tee", "cat", "ts", "pv", "tail", "sort", "shuf", "uniq", "wc", "tr", "cut")),
    **dict.fromkeys(("gzip", "pigz", "bzip2", "xz", "zstd")),
    "grep": r"\s(-\w*[qmlL]|--(quiet|silent|max|files))|/dev/null",
    "sed": r"(?<![A-Za-z_])[qQ](?![A-Za-z_])|\s-\w*f",
    "awk": r"exit|nextfile|BEGIN|\s-f",
}
# With these a status is an answer, or says only that their reader had enough.
_HARMLESS = {"grep", "egrep", "fgrep", "zgrep", "diff", "cmp", "find", "ls", "yes", "echo"}
_PLUMBING = {*_READERS, *_HARMLESS, "head", "paste", "printf", "seq", "zcat"}
_REDIRECTION = re.compile(r"[<>]&|&>|>\|")
_PIPE = re.compile(r"(?:\|[&\s]*|[^;&|()\n])+")
_KEYWORDS = re.compile(r"\s*((if|then|elif|else|do|while|until|time|!|\{)\s+)*")
_COMPOUND = {
    *("", "!", "time", "if", "then", "elif", "else", "fi", "case", "esac"),
    *("for", "while", "until", "do", "done", "coproc"),
}
_UNUSUAL = re.compile(r"<<|\|&|\[\[|\]\]|(?<!\S)[{}](?!\S)")
# Descriptor 9 is the real output, and 8 takes each command's status.
_GUARDED = (
    "(_respot=$({{ {pipe}; }} 8>&1 >&9 9>&-); "
    'for _respot in $_respot $?; do [ "$_respot" = 0 ] || exit "$_respot"; done) 9>&1'
)
_REPORTING = "{{ trap 'echo $? >&8' EXIT; {{ {command}; }} 8>&-; }}"


class _Pipe(NamedTuple):
    start: int
    end: int
    commands: Sequence[str]
    guarded: Sequence[bool]  # for each of those
    hiding: bool  # It can hide a crash all the same.


def with_guarded_pipes(command: Sequence[str]) -> Sequence[str]:
    """The command to run. The key is of the one that was written."""
    if (index := _bourne_script(command)) is None:
        return command
    script = command[index]
    for pipe in reversed([pipe for pipe in _pipes_in(script) if any(pipe.guarded)]):
        commands = (
            _REPORTING.format(command=text) if is_guarded else f"{{ {text}; }} 8>&-"
            for text, is_guarded in zip(pipe.commands, pipe.guarded, strict=True)
        )
        guarded = _GUARDED.format(pipe=" | ".join(commands))
        script = f"{script[: pipe.start]} {guarded}{script[pipe.end :]}"
    return [*command[:index], script, *command[index + 1 :]]


def hiding_pipes(command: Sequence[str]) -> list[str]:
    """Those that could hide a crash, and that respot cannot guard."""
    index = _bourne_script(command)
    script = "" if index is None else command[index]
    return [script[pipe.start : pipe.end] for pipe in _pipes_in(script) if pipe.hiding]


def hiding_pipes_in_file(script: str) -> list[str]:
    """A script in a file runs as it is."""
    return [script[p.start : p.end] for p in _pipes_in(script) if p.hiding or any(p.guarded)]


def _bourne_script(command: Sequence[str]) -> int | None:
    if (index := script_index(command)) is None or "pipefail" in command[:index]:
        return None
    return index if _BOURNE.intersection(map(os.path.basename, command[:index])) else None


def _pipes_in(script: str) -> Iterator[_Pipe]:
    if "|" not in script or re.search("pipefail|PIPESTATUS", script):  # Its writer has seen to it.
        return
    plain = _REDIRECTION.sub("__", skeleton(script)).replace("||", ";;")
    has_case = re.search(r"\bcase\s", plain)
    for found in _PIPE.finditer(plain):
        if "|" not in found[0] or (has_case and plain[found.end() :].startswith(")")):
            continue
        keywords = _KEYWORDS.match(plain, found.start(), found.end())
        assert keywords
        start, end = keywords.end(), found.start() + len(found[0].rstrip())
        spans = re.compile(r"(?:^|(?<=\|))&?\s*([^|]*?)\s*(?=\||\Z)").finditer(plain[start:end])
        commands = [script[start + span.start(1) : start + span.end(1)] for span in spans]
        programs = list(map(_program, commands))
        is_plain = not (
            _COMPOUND.intersection(programs)
            or _UNUSUAL.search(plain[start:end])
            or plain[: found.start()].endswith(")")
            or plain[found.end() :].startswith("(")
            or re.search(r"(?<!\w)[89][<>]|[<>]&[89]", script)
        )
        guarded, hiding = [], False
        for number, program in enumerate(programs, 1):
            later = commands[number:]
            is_read = bool(later) and is_plain and all(map(_reads_to_the_end, later))
            guarded.append(is_read and program not in _HARMLESS)
            is_excused = program in _PLUMBING or "head" in programs[number:]
            hiding |= bool(later) and not (is_read or is_excused)
        yield _Pipe(start, end, commands, guarded, hiding)


def _program(command: str) -> str:
    words = (word for word in command.split() if word != "\\" and not re.match(r"\w+=", word))
    return os.path.basename(next(words, ""))


def _reads_to_the_end(command: str) -> bool:
    unless = _READERS.get(_program(command), "")
    return unless is None or not re.search(unless, command)
