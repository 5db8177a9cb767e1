"""What the declaration of a setting says of it."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Sequence
from typing import Annotated, Any, Union, get_args, get_origin


@functools.cache
def keys_of(block: type[Any]) -> dict[str, dataclasses.Field[Any]]:
    """A block's fields, by their names in a file."""
    return {field.metadata.get("key", field.name): field for field in dataclasses.fields(block)}


def shape_of(kind: Any) -> tuple[Any, Sequence[Any], list[Any]]:
    """A field's type as a class or a generic's origin, that one's arguments, and its parsers."""
    parsers = []
    while (origin := get_origin(kind)) in (Annotated, Union, types.UnionType):
        kind, *rest = get_args(kind)
        parsers += rest if origin is Annotated else []
    return origin or kind, get_args(kind), parsers
