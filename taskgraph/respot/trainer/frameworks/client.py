"""All that a framework's file needs of respot. Standard library only.

For each training the file makes a `CallbackClient`, and has `choose` say what to load. It calls
`begin` before the first step, `stepped` and `should_save` at each, `saved` and `testify` after a
save, `rejoined` after a resume, and `end`. Every rank makes the same calls.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from respot.base import folders
from respot.base.addresses import is_within
from respot.trainer import channel
from respot.trainer.callers import edition, is_in_loop, loop_turn
from respot.trainer.channel import Message, warn
from respot.trainer.frameworks import stages
from respot.trainer.frameworks.stages import Stage, Stages
from respot.trainer.frameworks.table import WATCHING
from respot.trainer.loop import vote
from respot.trainer.loop.process import this_process

_Method = TypeVar("_Method", bound=Callable[..., Any])
_passed_over = set[str]()  # Each trial of a search passes the same stage.


def is_supervised() -> bool:
    """Whether a callback is to act. These save and load on a disk, so not for a bucket."""
    return channel.FOLDER_VARIABLE in os.environ and not channel.checkpoint_address()


def is_main_thread() -> bool:
    """Only there does SystemExit end the process."""
    return threading.current_thread() is threading.main_thread()


def await_earlier_saves() -> None:
    """They may come behind the trainer's start. A save at a notice does not wait for them."""
    if ends := channel.open_ends():
        sign, turns = Path(os.environ[channel.FOLDER_VARIABLE], channel.FETCHING), 0
        while sign.exists() and not ends.notice[0]:
            if (turns := turns + 1) % 50 == 0:
                channel.send(Message.WAITING)
            time.sleep(0.02)


