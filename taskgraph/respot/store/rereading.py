"""One bad read proves nothing. Damage is believed only when it stays, and a listing agrees."""

from __future__ import annotations

import time
from collections.abc import Callable, Sized
from typing import TypeVar

from respot.base.errors import RespotError, StoreUnavailableError
from respot.base.retry import Backoff, Retry, once
from respot.files.checksums import checksum_of
from respot.store.api import Store

_Result = TypeVar("_Result")
_Listing = TypeVar("_Listing", bound=Sized)
_READS = 3
_READS_TO_AGREE = 8  # The last is taken unchecked, so a few bad ones must not use them up.
# Seconds for which an object is read again. A spell of wrong 404s can meet a short listing.
_LEAST, _LEAST_IF_ABSENT, _MOST = 0.5, 5.0, 8.0


class DamagedError(RespotError):
    """What the store holds is not what was recorded."""

    def __init__(
        self, message: str, path: str = "", size: int | None = None, checksum: str = ""
    ) -> None:
        """Those of what was read of the object at `path`. It has no size if it was missing."""
        super().__init__(message)
        self.path, self.size, self.checksum = path, size, checksum


class AbsentError(RespotError):
    """One look has not found an input."""


class UnreadableError(StoreUnavailableError):
    """An object does not read as the store itself lists it, or reads otherwise each time."""


def read_listed(store: Store, path: str) -> bytes:
    """For an object that should be there, a 404 is likely a bad read."""
    return store.read(path) or store.read(path) or b""


def reread(store: Store, read: Callable[[], _Result], retry: Retry = once) -> _Result:
    """Repeat a read for as long as the damage that it raises is in doubt."""
    began, paused, backoff = None, 0.0, Backoff(0.1, 2)
    seen: list[tuple[str, int | None, str]] = []
    while True:
        try:
            return read()
        except DamagedError as error:
            seen.append((str(error), error.size, error.checksum))
            began = began or time.monotonic()
            seconds = time.monotonic() - began
            least = _LEAST_IF_ABSENT if error.size is None else _LEAST
            stays = seen[-_READS:] == seen[-1:] * _READS and seconds >= least
            if stays and _is_as_listed(store, error, retry):
                raise
            if paused >= _MOST:  # Time that an outage has taken proves nothing.
                raise UnreadableError(f"{error}, though that may be a bad read") from None
        time.sleep(pause := backoff.failed())
        paused += pause


def require(
    store: Store,
    path: str,
    decode: Callable[[bytes], _Result],
    missing: str = "",
    retry: Retry = once,
) -> _Result:
    """Read an object that should be there. `decode` raises DamagedError if it is not sound."""

    def read() -> _Result:
        if (data := retry(lambda: store.read(path))) is None:
            raise DamagedError(missing or f"{store.url}/{path} is missing", path)
        try:
            return decode(data)
        except DamagedError as error:
            raise DamagedError(str(error), path, len(data), checksum_of([data])) from None

    return reread(store, read, retry)


def agreed(read: Callable[[], _Result], first: _Result) -> _Result:
    """What two reads in a row give, where no checksum could tell. Failing that, the last."""
    for _ in range(_READS_TO_AGREE):
        before, first = first, read()
        if first == before:
            break
    return first


def agreed_listing(look: Callable[[], _Listing]) -> _Listing:
    """Likewise. Two listings can be short alike, so a longer third is a reason to ask again."""
    other, found = look(), agreed(look, look())
    return agreed(look, other) if len(other) > len(found) else found


def _is_as_listed(store: Store, damage: DamagedError, retry: Retry) -> bool:
    folder = damage.path.rpartition("/")[0]
    if not folder or not store.is_browsable:  # An artifact is listed whether it has content or not.
        return True
    sizes = {found.path: found.size for found in retry(lambda: store.walk(folder))}
    return sizes.get(damage.path) == damage.size
