"""The kinds of value that settings take, in a pipeline file and on a command line.

A kind is a type, and the functions in its `Annotated` parse it, in order.
"""

import re
import shlex
from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from respot.base.addresses import bucket_in, resolve_store
from respot.base.defaults import DEFAULT_EVERY
from respot.base.units import parse_duration
from respot.settings.scalars import is_null, spell

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
TASK_NAME = r"\w[\w.-]{0,99}"
KEY = r"(?a)\w[\w.-]{0,199}"
TRUTHS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
TRUTHS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)
_MOST_NODES = 1024
_Item = TypeVar("_Item")


class BadValueError(ValueError, ArgumentTypeError):
    """Its message follows a flag's name, and `in_file` follows the name of a file's setting."""

    def __init__(self, message: str, in_file: str) -> None:
        super().__init__(message)
        self.in_file = in_file


def _mismatch(text: str, expected: str) -> BadValueError:
    return BadValueError(f'"{text}" is not {expected}', f'is "{text}", but must be {expected}')


def one_value(value: object) -> str:
    """A file's value as the word that a command line would have."""
    if isinstance(value, list | dict):
        raise ValueError("must be one value, not a list or a map")
    if not (text := spell(value)) or "\0" in text:
        raise ValueError("must not be empty or hold a NUL character")
    return text


def listed(value: object) -> list[object]:
    return [] if is_null(value) else value if isinstance(value, list) else [value]


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise _mismatch(text, expected)
        return text

    return check


def checked_by(parse: Callable[[str], object]) -> Callable[[str], str]:
    """The text stays, so that it can be written on a command line again."""

    def check(text: str) -> str:
        try:
            parse(text)
        except BadValueError:
            raise
        except ValueError as error:
            raise BadValueError(str(error), f"is wrong: {error}") from None
        return text

    return check


def count(text: str) -> int:
    return int(matching(r"[0-9]{1,9}", "a whole number, 0 or more")(text))


def _not_too_many(nodes: int) -> int:
    if nodes > _MOST_NODES:
        raise _mismatch(str(nodes), f"at most {_MOST_NODES:,}")
    return nodes


def positive(text: str) -> int:
    return int(matching(r"0*[1-9][0-9]{0,8}", "a whole number, 1 or more")(text))


def pair(text: str) -> tuple[str, str]:
    name, _, value = matching(r"(?s)[^=]+=.*", "NAME=VALUE")(text).partition("=")
    return name, value


def at_step(text: str) -> tuple[str, int | None]:
    """NAME or NAME@STEP. A label may have an @ within its brackets."""
    found = re.fullmatch(r"(?s)([^@\[]+(?:\[.*\])?)(?:@([0-9]{1,18}))?", text)
    if not found:
        raise _mismatch(text, "a task or a key, with or without @STEP")
    return found[1], None if found[2] is None else int(found[2])


def on_key(text: str) -> tuple[str, str]:
    """TASK or TASK=KEY. A label has = within its brackets."""
    if not (found := re.fullmatch(r"(?s)([^=\[]+(?:\[.*\])?)(?:=(.+))?", text)):
        raise _mismatch(text, "a task, with or without =KEY")
    return found[1], key(found[2]) if found[2] else ""


def exit_code(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,3}", text) and 0 < int(text) < 256):
        raise _mismatch(text, "an exit code from 1 to 255")
    return int(text)


def step(text: str) -> int:
    return int(matching(r"[0-9]{1,18}", "a step: a whole number, 0 or more")(text))


def amount(text: str) -> float:
    return float(matching(r"[0-9]{0,9}\.?[0-9]{1,9}", "a plain number, such as 0.45")(text))


def address(text: str) -> str:
    try:
        return resolve_store(text, Path.cwd())
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def folder_or_address(text: str) -> Path | str:
    """A bucket's address stays text."""
    try:
        return bucket_in(text) or Path(text)
    except ValueError as error:
        raise BadValueError(str(error), f"is wrong: {error}") from None


