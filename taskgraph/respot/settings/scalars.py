"""Values as templates see them: they compute as numbers and truths, and print as typed."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

_WHOLE = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]{1,100}){0,20}")
_REAL = re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null")


class _Spelled:
    spelling: str

    def __str__(self) -> str:
        return self.spelling

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return self.spelling == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()


class _Whole(_Spelled, int):
    pass


class _Real(_Spelled, float):
    pass


class _Word(str):
    """`no` is false in a condition, and still Norwegian in a command."""

    def __bool__(self) -> bool:
        return _TRUTHS.get(self.lower(), False)

    def __eq__(self, other: object) -> bool:
        if other is None or isinstance(other, bool):
            return _TRUTHS.get(self.lower()) is other
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def scalar(text: str) -> object:
    """What an unquoted scalar stands for."""
    number: _Whole | _Real
    if _WHOLE.fullmatch(text):
        number = _Whole(text)
    elif _REAL.fullmatch(text):
        number = _Real(text)
    else:
        return _Word(text) if text.lower() in (*_TRUTHS, *_NULLS) else text
    number.spelling = text
    return number


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, _Word) and value.lower() in _NULLS)


def spell(value: object) -> str:
    """A scalar as text. Raises ValueError for a list or a map."""
    if isinstance(value, str) or type(value) is int:
        return str(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if value is None:
        return ""
    if isinstance(value, Mapping):
        raise ValueError("a map is not text. Pick one of its values, or use `| tojson`")
    if not isinstance(value, str | int | float):
        raise ValueError(
            "a list is not one word. Use `| each` to get one word for each item, or `| join(',')`"
        )
    return str(value)


def describe(value: object) -> str:
    """Any value on one line, for a label or a message."""
    if type(value) is int:
        return str(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {describe(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(describe, value)) + "]"
    text = spell(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def to_json(value: object, indent: int | None = None) -> str:
    """JSON, in which `true`, `false` and `null` are not strings."""

    def plain(item: object) -> object:
        if isinstance(item, Mapping):
            return {key: plain(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [plain(inner) for inner in item]
        if isinstance(item, _Word) and item.lower() in ("true", "false", *_NULLS):
            return _TRUTHS.get(item.lower())
        return item

    return json.dumps(plain(value), indent=indent, ensure_ascii=False)
