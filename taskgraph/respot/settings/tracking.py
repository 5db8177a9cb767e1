"""Which trackers get a copy of the curve, and how. Each has a block, named as in the registry."""
# ruff: noqa: RUF009

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from respot.settings.fields import setting
from respot.settings.values import Line, Listed, Truth, matching, server
from respot.trainer.wandb.api import has_credentials

TRACKING = "tracking"
_tracking = functools.partial(setting, group=TRACKING)

_Project = Annotated[Line, matching(r"[^/\\#?%:]{1,128}", "free of / \\ # ? % :")]
_Tag = Annotated[Line, matching(r"[^,]{1,64}", "1 to 64 characters, no comma")]


@dataclass(frozen=True, eq=False, repr=False)
class Wandb:
    mode: Literal["auto", "online", "offline", "disabled"] = _tracking(
        "auto",
        help="how to reach W&B; auto is online if there is an API key, and offline if not "
        "(%(default)s)",
    )
    send: Literal["live", "committed"] = _tracking(
        "live",
        help="send each step at once (live), or only once a checkpoint has it (committed) "
        "(%(default)s)",
    )
    attempts: Literal["merge", "separate"] = _tracking(
        "merge", help="make one run for all attempts, or a separate run for each (%(default)s)"
    )
    ranks: Literal["first", "last", "each"] = _tracking(
        "first", help="which ranks and roles get a W&B run (%(default)s)"
    )
    artifact: Truth = _tracking(False, help="log the finished task's output as a W&B artifact")
    project: _Project | None = _tracking(
        None, parse=str, help="the W&B project; it sets WANDB_PROJECT"
    )
    entity: Line | None = _tracking(None, help="the W&B team or user; it sets WANDB_ENTITY")
    group: Line | None = _tracking(
        None, in_file=False, help="the W&B group; it sets WANDB_RUN_GROUP"
    )
    tags: Listed[_Tag] = _tracking(
        (), flag="--wandb-tag", metavar="TAG", parse=str, help="a tag to add to WANDB_TAGS"
    )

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
        return "online" if has_credentials(environment) else "offline"


@dataclass(frozen=True, eq=False, repr=False)
class TensorBoard:
    dir: Line = _tracking(
        metavar="DIR", parse=os.path.abspath, help="also write the curve here, for TensorBoard"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Mlflow:
    uri: Annotated[Line, server] = _tracking(
        metavar="URL", help="also send the curve to this MLflow server"
    )
    experiment: Line | None = _tracking(None, help="the MLflow experiment (the W&B group)")

    variables: ClassVar[Mapping[str, str]] = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    }


@dataclass(frozen=True, eq=False, repr=False)
class TrackingSettings:
    """A block's `dir` is a folder that it fills, and its `variables` are the sender's defaults."""

    wandb: Wandb = setting(Wandb)
    tensorboard: TensorBoard | None = None
    mlflow: Mlflow | None = None

    def trackers(self, *, wandb: bool) -> list[str]:
        return [name for name, block in vars(self).items() if block and (wandb or name != "wandb")]

    @property
    def folders(self) -> dict[str, str]:
        return {name: block.dir for name, block in vars(self).items() if hasattr(block, "dir")}

    @property
    def variables(self) -> dict[str, str]:
        own = (getattr(block, "variables", {}) for block in vars(self).values())
        return {name: value for variables in own for name, value in variables.items()}

    def placed(self, root: Path | None) -> "TrackingSettings":
        """Relative folders lie in the project's. A task that runs away from it has none."""
        moved: dict[str, Any] = {
            name: root and replace(getattr(self, name), dir=str(root / folder))
            for name, folder in self.folders.items()
            if not os.path.isabs(folder)
        }
        return replace(self, **moved)
