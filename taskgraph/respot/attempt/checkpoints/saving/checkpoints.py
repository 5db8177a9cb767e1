"""Whether the trainer says when it has saved, and what becomes of each save."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

from respot.attempt.checkpoints.restoring.lasting_folders import LastingFolders
from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.restarts import Restarts
from respot.attempt.checkpoints.saving.source import Source
from respot.attempt.context import Context, Fields, Handlers
from respot.attempt.process.channel import Channel
from respot.attempt.recording.resume_check import ResumeCheck
from respot.base.addresses import is_bucket
from respot.files.contents import Contents, Others, left_out
from respot.files.listing import Entry, Listing
from respot.formats.checkpoints import AUTO
from respot.formats.judging import cut_short
from respot.formats.names import Rank
from respot.formats.save import Save
from respot.journal.resumes import START
from respot.trainer.channel import STAGE_COPIES, STAGES, Message, checkpoint_step

_log = logging.getLogger(__name__)


class Destination(Protocol):
    """The uploader or, on a further node, what answers node 0."""

    def offer(self, save: Save, contents: Contents) -> None: ...

    def unsent(self) -> Collection[Save]:
        """Those whose files it has yet to read."""


class Checkpoints:
    """Passes saves from a source on. The supervisor sees no more of them than this."""

    def __init__(
        self,
        context: Context,
        folders: TaskFolders,
        source: Source,
        to: Destination,
        lasting: LastingFolders,
        channel: Channel,
        check: ResumeCheck,
    ) -> None:
        self._channel, self._seen, self._check = channel, 0, check
        self._lasting, self._in_last = lasting, set[str]()  # the last checkpoint's folders
        self.last_save: float | None = None
        self.folders = folders
        self._settings, self._console, self._to = context.settings, context.console, to
        self._source, resumed = source, folders.finder.last
        self._restarts = Restarts(None if context.settings.node else resumed)
        self._hooked: set[int] = set()
        is_own = resumed and checkpoint_step(resumed.name) is not None
        self._is_own_loop = bool(resumed and is_own and resumed.is_announced)
        self._lock = threading.RLock()
        heard = (
            Message.LISTENING,
            Message.COPIED,
            Message.CHECKPOINT,
            Message.HOOKED,
            Message.UNHOOKED,
            Message.SAVED,
            Message.OPTIMIZER,
        )
        self.handlers: Handlers = {**dict.fromkeys(heard, self._hear), Message.ROW: self._hear_row}
        self._choose()

    @property
    def is_exposed(self) -> bool:
        """Whether another save would overwrite a checkpoint that is not in the store yet."""
        unsent = (save for save in self._to.unsent() if not is_bucket(save.name))
        return any(not (save.is_announced or save.is_label) for save in unsent)

    @property
    def is_saving(self) -> bool:
        return bool(self.folders.finder.burst)

    @property
    def is_stuck(self) -> bool:
        stuck = self.folders.finder.stuck()
        return bool(stuck and time.monotonic() - stuck[1] > 1)

    @property
    def files(self) -> Mapping[str, Entry]:
        return self.folders.state.files

    @property
    def has_saves(self) -> bool:
        return self._source.has_saves

    def poll(self) -> None:
        with self._lock:
            self.folders.refresh()
            self._pass_on(self._source.poll())
            self._source.review()
            self._tell_steps()

    def see_step(self, step: int) -> None:
        """Check the resume against the first step that the command reports or prints."""
        if resumed := self._restarts.begins_before(step):
            self._check.note(START, resumed, f"step {step}")
            self._console.warn(
                f"the command was to resume from {resumed}, but its first step is {step}. "
                "Does it get the checkpoint, through `resume_args`, and load it?"
            )

    def is_between_saves(self) -> bool:
        with self._lock:
            is_between = self._source.is_between_saves()
            self._pass_on(self._source.poll())
            return is_between

    def finish(self, *, clean_exit: bool, finished: bool) -> None:
        with self._lock:
            self.folders.refresh(["."])
            self._pass_on(self._source.finish(clean_exit=clean_exit, finished=finished))
            self.folders.unwatch()

    def tidy(self) -> None:
        """Remove respot's own old saves from the disk, once nothing needs them."""
        if self.last_save:
            self._source.tidy(self._in_last.union(save.name for save in self._to.unsent()))

    def as_it_stands(self) -> tuple[Save, Listing]:
        """The folders of a node that has no part in a save."""
        with self._lock:
            state = self.folders.state
            state.pin_recent(())
            save = Save("", frozenset(), state.take((), cut_short(state, ())), time.time())
            return save, save.contents(self._settings.globs).listing

    def not_passed_on(self) -> set[str]:
        """What a finished task leaves out of its checkpoint folder."""
        with self._lock:
            last, listing = self.folders.finder.last, list(self.files.values())
            own = (last.members, last.others) if last else (frozenset[str](), Others())
            found = left_out(listing, *own, self._settings.globs)
            copies = (path for path in self.files if re.fullmatch(rf"{STAGE_COPIES}\d+", path))
            return {*found, STAGES, *copies} if STAGES in self.files else {*found}

    def _tell_steps(self) -> None:
        """Have each optimizer tell of its next step, if the folder shows what may be a save."""
        if self._seen != self.folders.finder.seen:
            self._seen = self.folders.finder.seen
            self._channel.set_saves_seen(self._seen)

    def _choose(self) -> None:
        """The trainer's own word replaces the watched folder. A stated format keeps that too."""
        is_unwatched = self._is_own_loop and self._settings.format is AUTO
        self._source.watch(not (self._hooked or is_unwatched), is_hooked=bool(self._hooked))

    def _hear_row(self, message: Fields) -> None:
        # An evaluator may well be behind, and a script's W&B steps may count anything.
        if not {"role", "script"} & message["row"].keys():
            self.see_step(message["row"]["step"])

    def _hear(self, message: Fields) -> None:
        with self._lock:
            match message["event"]:
                case Message.LISTENING:
                    self._is_own_loop |= message["asks"]
                    # It may yet use `task.checkpoint`, and must then get nothing else back.
                    self.folders.finder.least_rank = Rank.MODEL
                case Message.HOOKED:
                    self._hooked.add(message["pid"])
                    self._restarts.trust()
                case Message.UNHOOKED:
                    self.folders.refresh()  # What the callback has written is no news.
                    self._hooked.discard(message["pid"])
                case Message.CHECKPOINT | Message.COPIED:
                    self._is_own_loop = True
            self._choose()
            self._source.hear(message)
            if message["event"] == Message.OPTIMIZER:  # The next one may tell of the next save.
                self._pass_on([self.folders.finder.hand_over()])
                self._tell_steps()

    def _pass_on(self, saves: Iterable[Save | None]) -> None:
        is_new = False
        for save in filter(None, saves):
            self.last_save = time.monotonic()
            contents = save.contents(self._settings.globs)
            _log.debug("%s is complete, with %d files of its own", save.name, len(save.members))
            for path, why in contents.left_out.items():
                _log.debug("%s is left out: %s", path, why)
            self._source.passed_on(save, contents)
            self._lasting.add_save(save)
            if ahead := self._restarts.behind(save):  # A name is no reason to hold a save back.
                self._check.note(START, ahead, "an earlier one")
                held = "" if save.is_label else "That is not stored until it gets there again. "
                self._console.warn(
                    f"the command is saving from before {ahead}, where it was to resume. {held}"
                    "Did the command resume? To start over on purpose, use `--if-exists override` "
                    "or another --key"
                )
            self._check.hear_save(save.members)
            if not ahead or save.is_label:
                self._to.offer(save, contents)
            self._in_last = {entry.path for entry in contents.listing if entry.kind == "folder"}
            is_new = True
        if is_new:
            self.tidy()