def server(text: str) -> str:
    """A password would end up in definitions and in the store, and must not in a message."""
    if not re.fullmatch(r"https?://[^@/\s]+(/\S*)?", text):
        problem = "must be an http:// or https:// address, with no password in it"
        raise BadValueError(problem, problem)
    return text


def secret_name(text: str) -> str:
    """What is given in its place may well be the secret itself, so no message repeats it."""
    if not re.fullmatch(VARIABLE_NAME, text):
        problem = "must name the environment variable that holds the address, which is a secret"
        raise BadValueError(problem, problem)
    return text


def _truth(text: str) -> bool:
    if (truth := TRUTHS.get(text.lower())) is None:
        raise _mismatch(text, "true or false")
    return truth


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError:
        raise _mismatch(text, "a duration: 90, 90s, 10m or 1h30m") from None


def _every(text: str) -> float:
    try:
        return DEFAULT_EVERY if text.lower() == "auto" else parse_duration(text)
    except ValueError:
        raise _mismatch(text, "auto, or a duration: 90, 90s, 10m or 1h30m") from None


def _limit(text: str) -> float | None:
    return None if text.lower() in ("off", "none") else duration(text) or None


def _size(text: str) -> str:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kKMGT])(i?)[bB]?)?", text)
    if not match or (not match[2] and float(match[1]) < 1e6):
        raise _mismatch(text, "a size with its unit, such as 512Mi or 32Gi")
    unit = (match[2] or "").upper() + (match[3] or "")
    return match[1] + ("k" if unit == "K" else unit)


def passed_on(*truths: str) -> Callable[[object], object]:
    """As YAML has it, since it is the orchestrator that judges it. `truths` are no texts there."""

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return {str(name): plain(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if is_null(value) or isinstance(value, bool):
            return value if isinstance(value, bool) else None
        if isinstance(value, str) and type(value) is not str and value.lower() in truths:
            return bool(value)
        if isinstance(value, int):  # A file's mode is written 0440.
            return int(str(value), 8) if re.fullmatch("0[0-7]+", str(value)) else int(value)
        # A plain str, and no subclass that YAML would tag.
        return float(value) if isinstance(value, float) else "".join(str(value))

    return plain


def _pip_arguments(value: object) -> object:
    """One string is split as a shell would. `NAME @ URL` and `NAME >= 1` stay one argument."""
    if not isinstance(value, str) or (";" in value and not value.startswith("-")):
        return value
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise ValueError(f"cannot be split into arguments: {error}".lower()) from None
    arguments: list[str] = []
    for word in words:
        goes_on = arguments and (word[:1] in set("@<>=!") or arguments[-1][-1:] in set("@<>=,"))
        arguments.append(f"{arguments.pop()} {word}" if goes_on else word)
    return arguments


key = matching(KEY, "a key: use letters, digits, _, - and .")
digest = matching(r"[0-9a-f]{32}", "a digest from `respot render`")

Listed = Annotated[Sequence[_Item], listed]
Line = Annotated[str, one_value]
Folder = Annotated[Path, one_value, Path]
FolderOrAddress = Annotated[Path | str, one_value, folder_or_address]
Duration = Annotated[float, one_value, duration]
Every = Annotated[float, one_value, _every]
Limit = Annotated[float | None, one_value, _limit]
Truth = Annotated[bool, one_value, _truth]
Count = Annotated[int, one_value, count]
Positive = Annotated[int, one_value, positive]
Nodes = Annotated[int, one_value, positive, _not_too_many]
Amount = Annotated[float, one_value, amount]
Size = Annotated[Line, _size]
Name = Annotated[Line, matching(TASK_NAME, "a name of letters, digits, _, - and .")]
Variable = Annotated[Line, matching(VARIABLE_NAME, "a variable's name")]
Image = Annotated[Line, matching(r"\S+", "an image's name")]
PipArguments = Annotated[Sequence[Line], _pip_arguments, listed]
