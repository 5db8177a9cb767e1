"""Where in the script a call is, which tells stages or W&B runs apart that are otherwise alike."""

from __future__ import annotations

import dis
import functools
import hashlib
import numbers
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CodeType, FrameType

from respot.trainer.channel import EDITION_VARIABLE

_LIBRARY = re.compile(r"-packages/|/lib/python|^<frozen")
_STARTERS = ("fire", "click", "pluggy", "_pytest")  # Their loops call a script once.
_NO_NEXT = ("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE", "JUMP_BACK", "JUMP_FOR", "JUMP_ABS")
_DATE = re.compile(r"(?<![\d.])(20\d\d[-_.]?\d\d[-_.]?\d\d|1\d{9})([-_.:T ]?\d\d+)*(\.\d)?")


def calling_site() -> str:
    """Equal for two calls that come through the same lines, with the same numbers as arguments."""
    counts = [word for word in sys.argv if re.fullmatch(r"([\w.-]+=)?\d+", word)]
    return hashlib.sha256(f"({calling_lines()}, {counts})".encode()).hexdigest()[:12]


def calling_lines() -> str:
    return repr([(frame.f_code.co_name, line) for frame, line in _outside_respot()])


def script_frames() -> Iterator[FrameType]:
    """Those of this call that are neither respot's nor a library's, from the innermost."""
    return (own for own, _ in _outside_respot() if not _LIBRARY.search(own.f_code.co_filename))


def loop_turn() -> str:
    """The numbers and words that the `for` loops around this call have come to."""
    values = (value for frame, _ in _outside_respot() for value in loop_values(frame))
    # A path may be another on the next machine.
    words = (str(value) for value in values if isinstance(value, numbers.Real | str))
    return " ".join(word[:40] for word in words if "/" not in word)


def is_in_loop() -> bool:
    """Of any kind, also that of a library which draws trials."""
    frames = (frame for frame, _ in _outside_respot())
    return any(
        _comes_again(frame)
        for frame in frames
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _STARTERS
    )


def _comes_again(frame: FrameType) -> bool:
    """Whether the code leads from where the frame is back to there, with no exception."""
    code = list(dis.get_instructions(frame.f_code))
    start = max(place for place, one in enumerate(code) if one.offset <= frame.f_lasti)
    return start in reachable(code, start + 1, lambda _: False)


def reachable(
    code: Sequence[dis.Instruction], start: int, stops: Callable[[int], bool]
) -> set[int]:
    """The instructions that the code leads to from one, by their places."""
    places = {instruction.offset: place for place, instruction in enumerate(code)}
    due, seen = [start], set()
    while due:
        if (place := due.pop()) not in seen and place < len(code):
            seen.add(place)
            if not stops(place):
                name = code[place].opname
                due += [places[code[place].argval]] if "JUMP" in name or name == "FOR_ITER" else []
                due += [] if name.startswith(_NO_NEXT) else [place + 1]
    return seen


def edition() -> str:
    """Of the task, and of the script's own files that this call comes through."""
    found = hashlib.sha256()
    for name in sorted({frame.f_code.co_filename for frame in script_frames()}):
        with suppress(OSError), open(name, "rb") as file:
            found.update(file.read())
    return os.environ[EDITION_VARIABLE] + found.hexdigest()[:12]


def script_loops() -> list[object]:
    """The values of the script's own `for` loops that this call is in."""
    return [value for frame in script_frames() for value in filter(is_mark, loop_values(frame))]


def script_variables() -> Iterator[tuple[str, object]]:
    """Of the script's own frames that this call comes through, and of their modules."""
    for frame in script_frames():
        for name, value in (frame.f_globals | dict(frame.f_locals)).items():
            yield f"{frame.f_code.co_name}:{name}", value


def is_mark(value: object) -> bool:
    """Paths differ from one machine to the next."""
    return isinstance(value, int | float) or (isinstance(value, str) and "/" not in value)


def without_dates(text: str) -> str:
    return _DATE.sub("", text)


def loop_values(frame: FrameType) -> Iterator[object]:
    """Those of the `for` loops that a frame is in. It reads bytecode, as there may be no source."""
    names = _loop_targets(frame.f_code, frame.f_lasti)
    return (frame.f_locals.get(name, frame.f_globals.get(name)) for name in names)


@functools.lru_cache(256)
def _loop_targets(code: CodeType, offset: int) -> list[str]:
    found, is_target = list[str](), False
    for instruction in dis.get_instructions(code):
        operation, argument = instruction.opname, instruction.argval
        if operation == "FOR_ITER":
            is_target = instruction.offset < offset < argument
        elif is_target and operation.startswith("STORE_"):
            names = argument if isinstance(argument, tuple) else (argument,)
            found += names[: operation.count("STORE_")]  # Python 3.13 fuses instructions.
            is_target = "LOAD_" not in operation
        elif not operation.startswith(("UNPACK_", "EXTENDED_")):
            is_target = False
    return found


def _outside_respot() -> Iterator[tuple[FrameType, int]]:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not str(frame.f_globals.get("__name__")).startswith("respot."):
            yield frame, line
