"""What the declaration of a setting says of it. A block of settings is a dataclass."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from dataclasses import MISSING
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from respot.settings.values import one_value

_Block = TypeVar("_Block", bound=type)


class Declaration(NamedTuple):
    """All that `setting` takes beside the default."""

    help: str = ""  # It may end in the default, in parentheses, which the JSON Schema leaves out.
    about: str = ""  # for the JSON Schema, where `help` does not suit a file
    examples: Sequence[str] = ()  # for the JSON Schema

    key: str = ""  # its name in a file; in `ExecSettings` its whole path, such as checkpoint.keep
    attribute: str = ""  # its name for templates, if not the last part of its key
    pipeline_default: object = MISSING  # if not that of a bare `exec`
    in_file: bool = True
    takes_null: bool = False  # In a file, null then means none, and not the default.

    group: str = ""  # the heading in `--help`. A setting that has one has a flag.
    flag: str = ""  # if not its name, with hyphens
    metavar: str = ""  # if not what its type suggests
    parse: Callable[[str], object] | None = None  # the flag's parser, if not its type's
    always: bool = False  # rendered even at its default, which an image's release may not share


def setting(default: object = MISSING, **declared: Any) -> Any:
    """A field. The default of a map or a block is its class."""
    metadata = {Declaration: Declaration(**declared)}
    if isinstance(default, type):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def declaration_of(field: dataclasses.Field[Any]) -> Declaration:
    declared: Declaration = field.metadata.get(Declaration, Declaration())
    return declared


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is field.default_factory is MISSING


@functools.cache
def keys_of(block: type[Any]) -> dict[str, dataclasses.Field[Any]]:
    """A block's fields, by their names in a file."""
    declared = {field: declaration_of(field) for field in dataclasses.fields(block)}
    return {own.key or field.name: field for field, own in declared.items() if own.in_file}


def shape_of(kind: Any) -> tuple[Any, Sequence[Any], list[Any]]:
    """A field's type as a class or a generic's origin, that one's arguments, and its parsers."""
    parsers = []
    while (origin := get_origin(kind)) in (Annotated, Union, types.UnionType):
        kind, *rest = get_args(kind)
        parsers += rest if origin is Annotated else []
    return origin or kind, get_args(kind), [one_value] if origin is Literal else parsers


def with_keys_of(source: type[Any], section: str = "") -> Callable[[_Block], _Block]:
    """Gives a block of the file each field of `source` whose key lies in that section."""

    def add(block: _Block) -> _Block:
        for field in dataclasses.fields(source):
            own = declaration_of(field)
            within, _, key = own.key.rpartition(".")
            if key and within == section:
                name, declared = own.attribute or key, own._replace(key=key)._asdict()
                block.__annotations__[name] = field.type
                setattr(block, name, setting(_pipeline_default(field), **declared))
        return block

    return add


def values_for(source: type[Any], block: object) -> dict[str, Any]:
    """The way back: what a pipeline makes of the fields of `source`, by their names."""
    values = {}
    for field in dataclasses.fields(source):
        own = declaration_of(field)
        if own.key:
            *sections, key = own.key.split(".")
            inner = functools.reduce(_section, sections, block)
            values[field.name] = getattr(inner, own.attribute or key)
        elif own.pipeline_default is not MISSING:
            values[field.name] = own.pipeline_default
    return values


def _section(block: object, key: str) -> object:
    kind: type = type(block)
    return getattr(block, keys_of(kind)[key].name)


def _pipeline_default(field: dataclasses.Field[Any]) -> object:
    defaults = (declaration_of(field).pipeline_default, field.default, field.default_factory)
    return next(default for default in defaults if default is not MISSING)
