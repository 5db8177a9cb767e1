"""What a Keras model and its callbacks hold, and the file that respot keeps it in.

Keras's own files lack the seeds of dropout, the sums of the metrics and the callbacks' state.
"""

from __future__ import annotations

import hashlib
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import keras
import numpy

from respot.trainer.channel import warn

State = dict[str, Any]
_STATE = "state.pickle"
_LARGE = 10_000  # An array of more elements is taken not to change in place.


def shape_of(model: Any) -> str:
    """Equal for two models if one's weights fit the other."""
    return hashlib.sha256(repr([tuple(w.shape) for w in model.weights]).encode()).hexdigest()[:12]


def start_of(model: Any) -> str:
    optimizers = _optimizers(model).values()
    return ", ".join(f"{number(o.learning_rate):g} from {number(o.iterations)}" for o in optimizers)


def settings_of(model: Any) -> State:
    """Of its optimizers. A schedule's are text."""
    return {
        f"{owner}.{name}": value if isinstance(value, int | float | None) else repr(value)
        for owner, optimizer in _optimizers(model).items()
        for name, value in optimizer.get_config().items()
        if name != "name" and "optimizer" not in name
    }


def take_new_rates(model: Any, old: State, new: State) -> None:
    """Only the rate is a variable, and so comes back. What the training has made of it stays."""
    for owner, optimizer in _optimizers(model).items():
        before, now = (own.get(f"{owner}.learning_rate") for own in (old, new))
        if isinstance(before, float) and isinstance(now, float) and before != now:
            optimizer.learning_rate = now * (
                number(optimizer.learning_rate) / before if before else 1
            )


