"""What a store must do. A folder and a bucket both do it, and pass one test suite."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from respot.base.retry import Retry, once


class Object(NamedTuple):
    path: str
    size: int
    version: str = ""  # a bucket's ETag


class Store(Protocol):
    """Paths have "/" between their parts. An object is there whole, or not at all.

    Each method raises StoreUnavailableError for a fault that may pass, StoreRefusedError for a
    refusal of what has not worked yet, and RespotError for a fault that will not pass.
    """

    url: str
    objects_expire: bool  # Then nothing may refer to an older checkpoint's files.

    def read(self, path: str) -> bytes | None: ...

    def peek(self, path: str, size: int) -> bytes:
        """Up to `size` first bytes of an object that is not empty. FileNotFoundError if absent."""

    def write(self, path: str, data: bytes) -> None: ...

    def create(self, path: str, data: bytes) -> bool:
        """Write an object unless it exists. Of several racers exactly one gets True."""

    def upload(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        """Write an object of any size. If `chunks` raises, nothing is written.

        Unless objects expire, `size` may be an upper bound.
        """

    def download(self, wanted: Object, start: int = 0, retry: Retry = once) -> Iterator[bytes]:
        """The object from `start`, whatever size was expected. FileNotFoundError if absent.

        `retry` is for each part, where parts are fetched ahead.
        """

    def names(self, prefix: str) -> list[str]:
        """The names of the objects directly under a prefix, in order."""

    def walk(self, prefix: str) -> list[Object]:
        """Every object under a prefix, at any depth."""

    def delete(self, paths: Sequence[str]) -> None:
        """Delete objects, of which some may be gone already."""