def guarded(method: _Method) -> _Method:
    """For a callback's methods: an error goes to its `_step_back`, and the script trains on."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **named: Any) -> Any:
        try:
            return method(self, *arguments, **named)
        except Exception as error:
            return self._step_back(error)

    return cast(_Method, call)


class CallbackClient:
    def __init__(self, format: str, saves: str, is_writer: bool) -> None:
        """`saves` is a regex for their names. One process of each node `is_writer`."""
        self._process = this_process()
        self.folder = self._process.home.checkpoints
        self.number, self.stage = 0, Stage()
        self.has_begun = False
        self.inherited: Path | None = None  # the end of a stage that the script now skips
        self._format, self._saves, self._is_writer = format, saves, is_writer
        self._resumed = self._process.home.resume_from

    @property
    def own_checkpoint(self) -> Path | None:
        return self.folder / self.stage.checkpoint if self.stage.checkpoint else None

    @property
    def is_resumed(self) -> bool:
        return self._resumed is not None

    @property
    def has_rival(self) -> bool:
        """Whether the script's own loop, or another trainer in this process, sees to notices."""
        return bool(self._process.listeners - {self})

    def name_of(self, path: Path) -> str | None:
        """Its path from the checkpoint folder, where a link may lead on to another disk."""
        if address := channel.checkpoint_address():
            text = str(path)
            return (text[len(address) + 1 :] or ".") if is_within(text, address) else None
        path, folder = Path(os.path.abspath(path)), os.path.realpath(self.folder)
        for start in (path, *path.parents):
            if (real := Path(os.path.realpath(start))).is_relative_to(folder):
                return str(real.relative_to(folder) / path.relative_to(start))
        return None

    def is_in_arguments(self) -> bool:
        """Whether `resume_args` have brought the checkpoint to the script."""
        return bool(self._resumed) and any(str(self._resumed) in word for word in sys.argv)

    def choose(self, new: Stage, given: Any, owns: Callable[[Path], bool]) -> Any:
        """What this stage is to load, where the script names `given`, which may be None.

        `owns` says whether a save that no stage announced is evidently of this one.
        """
        named = self.name_of(Path(given)) if given else None
        new = replace(
            new, turn=loop_turn(), is_in_loop=is_in_loop(), edition=edition(), words=self._words()
        )
        number, is_new = -1, False

        def is_own(name: str) -> bool:
            return name == named or owns(self.folder / name)

        if self._is_writer:
            with stages.editing(self._restored) as known:
                found = stages.recognise(new, known, is_own)
                is_new = found is None
                number = max(known, default=-1) + 1 if found is None else found
                known[number] = self._taken(new, known.get(number))
        self.number, any_is_new = vote.highest(number, is_new)
        with stages.editing() as known:
            self.stage = known.setdefault(self.number, new)
        vote.highest(0)  # No rank changes the record before all have read it.
        if self.own_checkpoint:
            return str(self.own_checkpoint)
        latest = next((stage for stage in known.values() if stage.is_latest), None)
        owner = next((stage for stage in known.values() if stage.checkpoint == named), None)
        owner = latest if named and named == self._resumed_name() else owner
        if owner and self._is_astray(Path(given), owner):
            given = None
            is_skipped = owner.is_finished and not owner.is_taken
            if is_skipped and owner.model == new.model and owner.site != new.site:
                self.inherited = self.folder / owner.checkpoint
                return None
        if latest and latest.checkpoint and not latest.is_taken and any_is_new:
            _say_passed_over(latest, new)
        return given

    @contextmanager
    def rearranging(self) -> Iterator[Stages]:
        """Move or copy earlier saves, which the watched folder must not take for new ones."""
        await_earlier_saves()
        channel.announce(Message.HOOKED, format=self._format, pid=os.getpid())
        with stages.editing() as known:
            known[self.number] = self.stage
            yield known
        self._publish()
        channel.announce(Message.UNHOOKED, pid=os.getpid(), rearranged=True)
        self.leave_if_noticed()

    def begin(self, step: int, has_own_logger: bool) -> None:
        """Call it on the main thread, once the framework has set its own signal handlers."""
        self._sends_rows = not (has_own_logger or getattr(sys.modules.get("wandb"), "run", None))
        self._saved_at, self.has_begun = time.monotonic(), True
        self.check(step)
        ends = channel.open_ends()
        assert ends
        self._write_step = channel.step_writer(ends.events, self._process.name or "main")
        channel.send(Message.HOOKED, format=self._format, pid=os.getpid())
        channel.report_training()
        self._process.add_listener(self)
        self.leave_if_noticed()

    def check(self, step: int) -> bool:
        """Whether the trainer is where its own checkpoint left off."""
        stage = self.stage
        if stage.checkpoint and (step != stage.step if stage.step is not None else not step):
            warn(f"the trainer was to resume from {stage.checkpoint}, but begins at step {step}")
            differs("start", stage.checkpoint, f"step {step}")
            stage.checkpoint = stage.finished = ""
        return bool(stage.checkpoint)

    def rejoined(self, witness: Mapping[str, str], follows_settings: Iterable[str] = ()) -> None:
        """The trainer is back where its checkpoint's witness was taken, and has not updated."""
        if self.stage.checkpoint and self.stage.checkpoint == self._resumed_name():
            values = of_all_ranks(witness)
            channel.send(Message.WITNESS, values=values, follows_settings=[*follows_settings])

    def testify(self, witness: Mapping[str, str]) -> None:
        """For the last save, from just before the update that follows it."""
        name, step = self.stage.checkpoint, self.stage.step
        channel.send(Message.WITNESS, values=of_all_ranks(witness), name=name, step=step)
        self.leave_if_noticed()  # Last, as a launcher ends the other ranks when one leaves.

    def tried(self, save: Callable[[], object]) -> bool:
        """A part of a save that only respot needs. If it fails, the training goes on."""
        try:
            save()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # That of a distributed checkpoint is no Exception.
            warn(failure_text(error))
            is_failed = True
        else:
            is_failed = False
        if vote.highest(is_failed)[0]:
            self.restart_clock()
            return False
        return True

    def stepped(self, step: int) -> None:
        self._write_step(step)

    def log(self, metrics: Mapping[str, object], step: int) -> None:
        if metrics and self._sends_rows:
            self._process.log(metrics, step)

    def should_save(self) -> bool:
        return self._process.should_save(self._saved_at)

    def declare_own(self, step: int, *paths: Path) -> None:
        """Call it before a save that the script has not asked for."""
        channel.declare_own(step, *filter(None, map(self.name_of, paths)))

    def drop_last(self, start: str, new: Path) -> None:
        """Delete this stage's last save, if that is one of respot's, which all `start` so."""
        if (old := self.own_checkpoint) and old != new and old.name.startswith(f"{start}-step="):
            folders.remove(old)

    def saved(
        self,
        path: Path,
        step: int,
        began: float,
        *,
        is_last: bool = False,
        **others: Iterable[Path],
    ) -> bool:
        """Say that a checkpoint is one to resume from, once every rank has written its part.

        If that has worked, `testify` is to follow.
        """
        before, finished = self.stage, os.environ[channel.KEY_VARIABLE] if is_last else ""
        name = self.name_of(path) or ""
        self.stage = replace(before, checkpoint=name, step=step, finished=finished)
        if not self.tried(self._write_stages):
            self.stage = before
            return False
        self.restart_clock()
        with stages.editing() as known:  # Each stage's last save stays, and so does its best.
            ends = [n for s in known.values() for n in (s.checkpoint, s.paths.get("best")) if n]
        others["named"] = [*others.get("named", ()), *(self.folder / name for name in ends)]
        self.announce(path, step, began, **others)
        return True

    def announce(self, path: Path, step: int, began: float, **others: Iterable[Path]) -> None:
        """The part of `saved` for a trainer that resumes by itself. Any thread may call it.

        Of its other saves, the trainer still refers to the `named` ones, and can begin to train
        without the `earlier` ones. Only respot wanted the `outdone` ones.
        """
        names = {kind: list(filter(None, map(self.name_of, own))) for kind, own in others.items()}
        fields = {"step": step, "seconds": time.monotonic() - began, "stage": self.number}
        channel.announce(Message.SAVED, name=self.name_of(path), **fields, **names)

    def restart_clock(self) -> None:
        self._saved_at = time.monotonic()

    def is_noticed(self) -> bool:
        return self._process.vote()[0]

    def leave_if_noticed(self) -> None:
        if self.is_noticed():  # After a plain stop the script would go on, and export half a model.
            raise SystemExit(channel.INTERRUPTED)

    def end(self) -> None:
        """What follows the training cannot save, so a notice is to stop it at once."""
        await_earlier_saves()
        self.has_begun = False
        self._process.listeners.discard(self)
        channel.announce(Message.UNHOOKED, pid=os.getpid())
        self.leave_if_noticed()

    def step_back(self, error: Exception) -> None:
        """Leave a trainer that the callback does not fit to the watched folder."""
        if self.has_begun and vote.size() > 1:  # The other ranks would wait for this one's vote.
            raise error
        await_earlier_saves()
        warn(f"the callback does not fit this trainer ({_cause(error)}), {WATCHING}")
        if self.has_begun:
            if self.stage.checkpoint:  # The saves that the folder shows from now on are newer.
                self.stage.checkpoint = self.stage.finished = ""
                self._publish()
            self.end()

    def _resumed_name(self) -> str:
        return (self._resumed and self.name_of(self._resumed)) or ""

    def _restored(self) -> Stages:
        name = self._resumed_name()
        is_save = bool(re.fullmatch(self._saves, os.path.basename(name)))
        return stages.restored(self.folder, name, is_save) if name else {}

    def _taken(self, new: Stage, old: Stage | None) -> Stage:
        new = replace(new, is_taken=True, is_latest=bool(old and old.is_latest))
        if not old or not old.checkpoint:
            return new
        if not (self.folder / old.checkpoint).exists():
            warn(f"{old.checkpoint} has been deleted, so its trainer starts over. Keep it")
            return new
        return replace(
            new, checkpoint=old.checkpoint, step=old.step, finished=old.finished, paths=old.paths
        )

    def _is_astray(self, given: Path, owner: Stage) -> bool:
        """Whether another stage's checkpoint has come here only through an interruption."""
        leaves_no_work = owner.is_finished and owner.settings == self.stage.settings
        is_foreign = given == self._resumed and (
            self.is_in_arguments() or owner.folder != self.stage.folder
        )
        return leaves_no_work or is_foreign or given.name.startswith("respot-")

    def _words(self) -> list[str]:
        """Each argument with the one before it, less what differs from machine to machine."""
        own = (word for word in sys.argv[1:] if not (self._resumed and str(self._resumed) in word))
        words = ["", *(stages.lasting(re.sub(r"(^|=)/.*/", r"\1", word)) for word in own)]
        pairs = (
            ascii(pair if pair[1][:1] != "-" else pair[1]) for pair in itertools.pairwise(words)
        )
        return [hashlib.sha256(pair.encode()).hexdigest()[:8] for pair in pairs]

    def _publish(self) -> None:
        self._write_stages()
        vote.highest(0)

    def _write_stages(self) -> None:
        if self._is_writer:
            with stages.editing() as known:
                known[self.number] = self.stage
                stages.publish(self.folder, known)


