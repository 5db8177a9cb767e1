"""Kubernetes, from inside a Pod. It sets secrets and sends SIGTERM by itself."""

import os
from collections.abc import Mapping

from respot.attempt.runtime import Identity, Runtime


class KubernetesRuntime(Runtime):
    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        if not (job := environment.get("RESPOT_JOB_UID")):
            return None
        index = None if nodes > 1 else environment.get("JOB_COMPLETION_INDEX")
        name = f"job-{job}-{index}" if index else f"job-{job}"
        return Identity(os.uname().nodename, job, name, "Job")
