"""Gives a script's own runs what the store has and W&B lacks, while the script cannot."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from respot.base.run_names import RunName
from respot.files.listing import Entry
from respot.journal.records import Outcome
from respot.settings.tracking import Wandb
from respot.store.curve import wandb_folders
from respot.store.curve.script_rows import past_of, rows_by_attempt
from respot.store.curve.wandb_folders import FILES, StoredFolder
from respot.store.curve.wandb_runs import Opened, read_opened, write_opened
from respot.store.journal import Journal
from respot.trainer.wandb.api import next_line
from respot.trainer.wandb.given import restate
from respot.trainer.wandb.lines import SUMMARIES, Past, summary_of

_LEAST_PAUSE, _PAUSE_FACTOR = 5.0, 20  # Each round reads all of a run's rows.


@dataclass
class _Open:
    run: Any
    next_line: int
    uploads: set[str] = field(default_factory=set)  # that it has had


class ScriptRuns:
    def __init__(self, settings: Wandb) -> None:
        self._settings, self._due = settings, -math.inf
        self._open: dict[str, _Open] = {}  # by id

    def follow(self, journal: Journal, offline: Collection[str]) -> None:
        """The runs with these ids are offline for the rest of the attempt."""
        if offline and (began := time.monotonic()) >= self._due:
            self._fill_all(journal, offline, is_last=False, is_live=False)
            took = time.monotonic() - began
            self._due = began + max(_LEAST_PAUSE, _PAUSE_FACTOR * min(took, 15))

    def finish(self, journal: Journal, only: Collection[str] | None, *, is_live: bool) -> None:
        """`is_live`: the newest attempt may be writing to them."""
        self._fill_all(journal, only, is_last=True, is_live=is_live)

    def forget_if_lost(self) -> None:
        if self._open:
            from respot.tracking.wandb.run import reset_if_lost

            self._open = {id: own for id, own in self._open.items() if not reset_if_lost(own.run)}

    def _fill_all(
        self, journal: Journal, only: Collection[str] | None, *, is_last: bool, is_live: bool
    ) -> None:
        store, state = journal.store, journal.state()
        lineage = journal.lineage(shared=False)[: -1 if is_live else None]
        runs = [
            (RunName.of(base, slot), run)
            for base in dict.fromkeys([*(a.wandb_id for _, a in lineage), state.wandb_id])
            for slot, run in read_opened(store, base).items()
            if slot.startswith("script")
        ]
        # Respot 0.1.0 kept no record of an offline run.
        searched = lineage if runs else [pair for pair in lineage if not pair[1].version]
        stored = list(wandb_folders.stored_folders(store, searched))
        ids = {f.run_id for f in stored if not f.attempt.version} - {run.id for _, run in runs}
        runs += [(RunName(id, "", None, False), Opened(id, is_made=False)) for id in sorted(ids)]
        for name, opened in (run for run in runs if only is None or run[1].id in only):
            folders = [folder for folder in stored if folder.run_id == opened.id]
            unsent = [folder for folder in folders if folder.newer is None]
            if not (unsent or (name.base == state.wandb_id and opened.project)):
                continue
            self._fill(journal, name, opened, folders, is_last=is_last, is_live=is_live)
            if is_last and opened.id in self._open:
                self._close(journal, name, opened, unsent)

    def _fill(
        self,
        journal: Journal,
        name: RunName,
        opened: Opened,
        folders: Sequence[StoredFolder],
        *,
        is_last: bool,
        is_live: bool,
    ) -> None:
        own = self._open.get(opened.id)
        project = opened.project or self._settings.project_in(os.environ)
        line = own.next_line if own else next_line(os.environ, opened.entity, project, opened.id)
        past = self._past(journal, name, opened, line or 0, is_live)
        rows = [row for row in past.lacking if is_last or row.line < past.top or not row.is_open]
        entries, uploads = _new_files(journal, folders, own.uploads if own else ())
        is_cut = opened.given and not (opened.finished or is_live)
        if not (own or uploads or is_cut or (rows and line is not None)):
            return
        from respot.tracking.wandb.replay import Replay  # Most tasks never need the SDK here.
        from respot.tracking.wandb.run import open_run

        replay = Replay(journal.store, entries)
        if not own:
            shown = {"entity": opened.entity, "project": project, **replay.shown(), **opened.shown}
            is_ours = not opened.is_made or any(f.is_offline and f.newer is None for f in folders)
            run = open_run(opened.id, is_ours=is_ours, is_replay=True, **shown)
            own = self._open[opened.id] = _Open(run, line or 0)
        before = own.run.summary._as_dict()
        replay.send(own.run, with_history=opened.first_line is None or (is_last and past.top < 0))
        own.uploads |= uploads
        for row in rows:
            own.run.log({"_timestamp": row.time, **row.values}, step=row.line, commit=True)
            own.next_line = row.line + 1
        replay.send_summary(own.run)
        now = own.run.summary._as_dict()
        for metric, total in past.totals.items():  # The SDK's own cover only what it has seen.
            wanted = [s[metric] for s in (now, before) if isinstance(s.get(metric), dict)]
            if wanted and set(wanted[0]) <= set(SUMMARIES):
                own.run.summary[metric] = summary_of(total, list(wanted[0]))
        restate(own.run, opened.given)

    def _past(
        self, journal: Journal, name: RunName, opened: Opened, line: int, is_live: bool
    ) -> Past:
        """Only for a run whose every row went through respot."""
        state, lineage = journal.state(), journal.lineage()
        if opened.first_line is None:
            return Past()
        saved = state.checkpoint.written if state.checkpoint else 0
        until = math.inf if state.output or self._settings.send == "live" else saved
        until = min(until, lineage[-1][1].started) if is_live else until
        if name.base != state.wandb_id:  # A rollback has ended it.
            last = max(at for at, (_, a) in enumerate(lineage) if a.wandb_id == name.base)
            lineage = lineage[: last + 1]
        rows = rows_by_attempt(journal.store, lineage, name, until)
        is_over = bool(state.output)
        return past_of(rows, next_line=line, first_line=opened.first_line, is_over=is_over)

    def _close(
        self, journal: Journal, name: RunName, opened: Opened, folders: Sequence[StoredFolder]
    ) -> None:
        run, attempt = self._open.pop(opened.id).run, journal.state().attempt
        end, url = attempt.end if attempt and not opened.finished else None, run.url
        if end and end.outcome is Outcome.INTERRUPTED and run.settings.x_update_finish_state:
            run.mark_preempting()
        run.finish(exit_code=end.exit_code if end else 0)
        for folder in folders:
            wandb_folders.mark_sent(journal.store, folder.path)
        if attempt and attempt.end and opened.project and not opened.is_made:
            made = replace(opened, is_made=True, url=url)
            write_opened(journal.store, name.base, name.slot, made)


def _new_files(
    journal: Journal, folders: Sequence[StoredFolder], known: Collection[str]
) -> tuple[list[Entry], set[str]]:
    """The newest copy of each file, and the uploads that they are from."""
    entries: dict[tuple[str, str], Entry] = {}
    uploads = set()
    for folder in folders:
        for upload in (upload for upload in folder.uploads if upload not in known):
            if (listing := wandb_folders.files_in(journal.store, upload)) is not None:
                uploads.add(upload)
                for entry in listing:
                    is_shared = entry.path.startswith(f"{FILES}/")
                    entries["" if is_shared else folder.path, entry.path] = entry
        for path in folder.newer or ():
            entries.pop(("", path), None)
    return list(entries.values()), uploads
