"""The command's environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import respot
from respot.attempt.checkpoints.saving.timing import current_every
from respot.attempt.context import Context
from respot.attempt.runtime import CHILD_VARIABLE
from respot.attempt.workspace import Workspace
from respot.base import secrets
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.run_names import RunName
from respot.files.checksums import digest
from respot.settings.exec import ExecSettings
from respot.store.curve.wandb_runs import Opened
from respot.tracking.wandb.environment import with_run
from respot.trainer import channel, respot_exits
from respot.trainer.frameworks import table
from respot.trainer.wandb.api import api_key

_AT_START = ("sitecustomize.py", "respot_exits.py")
_OTHER_HOOKS = (
    " multiprocessing.process:respot.trainer.signals:shield_workers"
    " torch.optim.optimizer:respot.trainer.frameworks.optimizers:hook"
)
_LIGHTNINGS = ("lightning.fabric", "lightning.pytorch", "lightning_fabric", "pytorch_lightning")
_LOGGERS = {  # the modules that each hook is for
    "mlflow:hook": ["mlflow.tracking._tracking_service.client"],
    "folders:hook_tensorboard": ["torch.utils.tensorboard.writer", "tensorboardX.writer"],
    "folders:hook_huggingface": [
        "transformers.training_args",
        "transformers.integrations.integration_utils",
    ],
    "folders:hook_cli": ["lightning.pytorch.cli", "pytorch_lightning.cli"],
    "folders:hook_lightning": [
        f"{package}.loggers.{name}"
        for package in _LIGHTNINGS
        for name in ("tensorboard", "csv_logs")
    ],
}


def note_secrets(settings: ExecSettings) -> None:
    """From now on these are masked in all that goes to the store."""
    for environment in (os.environ, settings.env):
        secrets.declare(environment.get(name, "") for name in (*settings.secrets, *settings.notify))
        secrets.discover_in(environment)
    secrets.discover([api_key(settings.environment)])


def require_secrets(settings: ExecSettings) -> None:
    for name in (*settings.secrets, *settings.notify):
        if name not in os.environ:
            raise RespotError(f"the secret {name} is not set in this task's environment")
    if settings.notify:
        from respot.notifying.teller import NO_APPRISE, has_apprise

        if not has_apprise():
            raise RespotError(NO_APPRISE)


def environment_for(
    context: Context,
    workspace: Workspace,
    resume_from: str | None,
    opened: Mapping[str, Opened],
) -> dict[str, str]:
    settings, claim, scratch = context.settings, context.claim, context.scratch
    wandb = settings.tracking.wandb
    own = claim.number if wandb.attempts == "separate" else None
    name = RunName(claim.state.wandb_id, "", own, from_sender=False)
    # Buffered output dies with a trainer.
    inherited = {"PYTHONUNBUFFERED": "1", **settings.environment}
    environment = with_run(inherited, wandb, name, claim.state.label, opened, settings.secrets)
    environment |= {
        k: v for k, v in settings.env.items() if k not in ("WANDB_RUN_ID", "WANDB_MODE")
    }
    environment |= {
        channel.RANKS_VARIABLE: wandb.ranks,
        CHILD_VARIABLE: "1",
        channel.KEY_VARIABLE: claim.key,
        channel.EDITION_VARIABLE: digest([claim.key, claim.state.command, settings.code])[:12],
        channel.ATTEMPT_VARIABLE: str(claim.number),
        channel.CHECKPOINTS_VARIABLE: settings.checkpoint_address or str(workspace.checkpoints),
        channel.OUTPUT_VARIABLE: str(workspace.output),
        **table.variables(settings.hook),
        channel.RESUME_ARGS_VARIABLE: "1" if settings.resume_args else "",
        channel.FOLDER_VARIABLE: str(scratch),
        respot_exits.REAPER_VARIABLE: str(context.reaper[0].pid),
        channel.EVERY_VARIABLE: str(current_every(context)),
        "PYTHONPATH": os.pathsep.join(
            filter(None, [_lend(scratch, settings.hook), environment.get("PYTHONPATH")])
        ),
    }
    if settings.hook:
        environment[channel.HOOK_VARIABLE] += _OTHER_HOOKS + "".join(
            f" {module}:respot.trainer.loggers.{hook}"
            for hook, modules in _LOGGERS.items()
            for module in modules
        )
    for variable in (channel.PROJECT_VARIABLE, respot_exits.VARIABLE):
        environment.pop(variable, None)
    if settings.code:
        environment["PWD"] = environment[channel.PROJECT_VARIABLE] = str(workspace.cwd)
    environment.pop(channel.RESUME_VARIABLE, None)
    if resume_from:
        environment[channel.RESUME_VARIABLE] = resume_from
    return environment


def node_variables(settings: ExecSettings, host: str, given: Mapping[str, str]) -> dict[str, str]:
    """How the nodes find one another. torchrun takes each of its flags from PET_NAME."""
    if settings.nodes == 1:
        return {}
    address, port = given.get("MASTER_ADDR", host), given.get("MASTER_PORT", "29500")
    plain = {
        "NNODES": settings.nodes,
        "NODE_RANK": settings.node,
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
    }
    named = {
        f"{prefix}{name}": str(value) for name, value in plain.items() for prefix in ("", "PET_")
    }
    return named | {"JAX_COORDINATOR_ADDRESS": f"{address}:{port}"}


def lend_again(context: Context) -> None:
    """After the temporary folder has been cleaned, the command's next Python needs it too."""
    lent = (context.scratch / "python" / name for name in ("respot", *_AT_START))
    if not all(map(os.path.lexists, lent)):
        with best_effort("lending respot again", OSError):
            _lend(context.scratch, context.settings.hook)


def _lend(scratch: Path, hook: bool) -> str:
    """A folder with this very respot, for any Python to import, and its start-up hook."""
    folder = scratch / "python"
    folder.mkdir(exist_ok=True)
    if hook:  # Lightning finds callbacks through entry points.
        (about := folder / "respot_hook-0.dist-info").mkdir(exist_ok=True)
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: respot-hook\nVersion: 0\n")
        (about / "entry_points.txt").write_text(table.entry_points())
    package = Path(respot.__file__).parent
    for target in (package, *(package / "trainer" / name for name in _AT_START)):
        with suppress(FileExistsError):
            (folder / target.name).symlink_to(target)
    return str(folder)
