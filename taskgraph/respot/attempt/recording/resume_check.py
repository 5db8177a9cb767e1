"""Whether the command goes on from its checkpoint as it would have with no interruption."""

from __future__ import annotations

import operator
import os
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from respot.attempt.context import Context, Fields, Handlers
from respot.base.debug import best_effort
from respot.base.errors import name_some
from respot.base.secrets import masked
from respot.files.listing import GIVEN, SAVE, Listing
from respot.files.openings import Openings
from respot.files.snapshot import OUTPUT
from respot.formats.checkpoints import holds_weights
from respot.formats.names import is_no_save
from respot.journal import resumes
from respot.journal.records import Checkpoint, Difference, State
from respot.journal.resumes import DIFFERS, SAME, SOFTWARE, START, UNCHECKED
from respot.store.curve.rows import rows_after
from respot.store.paths import task_path
from respot.store.rereading import DamagedError, agreed
from respot.trainer.callers import without_dates
from respot.trainer.channel import Message
from respot.trainer.questions import VERDICT, answer

_MOST_WATCHED, _MOST_DIFFERENCES, _LONGEST = 1000, 12, 200
_LOADING = 10.0  # seconds after a first optimizer step, which may only make room for the state
_ON_A_CPU, _ON_A_GPU = 1e-5, 1e-3  # of a value, for rounding
_GPUS = ("/dev/nvidiactl", "/dev/kfd", "/dev/accel0", "/dev/dxg")


