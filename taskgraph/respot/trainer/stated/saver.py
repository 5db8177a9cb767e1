"""A save stops the loop for one copy of its tensors. The files are written while it goes on."""

from __future__ import annotations

import functools
import os
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from respot.base.units import size_text
from respot.trainer import channel, ranks
from respot.trainer.channel import Message, warn
from respot.trainer.frameworks.client import failure_text, of_all_ranks
from respot.trainer.loop import vote
from respot.trainer.loop.process import TrainerProcess
from respot.trainer.loop.saves import new_folder
from respot.trainer.randomness import State
from respot.trainer.stated import arrays, tensor_files
from respot.trainer.stated.tensor_files import Buffer, Piece


class Saved(NamedTuple):
    """A checkpoint, as one rank finds it."""

    own: State
    stored: dict[str, list[Piece]]
    ranks: int


def read(folder: Path) -> Saved | None:
    """With more ranks than there were, each takes after one of those."""
    if not (count := len(list(folder.glob("rank-*.pickle")))):
        return None
    order = [(vote.rank() + n) % count for n in range(count)]
    own = pickle.loads((folder / f"rank-{order[0]}.pickle").read_bytes())
    return Saved(own, tensor_files.read(folder / f"rank-{n}.safetensors" for n in order), count)


class Saver:
    """Every rank makes the same calls."""

    def __init__(self, process: TrainerProcess) -> None:
        self.saved_at = time.monotonic()
        self._process, self._buffer = process, Buffer()
        self._thread: threading.Thread | None = None
        self._lock, self._holds = threading.Lock(), 0  # The loops hold it, and so does the thread.
        self._is_wanted = True
        self._stall = 0.0  # of the last save that went on behind the loop

    @property
    def is_writing(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def listen(self) -> None:
        """From now on it is for the loops to see a notice."""
        if self._process.voters == 1 and (ranks.rank_of(os.environ) or (0, 1))[1] not in (1, None):
            raise RuntimeError(
                "with several ranks, start `torch.distributed` or `jax.distributed` "
                "before `task.each`"
            )
        self.saved_at = time.monotonic()
        self._hold()
        channel.report_training()
        self._process.add_listener(self)

    def let_go(self, how: str) -> None:
        """What follows the loops cannot save, so a notice is to stop it once nothing is written."""
        with self._lock:
            self._holds -= 1
            if self._holds:
                return
            self._process.listeners.discard(self)
            channel.announce(Message.UNHOOKED, pid=os.getpid())
        if how == "end" and self._process.home.noticed():
            raise SystemExit(channel.INTERRUPTED)
        if how != "error" and self._process.home.noticed():  # No exception would get through.
            os._exit(channel.INTERRUPTED)

    def save(
        self,
        step: int,
        take: Callable[[], tuple[State, list[Piece], dict[str, str]]],
        *,
        waits: bool,
    ) -> None:
        """`take` gives what to pickle, the tensors, and the witness. It outdoes an earlier save."""
        if self._thread:
            self._is_wanted = False
            self._thread.join()
        self._thread, self._is_wanted, began, is_failed = None, True, time.monotonic(), False
        try:
            own, pieces, witness = take()
            rest = pickle.dumps(own, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            is_failed = True
            warn(failure_text(error))
        any_failed, token, step = vote.highest(
            is_failed, int.from_bytes(os.urandom(3), "big"), step
        )
        if not any_failed:
            name, pieces = channel.checkpoint_name(step), arrays.own_share(pieces)
            channel.send(Message.WITNESS, values=of_all_ranks(witness), name=name, step=step)
            channel.announce(Message.COPIED, token=token)
            write = functools.partial(self._write, step, token, vote.rank(), rest, began)
            if waits or not (meet := vote.meeting_apart(token)) or not self._has_room(pieces):
                write(pieces, lambda is_failed: vote.highest(is_failed)[0])
            else:
                pieces = self._buffer.take(pieces)
                self._stall = time.monotonic() - began
                self._hold()
                self._thread = threading.Thread(target=self._behind, args=(write, pieces, meet))
                self._thread.start()
        self.saved_at = time.monotonic()

    def _hold(self) -> None:
        with self._lock:
            self._holds += 1
            if self._holds == 1:
                channel.send(Message.HOOKED, format="auto", pid=os.getpid())

    def _has_room(self, pieces: Sequence[Piece]) -> bool:
        size = sum(piece.size for piece in pieces)
        if lacks := vote.highest(not self._buffer.make_room(size))[0]:
            self._stall = 0
            warn(
                f"there is no room in memory for a copy of the state ({size_text(size)}), so each "
                "save stops the loop until it is written"
            )
        return not lacks

    def _behind(self, write: Callable[..., None], *arguments: object) -> None:
        try:
            write(*arguments)
        finally:
            self.let_go("behind")

    def _write(
        self,
        step: int,
        token: int,
        rank: int,
        rest: bytes,
        began: float,
        pieces: Sequence[Piece],
        meet: Callable[[bool], object],
    ) -> None:
        """`meet` waits for all ranks, and says whether any has failed."""
        top, is_failed = self._process.home.checkpoints, True
        try:
            with new_folder(top, step, token, lambda: meet(False)) as folder:
                try:
                    folder.mkdir(parents=True, exist_ok=True)
                    (folder / f"rank-{rank}.pickle").write_bytes(rest)
                    file = folder / f"rank-{rank}.safetensors"
                    tensor_files.write(file, pieces, lambda: self._is_wanted)
                    is_failed = False
                finally:
                    if meet(is_failed) and not is_failed:
                        raise InterruptedError
        except InterruptedError:  # A newer one is due at once, or another rank has failed.
            return
        except Exception as error:
            warn(failure_text(error))
            return
        whole = time.monotonic() - began
        seconds = min(self._stall or whole, whole)  # `every: auto` goes by the usual stall.
        channel.send(
            Message.CHECKPOINT, step=step, seconds=seconds, behind=whole - seconds, token=token
        )
