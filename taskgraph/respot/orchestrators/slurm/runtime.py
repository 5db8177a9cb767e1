"""Slurm, from inside a job. A requeued job keeps its id."""

from collections.abc import Mapping

from respot.attempt.runtime import Identity, Runtime


class SlurmRuntime(Runtime):
    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        if not (job := environment.get("SLURM_JOB_ID")):
            return None
        restarts = environment.get("SLURM_RESTART_COUNT", "0")
        return Identity(f"{job}/{restarts}", job, f"slurm-{job}", "Slurm job", restarts != "0")
