"""Says what the command has written and respot will not bring back, why, and what to do."""

from __future__ import annotations

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from respot.attempt.checkpoints.saving.folders import TaskFolders
from respot.attempt.checkpoints.saving.timing import current_every
from respot.attempt.context import Context
from respot.attempt.workspace import Workspace
from respot.base.errors import name_some
from respot.base.units import count_text, size_text
from respot.files.contents import Contents
from respot.files.listing import Entry
from respot.files.snapshot import OUTPUT, shown
from respot.formats.checkpoints import holds_weights
from respot.formats.finder import SUSPECT
from respot.formats.names import Rank, is_no_save, is_temporary, pattern_of, rank_of
from respot.formats.save import Save

_PATIENCE = 600.0
_SAMPLE = 0.25
_LARGE, _MANY = 100e6, 5000
_EXPLAIN = "`respot checkpoints explain` shows how respot reads a folder"


class _SecondSave:
    """Knows, from samples of files' times, when something has been saved twice."""

    def __init__(self) -> None:
        self._last: Mapping[str, int] = {}
        self._versions: dict[str, set[int]] = defaultdict(set)

    def has_come(self, modified: Mapping[str, int]) -> bool:
        for path, moment in modified.items():
            if rank_of(path) > Rank.BEST and self._last.get(path) == moment:
                self._versions[pattern_of(path)].add(moment // 10**8)
        self._last = modified
        return any(len(versions) > 1 for versions in self._versions.values())


class Accounting:
    def __init__(self, context: Context, workspace: Workspace, folders: TaskFolders) -> None:
        self._silence = ""  # why nothing is stored, where the folder is not watched
        self._has_callback = False  # It follows the script's saves with its own, or says why not.
        self._context, self._workspace, self._folders = context, workspace, folders
        self._warn = context.console.warn
        self._began = self._sampled = time.monotonic()
        self._last: Save | None = None
        self._was_announced = bool(folders.finder.last and folders.finder.last.is_announced)
        self._unfinished: set[str] = set()
        self._here, self._elsewhere = _SecondSave(), _SecondSave()
        self._told: set[str] = set()
        self._rearranged: set[Entry] = set()

    def stored(self, save: Save, contents: Contents) -> None:
        self._last = save
        for subject, warning in save.warnings.items():
            self._warn_once(subject, warning)
        for path in sorted(
            self._unfinished & save.snapshot.unfinished.keys() & contents.left_out.keys()
        )[:3]:
            self._warn(
                f"{shown(path)} is left out of checkpoints, as {contents.left_out[path]}. "
                "If it is needed, name it in `with`"
            )
        self._unfinished = set(save.snapshot.unfinished)
        if unreadable := self._folders.unreadable:
            self._warn(f"cannot read {name_some(map(shown, unreadable))}, so checkpoints lack it")
        self._note_size(save, contents)

    def expect_word(self, *, is_hooked: bool) -> None:
        """Only the trainer says what is a save."""
        self._has_callback |= is_hooked
        self._silence = (
            "its Trainer has not saved yet"
            if is_hooked
            else "a script that asks `should_save` saves only through `task.checkpoint`"
        )

    def rearranged(self, paths: Iterable[str]) -> None:
        """A callback has moved earlier saves there, so no new work is at stake."""
        self._rearranged.update(self._folders.state.files[path] for path in paths)

    def poll(self) -> None:
        now, finder = time.monotonic(), self._folders.finder
        if now - self._sampled < _SAMPLE:
            return
        self._sampled = now
        if (stuck := finder.stuck()) and finder.lack and now - stuck[1] > SUSPECT + 5:
            self._warn_once(stuck[0], f"{stuck[0]} is not stored: {finder.lack}")
        if finder.skipped:
            self._say_skipped()
        if self._last or self._told >= {"nothing", "output"}:
            return
        every = current_every(self._context) if self._silence else 0
        is_overdue = now - self._began > max(_PATIENCE, 1.2 * every)
        is_waiting = finder.burst and (not finder.lack or finder.is_held_open or finder.has_steps)
        is_twice = self._here.has_come(self._recent_weights(False)) and not is_waiting
        if is_overdue or (not self._has_callback and is_twice):
            self._say_nothing_is_stored()
        if self._elsewhere.has_come(self._recent_weights(True)) or is_overdue:
            self._say_output_is_no_save()

    def finish(self, *, finished: bool) -> None:
        finder = self._folders.finder
        if not self._last:
            # After a trainer's last save, an attempt may have only the export left to do.
            is_amiss = finder.stuck() and finder.lack
            # When a command that saves nothing has failed, its own error is what matters.
            has_saved = any(map(holds_weights, self._written()))
            is_at_stake = not finished and (has_saved or self._context.notices.received)
            if is_at_stake or (finished and is_amiss and not self._was_announced):
                self._say_nothing_is_stored()
            if not finished:
                self._say_output_is_no_save()
                self._say_no_folder_is_named()
        elif not finished:
            if stuck := finder.stuck():
                self._warn_once(stuck[0], f"{stuck[0]} is not stored: {finder.lack}")
            if later := self._written():
                self._context.console.say(
                    f"not kept, as written after {self._last}: {name_some(map(shown, later))}"
                )

    def _say_nothing_is_stored(self) -> None:
        finder, written = self._folders.finder, self._written()
        if not written:
            return
        if self._silence:
            why = self._silence
        elif finder.skipped and not finder.lack:
            why = "its saves come too fast to be told apart"
        elif finder.lack:
            stuck = finder.stuck()
            why = f"{stuck[0] if stuck else 'its save'} does not count: {finder.lack}"
        elif any(map(is_temporary, written)):
            why = "a temporary name does not count as a save, unless `with` names it"
        else:
            why = (
                "none of that is a save. If it does hold a save, set `format: marker:NAME` to "
                "the file that is written last"
            )
        wrote = f" It has written {name_some(map(shown, written))}, but"
        self._warn_once(
            "nothing", f"this attempt has stored no checkpoint.{wrote} {why}. {_EXPLAIN}"
        )

    def _say_no_folder_is_named(self) -> None:
        """A bare command may save outside its own folder too, where nobody looks."""
        context = self._context
        is_named = context.settings.code or context.settings.checkpoint_dir
        is_explained = self._told or self._silence or self._has_callback
        has_one = context.claim.state.checkpoints
        if context.notices.received and not (is_named or is_explained or has_one):
            self._warn(
                "the command has saved nothing in $RESPOT_CHECKPOINT_DIR, so the next attempt "
                "starts from nothing. If it saves elsewhere, name that folder with --checkpoint-dir"
            )

    def _say_skipped(self) -> None:
        skipped = self._folders.finder.skipped
        if "skipped" not in self._told:
            self._told.add("skipped")
            self._context.console.say(
                f"{skipped[0]} is skipped, as the next save began before it was known to be "
                "complete. What the trainer keeps of it goes with the next checkpoint"
            )
        if len(skipped) > 2:
            self._warn_once(
                "fast",
                "saves come too fast to be told apart, so they are skipped. Save less often, or "
                "have each save end with a marker file, and set `format: marker:NAME`",
            )

    def _say_output_is_no_save(self) -> None:
        if not self._silence and (paths := sorted(self._recent_weights(True))):
            self._warn_once(
                "output",
                f"the command saves {name_some(map(shown, paths), 3)}, outside the checkpoint "
                f"folder {self._workspace.checkpoints}, so no attempt resumes from that. Have it "
                "save there, or set `checkpoint.dir` (--checkpoint-dir) to "
                f"{self._workspace.roots.locate(paths[0]).parent}",
            )

    def _note_size(self, save: Save, contents: Contents) -> None:
        own = set(map(pattern_of, save.members))  # Earlier saves are `newest_of`'s matter.
        rest = [e for e in contents.listing if e.kind == "file" and pattern_of(e.path) not in own]
        size = sum(entry.size for entry in rest)
        if "size" not in self._told and (size > _LARGE or len(rest) > _MANY):
            self._told.add("size")
            weights: Counter[str] = Counter()
            for entry in rest:
                top = "/".join(entry.path.split("/")[: 1 + entry.path.startswith(OUTPUT)])
                weights[top] += entry.size + int(_LARGE / _MANY)
            most = name_some(shown(top) for top, _ in weights.most_common(3))
            self._context.console.say(
                f"besides the save, a checkpoint has {size_text(size)} in "
                f"{count_text(len(rest), 'file')}, most of all {most}. What does not change is "
                "sent once. Leave out what a resume does not need with `checkpoint.without`"
            )

    def _written(self) -> list[str]:
        """What has changed since the last save, that which looks most like one first."""
        state = self._folders.state
        entries = (state.files[path] for path in state.recent)
        files = [e.path for e in entries if e.kind == "file" and e not in self._rearranged]
        return sorted(files, key=lambda p: (not holds_weights(p), is_no_save(p, is_text=True), p))

    def _recent_weights(self, in_output: bool) -> dict[str, int]:
        state = self._folders.state
        paths = filter(holds_weights, itertools.islice(reversed(state.recent), 1000))
        own = (p for p in paths if p.startswith(OUTPUT) == in_output and not p.startswith(".step-"))
        return {path: state.files[path].modified for path in own if rank_of(path) > Rank.PART}

    def _warn_once(self, subject: str, text: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            self._warn(text)
