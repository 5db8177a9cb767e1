"""Slurm, from inside a job. A requeued job keeps its id."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from respot.attempt.runtime import CHILD_VARIABLE, Identity, Notices, Runtime, shell_in
from respot.journal.retries import GIVE_UP_AFTER, KILLED, MOVE_AFTER, RUN_AGAIN
from respot.settings.exec import ExecSettings

if TYPE_CHECKING:
    from respot.orchestrators.slurm.own_job import OwnJob

# srun gives 137 for an entrypoint that is killed. So one whose command was says this to its outer.
_COMMAND_KILLED = 119


class SlurmRuntime(Runtime):
    _job: OwnJob | None = None
    is_reconciled = False
    _is_lead = True
    _has_outer = _is_outer = False

    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        if not (job := environment.get("SLURM_JOB_ID")):
            return None
        restarts = environment.get("SLURM_RESTART_COUNT", "0")
        return Identity(f"{job}/{restarts}", job, f"slurm-{job}", "Slurm job", restarts != "0")

    def defaults(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if not _is_ours_to_mind():
            return {}
        from respot.orchestrators.slurm import srun_line, steps

        env, own = os.environ, dict[str, Any](give_up_after=GIVE_UP_AFTER)
        if given["on_demand_partition"] not in (None, env.get("SLURM_JOB_PARTITION")):
            own["move_after"] = MOVE_AFTER
        if "SLURM_STEP_ID" not in env:
            return own | {"node_rank": 0} if srun_line.split(given["command"]) else own
        # With a --key, each task of an srun may have been given one of its own.
        is_one_task = not given["key"] or env.get(steps.MOVED_VARIABLE) == steps.EACH_TASK
        if given["nodes"] > 1 or (is_one_task and given["node_rank"] is None):
            own["node_rank"] = int(env.get("SLURM_PROCID", 0))
            own["nodes"] = int(env.get("SLURM_STEP_NUM_TASKS", 1))
        return own

    def hand_over(
        self, settings: ExecSettings, notices: Notices, say: Callable[[str], None]
    ) -> int | None:
        if not _is_ours_to_mind():
            return None
        from respot.orchestrators.slurm import srun_line, steps
        from respot.orchestrators.slurm.own_job import OwnJob

        self._job, self._is_lead = OwnJob(settings.on_demand_partition, say), not settings.node
        self._has_outer = bool(os.environ.pop(steps.MOVED_VARIABLE, None))
        if self._has_outer or "SLURM_STEP_ID" in os.environ:
            _prepare_variables(settings)
            return None
        if parts := srun_line.split(settings.command):
            code: int | None = steps.run_in_each_task(*parts, self._job, notices)
        else:
            code = steps.run_in_a_step(notices, say)
        self._is_outer = code is not None
        return code

    def watch(self, notices: Notices) -> None:
        if self._job:
            self._job.watch(notices, is_lead=self._is_lead)

    def way_in(self, folder: Path) -> str:
        job = f"--jobid={os.environ['SLURM_JOB_ID']}"
        return shlex.join(
            ["srun", job, "--overlap", "--ntasks=1", "--pty", "sh", "-c", shell_in(folder)]
        )

    def finish(self, code: int, notices: Notices) -> int:
        if self._job and (code in RUN_AGAIN or (code == KILLED and self._is_outer)):
            return self._job.finish(code, notices, is_lead=self._is_lead)
        if self._has_outer and code == KILLED:
            return _COMMAND_KILLED
        return KILLED if self._is_outer and code == _COMMAND_KILLED else code


def _is_ours_to_mind() -> bool:
    """Not on the login node of an `salloc`, nor under a respot that restarts us itself."""
    return "SLURMD_NODENAME" in os.environ and CHILD_VARIABLE not in os.environ


def _prepare_variables(settings: ExecSettings) -> None:
    if settings.nodes > 1:  # Jobs share machines.
        os.environ.setdefault("MASTER_PORT", str(20000 + int(os.environ["SLURM_JOB_ID"]) % 10000))
    # With these, a pipeline's task would take it that srun has started a process for each GPU.
    for name in ("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_PROCID") if settings.code else ():
        os.environ.pop(name, None)
