"""Tells a script's own W&B runs what the store knows of them, and keeps their ids there."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

from respot.attempt.context import Context, Fields, Handlers
from respot.attempt.recording.run_choice import choose_run
from respot.attempt.recording.run_folders import RunFolder
from respot.attempt.recording.stop_button import obey_stop
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.base.run_names import RunName
from respot.base.secrets import masked
from respot.store.curve import wandb_runs
from respot.store.curve.wandb_runs import Opened
from respot.store.journal import Journal
from respot.trainer.channel import Message
from respot.trainer.questions import SAVED, answer

_SOONEST, _EVERY = 2.0, 60.0


class ScriptRuns:
    def __init__(self, context: Context) -> None:
        self._context, self._claim = context, context.claim
        self._folders: list[tuple[str, RunFolder]] = []  # each with its run's id
        self._known: dict[str, Opened] | None = None  # by slot, once the script has asked
        self._unstored: set[str] = set()
        self._taken: dict[str, int | None] = {}  # by slot, its process until it has finished
        self._new: set[str] = set()  # slots with no rows from earlier attempts
        self._folders_due, self._is_closed = 0.0, False
        self._wake, self._holds = threading.Event(), threading.Event()
        self._lock, self._storing = threading.Lock(), threading.Lock()
        self.handlers: Handlers = {
            Message.WANDB_OPENING: lambda m: self._answer(m, self._choose),
            Message.WANDB_PAST: lambda m: self._answer(m, self._read_past),
            Message.WANDB_OPENED: self._note,
            Message.WANDB_STOPPED: lambda m: obey_stop(context, was_set=m["was_set"]),
            Message.WANDB_FOLDER: self._note_folder,
            Message.WANDB_GIVEN: self._note_given,
        }
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def has_any(self) -> bool:
        return bool(self._known)

    @property
    def offline(self) -> list[str]:
        """The ids of those that are."""
        return [id for id, folder in self._folders if folder.is_offline]

    @property
    def has_unfinished(self) -> bool:
        return any(not run.finished for run in (self._known or {}).values() if run.project)

    def flush(self, *, is_last: bool = False) -> None:
        """Best effort: no task fails for the sake of its tracking."""
        store, base = self._claim.store, self._claim.state.wandb_id
        with self._storing, best_effort("storing the script's W&B runs", RespotError, OSError):
            for slot in list(self._unstored):
                assert self._known
                wandb_runs.write_opened(store, base, slot, run := self._known[slot])
                with self._lock:
                    if self._known[slot] is run:
                        self._unstored.remove(slot)
            if not self._is_closed and (is_last or time.monotonic() >= self._folders_due):
                self._store_folders(is_last)

    def _store_folders(self, is_last: bool) -> None:
        began, self._is_closed = time.monotonic(), is_last
        finished = {run.id for run in list((self._known or {}).values()) if run.finished}
        for id, folder in list(self._folders):
            with best_effort("storing a W&B folder", RespotError, OSError):
                if folder.is_offline or id not in finished:
                    folder.store(is_last=is_last)
                elif is_last:
                    folder.note_sent()
        # These files must not take the link from checkpoints.
        self._folders_due = began + 20 * (time.monotonic() - began)

    def _answer(self, question: Fields, find: Callable[[Fields], object]) -> None:
        def reply() -> None:
            found = None
            with best_effort("answering a script's W&B run", RespotError, OSError, ValueError):
                found = find(question)
            with best_effort("writing the answer", OSError):
                answer(self._context.scratch, question["reply"], found)

        threading.Thread(target=reply, daemon=True).start()

    def _choose(self, question: Fields) -> dict[str, object]:
        claim, wandb = self._claim, self._context.settings.tracking.wandb
        base, resumed = claim.state.wandb_id, claim.attempt.resumed
        saved = resumed.written if resumed else 0
        stored = wandb_runs.read_opened(claim.store, base) if self._known is None else {}
        passed_on = {} if stored or self._known is not None else self._passed_on()
        first = RunName(
            base, question["role"], claim.number if wandb.attempts == "separate" else None, False
        )
        asked = Opened(question["id"], place=question["place"], marks=tuple(question["marks"]))
        with self._lock:
            self._known = known = stored if self._known is None else self._known
            for slot in passed_on.keys() - known.keys():
                self._change(slot, passed_on[slot])
            names = sorted((RunName.of(base, slot) for slot in known), key=lambda n: n.attempt or 0)
            names = [n for n in names if (n.role, n.from_sender) == (first.role, False)]
            runs = {name.number: known[name.slot] for name in names}
            taken = [name.number for name in names if self._is_taken(name.slot)]
            named = (number for number, run in runs.items() if run.id == asked.id)
            number = next(named, None) or choose_run(runs, taken, asked, saved)
            name = first._replace(number=number)
            run = known.get(name.slot) or Opened(name.first_id, is_made=False)
            if question["is_own"] and run.id != asked.id:
                run = replace(run, id=asked.id, has_output=False, first_line=None)
            elif name.slot not in known:
                run = replace(run, first_line=0)
            if number not in runs or name.slot in self._taken:
                self._new.add(name.slot)
            if name.slot in self._taken:  # Its rows of this attempt are not taken into account.
                run = replace(run, first_line=None)
            # What has changed since the last attempt tells no run from another.
            marks = set(asked.marks).intersection(run.marks if run.place else asked.marks)
            finished = run.finished if run.finished <= saved else 0
            run = replace(run, place=asked.place, marks=tuple(sorted(marks)), finished=finished)
            self._taken[name.slot] = question["pid"]
            self._change(name.slot, run)
        found = {"number": number, "id": run.id, "is_made": run.is_made}
        return found | {"is_offline": run.id in self.offline}

    def _passed_on(self) -> dict[str, Opened]:
        """A run that is new after a rollback, or in a branch, is filled with the past."""
        claim, state = self._claim, self._claim.state
        has_past = state.origin or state.rolled_back is not None
        for _, attempt in reversed(claim.journal.lineage() if has_past else []):
            if runs := wandb_runs.passed_on(claim.store, attempt.wandb_id, state.wandb_id):
                return runs
        return {}

    def _is_taken(self, slot: str) -> bool:
        """A launcher may start a process again that has crashed."""
        return slot in self._taken and (
            (pid := self._taken[slot]) is None or psutil.pid_exists(pid)
        )

    def _read_past(self, question: Fields) -> object:
        from respot.store.curve.script_rows import past_of, rows_by_attempt  # Many tasks never ask.

        claim, slot, next_line = self._claim, question["slot"], question["next_line"]
        if not self._known or slot not in self._known:
            return None
        resumed = claim.attempt.resumed
        lineage, is_new = Journal(claim.store, claim.key).lineage()[:-1], slot in self._new
        saved = resumed.written if resumed else 0
        name = RunName.of(claim.state.wandb_id, slot)
        past = past_of(
            rows_by_attempt(claim.store, [] if is_new else lineage, name, saved),
            next_line=next_line,
            first_line=next_line if is_new else self._known[slot].first_line,
            saved_step=resumed.step if resumed else None,
        )
        past.is_fresh, past.given = not resumed, self._known[slot].given
        past.is_stated = bool(resumed and resumed.step is not None and not resumed.is_label)
        # Respot 0.1.0 kept neither a record of an offline run nor its rows.
        is_unknown = is_new and not all(attempt.version for _, attempt in lineage)
        if question["is_shared"] or is_unknown or next_line is not None:
            first_line = None if next_line is None else past.first_line
            with self._lock:
                self._change(slot, replace(self._known[slot], first_line=first_line))
        if self._context.settings.tracking.wandb.send == "committed" and not self._holds.is_set():
            self._holds.set()
            threading.Thread(target=self._tell_saves, daemon=True).start()
        return past

    def _note(self, message: Fields) -> None:
        with self._lock:
            for slot, run in (self._known or {}).items():
                if run.id == message["id"] and slot in self._taken:
                    if "finished" in message and self._taken[slot] == message["pid"]:
                        self._taken[slot] = None
                        # After a notice a script may finish its run, and then save.
                        is_cut = self._context.notices.received
                        run = replace(
                            run, finished=run.finished or (0 if is_cut else message["finished"])
                        )
                    self._change(slot, replace(run, **masked(message.get("changes", {}))))

    def _note_folder(self, message: Fields) -> None:
        folder = RunFolder(self._context, Path(message["folder"]), is_offline=message["is_offline"])
        self._folders.append((message["id"], folder))

    def _note_given(self, message: Fields) -> None:
        texts = message["values"].items()
        new = {masked(name): text and json.dumps(masked(json.loads(text))) for name, text in texts}
        with self._lock:
            for slot, run in (self._known or {}).items():
                if run.id == message["id"]:  # The later of two that overlap must come later.
                    given = {name: text for name, text in run.given.items() if name not in new}
                    given |= {name: text for name, text in new.items() if text}
                    self._change(slot, replace(run, given=given))
        self._wake.set()

    def _change(self, slot: str, run: Opened) -> None:
        assert self._known is not None
        if self._known.get(slot) != run:
            self._known[slot] = run
            self._unstored.add(slot)
            self._wake.set()

    def _tell_saves(self) -> None:
        told = None
        while True:
            if (checkpoint := self._claim.state.checkpoint) and checkpoint.written != told:
                with best_effort("telling the script of its checkpoint", OSError):
                    answer(self._context.scratch, SAVED, checkpoint.written)
                    told = checkpoint.written
            time.sleep(0.25)

    def _run(self) -> None:
        while True:
            self._wake.wait(_EVERY)
            self._wake.clear()
            self.flush()
            time.sleep(_SOONEST)  # A script may change its summary at each step.
