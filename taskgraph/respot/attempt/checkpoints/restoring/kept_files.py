"""On a disk that outlives an attempt: the checkpoint's files that need not be fetched again."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Container
from pathlib import Path

from respot.base.debug import best_effort
from respot.base.parallel import in_parallel
from respot.base.retry import Retry
from respot.files.checksums import Checksum
from respot.files.listing import Entry, Listing, stamp_of
from respot.files.reading import read_chunks
from respot.store.api import Store
from respot.store.transfers.presence import listed_sizes
from respot.store.transfers.sending import Progress

# A few small files come in the time that it takes to ask whether the store still has them.
_SMALL, _FEW = 64 << 10, 32
Proof = tuple[tuple[int, ...], str]  # that a version of a local file has a checksum


def proof_of(stamp: tuple[int, ...], checksum: str) -> Proof:
    return stamp[:3], checksum  # The rest of a stamp changes with a link.


def keep_matching(
    store: Store,
    listing: Listing,
    earlier: Path,
    staging: Path,
    proven: Container[Proof],
    progress: Progress,
    retry: Retry,
) -> set[str]:
    """Link into `staging` those files of `earlier` that are as listed, and name them.

    Later checkpoints will share their objects, so the store must still list each at its size.
    """
    stamps = {e.path: stamp for e in listing if (stamp := _stamp_if_alike(earlier, e))}
    alike = [entry for entry in listing if entry.path in stamps]
    alike = alike if len(alike) >= _FEW else [entry for entry in alike if entry.size > _SMALL]
    if not alike:
        return set()
    matching: list[Entry] = []
    sizes: dict[str, int] = {}

    def compare(entry: Entry) -> None:
        checksum = Checksum()
        with best_effort(f"comparing {entry.path}", OSError):
            if proof_of(stamps[entry.path], entry.checksum) not in proven:
                for chunk in checksum.over(read_chunks(earlier / entry.path)):
                    progress(len(chunk))
                if checksum.value != entry.checksum:
                    progress(-checksum.size)
                    return
            matching.append(entry)

    def compare_small() -> None:
        for entry in (entry for entry in alike if entry.size <= _SMALL):
            compare(entry)

    steps: list[Callable[[], object]] = [
        lambda: sizes.update(retry(lambda: listed_sizes(store, alike))),
        lambda: in_parallel(compare, [entry for entry in alike if entry.size > _SMALL]),
        compare_small,
    ]
    in_parallel(lambda step: step(), steps)
    sound = [entry.path for entry in matching if sizes.get(entry.object) == entry.size]
    kept = set()
    with best_effort("keeping files, which are fetched instead", OSError):
        for parent in {os.path.dirname(path) for path in sound}:
            (staging / parent).mkdir(parents=True, exist_ok=True)
        for path in sound:
            os.link(f"{earlier}/{path}", f"{staging}/{path}")
            kept.add(path)
    return kept


def _stamp_if_alike(folder: Path, entry: Entry) -> tuple[int, ...] | None:
    try:
        info = os.lstat(f"{folder}/{entry.path}")
    except OSError:
        return None
    # Its time will be set, and the trainer may write over it.
    is_own_file = stat.S_ISREG(info.st_mode) and (info.st_uid, info.st_nlink) == (os.geteuid(), 1)
    shape = ("file" if is_own_file else "", info.st_size, bool(info.st_mode & stat.S_IXUSR))
    return stamp_of(info) if shape == (entry.kind, entry.size, entry.executable) else None
