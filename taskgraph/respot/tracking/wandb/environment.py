"""The environment that makes a script's plain `wandb.init()` land in its task's one run."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from respot.base.run_names import RunName
from respot.settings.tracking import Wandb
from respot.store.curve.wandb_runs import Opened
from respot.trainer import channel, ranks

# The first two make `init` raise beside WANDB_RESUME. The last would hand the run to the service
# process of whatever started respot.
_CONFLICTING = ("WANDB_RESUME_FROM", "WANDB_FORK_FROM", "WANDB_SERVICE")
# Left alone, the SDK's `finish` retries for about a week.
_PATIENCE = {"WANDB_FINISH_TIMEOUT": "120"}


def without_conflicts(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in _CONFLICTING}


def with_run(
    environment: Mapping[str, str],
    settings: Wandb,
    name: RunName,
    label: str,
    opened: Mapping[str, Opened],
    secrets: Sequence[str],
) -> dict[str, str]:
    ids = {slot: run.id for slot, run in opened.items()}
    # With no word on the mode and no key here, the script may yet find one.
    is_open = settings.mode == "auto" and not environment.get("WANDB_MODE")
    is_open = is_open and settings.mode_in(environment) == "offline"
    mode = None if is_open else settings.mode_in(environment)
    plan = {
        "base": name.base,
        "attempt": name.attempt,
        "ranks": settings.ranks,
        "opened": ids,
        "send": settings.send,
        "mode": mode or "auto",
        "secrets": secrets,
    }
    # Ranks that the command starts are told apart when they call `init`.
    is_follower = settings.ranks == "first" and not ranks.is_lead(environment, "first")
    ours = {
        "WANDB_RUN_ID": ids.get(name.slot, name.first_id),
        "WANDB_RESUME": "allow",
        "WANDB_NAME": name.display(label),
        "WANDB_RUN_GROUP": settings.group,
        "WANDB_PROJECT": settings.project_in(environment),
        "WANDB_ENTITY": settings.entity,
        "WANDB_TAGS": ",".join(settings.tags),
        "WANDB_MODE": "disabled" if is_follower else mode,
        channel.WANDB_VARIABLE: json.dumps(plan),
    }
    return _PATIENCE | without_conflicts(environment) | {k: v for k, v in ours.items() if v}
