"""What stored records have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Extensible:
    """A record that is read, changed and written again. It carries a newer release's fields on."""

    unknown: Mapping[str, Any] = field(
        default_factory=dict, kw_only=True, compare=False, repr=False
    )
