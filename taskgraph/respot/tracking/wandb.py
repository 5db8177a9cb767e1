"""The environment that makes a script's plain `wandb.init()` land in its task's one run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# The first two make `init` raise beside WANDB_RESUME. The last would hand the run to the service
# process of whatever started respot.
_CONFLICTING = ("WANDB_RESUME_FROM", "WANDB_FORK_FROM", "WANDB_SERVICE")


@dataclass(frozen=True)
class Settings:
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    tags: Sequence[str] = ()


def with_run(
    environment: Mapping[str, str], settings: Settings, run_id: str, label: str
) -> dict[str, str]:
    # Left alone, the SDK names the project after the git checkout, and a run is one project's.
    project = settings.project or environment.get("WANDB_PROJECT")
    ours = {
        "WANDB_RUN_ID": run_id,
        "WANDB_RESUME": "allow",
        "WANDB_NAME": label,
        "WANDB_RUN_GROUP": settings.group,
        "WANDB_PROJECT": project or re.sub(r"[/\\#?%:]", "-", settings.group or "respot")[:128],
        "WANDB_ENTITY": settings.entity,
        "WANDB_TAGS": ",".join(settings.tags),
    }
    kept = {name: value for name, value in environment.items() if name not in _CONFLICTING}
    return kept | {name: value for name, value in ours.items() if value}
