"""From fields to argparse's flags, and from values back to words.

Values go by flat names: a field's own, and in a tracker's block `TRACKER_FIELD`.
"""

from __future__ import annotations

import dataclasses
import functools
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

from respot.base.defaults import Automatic
from respot.base.errors import UsageError
from respot.settings.fields import Declaration, declaration_of, is_required, shape_of
from respot.settings.values import one_value, pair

_Block = TypeVar("_Block")
_METAVARS = {int: "N", float: "TIME", Path: "DIR", Mapping: "NAME=VALUE"}


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(
            f"{message}{'' if message.endswith(('.', '?')) else '.'} See `{self.prog} --help`."
        )


class Flag(NamedTuple):
    name: str
    word: str
    kind: Any
    default: object
    declared: Declaration

    def declare(self, add_argument: Callable[..., object], help: str = "") -> None:
        add = functools.partial(
            add_argument, self.word, dest=self.name, help=help or self.declared.help
        )
        shape, arguments, parsers = shape_of(self.kind)
        action = "append" if shape in (Sequence, Mapping) else "store"
        default = None if action == "append" else self.default
        if shape is Sequence:
            shape, arguments, parsers = shape_of(arguments[0])
        if shape is bool:
            add(action="store_false" if default else "store_true")
        elif shape is Literal:
            add(action=action, default=default, choices=arguments)
        else:
            parse = self.declared.parse or (pair if shape is Mapping else _in_turn(parsers))
            metavar = self.declared.metavar or _METAVARS.get(shape, "NAME")
            add(action=action, default=default, type=parse, metavar=metavar)

    def words(self, value: object) -> list[str]:
        if value is None or (value == self.default and not self.declared.always):
            return []
        if isinstance(value, bool):
            return [self.word]
        if isinstance(value, dict):
            value = [f"{name}={item}" for name, item in value.items()]
        items = value if isinstance(value, list | tuple) else [value]
        return [f"{self.word}={_spell(item)}" for item in items]


@functools.cache
def flags_of(block: type, prefix: str = "") -> dict[str, Flag]:
    flags: dict[str, Flag] = {}
    for field in dataclasses.fields(block):
        name, declared = prefix + field.name, declaration_of(field)
        if inner := _block_in(field):
            flags |= flags_of(inner, f"{field.name}_")
        elif declared.group:
            word = declared.flag or f"--{name.replace('_', '-')}"
            default = None if field.default is dataclasses.MISSING else field.default
            flags[name] = Flag(name, word, field.type, default, declared)
    return flags


def add_flags(parser: ArgumentParser, block: type, group: str | None = None) -> None:
    heading = functools.cache(parser.add_argument_group)
    for flag in flags_of(block).values():
        if group in (None, flag.declared.group):
            flag.declare(heading(flag.declared.group).add_argument)


def to_words(block: type, values: Mapping[str, object]) -> list[str]:
    flags = flags_of(block)
    return [word for name, value in values.items() for word in flags[name].words(value)]


def to_values(block: Any, prefix: str = "") -> dict[str, Any]:
    """What its flags say. A block that is absent says nothing."""
    values: dict[str, Any] = {}
    for field in dataclasses.fields(block) if block else ():
        if _block_in(field):
            values |= to_values(getattr(block, field.name), f"{field.name}_")
        elif declaration_of(field).group:
            values[prefix + field.name] = getattr(block, field.name)
    return values


def from_values(block: type[_Block], values: Mapping[str, Any], prefix: str = "") -> _Block:
    """What is missing or None takes its default. So does a block that lacks a required value."""
    given = {}
    for field in dataclasses.fields(block):  # type: ignore[arg-type]
        if inner := _block_in(field):
            required = filter(is_required, dataclasses.fields(inner))
            if all(values.get(f"{field.name}_{own.name}") for own in required):
                given[field.name] = from_values(inner, values, f"{field.name}_")
        elif (value := values.get(prefix + field.name)) is not None:
            given[field.name] = dict(value) if shape_of(field.type)[0] is Mapping else value
    return block(**given)


@functools.cache
def _block_in(field: dataclasses.Field[Any]) -> Any:
    shape = shape_of(field.type)[0]
    return shape if dataclasses.is_dataclass(shape) else None


def _in_turn(parsers: Sequence[Callable[[Any], Any]]) -> Callable[[str], object]:
    """A word is one value already, and may be empty."""
    wanted = [parse for parse in parsers if parse is not one_value]
    return lambda text: functools.reduce(lambda value, parse: parse(value), wanted, text)


def _spell(value: object) -> str:
    if isinstance(value, Automatic):
        return "auto"
    return f"{value:f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
