"""The parts that are chosen by name. Each is imported on first use."""

from __future__ import annotations

import pkgutil
from typing import Any

from respot.base.errors import RespotError, suggest
from respot.base.version import VERSION


class Registry:
    def __init__(self, kind: str, **paths: str) -> None:
        self.names = tuple(paths)
        self._kind, self._paths = kind, paths

    def load(self, name: str) -> Any:
        if name not in self._paths:
            hint = suggest(name, self.names)
            raise RespotError(f'respot {VERSION} knows no {self._kind} "{name}".{hint}')
        return pkgutil.resolve_name(f"respot.{self._paths[name]}")


ORCHESTRATORS = Registry(
    "orchestrator",
    kubernetes="orchestrators.kubernetes.orchestrator:KubernetesOrchestrator",
    taskcluster="orchestrators.taskcluster.orchestrator:TaskclusterOrchestrator",
    slurm="orchestrators.slurm.orchestrator:SlurmOrchestrator",
    skypilot="orchestrators.skypilot.orchestrator:SkypilotOrchestrator",
)
RUNTIMES = Registry(  # in the order in which they are asked
    "runtime",
    taskcluster="orchestrators.taskcluster.runtime:TaskclusterRuntime",
    kubernetes="orchestrators.kubernetes.runtime:KubernetesRuntime",
    skypilot="orchestrators.skypilot.runtime:SkypilotRuntime",  # It may run on a Slurm.
    slurm="orchestrators.slurm.runtime:SlurmRuntime",
)
CI_FILES = Registry(
    "CI",
    github="orchestrators.workflows:github",
    gitlab="orchestrators.workflows:gitlab",
    taskcluster="orchestrators.taskcluster.ci:decision_file",
)
STORES = Registry(  # by the scheme of an address
    "kind of store",
    file="store.backends.folder:Folder",
    **dict.fromkeys(("s3", "gs", "az"), "store.backends.store_bucket:StoreBucket"),
    taskcluster="orchestrators.taskcluster.store.artifacts:Artifacts",
)
TRACKERS = Registry(
    "tracker",
    wandb="tracking.wandb.run:WandbRun",
    tensorboard="tracking.tensorboard:TensorBoardRun",
    mlflow="tracking.mlflow:MlflowRun",
)
