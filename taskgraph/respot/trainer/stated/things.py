"""What `task.state` was given, as a pickle and tensors, and back.

An *anchor* is an object that the script has made, and which a resume finds again by its path in
what was stated. A pickle only refers to it, and its content is loaded into it.
"""

from __future__ import annotations

import inspect
import io
import pickle
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from respot.trainer import loaders, randomness
from respot.trainer.stated import arrays
from respot.trainer.stated.passes import between_passes, put_back
from respot.trainer.stated.tensor_files import Piece

_DEEPEST, _WIDEST = 12, 5000
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_CONTAINERS = {list, dict, set, deque, Counter, OrderedDict, defaultdict}


class State:
    """What `task.state` gives: its arguments, as attributes."""

    def __init__(self, **things: Any) -> None:
        vars(self).update(things)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"`task.state` was given no {name}. It has: {', '.join(vars(self))}")

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __repr__(self) -> str:
        return f"State({', '.join(vars(self))})"


class Things:
    def __init__(self, state: State) -> None:
        self.state, self._values = state, vars(state)
        self._given = dict(self._values)  # as long as the script has not set the name anew
        self._anchors: dict[str, Callable[[], Any]] = {}
        self._in_modules: set[str] = set()  # These anchors have no content of their own.
        self._held: list[Any] = []
        for path, value in _walk(self._values):
            if _has_content(value) or ("." in path and inspect.isroutine(value)):
                self._anchor(path, value)
        self.training: Any = None
        if "torch" in sys.modules:
            from respot.trainer.stated.torch_training import Training

            self.training = Training(dict(self.anchors()))
            for path, value in self.training.parts():
                self._anchor(path, value)
                self._in_modules.add(path)

    def anchors(self) -> Iterator[tuple[str, Any]]:
        found = ((path, reference()) for path, reference in self._anchors.items())
        return ((path, value) for path, value in found if value is not None)

    def name_if_replaced(self, value: Any) -> str | None:
        """The name of an object that may change, and that a resume cannot restore in place."""
        is_fixed = type(value) in _PLAIN or isinstance(value, tuple) or arrays.is_array(value)
        if is_fixed or _has_content(value) or _is_filled(value):
            return None
        return next((name for name, one in self._values.items() if one is value), None)

    def let_go(self) -> None:
        """Of what the script has replaced. A resume may need that until it is back."""
        self._held = []
        self._given = {n: v for n, v in self._given.items() if self._values.get(n) is v}

    def dump(self, prefix: str, looped: Collection[int] = ()) -> tuple[bytes, list[Piece]]:
        """The `looped` are iterables, whose place the loops keep."""
        anchors = dict(self.anchors())
        anchors |= {
            n: v for n, v in self._given.items() if self._values.get(n) is v and _is_filled(v)
        }
        pickler = _Pickler(stream := io.BytesIO(), prefix, anchors)
        for name, value in self._values.items():
            pickler.add("value", name, value)
        if self.training:
            pickler.add("training", "", self.training.saved())
        while pickler.due:
            value = anchors[path := pickler.due.popleft()]
            if not (path in self._in_modules or inspect.isroutine(value) or id(value) in looped):
                pickler.add("content", path, _content_of(value), value)
        return stream.getvalue(), pickler.pieces

    def load(self, prefix: str, saved: bytes, stored: Mapping[str, list[Piece]]) -> list[str]:
        """Gives the names that the save lacks."""
        anchors = dict(self.anchors()) | {n: v for n, v in self._given.items() if _is_filled(v)}
        live = dict(_walk(self._given)) | anchors
        loader = arrays.Loader(
            stored, {prefix + p: v for p, v in live.items() if arrays.is_array(v)}
        )
        stream, found = (
            io.BytesIO(saved),
            {kind: dict[str, Any]() for kind in ("value", "content", "training")},
        )
        unpickler = _Unpickler(stream, anchors, loader)
        if self.training:
            self.training.make_room()
        while stream.tell() < len(saved):
            kind, path, value = unpickler.load()
            found[kind][path] = value
        contents = [
            (anchors[p], content) for p, content in found["content"].items() if p in anchors
        ]
        training = found["training"].get("") if self.training else None
        if training:
            self.training.expect(training)
        # A scheduler's optimizer comes before it.
        for value, content in sorted(
            contents, key=lambda pair: not hasattr(pair[0], "param_groups")
        ):
            _load_into(value, content)
        if training:
            self.training.finish(training)
        self._values.update((n, v) for n, v in found["value"].items() if v is not _GONE)
        return [n for n in self._given if found["value"].get(n, _GONE) is _GONE]

    def _anchor(self, path: str, value: Any) -> None:
        self._held.append(value)
        try:
            self._anchors[path] = weakref.ref(value)
        except TypeError:
            self._anchors[path] = lambda: value


