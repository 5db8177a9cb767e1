"""The command's environment."""

from __future__ import annotations

import os
from pathlib import Path

import respot
from respot import channel
from respot.attempt.claim import Claim
from respot.attempt.options import Options
from respot.attempt.workspace import Workspace
from respot.errors import RespotError
from respot.tracking import wandb

LENT = "python"


def secret_values(options: Options) -> list[str]:
    return [os.environ.get(name, "") for name in (*options.secrets, "WANDB_API_KEY")]


def require_secrets(options: Options) -> None:
    for name in options.secrets:
        if name not in os.environ:
            raise RespotError(f"the secret {name} is not set in this task's environment")


def environment_for(
    options: Options, claim: Claim, workspace: Workspace, scratch: Path, resume_from: Path | None
) -> dict[str, str]:
    run_id = claim.state.wandb_id
    inherited = {"PYTHONUNBUFFERED": "1", **os.environ}  # Buffered output dies with a trainer.
    environment = wandb.with_run(inherited, options.wandb, run_id, claim.state.label)
    environment |= options.env
    environment |= {
        "WANDB_RUN_ID": run_id,
        "RESPOT_KEY": claim.key,
        "RESPOT_ATTEMPT": str(claim.number),
        "RESPOT_CHECKPOINT_DIR": str(workspace.checkpoints),
        "RESPOT_OUTPUT_DIR": str(workspace.output),
        channel.FOLDER_VARIABLE: str(scratch),
        channel.EVERY_VARIABLE: str(options.every),
        "PYTHONPATH": os.pathsep.join(
            filter(None, [_lend(scratch), environment.get("PYTHONPATH")])
        ),
    }
    if options.code:
        environment["PWD"] = str(workspace.cwd)
    environment.pop("RESPOT_RESUME_FROM", None)
    if resume_from:
        environment["RESPOT_RESUME_FROM"] = str(resume_from)
    return environment


def _lend(scratch: Path) -> str:
    """A folder with only this very respot in it, so `import respot` works in any Python."""
    folder = scratch / LENT
    folder.mkdir()
    (folder / "respot").symlink_to(Path(respot.__file__).parent)
    return str(folder)
