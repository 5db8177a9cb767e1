"""What becomes of a failed request: whether it is final, and the debug line that it leaves."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from respot.base.errors import RespotError, StoreRefusedError, StoreUnavailableError

_log = logging.getLogger(__name__)
_SECRET_IN_URL = re.compile(r"\?\S+|(?<=://)[^/\s]+@")  # a signed query, or a login
# The permission that each operation takes. Nothing waits to delete, so that is not among them.
_PERMISSIONS = {
    **dict.fromkeys(("read", "peek", "download", "find"), "read"),
    **dict.fromkeys(("write", "create", "upload", "copy"), "write"),
    **dict.fromkeys(("list", "walk"), "list"),
}


class UnsupportedError(StoreRefusedError):
    """The server does not implement a request."""


class RefusedForNowError(StoreUnavailableError):
    """A refusal of a kind of request that has worked."""


class Requests:
    """A store's requests. Once one of a kind has worked, a refusal of that kind is an outage."""

    def __init__(self) -> None:
        self._granted: set[str | None] = set()

    @contextmanager
    def judged(self, operation: str, path: str) -> Iterator[None]:
        """Only a back end's own account of an error is logged. A client's can quote its request."""
        permission = _PERMISSIONS.get(operation)
        try:
            yield
        except RespotError as error:
            said = _SECRET_IN_URL.sub("", str(error))
            _log.debug("%s %s failed: %s", operation, path or ".", said)
            # A server that takes a write may still not know a condition on it.
            kind = operation if isinstance(error, UnsupportedError) else permission
            if isinstance(error, StoreRefusedError) and kind and kind in self._granted:
                raise RefusedForNowError(str(error)) from None
            raise
        self._granted |= {permission, operation}
