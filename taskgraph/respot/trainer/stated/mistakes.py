"""What a script has not stated is looked for in the first turns of each loop, only to warn."""

from __future__ import annotations

import gc
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from respot.trainer.channel import warn
from respot.trainer.stated import statements
from respot.trainer.stated.open_files import OpenFiles
from respot.trainer.stated.statements import Statement
from respot.trainer.stated.things import is_stateful
from respot.trainer.stated.turns import Position

_TURNS = 2  # of each loop, as a first one may only set things up
_AGAIN_AFTER = 30.0  # seconds, for an optimizer that has yet to step
_LOST = "so it starts anew at a resume"


class Mistakes:
    def __init__(self, position: Position, files: OpenFiles) -> None:
        self._position, self._files = position, files
        self._turns: dict[str, int] = {}  # by a loop's lines
        self._before: dict[
            str, dict[str, tuple[int, int]]
        ] = {}  # each variable's object and length
        self._looks = [0.0, time.monotonic() + _AGAIN_AFTER]
        self._said = set[str]()

    def look_at_start(self, lines: str) -> None:
        if lines in self._turns:
            return
        self._turns[lines] = 0
        self._files.warn_of_emptied()
        if statement := statements.taking_turns():
            values = ((name, statement.value_of(name)) for name in statement.used)
            self._before[lines] = {
                name: _mark(value) for name, value in values if value is not None
            }
            for name in statement.used_after if len(self._position.loops) == 1 else ():
                if name not in statement.carried and statement.value_of(name) is None:
                    self._say(
                        name,
                        f"{statement.where}: `{name}` is set in the loop and used after it, where "
                        f"a resume would lack it. Give it to `task.state`, and use `state.{name}`",
                    )
            if statement.is_enumerated:
                self._say(
                    "enumerate" + lines,
                    f"{statement.where}: `enumerate` counts from its start again at a resume. "
                    "Use `task.enumerate`",
                )

    def look_after_turn(self, lines: str) -> None:
        if self._turns[lines] < _TURNS:
            self._turns[lines] += 1
            if statement := statements.taking_turns():
                self._look_at_variables(statement, self._before.get(lines, {}))
        if self._looks and time.monotonic() > self._looks[0] and "torch" in sys.modules:
            del self._looks[0]
            self._look_at_objects()

    def _look_at_variables(self, statement: Statement, before: dict[str, tuple[int, int]]) -> None:
        stated, carried = self._stated(), statement.carried
        for name in sorted(before):
            value = statement.value_of(name)
            if (
                id(value) in stated
                and _mark(value)[0] == before[name][0]
                and not isinstance(value, int | float | str | tuple)
            ):
                continue
            has_grown = _mark(value)[0] == before[name][0] and _mark(value) != before[name]
            if (name in carried or has_grown) and not _is_time(value):
                self._say(
                    name,
                    f"{statement.where}: the loop carries `{name}` from turn to turn, {_LOST}. "
                    f"Give it to `task.state`, and use `state.{name}`",
                )

    def _look_at_objects(self) -> None:
        torch, stated = sys.modules["torch"], self._stated()
        kinds = {
            torch.optim.Optimizer: "an optimizer",
            torch.optim.lr_scheduler.LRScheduler: "a scheduler",
            getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler): "a scaler",
        }
        objects = gc.get_objects()
        wanted = {
            own: word
            for own in set(map(type, objects))
            for kind, word in kinds.items()
            if issubclass(own, kind)
            or (word == "a scheduler" and own.__name__.endswith("LRScheduler"))
        }
        for one in (one for one in objects if type(one) in wanted):
            what = f"{wanted[type(one)]} ({type(one).__name__})"
            if not _is_in_use(one):
                continue
            if id(one) not in stated and not any(id(inner) in stated for inner in _wrapped(one)):
                self._say(what, f"{what} is not in `task.state`, {_LOST}")
            elif any(
                id(p) not in stated
                for g in getattr(one, "param_groups", ())
                for p in g["params"][:1]
            ):
                self._say("model", f"the model that {what} trains is not in `task.state`, {_LOST}")

    def _stated(self) -> set[int]:
        found = set()
        for things in self._position.states:
            own = [*vars(things.state).values(), *(value for _, value in things.anchors())]
            due = deque(own)
            while due:  # such as the schedulers of a SequentialLR, or what accelerate has wrapped
                if id(value := due.popleft()) not in found:
                    found.add(id(value))
                    due.extend(_parts(value))
        return found

    def _say(self, subject: str, text: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            warn(text)


def _parts(value: Any) -> Iterator[Any]:
    """Not the optimizer of a scheduler, which only refers to that."""
    if is_stateful(value) and not hasattr(value, "named_parameters"):
        fields = getattr(value, "__dict__", {})
        yield from _wrapped(value)
        yield from (
            *fields.get("_schedulers", ()),
            *filter(None, map(fields.get, ("scheduler", "scaler"))),
        )


def _wrapped(optimizer: Any) -> list[Any]:
    fields = vars(optimizer) if hasattr(optimizer, "param_groups") else {}
    return [
        fields[name] for name in ("optimizer", "_optimizer", "_base_optimizer") if name in fields
    ]


def _is_in_use(one: Any) -> bool:
    if hasattr(one, "param_groups"):
        return bool(one.state) or any(
            p.grad is not None for g in one.param_groups for p in g["params"]
        )
    return getattr(one, "_scale", True) is not None


def _mark(value: object) -> tuple[int, int]:
    return id(value), len(value) if type(value) in (list, dict, set, deque) else 0  # type: ignore[arg-type]


def _is_time(value: object) -> bool:
    clocks = (time.time(), time.monotonic(), time.perf_counter())
    return isinstance(value, float) and any(0 <= now - value < min(3600, now / 2) for now in clocks)
