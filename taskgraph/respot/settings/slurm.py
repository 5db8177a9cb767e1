"""The `slurm` block."""

import math
import re
import shlex
from dataclasses import dataclass
from typing import Annotated, Literal

from respot.base.units import parse_duration
from respot.settings.values import Line, Listed, checked_by, matching

SlurmName = Annotated[Line, matching(r"[^\s'\"\\]+", "a name with no space or quote in it")]


def _time(text: str) -> str:
    """A bare number is seconds to respot, and minutes to Slurm."""
    if re.fullmatch(r"[0-9]+-[0-9]+(:[0-9]+){0,2}|[0-9]+(:[0-9]+){1,2}", text):
        return text
    expected = "a time with its unit, such as 4h or 90m, or Slurm's 4:00:00"
    text = matching(r"([0-9]+(\.[0-9]+)? ?[smhd] ?)+", expected)(text)
    hours, minutes = divmod(max(1, math.ceil(parse_duration(text) / 60)), 60)
    return f"{hours}:{minutes:02}:00"


_Option = Annotated[
    Line,
    matching(r"-.+", "a flag of sbatch on one line, such as --exclusive"),
    checked_by(shlex.split),
]


@dataclass(frozen=True, eq=False, repr=False)
class Slurm:
    partition: SlurmName | None = None
    on_demand_partition: SlurmName | None = None
    account: SlurmName | None = None
    qos: SlurmName | None = None
    time: Annotated[Line, _time] | None = None
    options: Listed[_Option] = ()
    setup: Listed[Line] = ()
    container: Literal["apptainer", "pyxis", "none"] = "apptainer"
    runtime: (
        Annotated[Line, matching(r"/.+(?<!\.gz)", "the absolute path of an unpacked bundle")] | None
    ) = None
    workdir: Line | None = None
