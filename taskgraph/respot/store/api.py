"""What a store must do. A folder and a bucket both do it, and pass one test suite."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from respot.base.retry import Retry, once
from respot.files.listing import Entry
from respot.files.reading import Source

SMALL, MANY = 256 << 10, 32  # For so many such files, the time goes into handling each.
Pieces = Generator[tuple[int, bytes], None, None]  # each after its offset


class Object(NamedTuple):
    path: str
    size: int
    version: str = ""  # a bucket's ETag
    modified: float = 0  # in a listing


class Store(Protocol):
    """Paths have "/" between their parts. An object is there whole, or not at all.

    Each method raises StoreUnavailableError for a fault that may pass, StoreRefusedError for a
    refusal of what has not worked yet, and RespotError for a fault that will not pass.
    """

    url: str
    shares_objects: bool  # A checkpoint may refer to an older one's files, as none expires.
    is_collected: bool  # `gc` can delete from it, so what is in use must be marked.
    is_browsable: bool  # It is one tree, that any process can list, address and write to.
    files_at_once: int  # in one transfer

    def read(self, path: str) -> bytes | None: ...

    def peek(self, path: str, size: int) -> bytes:
        """Up to `size` first bytes of an object that is not empty. FileNotFoundError if absent."""

    def write(self, path: str, data: bytes) -> None: ...

    def create(self, path: str, data: bytes) -> bool:
        """Write an object unless it exists. Of several racers exactly one gets True."""

    def upload(
        self,
        path: str,
        chunks: Iterable[bytes],
        size: int,
        source: Source | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        """Write an object of any size. If `chunks` raises, nothing is written.

        Where it `shares_objects`, `size` may be an upper bound. Where objects have owners, only its
        owner can read one that `is_private`.
        """

    def upload_small(
        self,
        sizes: Mapping[int, int],
        load: Callable[[int], tuple[Entry, bytes] | None],
        stored: Callable[[int, Entry], None],
    ) -> None:
        """A quicker way for many `SMALL` files, if the store has one. It may pass over any.

        `load` gives a file by its number, with its `object`. Both are called in any thread.
        """
        return

    def fetch(self, wanted: Object, retry: Retry = once) -> Pieces:
        """Each byte once, in any order, whatever size was expected. FileNotFoundError if absent.

        After an outage `retry` goes on from the bytes that have come.
        """

    def fetch_small(
        self, wanted: Sequence[Object], take: Callable[[int, bytes], None], retry: Retry = once
    ) -> None:
        """A quicker way to many `SMALL` objects, if the store has one. It may pass over any.

        `take` gets an object's index and content, in any thread.
        """
        return

    def locate(self, path: str) -> Path | None:
        """Where an object lies, if that is in a file system."""
        return None

    def prepare(self) -> None:
        """Do now what would delay the first large upload."""
        return

    def keeps_deleted(self) -> str:
        """The setting by which what is deleted is still billed, if it may be read."""
        return ""

    def names(self, prefix: str) -> list[str]:
        """The names of the objects directly under a prefix, in order."""

    def folders(self, prefix: str) -> list[str]:
        """Likewise of the folders there."""

    def walk(self, prefix: str) -> list[Object]:
        """Every object under a prefix, at any depth. A link is one, and leads to no others."""

    def delete(self, paths: Sequence[str]) -> None:
        """Delete objects, of which some may be gone already."""
