"""A loader that is not in a pass at a save still has to go on with its next one."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from respot.trainer import loaders
from respot.trainer.callers import script_variables
from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.randomness import State
from respot.trainer.stated.passes import between_passes, put_back

Saved = dict[str, tuple[str, State]]  # how each was when it was first met, and at the save
_MOST = 200  # members of a variable that are looked at


class IdleLoaders:
    """Each is known by the variable that holds it, or else by the lines of its loop."""

    def __init__(self, expected: Saved) -> None:
        self._expected, self._is_back = expected, False
        self._met: dict[str, tuple[list[weakref.ref[Any]], str]] = {}

    def look_for_more(self) -> None:
        for name, value in script_variables():
            if isinstance(value, ModuleType | type):
                continue
            inner = value if type(value) is dict else getattr(value, "__dict__", {})
            if type(value) is list or type(value) is tuple:
                inner = dict(enumerate(value[:_MOST]))
            self.meet(name, loaders.layers_of(value))
            for part, one in list(inner.items()) if len(inner) <= _MOST else ():
                if isinstance(part, str | int):
                    self.meet(f"{name}.{part}", loaders.layers_of(one))

    def meet(self, name: str, layers: list[Any]) -> None:
        if not layers or any(own[-1] is layers[-1] for _, own, _ in self._living()):
            return
        if name in self._met:  # It is made anew for each pass.
            self._met[name] = [], ""
            return
        first = digest(between_passes(layers)["generators"], OF_A_BATCH)
        self._met[name] = list(map(weakref.ref, layers)), first
        if self._is_back:
            self.put_back()

    def put_back(self) -> None:
        self._is_back = True
        for name, layers, first in self._living():
            if (expected := self._expected.pop(name, None)) and expected[0] == first:
                put_back(layers, expected[1])

    def saved(self, in_a_pass: Collection[int]) -> Saved:
        idle = (one for one in self._living() if id(one[1][-1]) not in in_a_pass)
        now = {name: (first, between_passes(layers)) for name, layers, first in idle}
        return self._expected | now

    def _living(self) -> Iterator[tuple[str, list[Any], str]]:
        for name, (references, first) in self._met.items():
            if layers := [layer for reference in references if (layer := reference()) is not None]:
                yield name, layers, first
