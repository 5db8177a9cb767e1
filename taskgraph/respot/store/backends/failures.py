"""The debug line that a failed request leaves."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from respot.base.errors import RespotError

_log = logging.getLogger(__name__)
_SECRET_IN_URL = re.compile(r"\?\S+|(?<=://)[^/\s]+@")  # a signed query, or a login


@contextmanager
def logged(operation: str, path: str) -> Iterator[None]:
    """Only a back end's own account of an error is logged. A client's can quote its request."""
    try:
        yield
    except RespotError as error:
        _log.debug("%s %s failed: %s", operation, path or ".", _SECRET_IN_URL.sub("", str(error)))
        raise
