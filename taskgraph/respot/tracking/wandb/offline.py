"""Sending the offline folders of a script's own W&B runs, with W&B's own `sync`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from respot.base.errors import RespotError
from respot.settings.tracking import Wandb
from respot.store.curve import wandb_runs
from respot.store.heartbeat import is_live
from respot.store.journal import Journal
from respot.store.transfers import fetching
from respot.tracking.wandb.script_curves import ScriptCurves
from respot.trainer.wandb.api import run_exists

_USAGE_ERROR = 2


def sync_offline_folders(journal: Journal, settings: Wandb) -> None:
    """Each folder goes once, in order, and then the rows that no folder had."""
    store, is_running = journal.store, is_live(journal.store, journal.state())
    curves = ScriptCurves(journal, settings, is_live=is_running)
    lineage = journal.lineage(shared=False)
    for key, attempt in lineage[: -1 if is_running else None]:  # Its own still grow.
        for copy in wandb_runs.unsynced_folders(store, key, attempt.number):
            run_exists(os.environ, None, "respot", attempt.wandb_id)  # Is it up?
            with tempfile.TemporaryDirectory(dir=".") as scratch:
                folder = Path(scratch, copy.path.split("/")[-2])
                fetching.deliver(store, copy, folder)
                curves.put_into(folder)
                # Only the newer `sync` appends to a run, and older SDKs keep it under `beta`.
                done = _wandb("beta", "sync", str(folder))
                if done.returncode == _USAGE_ERROR:
                    done = _wandb("sync", str(folder))
                # It exits 0 after an error too. A kill can leave a log with nothing to send.
                is_empty = all(log.stat().st_size < 100 for log in folder.glob("*.wandb"))
                if not is_empty and not any(folder.glob("*.synced")):
                    last = (done.stderr or done.stdout).strip().rpartition("\n")[2]
                    raise RespotError(f"`wandb sync` did not send {folder.name}: {last}")
            wandb_runs.mark_synced(store, copy)
    if not is_running:
        curves.send_the_rest()


def _wandb(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "wandb", *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
