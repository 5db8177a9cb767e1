"""Calling an orchestrator's own command-line programs."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from respot.base.errors import RespotError
from respot.base.units import duration_text


class ProgramError(RespotError):
    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


def call(
    words: Sequence[str],
    environment: Mapping[str, str] | None = None,
    *,
    text: str = "",
    cwd: Path | None = None,
    seconds: float,
) -> str:
    """Its output. Raises CalledProcessError if it fails, and FileNotFoundError if it is missing."""
    try:
        return subprocess.run(
            words,
            input=text,
            env=environment,
            cwd=cwd,
            timeout=seconds,
            check=True,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        ).stdout
    except subprocess.TimeoutExpired:
        problem = f"{words[0]} has not answered in {duration_text(seconds)}"
        raise ProgramError(problem, may_pass=True) from None


def last_words(log: bytes) -> str:
    """The line of a job's log that best says why it ended."""
    lines = log.decode(errors="replace").strip().splitlines()[-50:]
    ours = [line.partition("respot: ")[2] for line in lines if "respot: " in line]
    return next(
        reversed([text for text in ours if " " in text and text != "not found"] or lines), ""
    )
