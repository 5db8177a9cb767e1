"""Checking rendered values against the blocks of `settings`, with a line for each fault.

A block is a dataclass. A field's type gives its shape, and the functions in its `Annotated` parse
it, in order. pydantic would do the same, and take as long to start as 4,000 tasks take to load.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypeVar

from respot.base.errors import suggest
from respot.pipeline.document import Items, Map, Node, Text
from respot.settings.fields import declaration_of, is_required, keys_of, shape_of
from respot.settings.scalars import is_null
from respot.settings.values import BadValueError

_Block = TypeVar("_Block")
_Path = tuple[str | int, ...]


class _FaultError(Exception):
    def __init__(self, path: _Path, problem: str) -> None:
        self.path, self.problem = path, problem


def check_keys(keys: Collection[str], valid: Collection[str]) -> None:
    for key in keys:
        if key not in valid:
            message = f'unknown setting "{key}".{suggest(str(key), valid)}'
            raise (
                key.place.error(message) if isinstance(key, Text) else ValueError(f"has {message}")
            )


def validate(block: type[_Block], values: Mapping[str, Any], source: Map) -> _Block:
    """`source` is where the values came from, for the line in an error."""
    try:
        checked: _Block = _checked(block, values, ())
    except _FaultError as fault:
        name = ".".join(part for part in fault.path if isinstance(part, str))
        raise _nearest(source, fault.path).place.error(f'"{name}" {fault.problem}') from None
    return checked


def _checked(kind: Any, value: Any, path: _Path) -> Any:
    shape, arguments, parsers = shape_of(kind)
    try:
        for parse in parsers:
            value = parse(value)
        if value is None and parsers:
            return None
        if shape is Literal and value not in arguments:
            choices = f"{', '.join(map(repr, arguments[:-1]))} or {arguments[-1]!r}"
            raise ValueError(f'is "{value}", but must be {choices}')
        if shape is Sequence:
            return [_checked(arguments[0], item, (*path, n)) for n, item in enumerate(value)]
        if shape is not Mapping and not dataclasses.is_dataclass(shape):
            return value
        if not isinstance(value, dict):
            raise ValueError("must be a map of names to values")
        if shape is Mapping:
            return dict(_entry(arguments, *pair, path) for pair in value.items())
        return _block(shape, value, path)
    except BadValueError as error:
        raise _FaultError(path, error.in_file) from None
    except ValueError as error:
        raise _FaultError(path, str(error)) from None


def _entry(kinds: Sequence[Any], key: object, value: object, path: _Path) -> tuple[str, Any]:
    path = (*path, str(key))
    return _checked(kinds[0], str(key), path), _checked(kinds[1], value, path)


def _block(block: Any, values: Mapping[str, Any], path: _Path) -> Any:
    """A key with no value takes its default."""
    check_keys(values, keys_of(block))
    given = {}
    for key, field in keys_of(block).items():
        if not is_null(values.get(key)):
            given[field.name] = _checked(field.type, values[key], (*path, key))
        elif key in values and declaration_of(field).takes_null:
            given[field.name] = None
        elif is_required(field):
            raise _FaultError((*path, key), "is missing")
    return block(**given)


def _nearest(node: Node, path: _Path) -> Node:
    for part in path:
        if isinstance(node, Map):
            node = node.get(str(part), node)
        elif isinstance(node, Items) and isinstance(part, int) and part < len(node):
            node = node[part]
    return node
