"""Names of files that are no checkpoints."""

from __future__ import annotations

import os
import re

_TEMPORARY = re.compile(r"(^|[-_.])(tmp|temp)(?![a-z])|^tmp|\.(part|partial|incomplete)$|(~|\$\$)$")
_LOG = re.compile(r".*\.(log|out|err|lock|csv|tsv|jsonl)|.*log.*\.txt|.*tfevents.*")


def is_noise(path: str, is_folder: bool) -> bool:
    """What is never part of a checkpoint. Deeper down, a name like a log's may be."""
    is_top_log = "/" not in path and not is_folder and is_log(path)
    return is_top_log or path.startswith(".respot") or path in ("wandb", "mlruns")


def is_log(path: str) -> bool:
    return _LOG.fullmatch(os.path.basename(path)) is not None


def is_temporary(path: str) -> bool:
    """At the top, or a folder anywhere. A file deeper down may be one of a checkpoint's own."""
    top, *middle = path.split("/")
    return any(_TEMPORARY.search(part) for part in (top, *middle[:-1])) or path.endswith("$$")
