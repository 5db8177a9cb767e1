"""What the bytecode says of the `for` statement that takes a loop's turns."""

from __future__ import annotations

import dis
import inspect
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

from respot.trainer.callers import reachable, script_frames

_ACCESS = re.compile(r"(LOAD|STORE)_(?:FAST(?!_AND_CLEAR)|NAME|GLOBAL|DEREF)")


class Statement:
    def __init__(self, frame: FrameType, code: Sequence[dis.Instruction], head: int) -> None:
        self.frame, self._code, self._head = frame, code, head
        self.where = f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"
        self._end = next(n for n, one in enumerate(code) if one.offset >= code[head].argval)
        self._body = [pair for one in code[head + 1 : self._end] for pair in _accesses(one)]
        self.stored = dict.fromkeys(name for how, name in self._body if how == "STORE")

    def value_of(self, name: str) -> object:
        return self.frame.f_locals.get(name, self.frame.f_globals.get(name))

    @property
    def used(self) -> set[str]:
        return {name for _, name in self._body}

    @property
    def carried(self) -> list[str]:
        """The variables that a turn sets, and that the next one reads before it sets them."""
        return [name for name in self.stored if self._reads(name, self._head + 1, self._end)]

    @property
    def used_after(self) -> list[str]:
        """Those that it sets, and that the code after it reads."""
        return [name for name in self.stored if self._reads(name, self._end, len(self._code))]

    @property
    def is_enumerated(self) -> bool:
        """Whether Python's own `enumerate` counts its turns."""

        def is_of_it(one: dis.Instruction) -> bool:
            return not one.opname.startswith(("STORE_", "POP_TOP", "FOR_ITER", "JUMP"))

        before = itertools.takewhile(is_of_it, reversed(self._code[: self._head]))
        names = [
            one.argval == "enumerate" and one.opname in ("LOAD_NAME", "LOAD_GLOBAL")
            for one in before
            if one.argval in ("enumerate", "each")
        ]
        return bool(names) and names[-1]

    def _reads(self, name: str, start: int, end: int) -> bool:
        def first_access(place: int) -> str:
            own = _accesses(self._code[place]) if start <= place < end else [("away", name)]
            return next((how for how, one in own if one == name), "")

        places = reachable(self._code, start, lambda place: bool(first_access(place)))
        return "LOAD" in map(first_access, places)


def taking_turns() -> Statement | None:
    frame = next(script_frames(), None)
    code = list(dis.get_instructions(frame.f_code)) if frame else []
    head = max(
        (n for n, one in enumerate(code) if frame and one.offset <= frame.f_lasti), default=0
    )
    return Statement(frame, code, head) if frame and code[head].opname == "FOR_ITER" else None


def is_at_break() -> bool:
    """Python closes a generator in the same way at an exception, when a turn is half done."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_flags & inspect.CO_GENERATOR:
        frame = frame.f_back
    return bool(
        frame and dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("POP_TOP", "POP_ITER")
    )


def _accesses(instruction: dis.Instruction) -> Iterator[tuple[str, str]]:
    """Python 3.13 fuses two into one."""
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return zip(_ACCESS.findall(instruction.opname), names, strict=False)