class ResumeCheck:
    """Only node 0 judges. A hook's ranks give it one witness for all."""

    def __init__(self, context: Context) -> None:
        self._context, self._claim, self._console = context, context.claim, context.console
        self._resumed: Checkpoint | None = None
        self._verdict, self._differences = "", list[Difference]()
        self._earlier: str | None = None  # the worst verdict of the earlier attempts
        self._witnesses: dict[tuple[str, int | None], dict[str, str]] = {}  # by save
        self._openings: Openings | None = None
        self._files: Collection[str] = ()  # the save's own, less any dates
        self._is_told = bool(context.settings.resume_args)  # which save to load
        self._stepped = 0.0
        self._saved_step, self._redone = 0.0, dict[int, Mapping[str, Any]]()
        self._claim.riders.append(self._record)
        self.handlers: Handlers = {
            Message.WITNESS: self._hear_witness,
            Message.DIFFERS: self._hear_difference,
            Message.HOOKED: lambda _: self._stop_watching(),
            Message.CHECKPOINT: lambda _: self._doubt(is_told=True),
            Message.OPTIMIZER: self._hear_step,
        }

    @property
    def is_unrecorded(self) -> bool:
        state = self._claim.state
        return self._record(state).attempt != state.attempt

    def begin(self, resumed: Checkpoint, listing: Listing, root: Path) -> None:
        """Call it just before the command starts."""
        self._resumed, lineage = resumed, self._claim.journal.lineage(shared=False)
        self._earlier = resumes.worst_of(resumes.verdict_of(one) for _, one in lineage[:-1])
        self._tell()
        claim = self._claim
        for key, one in lineage[:-1] if self._is_own(resumed) else ():
            # A rollback may be for the very reason that those steps went wrong.
            if (key, one.number, one.wandb_id) == (
                claim.key,
                resumed.attempt,
                claim.state.wandb_id,
            ):
                read = partial(rows_after, claim.store, key, one, resumed)
                with best_effort("reading the rows that will be redone", DamagedError):
                    self._saved_step, self._redone = agreed(read, read())
        files = [
            entry
            for entry in listing
            if entry.kind == "file"
            and entry.origin != GIVEN
            and not entry.path.startswith(f"{OUTPUT}/")
            and not is_no_save(entry.path, is_text=not holds_weights(entry.path))
            and (root / entry.path).exists()
        ]
        self._files = {without_dates(entry.path) for entry in files if entry.origin == SAVE}
        if self._files and len(files) <= _MOST_WATCHED:
            paths = [root / entry.path for entry in files]
            self._openings = Openings(paths, {root, *(path.parent for path in paths)})

    def poll(self) -> None:
        if self._openings:
            self._openings.poll()
            if self._stepped and time.monotonic() - self._stepped > _LOADING:
                self._doubt(is_told=self._is_told)

    def hear_save(self, files: Collection[str]) -> None:
        """A script may skip what it has finished, and then needs none of that."""
        is_again = any(without_dates(path) in self._files for path in files)
        self._doubt(is_told=self._is_told or is_again)

    def hear_row(self, step: int, metrics: Mapping[str, Any]) -> None:
        """The first step that is done again decides. On a GPU, later ones drift apart."""
        if not (before := self._redone.get(step)):
            return
        has_gpu = any(map(os.path.exists, _GPUS))
        found = resumes.row_differences(step, before, metrics, _ON_A_GPU if has_gpu else _ON_A_CPU)
        if found is None:
            return
        self._redone = {}
        if not (found and has_gpu and step > self._saved_step + 1):
            self._judge(found, [f"step {step}, which was done again"])

    def note(self, what: str, before: object, now: object) -> None:
        """A difference that has been warned of."""
        self._add([Difference(what, str(before), str(now))])

    def close(self) -> None:
        self.poll()
        if self._stepped:
            self._doubt(is_told=self._is_told)
        if self._resumed and not self._verdict:
            why = "respot has nothing to compare it by"
            if self._openings and self._openings.is_read:
                why = f"the command has opened {self._resumed}, and respot could compare no more"
            elif self._openings and self._openings.is_unread:
                why = f"the command has not opened {self._resumed}"
            self._console.say(f"the resume is unchecked: {why}")
        self._stop_watching()

    def _hear_step(self, message: Fields) -> None:
        self._stepped = self._stepped or time.monotonic()

    def _doubt(self, *, is_told: bool) -> None:
        if not (openings := self._openings) or not is_told:
            return
        openings.poll()
        if openings.is_unread and (openings.has_writer or self._stepped):
            self._stop_watching()
            if not any(difference.what == START for difference in self._differences):
                self.note(START, self._resumed, "a new one")
                self._console.warn(
                    f"the command has not opened {self._resumed}, and so has started over. "
                    "Does it get the checkpoint, through `resume_args`, and load it?"
                )

    def _stop_watching(self) -> None:
        if self._openings:
            self._openings.close()
        self._openings = None

    def _hear_witness(self, message: Fields) -> None:
        values = {name: masked(text)[:_LONGEST] for name, text in message["values"].items()}
        if "name" in message:
            recent = list(self._witnesses.items())[-8:]
            self._witnesses = dict([*recent, ((message["name"], message["step"]), values)])
            self._console.warned.set()
        elif self._resumed and (before := self._resumed.witness):
            found = resumes.witness_differences(before, values)
            if any(difference.is_asked for difference in self._differences):
                found = [d for d in found if d.what not in message["follows_settings"]]
            software = before.get(SOFTWARE), values.get(SOFTWARE)
            why = ". It was saved with {}, and now has {}".format(*software) * (
                len({*software}) > 1
            )
            self._judge(found, [f"the {n}" for n in values if n in before and n != SOFTWARE], why)

    def _hear_difference(self, message: Fields) -> None:
        what, before, now = (masked(message[n])[:_LONGEST] for n in ("what", "before", "now"))
        self._add([Difference(what, before, now, is_asked := message["is_asked"])])
        if is_asked:
            self._console.say_once(f"the script has changed the {what} from {before} to {now}")

    def _judge(self, found: list[Difference], compared: list[str], why: str = "") -> None:
        if not found:
            if not self._verdict:
                self._verdict = SAME
                self._console.say(f"the resume is the same, by {name_some(compared, 20)}")
                self._tell()
            return
        if {*map(str, found)} <= {*map(str, self._differences)}:  # Each rank tells of them.
            return
        assert self._resumed
        is_asked = not self._is_own(self._resumed) or any(
            difference.is_asked for difference in self._differences
        )
        is_known, text = self._verdict == DIFFERS, f"on this resume, {'; '.join(map(str, found))}"
        self._add([replace(difference, is_asked=is_asked) for difference in found])
        if is_asked or is_known:
            self._console.say(text + why)
        else:
            self._console.warn(f"{text}{why}. The result will not be that of an undisturbed run")

    def _is_own(self, checkpoint: Checkpoint) -> bool:
        """A task that continues another, or branches off it, may well go on otherwise."""
        return f"{task_path(self._claim.key)}/" in checkpoint.files.path

    def _add(self, found: list[Difference]) -> None:
        if self._resumed:
            self._differences = list(dict.fromkeys([*self._differences, *found]))[
                :_MOST_DIFFERENCES
            ]
            self._verdict = DIFFERS
            self._tell()

    def _tell(self) -> None:
        """The record, and a script's own W&B run."""
        self._console.warned.set()
        with best_effort("telling the script of its resume", OSError):
            worst = resumes.worst_of([self._earlier, self._verdict or UNCHECKED])
            answer(self._context.scratch, VERDICT, worst)

    def _record(self, state: State) -> State:
        assert state.attempt
        attempt = state.attempt

        def witnessed(one: Checkpoint) -> Checkpoint:
            is_own = one.attempt == attempt.number and one.time >= attempt.started
            found = is_own and not one.witness and self._witnesses.get((one.name, one.step))
            return replace(one, witness=found) if found else one

        own, lent = tuple(map(witnessed, state.checkpoints)), tuple(map(witnessed, state.lent))
        count = attempt.witnessed + sum(map(operator.is_not, own, state.checkpoints))
        verdict = replace(attempt, resume=self._verdict, differences=tuple(self._differences))
        return replace(state, attempt=replace(verdict, witnessed=count), checkpoints=own, lent=lent)
