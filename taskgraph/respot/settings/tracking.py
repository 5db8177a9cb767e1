"""Which trackers get a copy of the curve, and how."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from respot.trainer import wandb_api


@dataclass(frozen=True)
class Wandb:
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    tags: Sequence[str] = ()
    mode: str = "auto"
    send: str = "live"
    attempts: str = "merge"
    ranks: str = "first"
    artifact: bool = False

    def project_in(self, environment: Mapping[str, str]) -> str:
        # Left alone, the SDK names the project after the git checkout, and a run is one project's.
        fallback = re.sub(r"[/\\#?%:]", "-", self.group or "respot")[:128]
        return self.project or environment.get("WANDB_PROJECT") or fallback

    def mode_in(self, environment: Mapping[str, str]) -> str:
        """Online, offline or disabled."""
        if self.mode != "auto":
            return self.mode
        if asked := environment.get("WANDB_MODE"):
            return {"dryrun": "offline", "run": "online"}.get(asked, asked)
        return "online" if wandb_api.has_credentials(environment) else "offline"


@dataclass(frozen=True)
class TrackingSettings:
    wandb: Wandb = field(default_factory=Wandb)
    tensorboard_dir: str | None = None
    mlflow_uri: str | None = None
    mlflow_experiment: str | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> TrackingSettings:
        return cls(**{**data, "wandb": Wandb(**data["wandb"])})

    def trackers(self, *, wandb: bool) -> list[str]:
        wanted = {"wandb": wandb, "tensorboard": self.tensorboard_dir, "mlflow": self.mlflow_uri}
        return [name for name, is_wanted in wanted.items() if is_wanted]


# A password would end up in definitions and in the store.
MLFLOW_URI = r"https?://[^@/\s]+(/\S*)?"
