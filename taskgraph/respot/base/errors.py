"""Errors that reach the user as one line, with no traceback."""

from __future__ import annotations

import errno
import math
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
    went_on = -math.inf  # when other requests of the same work last got through


class StoreRefusedError(RespotError):
    """The store, or what gives its credentials, says no. That may be final, or a bad moment."""

    def __init__(self, message: str, *, may_heal: bool = True) -> None:
        super().__init__(message)
        self.may_heal = may_heal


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


def differing_words(one: str, other: str) -> list[str]:
    """Of each command, what differs. Two long lines would hide the word that matters."""
    import difflib

    words = one.split(" "), other.split(" ")
    groups = list(difflib.SequenceMatcher(None, *words).get_grouped_opcodes(1))
    return [
        " … ".join(" ".join(words[0][group[0][1] : group[-1][2]]) for group in groups),
        " … ".join(" ".join(words[1][group[0][3] : group[-1][4]]) for group in groups),
    ]


def as_outage(error: Exception) -> Exception:
    """A full disk is waited for as a store is. Any other error stays what it is."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StoreUnavailableError(f"the disk is full: {explain(error)}")
    return error


def explain(error: Exception) -> str:
    """An error's message. The operating system's read as `path: cause`."""
    if not isinstance(error, OSError):
        return str(error)
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
