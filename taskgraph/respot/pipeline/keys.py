"""Keys. What goes into one is a promise: an unchanged task keeps its key in every release."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from respot.files.checksums import digest

# Stands for the working folder, so that a key holds on any machine.
WORKDIR = "/WORKDIR"
# Among a recipe's needs, where it branches off. No label has a space before its brackets.
FROM = "checkpoint from"
# With the digest and a Pod's index this fits Kubernetes' 63 characters.
_SLUG = 36
_SPACED = bytes(n if chr(n).isalnum() else ord(" ") for n in range(256))


class Recipe(NamedTuple):
    """All that counts in a key."""

    pipeline: str
    label: str
    command: Sequence[str]
    env: Mapping[str, str]
    image: str | None
    needs: Mapping[str, str]  # label to key
    code: Mapping[str, str]  # path to checksum

    @property
    def key(self) -> str:
        return f"{slug(self.label)}-{digest(self._asdict())[:16]}"


def slug(label: str) -> str:
    """Lower-case letters, digits and hyphens, beginning with a letter as a Service's name must."""
    text = "-".join(label.lower().encode("ascii", "replace").translate(_SPACED).decode().split())
    return (text if text[:1].isalpha() else f"task-{text}")[:_SLUG].rstrip("-")
