"""Slurm's own programs, and what they say of jobs."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from respot.attempt.runtime import CHILD_VARIABLE
from respot.orchestrators.programs import ProgramError, call

# The name comes last, as it may have a | in it.
_FIELDS = "JobID State Reason EndTime PreemptTime RestartCnt Requeue BatchFlag Name"
_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_AWAY = re.compile(r"Unable to contact|timed out|Zero Bytes|temporarily|connection error", re.I)
_AT_THE_LIMIT = re.compile(r"MaxSubmit\w+|GrpSubmit\w+")


class QueueFullError(ProgramError):
    """The site takes no more jobs of this user for now."""


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    reason: str
    end: float | None  # Its time limit, the end of a preemption's grace, or when it was ended.
    preempted: float | None  # when its grace began, and afterwards when that ended
    restarts: int
    may_requeue: bool
    is_batch: bool
    name: str

    @property
    def is_active(self) -> bool:
        return self.state not in _ENDED.split()

    @property
    def is_running(self) -> bool:
        return self.state == "RUNNING"

    @property
    def is_completing(self) -> bool:
        """Its processes have had SIGTERM. Until they have gone, Slurm hides what it will be."""
        return self.state == "COMPLETING"

    @property
    def was_taken_away(self) -> bool:
        """Of one that is completing: whether it was anything but a cancel, or its script's end."""
        is_preempted = self.preempted and self.end and self.end - self.preempted <= 1
        # The last two are a batch shell that has died of `--signal=B:…`.
        return bool(is_preempted) or self.reason in (
            "TimeLimit",
            "JobLaunchFailure",
            "RaisedSignal",
        )


def slurm(*words: str, text: str = "", cwd: Path | None = None, seconds: float = 120) -> str:
    try:
        return call(words, _environment(), text=text, cwd=cwd, seconds=seconds)
    except FileNotFoundError:
        raise ProgramError(
            f"there is no {words[0]} on this machine's PATH. Run this on a login node"
        ) from None
    except subprocess.CalledProcessError as error:
        said = re.sub(r"(?m)^\w+: (error: )?", "", error.stderr.strip()).replace("\n", "; ")
        if limit := _AT_THE_LIMIT.search(said):
            raise QueueFullError(limit[0]) from None
        raise ProgramError(f"{words[0]}: {said}", may_pass=bool(_AWAY.search(said))) from None


def jobs(which: str = "--me", seconds: float = 120) -> list[Job]:
    """Oldest first. Slurm forgets a job some minutes after its end."""
    columns = ",".join(f"{name}:|" for name in _FIELDS.split())
    flags = ("--noheader", "--all", "--states=all", "--sort=i", f"--Format={columns}")
    rows = (
        line.split("|", 8) for line in slurm("squeue", which, *flags, seconds=seconds).split("\n")
    )
    return [_job(*row) for row in rows if len(row) == 9]


@functools.cache
def configuration() -> dict[str, str]:
    """The first word of each of the cluster's settings."""
    return dict(re.findall(r"(?m)^(\w+) *= (\S+)", slurm("scontrol", "show", "config", seconds=10)))


def partitions() -> list[str]:
    return list(dict.fromkeys(slurm("sinfo", "--noheader", "--all", "--format=%R").split()))


def _job(*row: str) -> Job:
    id, state, reason, end, preempted, restarts, requeue, batch, name = row
    times = (float(time) if time.isdecimal() else None for time in (end, preempted))
    flags = requeue == "1", batch != "0"
    return Job(id, state, reason, next(times), next(times), int(restarts), *flags, name[:-1])


def _environment() -> Mapping[str, str]:
    """A user's defaults for listings would hide jobs, and a job's own would pass to a new one."""
    dropped = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_", "SLURMD_", CHILD_VARIABLE)
    kept = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
    own = {k: v for k, v in os.environ.items() if k in kept or not k.startswith(dropped)}
    return own | {"SLURM_TIME_FORMAT": "%s"}
