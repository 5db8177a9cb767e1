"""Errors that reach the user as one line, with no traceback."""

from __future__ import annotations

from collections.abc import Iterable


class RespotError(Exception):
    """Something the user can put right. The message says where, what, and what to do."""

    may_pass = False


class UsageError(RespotError):
    """A bad command line or pipeline file."""


class PlacedError(UsageError):
    """A fault in a file. The message begins with `file:line:`, which editors can follow."""


class StoreUnavailableError(RespotError):
    """The store cannot be used now, and may be later."""

    may_pass = True


class FencedError(RespotError):
    """The store itself knows that this attempt is over."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, to append to a message."""
    import difflib

    names = sorted(valid)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f' Did you mean "{nearest[0]}"?'
    return f" Choose from: {name_some(names, 20)}." if names else ""


def name_some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and a count of the rest."""
    names = list(names)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def explain(error: Exception) -> str:
    """An error's message. The operating system's read as `path: cause`."""
    if not isinstance(error, OSError):
        return str(error)
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
