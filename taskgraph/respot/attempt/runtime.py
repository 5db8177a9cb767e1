"""What the orchestrator calls this task and this attempt."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from respot.base.errors import RespotError


class Identity(NamedTuple):
    key: str
    orchestrator_id: str
    job: str
    note: str = ""


def identify(key: str | None, environment: Mapping[str, str], *, is_gang: bool) -> Identity:
    """Without a key, use the identifier that the orchestrator keeps across its retries."""
    get, host = environment.get, os.uname().nodename
    stable = what = None
    if (job := get("TASK_ID")) and (run := get("RUN_ID")):
        stable, what, this = f"taskcluster-{job}", "Taskcluster task", f"{job}/{run}"
    elif job := get("RESPOT_JOB_UID"):
        index = None if is_gang else get("JOB_COMPLETION_INDEX")
        stable, what, this = f"job-{job}" + (f"-{index}" if index else ""), "Job", host
    elif job := get("SLURM_JOB_ID"):
        stable, what = f"slurm-{job}", "Slurm job"
        this = f"{job}/{get('SLURM_RESTART_COUNT', '0')}"
    else:
        this = f"{host}:{os.getpid()}"
    if key:
        return Identity(key, this, job or "")
    if stable is None:
        raise RespotError(
            "there is no key to tell this task's attempts from another's. Give --key NAME."
        )
    key = re.sub(r"[^\w.-]", "-", stable, flags=re.ASCII)
    note = f"no --key, so the key is {key}; a new {what} would start afresh"
    return Identity(key, this, job or "", note)