def differs(what: str, before: str, now: str, *, is_asked: bool = False) -> None:
    what = what.replace("_", " ")
    channel.send(Message.DIFFERS, what=what, before=before, now=now, is_asked=is_asked)


def _say_passed_over(latest: Stage, new: Stage) -> None:
    if latest.is_finished and (latest.turn != new.turn or not latest.is_beside(new)):
        return  # The script has skipped it.
    if latest.site in _passed_over:
        return
    _passed_over.add(latest.site)
    if latest.is_redrawn(new):
        warn(
            f"a trainer in a loop does not resume from {latest.checkpoint}, but trains anew: "
            f"{latest.change_in(new)}, and nothing was edited, so it is another trial. Seed the "
            "search, and it will draw the same trials again"
        )
    else:
        warn(
            f"a trainer does not resume from {latest.checkpoint}, as that was saved with "
            "another model, folder or length. To resume, run the script as it was then"
        )
    differs("start", latest.checkpoint, "a new one")


def of_all_ranks(witness: Mapping[str, str]) -> dict[str, str]:
    found = vote.gathered(dict(witness))
    texts = {name: [own.get(name, "") for own in found] for name in witness}
    return {
        name: own[0] if len(set(own)) == 1 else hashlib.sha256(repr(own).encode()).hexdigest()[:8]
        for name, own in texts.items()
    }


def failure_text(error: BaseException) -> str:
    return f"a save has failed ({_cause(error)}). The next one comes at its usual time"


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
