"""For `respot sync`: the store's rows that a script's own runs lack."""

from __future__ import annotations

import math
import os
from pathlib import Path

from respot.base.run_names import RunName
from respot.settings.tracking import Wandb
from respot.store.curve.script_rows import past_of, rows_by_attempt
from respot.store.curve.wandb_runs import Opened, read_opened
from respot.store.journal import Journal
from respot.trainer.wandb.api import next_line
from respot.trainer.wandb.lines import SUMMARIES, Past, summary_of


class ScriptCurves:
    """Only for runs whose every row went through respot."""

    def __init__(self, journal: Journal, settings: Wandb, *, is_live: bool) -> None:
        self._journal, state = journal, journal.state()
        base, saved = state.wandb_id, state.checkpoint.written if state.checkpoint else 0
        self._until = math.inf if state.output or settings.send == "live" else saved
        self._lineage = journal.lineage()
        if is_live:  # Its script may be sending its own rows.
            self._until = min(self._until, self._lineage[-1][1].started)
        self._runs = {
            run.id: (RunName.of(base, slot), run)
            for slot, run in read_opened(journal.store, base).items()
            if run.first_line is not None and run.project
        }
        self._sent: dict[str, int] = {}  # by id, in case the server's own count lags

    def put_into(self, folder: Path) -> None:
        """Give an offline log the rows that are due, for its own: some were done again."""
        from respot.tracking.wandb.log_file import replace_history

        for log in folder.glob("run-*.wandb"):
            run_id = log.stem.removeprefix("run-")
            past = self._past(run_id) if run_id in self._runs else None
            if past and past.top >= 0 and replace_history(log, past.lacking):
                self._sent[run_id] = past.top + 1

    def send_the_rest(self) -> None:
        for run_id, (_, opened) in self._runs.items():
            if (past := self._past(run_id)) and past.lacking:
                _send(opened, past)

    def _past(self, run_id: str) -> Past | None:
        name, run = self._runs[run_id]
        line = next_line(os.environ, run.entity, run.project or "", run_id)
        if line is None:
            return None
        return past_of(
            rows_by_attempt(self._journal.store, self._lineage, name, self._until),
            next_line=max(line, self._sent.get(run_id, 0)),
            first_line=run.first_line,
        )


def _send(opened: Opened, past: Past) -> None:
    from respot.tracking.wandb.run import open_run

    run = open_run(opened.id, opened.entity, opened.project, is_ours=not opened.is_made)
    before = run.summary._as_dict()  # type: ignore[no-untyped-call]
    for row in past.lacking:
        run.log({"_timestamp": row.time, **row.values}, step=row.line, commit=True)
    for name, total in past.totals.items():
        if isinstance(wanted := before.get(name), dict) and set(wanted) <= set(SUMMARIES):
            run.summary[name] = summary_of(total, list(wanted))
    run.finish()
