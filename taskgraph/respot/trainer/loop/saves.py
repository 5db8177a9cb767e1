"""The folder of a save that a script's own loop makes."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from respot.trainer import channel

_TEMPORARY = ("tmp", "old.tmp")


@contextmanager
def new_folder(top: Path, step: int, token: int, meet: Callable[[], object]) -> Iterator[Path]:
    """A path that gets the step's name once all ranks have left the block. They share a `token`."""
    final = top / channel.checkpoint_name(step)
    partial, old = (final.with_name(f".{final.name}.{token:x}.{end}") for end in _TEMPORARY)
    channel.declare_own(step, final.name, partial.name, old.name)
    try:
        yield partial
        # Ranks that share a disk all try each rename, and one of them makes it.
        for source, target in ((final, old), (partial, final)):
            meet()
            with suppress(FileNotFoundError):
                source.rename(target)
    finally:
        for folder in (partial, old):
            shutil.rmtree(folder, ignore_errors=True)
