"""The `skypilot` block."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from respot.settings.scalars import is_null
from respot.settings.values import Line, Listed, Variable


def _plain(value: object) -> object:
    """As YAML has it, since it is SkyPilot that judges it."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if is_null(value) or isinstance(value, bool):
        return value if isinstance(value, bool) else None
    if isinstance(value, str) and type(value) is not str and value.lower() in ("true", "false"):
        return bool(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str(value))  # a plain str, and no subclass that YAML would tag


_PassedOn = Mapping[Line, Annotated[object, _plain]]


@dataclass(frozen=True, eq=False, repr=False)
class Skypilot:
    resources: _PassedOn = field(default_factory=dict)
    file_mounts: _PassedOn = field(default_factory=dict)
    volumes: _PassedOn = field(default_factory=dict)
    config: _PassedOn = field(default_factory=dict)
    env: Mapping[Variable, Line] = field(default_factory=dict)
    install: Listed[Line] = ()
    setup: Listed[Line] = ()
