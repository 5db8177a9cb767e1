"""What respot asks of a cloud beyond obstore.

obstore sends a file's parts only all together: it holds each in memory, fixes how many fly at
once, and can replace none. Nor does it show an object's checksum, or a bucket's settings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

from respot.store.api import Object


class CannotError(Exception):
    """Only obstore can reach this bucket."""


class Body(NamedTuple):
    chunks: Callable[[], Iterator[bytes | memoryview]]
    size: int
    crc32: int | None


class Stated(NamedTuple):
    """The checksum that a service has for an object."""

    algorithm: str
    value: bytes
    part_size: int = 0  # It is then that of the parts' checksums, if all were of one size.


class Upload(Protocol):
    """Each method makes its requests once, and raises ReplyError."""

    needs_crc: bool = False

    def put(self, number: int, body: Body) -> str:
        """Gives the part's tag."""

    def complete(self, tags: Mapping[int, str]) -> None: ...

    def tags(self) -> dict[int, str]:
        """Of the parts that the service has."""

    def abort(self) -> None: ...


class Service(Protocol):
    def begin(self, path: str) -> Upload | None:
        """None if only obstore can send that object."""

    def checksum(self, found: Object) -> Stated | None: ...

    def keeps_deleted(self) -> str:
        """The setting by which deleted objects are still billed, if there is one."""
        return ""

    def region(self) -> str:
        return ""
