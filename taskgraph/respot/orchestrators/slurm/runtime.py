"""Slurm, from inside a job. A requeued job keeps its id."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from respot.attempt.runtime import CHILD_VARIABLE, Identity, Notices, Runtime
from respot.journal.retries import GIVE_UP_AFTER, MOVE_AFTER, Exit
from respot.settings.exec import ExecSettings

if TYPE_CHECKING:
    from respot.orchestrators.slurm.own_job import OwnJob

_KILLED = 128 + signal.SIGKILL


class SlurmRuntime(Runtime):
    _job: OwnJob | None = None
    _is_lead = True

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
        if os.environ.pop(steps.MOVED_VARIABLE, None) or "SLURM_STEP_ID" in os.environ:
            _prepare_variables(settings)
            return None
        if parts := srun_line.split(settings.command):
            code: int | None = steps.run_in_each_task(*parts, self._job, notices)
        else:
            code = steps.run_in_a_step(notices, say)
        # The next attempt counts it as an interruption, so this cannot go on for ever.
        return Exit.AGAIN if code == _KILLED else code

    def watch(self, notices: Notices) -> None:
        if self._job:
            self._job.watch(notices, is_lead=self._is_lead)

    def finish(self, code: int, notices: Notices) -> int:
        return self._job.finish(code, notices, is_lead=self._is_lead) if self._job else code


def _is_ours_to_mind() -> bool:
    """Not on the login node of an `salloc`, nor under a respot that restarts us itself."""
    return "SLURMD_NODENAME" in os.environ and CHILD_VARIABLE not in os.environ


def _prepare_variables(settings: ExecSettings) -> None:
    if settings.nodes > 1:  # Jobs share machines.
        os.environ.setdefault("MASTER_PORT", str(20000 + int(os.environ["SLURM_JOB_ID"]) % 10000))
    # With these, a pipeline's task would take it that srun has started a process for each GPU.
    for name in ("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_PROCID") if settings.code else ():
        os.environ.pop(name, None)
