"""Kubernetes, from inside a Pod. It sets secrets and sends SIGTERM by itself."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from respot.attempt.runtime import Identity, Runtime, shell_in


class KubernetesRuntime(Runtime):
    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        if not (job := environment.get("RESPOT_JOB_UID")):
            return None
        index = None if nodes > 1 else environment.get("JOB_COMPLETION_INDEX")
        name = f"job-{job}-{index}" if index else f"job-{job}"
        return Identity(os.uname().nodename, job, name, "Job")

    def way_in(self, folder: Path) -> str:
        namespace = os.environ.get("RESPOT_NAMESPACE")
        place = ["-n", namespace] if namespace else []
        pod = os.environ.get("RESPOT_POD", os.uname().nodename)
        return shlex.join(
            ["kubectl", "exec", "-it", *place, pod, "--", "sh", "-c", shell_in(folder)]
        )
