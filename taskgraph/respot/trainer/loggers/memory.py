"""What the loggers of earlier attempts chose and wrote."""

from __future__ import annotations

import functools
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from respot.trainer import channel, ranks
from respot.trainer.callers import script_loops
from respot.trainer.channel import Message
from respot.trainer.questions import ask

_ANSWER_SECONDS = 30.0
_calls: Counter[str] = Counter()


class Choice(NamedTuple):
    name: str
    earlier: Any  # None if no earlier attempt has made it

    def make(self, value: Any) -> Any:
        """It returns once the store has it."""
        ask(Message.LOGGER, _ANSWER_SECONDS, name=self.name, value=value)
        return value


def choice(*marks: object, is_per_run: bool = False) -> Choice:
    """The same for the same call in each attempt. One `is_per_run` is new after a rollback."""
    own = [ranks.rank_name(os.environ), _answer().get("base")] if is_per_run else []
    _calls[place := ascii([marks, script_loops(), own])] += 1
    name = hashlib.sha256(f"{place} {_calls[place]}".encode()).hexdigest()[:12]
    return Choice(name, _answer().get("choices", {}).get(name))


def saved_at() -> float | None:
    """When the checkpoint was written that this attempt resumes from."""
    return _answer().get("saved")


def placed(path: object) -> str:
    """The task's folders may lie elsewhere on the next machine."""
    full = os.path.realpath(str(path))
    for variable in (channel.CHECKPOINTS_VARIABLE, channel.OUTPUT_VARIABLE, ""):
        root = os.path.realpath(os.environ.get(variable, "."))
        if f"{full}/".startswith(f"{root}/"):
            return variable + full[len(root) :]
    return full


class Redone:
    """The points that one metric has from earlier attempts. Each spares one new point."""

    def __init__(self, points: Iterable[tuple[int, float, Hashable]]) -> None:
        """Each is a step, a time and a value."""
        self._later: Counter[int] = Counter()
        self._equal: Counter[tuple[int, Hashable]] = Counter()
        points, saved = list(points), saved_at() or 0
        steps = Counter(step for step, _, _ in points)
        # A point that was given no step has 0. Of several at one step, none is known to be redone.
        for step, time, value in (point for point in points if steps[point[0]] == 1):
            self._later[step] += bool(step and time > saved)
            self._equal[step, value] += bool(step or len(points) > 1 or time <= saved)

    def has(self, step: int, value: Hashable) -> bool:
        return bool(self._later.pop(step, 0) + self._equal.pop((step, value), 0))


def wrapping(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put a function in a method's place, if there is one. It gets that method first."""

    def put(ours: Callable[..., Any]) -> None:
        if plain := vars(owner).get(name):
            setattr(owner, name, functools.wraps(plain)(lambda *a, **k: ours(plain, *a, **k)))

    return put


@functools.cache
def _answer() -> dict[str, Any]:
    return ask(Message.LOGGER, _ANSWER_SECONDS) or {}
