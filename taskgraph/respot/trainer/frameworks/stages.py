"""A command may train several times, as with a warm-up or folds. Each time is a stage.

After an interruption the command starts from its top, so each stage has to be known again. A record
of them is stored with every save. In between it lies in the channel's folder, where it lasts for
one attempt, and where all the programs of a command share it.
"""

from __future__ import annotations

import fcntl
import json
import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path

from respot.trainer import channel
from respot.trainer.channel import STAGES

# What is new at each start: a logger's version, or a date with the time of day.
_VARYING = re.compile(
    r"version_\d+|(?<!\d)(20\d\d([-_.]?\d\d){2}[-_.:T/ ]?\d\d([-_.:]?\d\d){1,2}|1\d{9})(?!\d)"
)
_WORD = re.compile(r"[a-z_]{1,16}|[A-Z][A-Za-z]{0,7}")


@dataclass
class Stage:
    # What it is known by. A save that no stage has announced comes with none of it.
    model: str = ""
    settings: str = ""  # such as its length and its learning rate
    folder: str = ""
    site: str = ""  # where the script makes its trainer
    turn: str = ""  # of the loops around the training, such as the number of the fold
    options: dict[str, str] = field(default_factory=dict)  # its further settings
    words: list[str] = field(default_factory=list)  # digests of its program's arguments
    edition: str = ""  # of the task and the script
    is_in_loop: bool = False
    # How far it has come. Paths are from the checkpoint folder.
    checkpoint: str = ""
    step: int | None = None
    finished: str = ""  # by key, as a task that continues this one is to train on
    paths: dict[str, str] = field(default_factory=dict)  # what else its framework must find again
    # In this attempt.
    is_taken: bool = False
    is_latest: bool = False  # The attempt resumes from a save of it, or from one after its end.

    @property
    def is_finished(self) -> bool:
        return self.finished == os.environ[channel.KEY_VARIABLE]

    def is_beside(self, other: Stage) -> bool:
        return lasting(self.folder) == lasting(other.folder)

    def change_in(self, new: Stage) -> str:
        """The first option that is another, with both values."""
        changed = (n for n, value in new.options.items() if self.options.get(n, value) != value)
        return next((f"{n} was {self.options[n]}, and is {new.options[n]}" for n in changed), "")

    def is_redrawn(self, new: Stage) -> bool:
        """Whether a search has come to the same place with other settings."""
        return new.is_in_loop and self.edition == new.edition and bool(self.change_in(new))


def options_in(values: Mapping[str, object]) -> dict[str, str]:
    """The numbers and plain words. Any other text may be a path or a secret."""
    plain = ((name, getattr(value, "value", value)) for name, value in values.items())
    return {
        str(name): str(value)
        for name, value in plain
        if isinstance(value, numbers.Real) or (isinstance(value, str) and _WORD.fullmatch(value))
    }


def lasting(text: str) -> str:
    return _VARYING.sub("", text)


Stages = dict[int, Stage]
_written = ""  # the record as this process left it, should the temporary folder lose it


def recognise(new: Stage, stages: Stages, owns: Callable[[str], bool]) -> int | None:
    """Which stage is beginning again. Order decides, unless the script has skipped some."""

    def is_alike(old: Stage) -> bool:
        is_same = (old.model, old.settings) == (new.model, new.settings) and not old.change_in(new)
        has_words = set(old.words) <= set(new.words)  # A resume may add some.
        return is_same and has_words and old.is_beside(new)

    def may_be(number: int, old: Stage) -> bool:
        if not old.model:
            return owns(old.checkpoint)
        if lasting(old.turn) != lasting(new.turn):  # unless a loop was edited
            return old.site != new.site and not old.is_finished and owns(old.checkpoint)
        if old.site != new.site and any(s.is_taken for n, s in stages.items() if n > number):
            return not old.is_finished and is_alike(old)  # The script has gone past it.
        if is_alike(old):
            return True
        # To mistake a stage for a finished one would leave it untrained.
        if old.is_finished or old.is_redrawn(new):
            return False
        # The script or its settings may have been edited.
        before = stages.get(number - 1)
        is_next = not before or before.is_taken or not before.model
        is_in_place = is_next or (old.site == new.site and old.is_beside(new))
        return is_in_place and (old.model == new.model or owns(old.checkpoint))

    def likeness(number: int) -> tuple[bool, ...]:
        old = stages[number]
        signs = ("settings", "options", "turn", "site", "folder")
        return tuple(getattr(old, sign) == getattr(new, sign) for sign in signs)

    found = [n for n, old in sorted(stages.items()) if not old.is_taken and may_be(n, old)]
    return max(found, key=likeness, default=None)


@contextmanager
def editing(first: Callable[[], Stages] = dict) -> Iterator[Stages]:
    """This attempt's record, which begins as `first`."""
    global _written
    with open(Path(os.environ[channel.FOLDER_VARIABLE], STAGES), "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        stages = _decode(text) if (text := file.read() or _written) else first()
        yield stages
        _written = json.dumps({number: asdict(stage) for number, stage in stages.items()})
        with suppress(OSError):  # The disk is full.
            file.truncate(0)
            os.write(file.fileno(), _written.encode())


def restored(folder: Path, resumed: str, is_save: bool) -> Stages:
    """The record that came with the checkpoint, and that save itself if no stage announced it."""
    stages = _decode((folder / STAGES).read_text()) if (folder / STAGES).exists() else {}
    last = max(stages, default=0)
    owner = next((n for n, stage in stages.items() if stage.checkpoint == resumed), None)
    if is_save and owner is None and not stages.get(last, Stage()).checkpoint:
        stages[last] = Stage(checkpoint=resumed)
    if latest := stages.get(last if owner is None else owner):
        latest.is_latest = True
    return stages


def publish(folder: Path, stages: Stages) -> None:
    plain = {n: asdict(replace(s, is_taken=False, is_latest=False)) for n, s in stages.items()}
    new = folder / f".{STAGES}.{os.urandom(4).hex()}"  # Nodes may share the folder.
    new.write_text(json.dumps(plain, indent=2))
    new.replace(folder / STAGES)


def _decode(text: str) -> Stages:
    known = {each.name for each in fields(Stage)}
    return {
        int(number): Stage(**{name: value for name, value in stage.items() if name in known})
        for number, stage in json.loads(text).items()
    }