_GONE = object()  # in place of an anchor that the script no longer states


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, prefix: str, anchors: Mapping[str, Any]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.pieces: list[Piece] = []
        self.due = deque[str]()  # the anchors that it has met
        self._prefix, self._path, self._lends = prefix, "", ""
        self._anchors = {id(value): path for path, value in [*anchors.items()][::-1]}
        self._met, self._taken = set[str](), set[str]()
        self._names: dict[int, str] = {}
        self._slots: dict[object, tuple[Any, Any]] = {}

    def add(self, kind: str, path: str, value: Any, owner: Any = None) -> None:
        self._path = path or kind
        self._names = {id(one): name for name, one in _walk({self._path: value}, self._anchors)}
        # These copy what they load, so that needs no second place on the GPU.
        copies = hasattr(owner, "named_parameters") or arrays.is_tensor(owner)
        self._lends = "all" if copies else "moved" if hasattr(owner, "param_groups") else ""
        try:
            self.dump((kind, path, value))
        except Exception as error:
            raise TypeError(f"`task.state` cannot save {self._path}: {error}") from None

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return None
        if (path := self._anchors.get(id(value))) is not None:
            self.due.extend({path} - self._met)
            self._met.add(path)
            return path
        if not arrays.is_array(value):
            return None
        key: object = id(value)
        if self._lends == "all" and arrays.is_tensor(value) and type(value).__name__ == "Tensor":
            with suppress(RuntimeError):  # Tied weights are stored once.
                key = value.data_ptr(), value.shape, value.stride(), value.dtype, value.device
        if key not in self._slots:
            self._slots[key] = value, self._slot_of(value)
        return self._slots[key][1]

    def _slot_of(self, array: Any) -> Any:
        name = self._prefix + self._names.get(id(array), self._path).replace("#", "_")
        name += f".{len(self._taken)}" * (name in self._taken)
        if not (found := arrays.pieces_of(array, name)):
            return None
        self._taken.add(name)
        self.pieces += found[1]
        details = found[0].details
        if self._lends == "all" or (self._lends and details.get("device", "cpu") != "cpu"):
            details["is_lent"] = True
        return tuple(found[0])


class _Unpickler(pickle.Unpickler):
    def __init__(
        self, stream: io.BytesIO, anchors: Mapping[str, Any], loader: arrays.Loader
    ) -> None:
        super().__init__(stream)
        self._anchors, self._loader = anchors, loader
        self._loaded: dict[str, Any] = {}

    def persistent_load(self, saved: Any) -> Any:
        if isinstance(saved, str):
            return self._anchors.get(saved, _GONE)
        if (slot := arrays.Slot(*saved)).name not in self._loaded:
            self._loaded[slot.name] = self._loader.load(slot)
        return self._loaded[slot.name]


def is_stateful(value: object) -> bool:
    methods = (getattr(value, name, None) for name in ("state_dict", "load_state_dict"))
    return type(value) not in _PLAIN and not isinstance(value, type) and all(map(callable, methods))


def _has_content(value: Any) -> bool:
    is_known = arrays.is_tensor(value) or randomness.is_generator(value)
    return is_known or bool(loaders.layers_of(value)) or is_stateful(value)


def _is_filled(value: Any) -> bool:
    """A list, an array or a plain object that the script changes in place comes back in place."""
    kind = type(value)
    if kind in _CONTAINERS or (kind.__name__ == "ndarray" and arrays.is_array(value)):
        return True
    ways = ("__reduce__", "__reduce_ex__", "__getstate__", "__setattr__", "__new__")
    is_plain = all(getattr(kind, way, None) is getattr(object, way, None) for way in ways)
    is_plain &= not any(vars(base).get("__slots__") for base in kind.__mro__)
    return is_plain and hasattr(value, "__dict__") and not _has_content(value)


def _content_of(value: Any) -> Any:
    if arrays.is_tensor(value):
        return value.detach()
    if randomness.is_generator(value):
        return randomness.state_of(value)
    if layers := loaders.layers_of(value):
        return between_passes(layers)
    if is_stateful(value):
        return arrays.bare(value).state_dict()
    if arrays.is_array(value):
        return value.view()
    return value.copy() if isinstance(value, list | dict | set | deque) else dict(vars(value))


def _load_into(value: Any, content: Any) -> None:
    if arrays.is_tensor(value):
        if value.shape == content.shape:
            value.detach().copy_(content)
        else:
            value.data = content.to(value.device, copy=True)
    elif randomness.is_generator(value):
        randomness.set_state(value, content)
    elif layers := loaders.layers_of(value):
        put_back(layers, content)
    elif is_stateful(value):
        arrays.bare(value).load_state_dict(content)
    elif arrays.is_array(value):
        value[...] = content
    else:
        own = value if isinstance(value, list | dict | set | deque) else vars(value)
        own.clear()
        (own.extend if isinstance(own, list | deque) else own.update)(content)


def _walk(values: Mapping[str, Any], closed: Collection[int] = ()) -> Iterator[tuple[str, Any]]:
    """All that is not plain in them, by its path. It stops at what has a content."""
    due, seen = deque((name, value, 0) for name, value in values.items()), set()
    while due:
        path, value, depth = due.popleft()
        if type(value) in _PLAIN or id(value) in seen or id(value) in closed:
            continue
        seen.add(id(value))
        yield path, value
        if isinstance(value, list | tuple | dict):
            inner = (
                value if isinstance(value, dict) or len(value) > _WIDEST else dict(enumerate(value))
            )
        elif arrays.is_array(value) or _has_content(value) or inspect.isroutine(value):
            continue
        else:
            inner = (
                {}
                if isinstance(value, type) or inspect.ismodule(value)
                else getattr(value, "__dict__", {})
            )
        if depth < _DEEPEST and isinstance(inner, dict):
            due.extend((f"{path}.{name}", one, depth + 1) for name, one in inner.items())