def examples_in(*data: Any) -> int:
    """Tells one fold's arrays from another's, by a few of their rows."""
    arrays = [a for part in data for a in _leaves(part) if isinstance(a, numpy.ndarray) and a.ndim]
    return checksum([array[:: len(array) // 16 + 1] for array in arrays])


def checksum(batch: Any) -> int:
    total = 0
    for leaf in _leaves(batch):
        with suppress(TypeError, ValueError, RuntimeError):  # Not every tensor has an array.
            array = keras.ops.convert_to_numpy(leaf) if keras.ops.is_tensor(leaf) else leaf
            if isinstance(array, numpy.ndarray) and array.dtype != object:
                total = zlib.crc32(array.tobytes(), total)
    return total


def number(value: Any) -> Any:
    is_tensor = isinstance(value, keras.Variable) or keras.ops.is_tensor(value)
    return keras.ops.convert_to_numpy(value).tolist() if is_tensor else value


def write(path: Path, model: Any, state: State) -> None:
    """An `.npz` of each variable's bytes, as NumPy's format has no bfloat16."""
    new, kinds = path.with_suffix(".tmp"), []
    try:
        with zipfile.ZipFile(new, "w") as archive:
            if model is not None:
                if hasattr(model, "state_sync"):  # On JAX the variables are empty during an epoch.
                    model.state_sync()
                for index, variable in enumerate(_variables(model)):
                    array = numpy.asarray(keras.ops.convert_to_numpy(variable))
                    kinds.append((array.shape, array.dtype))
                    with archive.open(f"{index}.npy", "w", force_zip64=True) as file:
                        numpy.save(file, array.reshape(-1).view("uint8"))
                state = state | {"kinds": kinds, "optimized": _optimized(model)}
            with archive.open(_STATE, "w", force_zip64=True) as file:
                pickle.dump(state, file)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)


def read(path: Path) -> State:
    with zipfile.ZipFile(path) as archive, archive.open(_STATE) as file:
        return dict(pickle.load(file))


def require_fit(model: Any, state: State) -> None:
    """Build the optimizers that only a first step would, as a GAN's."""
    for name, optimizer in _optimizers(model).items():
        if not optimizer.built and name in state["optimized"]:
            variables = model.variables
            optimizer.build([variables[index] for index in state["optimized"][name]])
    if [tuple(v.shape) for v in _variables(model)] != [shape for shape, _ in state["kinds"]]:
        raise ValueError("its model, optimizer or metrics are not those that were saved")


def load_variables(path: Path, model: Any, state: State) -> None:
    with zipfile.ZipFile(path) as archive:
        pairs = zip(_variables(model), state["kinds"], strict=True)
        for index, (variable, (shape, kind)) in enumerate(pairs):
            with archive.open(f"{index}.npy") as file:
                array = numpy.load(file).view(kind).reshape(shape)
            if isinstance(variable, keras.Variable):
                variable.assign(array)
            else:
                variable.copy_(keras.ops.convert_to_tensor(array))


class CallbackStates:
    """Keras has no interface for it, so a callback's state is the attributes that have changed."""

    def __init__(self, callbacks: Sequence[Any]) -> None:
        self._callbacks: dict[tuple[str, int], Any] = {}
        for callback in callbacks:
            kind = type(callback).__qualname__
            if not isinstance(callback, keras.callbacks.ProgbarLogger):
                self._callbacks[kind, sum(k == kind for k, _ in self._callbacks)] = callback
        self._first = {
            (key, name): (value, _signature(value)) for key, name, value in self._attributes()
        }
        self._told: set[object] = set()

    def changed(self) -> dict[Any, Any]:
        found = {}
        for key, name, value in self._attributes():
            first, signature = self._first.get((key, name), (None, b""))
            if (now := _signature(value)) and now != signature:
                found[key, name] = _plain(value)
            elif not now and (signature or value is not first):
                self._say_lost(key, name)
        return found

    def restore(self, found: dict[Any, Any]) -> None:
        for (key, name), saved in found.items():
            if (callback := self._callbacks.get(key)) is None:
                continue
            old, value = getattr(callback, name, None), _plain(saved)
            if isinstance(old, list) and isinstance(value, list):  # The script may hold it too.
                old[:] = value
            elif isinstance(old, dict) and isinstance(value, dict):
                old.clear()
                old.update(value)
            else:
                setattr(callback, name, value)

    def _attributes(self) -> Iterator[tuple[tuple[str, int], str, Any]]:
        for key, callback in self._callbacks.items():
            yield from ((key, name, value) for name, value in vars(callback).items())

    def _say_lost(self, key: tuple[str, int], name: str) -> None:
        package = type(self._callbacks[key]).__module__.partition(".")[0]
        if package not in ("keras", "wandb", "tqdm") and (key, name) not in self._told:
            self._told.add((key, name))
            warn(f"a resume will not restore {key[0]}.{name}, which is no number, text or array")


def _plain(value: Any, *, is_brief: bool = False) -> Any:
    """A copy that any later process can unpickle. Raises TypeError if there is none."""
    if isinstance(value, numpy.ndarray) or keras.ops.is_tensor(value):
        if is_brief and numpy.prod(value.shape) > _LARGE:
            return id(value)
        return numpy.array(keras.ops.convert_to_numpy(value))
    if type(value) in (list, tuple, set):
        return type(value)(_plain(each, is_brief=is_brief) for each in value)
    if isinstance(value, dict):
        return {_plain(key): _plain(each, is_brief=is_brief) for key, each in value.items()}
    # A monitor chooses its comparison late, and flips the sign of `min_delta` as it does.
    is_comparison = isinstance(value, FunctionType) and value in (keras.ops.less, keras.ops.greater)
    if is_comparison or isinstance(value, int | float | str | bytes | numpy.generic | None):
        return value
    raise TypeError


def _signature(value: Any) -> bytes:
    with suppress(TypeError, RecursionError):
        return pickle.dumps(_plain(value, is_brief=True))
    return b""


def _leaves(data: Any) -> list[Any]:
    if not isinstance(data, list | tuple | dict):
        return [data]
    parts = data.values() if isinstance(data, dict) else data
    return [leaf for part in parts for leaf in _leaves(part)]


def _optimizers(model: Any) -> dict[str, Any]:
    return {k: v for k, v in sorted(vars(model).items()) if isinstance(v, keras.Optimizer)}


def _optimized(model: Any) -> dict[str, list[int]]:
    places = {id(variable): index for index, variable in enumerate(model.variables)}
    return {
        name: [places[id(v)] for v in optimizer._trainable_variables if id(v) in places]
        for name, optimizer in _optimizers(model).items()
        if optimizer.built
    }


def _variables(model: Any) -> list[Any]:
    optimizers = (v for optimizer in _optimizers(model).values() for v in optimizer.variables)
    buffers = model.buffers() if hasattr(model, "buffers") else ()  # of torch modules inside it
    found = (*model.variables, *optimizers, *model.metrics_variables, *buffers)
    return list({id(variable): variable for variable in found}.values())
