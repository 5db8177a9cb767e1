"""Files that the command writes in its own folder, outside the checkpoint and output folders."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from respot.attempt.checkpoints.restoring.leftovers import is_our_own_output
from respot.attempt.context import Context
from respot.attempt.notices import NoticedError
from respot.attempt.workspace import Workspace
from respot.base.debug import best_effort
from respot.base.errors import RespotError, explain, name_some
from respot.base.secrets import masked
from respot.base.units import size_text
from respot.files.listing import Entry, folders_of, is_under, scan, stamp_of, total_size
from respot.files.reading import read_chunks, read_unchanged
from respot.files.snapshot import NODES, WORK
from respot.formats.checkpoints import holds_weights
from respot.journal.records import FileSet
from respot.store.paths import node_part_path, work_path
from respot.store.rereading import DamagedError
from respot.store.transfers.listings import find_file_set, put_listing, read_listing
from respot.store.transfers.progress import Meter
from respot.store.transfers.sending import UploadedFiles, send_files

MOST_BYTES, MOST_FILES = 2_000_000_000, 10_000
_LONGEST_SEARCH, _RAREST_SEARCH = 0.1, 60.0  # seconds, while the command runs
_LARGEST_READ = 1 << 20
_NOT_SEARCHED = {"__pycache__", ".git", "node_modules", "wandb", "mlruns", ".neptune", ".aim"}
_SIGNS = {"CACHEDIR.TAG", "pyvenv.cfg"}  # of a cache, and of a Python environment

_HOLDS_SECRETS = re.compile(r"\.(env(rc|\..*)?|netrc)")
_OF_OTHERS = (".out", ".err", ".log", ".py", ".swp")  # In a shared folder: a job's, or an editor's.


class WorkingFolder:
    def __init__(self, context: Context, workspace: Workspace) -> None:
        """Make it just before the command starts."""
        self.left: list[str] = []  # what the store lacks of them
        self._context, self._workspace = context, workspace
        self._began = self._searched = time.monotonic()
        # A project copy is known file by file. Any other folder may be huge, so times have to do.
        self._is_copy, self._has_told = bool(context.settings.code), bool(context.claim.node)
        self._since = 0 if self._is_copy else time.time_ns()
        self._given = dict(self._files()) if self._is_copy else {}

    def poll(self) -> None:
        now = time.monotonic()
        if now - self._searched >= min(_RAREST_SEARCH, max(1, (now - self._began) / 8)):
            self.tell()
            self._searched = time.monotonic()

    def tell(self) -> None:
        """Say once that such files do not come back."""
        deadline = time.monotonic() + _LONGEST_SEARCH
        paths = [] if self._has_told else self._written(lambda: time.monotonic() > deadline)
        paths = [path for path in paths if self._is_copy or not path.endswith(_OF_OTHERS)]
        if not paths:
            return
        self._has_told, paths = True, sorted(paths, key=lambda p: (not holds_weights(p), p))
        folder = os.path.dirname(paths[0]) or "a folder that it saves in"
        where = ("{{ checkpoint_dir }} or {{ output }}", "$RESPOT_CHECKPOINT_DIR or --output")
        self._context.console.warn(
            f"the command wrote {name_some(paths, 3)} outside the checkpoint and output folders. "
            f"Such a file does not come back on a resume{', and no task gets it' * self._is_copy}. "
            f"Write to {where[not self._is_copy]}, or set `checkpoint.dir` (--checkpoint-dir) "
            f"to {folder}"
        )

    def store(self, *, is_done: bool) -> FileSet | None:
        """In a pipeline: this attempt's, with those of the earlier attempts and the other nodes."""
        context, claim = self._context, self._context.claim
        self.tell()
        if not self._is_copy:
            return None
        cwd, paths = self._workspace.cwd, self._written(lambda: self._is_late(is_done))
        written = scan(cwd, paths) if paths else []
        written.sort(key=lambda entry: (not holds_weights(entry.path), entry.size))
        room, chosen = MOST_BYTES, list[Entry]()
        for entry in written:
            if entry.size <= room and len(chosen) < MOST_FILES:
                chosen.append(entry)
                room -= entry.size
        if secret := {entry.path for entry in chosen if _has_secret(cwd, entry)}:
            context.console.say(f"not stored, as it holds a secret: {name_some(sorted(secret))}")
            chosen = [entry for entry in chosen if entry.path not in secret]
        limits = f"{size_text(MOST_BYTES)} and {MOST_FILES:,} files"
        found, sent, why = None, [], f"respot stores at most {limits} from there"
        try:
            retry = context.retry_store.step if is_done else lambda action: action()
            found, sent = retry(lambda: self._send(chosen, is_done))
        except NoticedError:
            why = "the grace ran out"
        except (RespotError, OSError) as error:
            if is_done:  # The task is not done until they are safe.
                raise
            why = explain(error)
        settled = secret | {entry.path for entry in sent}
        self.left = sorted(entry.path for entry in written if entry.path not in settled)
        if sent:
            context.console.say(
                f"stored beside the output, for `respot get` to bring under {WORK}: "
                f"{name_some(entry.path for entry in sent)} ({size_text(total_size(sent))})"
            )
        if self.left:
            context.console.warn(
                f"not stored, as {why}: {name_some(self.left)}, in {self._workspace.cwd}"
            )
        return None if claim.node else found

    def _send(self, chosen: list[Entry], is_done: bool) -> tuple[FileSet | None, list[Entry]]:
        claim, store = self._context.claim, self._context.claim.store
        path, joined = work_path(claim.key, claim.number), dict[str, Entry]()
        parts = range(1, self._context.settings.nodes) if is_done and not claim.node else ()
        others = {node: find_file_set(store, node_part_path(path, node)) for node in parts}
        if not chosen and not any(others.values()):
            return None, []
        with best_effort("reading the earlier attempts' files", DamagedError):
            if claim.state.work_files and not claim.node:
                joined = {
                    entry.path: entry for entry in read_listing(store, claim.state.work_files)
                }
        path = node_part_path(path, claim.node) if claim.node else path
        check, known = partial(self._check, is_done), UploadedFiles(list(joined.values()))
        meter = Meter("uploading", total_size(chosen), self._context.console.say, check)
        read = partial(read_unchanged, self._workspace.cwd)
        sent = send_files(store, path, read, chosen, meter, known, lambda *_: None)
        # A name may have been a file's and now be a folder's, or the reverse.
        paths, folders = {entry.path for entry in sent}, folders_of(entry.path for entry in sent)
        joined = {p: e for p, e in joined.items() if not (p in folders or is_under(p, paths))}
        joined |= {entry.path: entry for entry in sent}
        for node, part in others.items():
            for entry in read_listing(store, part) if part else ():
                if entry.path not in paths or joined[entry.path].checksum != entry.checksum:
                    apart = f"{NODES}/{node}/{entry.path}"
                    joined[apart] = replace(entry, path=apart)
        return put_listing(store, path, list(joined.values())), sent

    def _is_late(self, is_done: bool) -> bool:
        """A finished task's files are worth as much as its output."""
        return self._context.notices.is_nearly_over and not is_done

    def _check(self, is_done: bool) -> None:
        self._context.claim.check()
        if self._is_late(is_done):
            raise NoticedError

    def _written(self, is_late: Callable[[], bool]) -> list[str]:
        found = itertools.takewhile(lambda _: not is_late(), self._files())
        new = ((path, stamp) for path, stamp in found if stamp and stamp[-1] >= self._since)
        paths = (path for path, stamp in new if self._given.get(path, ())[:3] != stamp[:3])
        return [path for path in paths if not is_our_own_output(self._workspace.cwd / path)]

    def _files(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The nearest first. No link is followed, and what is no file has no stamp."""
        workspace, root = self._workspace, os.path.realpath(self._workspace.cwd)
        ours = (workspace.checkpoints, workspace.output, workspace.root, workspace.settings.store)
        own = {os.path.realpath(str(path)) for path in (*ours, self._context.scratch)}
        folders = deque([] if workspace.is_in_output else [root])
        while folders:
            items: list[os.DirEntry[str]] = []
            with suppress(OSError), os.scandir(folder := folders.popleft()) as found:
                items = list(itertools.islice(found, None if self._is_copy else MOST_FILES))
            if folder != root and any(item.name in _SIGNS for item in items):
                continue
            for item in (item for item in items if not _is_no_work(item.name)):
                stamp: tuple[int, ...] = ()
                with suppress(OSError):  # It has gone.
                    if item.is_file(follow_symlinks=False):
                        stamp = stamp_of(item.stat())
                    elif item.is_dir(follow_symlinks=False) and item.path not in own:
                        folders.append(item.path)
                yield item.path[len(root.rstrip("/")) + 1 :], stamp


def _has_secret(folder: Path, entry: Entry) -> bool:
    """Nobody has asked for these files to be stored, and others may read the store."""
    text = ""
    with suppress(OSError):  # Then it is not stored either.
        text = os.fsdecode(b"".join(read_chunks(folder / entry.path, _LARGEST_READ)))
    return bool(_HOLDS_SECRETS.fullmatch(os.path.basename(entry.path))) or masked(text) != text


def _is_no_work(name: str) -> bool:
    """Bytecode, caches, trackers' files, and respot's own."""
    is_cache = name.startswith(".") and name.endswith("cache")
    is_tracked = name.startswith((".respot", "events.out.tfevents."))
    return name in _NOT_SEARCHED or is_cache or is_tracked or name.endswith(".pyc")
