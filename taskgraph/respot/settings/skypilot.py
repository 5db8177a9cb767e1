"""The `skypilot` block."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from respot.settings.values import Line, Listed, PipArguments, Variable, passed_on

_PassedOn = Mapping[Line, Annotated[object, passed_on("true", "false")]]


@dataclass(frozen=True, eq=False, repr=False)
class Skypilot:
    resources: _PassedOn = field(default_factory=dict)
    file_mounts: _PassedOn = field(default_factory=dict)
    volumes: _PassedOn = field(default_factory=dict)
    config: _PassedOn = field(default_factory=dict)
    env: Mapping[Variable, Line] = field(default_factory=dict)
    install: PipArguments = ()
    setup: Listed[Line] = ()
