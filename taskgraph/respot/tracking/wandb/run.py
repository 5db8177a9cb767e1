"""A run in Weights & Biases."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import wandb

from respot.journal.records import End, Outcome
from respot.store.curve.rows import Row
from respot.store.curve.wandb_runs import Opened, read_opened, write_opened
from respot.store.transfers import fetching
from respot.tracking.api import Run, Target
from respot.trainer.wandb.api import may_be_stopped, run_exists

_ARTIFACT_TYPE = "output"


class WandbRun(Run):
    def __init__(self, target: Target) -> None:
        self._target, self._is_closed = target, False
        settings, name, store = target.settings.wandb, target.name, target.journal.store
        known = read_opened(store, name.base).get(name.slot)
        self._opened = known or Opened(name.first_id)
        project = self._opened.project or settings.project_in(os.environ)
        entity = self._opened.entity or settings.entity or os.environ.get("WANDB_ENTITY")
        exists = run_exists(os.environ, entity, project, self._opened.id)
        if known and known.is_made and not exists:
            self._opened = replace(known, id=name.new_id(), has_output=False)
        write_opened(store, name.base, name.slot, self._opened)
        was_stopped = exists  # until W&B has said, which may clear the flag as the run resumes
        # The script's own run is opened only once the script has ended, and keeps its own name.
        is_ours = name.from_sender or not (known and known.is_made)
        shown: dict[str, Any] = {"name": name.display(target.label), "group": settings.group}
        self._run = open_run(
            self._opened.id,
            entity,
            project,
            is_ours=is_ours,
            on_stop=lambda: target.on_stop(was_stopped),
            **(shown | {"tags": list(settings.tags) or None} if is_ours else dict[str, Any]()),
        )
        was_stopped = exists and may_be_stopped(os.environ, entity, project, self._run.id)
        if self._opened.url != self._run.url:
            self._opened = replace(self._opened, url=self._run.url)
            write_opened(store, name.base, name.slot, self._opened)
        # Some SDKs give 0 after a resume, until the first `log`; a row that it drops does no harm.
        self.next_step = self._run.step
        self._is_step_known = self.next_step > 0

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if row.step >= self.next_step:
                self._run.log({**row.metrics, "_timestamp": row.time}, step=row.step, commit=True)
                self.next_step = row.step + 1 if self._is_step_known else self._run.step
                self._is_step_known = True

    def describe(self, summary: Mapping[str, Any]) -> None:
        self._run.summary.update(dict(summary))

    def mark_preempting(self) -> None:
        self._run.mark_preempting()

    def log_output(self) -> None:
        if self._opened.has_output:
            return
        journal, label, run = self._target.journal, self._target.label, self._target.name
        output = journal.state().output
        assert output
        name = re.sub(r"[^\w.-]+", "-", label, flags=re.ASCII).strip("-")[:128] or journal.key
        artifact = wandb.Artifact(
            name, _ARTIFACT_TYPE, metadata={"label": label, "key": journal.key}
        )
        with tempfile.TemporaryDirectory(dir=".") as folder:
            fetching.deliver(journal.store, output, Path(folder))
            artifact.add_dir(folder, skip_cache=True, policy="immutable")
            self._run.log_artifact(artifact).wait()
        self._opened = replace(self._opened, has_output=True)
        write_opened(journal.store, run.base, run.slot, self._opened)

    def reset_if_lost(self) -> bool:
        return not self._is_closed and reset_if_lost(self._run)

    def close(self, end: End | None) -> None:
        if end and end.outcome is Outcome.INTERRUPTED:
            self.mark_preempting()
        try:
            self._run.finish(exit_code=end.exit_code if end else 0)
        except TimeoutError:
            self._is_closed = True
            raise
        self._is_closed = True


def open_run(
    run_id: str,
    entity: str | None,
    project: str | None,
    *,
    is_ours: bool,
    is_replay: bool = False,
    on_stop: Callable[[], None] = lambda: None,
    **shown: Any,
) -> wandb.Run:
    """A run that is not ours keeps the state that its script gave it.

    One that `is_replay` takes the script's console and system metrics.
    """
    settings = wandb.Settings(
        silent=True,
        console="wrap" if is_replay else "off",
        disable_git=True,
        disable_code=True,
        x_disable_meta=True,
        x_disable_stats=is_replay or wandb.setup().settings.x_disable_stats,
        x_save_requirements=False,
        x_update_finish_state=is_ours,
        init_timeout=20,
        finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT") or 120),
        finish_timeout_raises=True,
        stop_fn=on_stop,
    )
    try:
        return wandb.init(
            id=run_id,
            resume="allow",
            reinit="create_new",
            mode="online",
            project=project,
            entity=entity,
            settings=settings,
            **shown,
        )
    except Exception as error:
        if not isinstance(error, wandb.Error):  # It is not the server's doing.
            _start_afresh()
        raise


def reset_if_lost(run: wandb.Run) -> bool:
    """The SDK's own process ends at SIGTERM and SIGINT, though the sender ignores them."""
    with suppress(Exception):  # Its errors differ by version.
        if run.step >= 0:
            return False
    _start_afresh()
    return True


def _start_afresh() -> None:
    with suppress(Exception, SystemExit):  # It raises if its process is gone, and forgets it.
        wandb.teardown()
