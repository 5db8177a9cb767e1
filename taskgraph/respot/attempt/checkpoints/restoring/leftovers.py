"""Where what must leave a task's folder goes. Of all that, only respot's own saves are deleted."""

from __future__ import annotations

import functools
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from respot.base import folders


class Leftovers:
    def __init__(self, root: Path, output: Path | None, elsewhere: Path) -> None:
        """Others may publish all of `output`, so then even `elsewhere`, on any disk, is better."""
        self._root = root = root.resolve()
        around = output.resolve() if output and root.is_relative_to(output.resolve()) else None
        places = [folders.beside(around or root)]
        places += [elsewhere] if around and not elsewhere.resolve().is_relative_to(around) else []
        homes = (place / folders.LEFTOVERS for place in places if place)
        usable = (home for home in homes if os.access(home, os.W_OK) or not home.exists())
        self._home = next(usable, root / folders.LEFTOVERS)

    def move(self, paths: Iterable[str], name: str) -> Path:
        """To a new folder, which it gives."""
        batch = self._home / f"{self._root.name[:30]}-{name[:120]}-{os.urandom(2).hex()}"
        for path in paths:
            self._move(path, batch, batch)
        return batch

    def hold_unstored(self, path: str, line: str, step: int) -> Path:
        """A save of respot's own that the store lacks stays until the task is that far again."""
        folder = self._unstored(line) / str(step)
        folders.remove(folder / path)
        self._move(path, folder.parent, folder)
        return folder

    def drop_unstored(self, line: str, reached: float) -> None:
        for folder in self._unstored(line).glob("[0-9]*"):
            if folder.name.isdecimal() and int(folder.name) <= reached:
                folders.remove(folder)

    def _unstored(self, line: str) -> Path:
        return self._home / f"{self._root.name[:30]}-unstored-{line}"

    def _move(self, path: str, batch: Path, folder: Path) -> None:
        folders.make_folder(self._home)
        batch.mkdir(stat.S_IMODE(self._root.stat().st_mode) | stat.S_IRWXU, exist_ok=True)
        way = Path(path).parents[:-1]
        for parent in reversed(way):  # They may be what keeps the file private.
            mode = (self._root / parent).stat().st_mode | stat.S_IRWXU
            (folder / parent).mkdir(stat.S_IMODE(mode), parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        shutil.move(self._root / path, folder / path)


def is_our_own_output(path: str | Path) -> bool:
    """A job script may send its log into the folder. Moved, it would go on growing elsewhere."""
    with suppress(OSError):  # It is a link to nothing.
        return any(os.path.samestat(os.stat(path), output) for output in _output_files())
    return False


@functools.cache
def _output_files() -> list[os.stat_result]:
    found = []
    for stream in (1, 2):
        with suppress(OSError):  # We have no such output.
            found.append(os.fstat(stream))
    return [info for info in found if stat.S_ISREG(info.st_mode)]
