"""Where srun's own options end, and its command begins."""

from __future__ import annotations

import os
from collections.abc import Sequence

# Any other long option takes the next word, unless it has its value after a =.
_ALONE = {
    *("async", "bcast", "compress", "consolidate-segments", "contiguous", "disable-status"),
    *("exact", "exclusive", "external-launcher", "hold", "immediate", "interactive", "label"),
    *("kill-on-bad-exit", "multi-prog", "nice", "no-allocate", "no-kill", "oom-kill-step"),
    *("overcommit", "overlap", "oversubscribe", "preserve-env", "propagate", "pty", "quiet"),
    *("quit-on-interrupt", "reboot", "resv-ports", "send-libs", "spread-job", "spread-segments"),
    *("stepmgr", "unbuffered", "use-min-nodes", "verbose", "wait-for-children", "whole", "x11"),
    *("container-mount-home", "container-remap-root", "container-entrypoint"),  # Pyxis
    *("container-entrypoint-log", "container-writable", "container-readonly"),
}
_WITH_VALUE, _VALUE_IF_JOINED = "AabBcCdDeFGiJLmMnNopqrStTwWx", "IKk"


def split(command: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """`srun` with its options, and what it runs. None for any other command."""
    if os.path.basename(command[0]) != "srun":
        return None
    at = 1
    while at < len(command) and (word := command[at]).startswith("-"):
        at += 1 + _takes_next(word)
        if word == "--":
            break
    own, rest = list(command[:at]), list(command[at:])
    return (own, rest) if rest and "--multi-prog" not in own else None


def _takes_next(word: str) -> bool:
    if word.startswith("--"):
        return "=" not in word and word[2:] not in (*_ALONE, "") and not word.startswith("--no-")
    for place, letter in enumerate(word[1:], 2):
        if letter in _WITH_VALUE + _VALUE_IF_JOINED:
            return letter in _WITH_VALUE and place == len(word)
    return False
