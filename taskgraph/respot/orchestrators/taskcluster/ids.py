"""Task ids, scopes and dates as Taskcluster's queue wants them."""

from __future__ import annotations

import base64
import os
import re
from datetime import datetime, timezone

from respot.base.addresses import ARTIFACTS, is_artifacts
from respot.files.checksums import digest

# In a task of a key's chain: its place there, from 0.
GENERATION_VARIABLE = "RESPOT_GENERATION"


def task_id(*parts: object) -> str:
    """A repeatable version 4 UUID. A clear top bit keeps "-" off the front."""
    raw = bytearray.fromhex(digest(parts))
    raw[0], raw[6], raw[8] = raw[0] & 0x7F, raw[6] & 0x0F | 0x40, raw[8] & 0x3F | 0x80
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def is_task_id(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]{8}[Q-T][\w-][CGKOSWaeimquy26-][\w-]{10}[AQgw]", text, re.A))


def chain_id(store: str, key: str, generation: int) -> str:
    """Artifacts are found by these, so they are part of the store's format."""
    return task_id(store, key, generation)


def read_scope(prefix: str) -> str:
    """A task is given it, and its artifacts are trusted only if it has it."""
    return f"queue:get-artifact:{prefix}/*"


def timestamp(moment: float) -> str:
    text = datetime.fromtimestamp(moment, timezone.utc).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def last_moments(grace: float) -> float:
    """Seconds before a deadline at which an attempt gets its notice. None starts later."""
    return 1.5 * grace


def artifact_prefix(address: str) -> str:
    return address.partition("://")[2]


def image_prefix(store: str) -> str:
    return f"{artifact_prefix(store if is_artifacts(store) else ARTIFACTS)}/images"


def index_namespace(address: str) -> str:
    """Where the index points to what submitters have stored."""
    return artifact_prefix(address).replace("/", ".")


def own_run() -> tuple[str, int] | None:
    """The run that this process is part of, if it has the proxy."""
    task, run = os.environ.get("TASK_ID"), os.environ.get("RUN_ID", "")
    if task and run.isdecimal() and "TASKCLUSTER_PROXY_URL" in os.environ:
        return task, int(run)
    return None
