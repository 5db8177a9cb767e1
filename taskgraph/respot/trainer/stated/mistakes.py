"""What a script has not stated is looked for in the first turns of each loop, only to warn."""

from __future__ import annotations

import gc
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from respot.trainer import randomness
from respot.trainer.channel import warn
from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.stated import statements
from respot.trainer.stated.arrays import bare
from respot.trainer.stated.open_files import OpenFiles
from respot.trainer.stated.statements import Statement
from respot.trainer.stated.things import is_stateful
from respot.trainer.stated.turns import Position

_TURNS = 2  # of each loop, as a first one may only set things up
_AGAIN_AFTER = 30.0  # seconds, for an optimizer that has yet to step
_Mark = tuple[int, object]  # an object, and what is in it
_LOST = "so it starts anew at a resume"


class Mistakes:
    def __init__(self, position: Position, files: OpenFiles) -> None:
        self._position, self._files = position, files
        self._turns: dict[str, int] = {}  # by a loop's lines
        self._before: dict[str, dict[str, _Mark]] = {}  # of the variables that a loop uses
        self._looks = [0.0, time.monotonic() + _AGAIN_AFTER]
        self._said = set[str]()

    def look_at_start(self, lines: str) -> None:
        if lines in self._turns:
            return
        self._turns[lines] = 0
        self._files.warn_of_what_cannot_go_on()
        if statement := statements.taking_turns():
            stated = self._stated()
            values = ((name, statement.value_of(name)) for name in statement.used)
            self._before[lines] = {n: _mark(v, stated) for n, v in values if v is not None}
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

    def _look_at_variables(self, statement: Statement, before: dict[str, _Mark]) -> None:
        stated, carried = self._stated(), statement.carried
        for name, (identity, content) in sorted(before.items()):
            value, start = statement.value_of(name), f"{statement.where}: "
            owners = (things.name_if_replaced(value) for things in self._position.states)
            if (own := next(filter(None, owners), None)) and name not in statement.stored:
                text = f"a resume replaces `state.{own}`, and `{name}` would be the old one"
                self._say(name, f"{start}{text}. Use `state.{own}`")
            is_same = id(value) == identity
            if is_same and id(value) in stated and not isinstance(value, int | float | str | tuple):
                continue
            has_changed = is_same and _mark(value, stated)[1] != content
            if isinstance(value, Iterator) and not _is_for_writing(value):
                text = f"the loop takes items from `{name}`, which starts anew at a resume"
                self._say(name, f"{start}{text}. Give it to `task.each`, in a `zip` if need be")
            elif (name in carried or has_changed) and not _is_time(value):
                text = f"the loop carries `{name}` from turn to turn, {_LOST}"
                self._say(name, f"{start}{text}. Give it to `task.state`, and use `state.{name}`")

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


def _mark(value: Any, stated: set[int]) -> _Mark:
    """Only of what can be looked at with no effect on it."""
    torch = sys.modules.get("torch")
    content: object = None
    if isinstance(value, list | dict | set | deque):
        content = len(value)
    elif randomness.is_generator(value):
        content = digest(randomness.state_of(value), OF_A_BATCH)
    elif torch and isinstance(value, torch.nn.Module) and id(bare(value)) not in stated:
        with suppress(Exception):
            own = (*value.parameters(), *value.buffers())
            content = digest([tensor for tensor in own if id(tensor) not in stated])
    return id(value), content


def _is_for_writing(value: Any) -> bool:
    with suppress(Exception):
        return bool(value.closed or value.writable())
    return False


def _is_time(value: object) -> bool:
    clocks = (time.time(), time.monotonic(), time.perf_counter())
    return isinstance(value, float) and any(0 <= now - value < min(3600, now / 2) for now in clocks)
