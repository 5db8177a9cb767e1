"""The files in the task's folders that the script keeps open for writing, such as its results."""

from __future__ import annotations

import fcntl
import gc
import io
import os
import stat
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from respot.trainer.channel import warn
from respot.trainer.frameworks.client import differs


class OpenFiles:
    def __init__(self, folders: Mapping[str, Path]) -> None:
        self._folders = {name: f"{os.path.realpath(path)}/" for name, path in folders.items()}
        self._writers: dict[tuple[int, str], list[weakref.ref[io.IOBase]]] = {}

    def flush(self) -> dict[str, int]:
        """Gives their sizes."""
        found = dict(self._descriptors())
        if not all(map(self._is_known, found.items())):
            self._find_writers(found)
        self._writers = {pair: own for pair, own in self._writers.items() if pair in found.items()}
        for writer in [one() for own in self._writers.values() for one in own] * 2:  # in any order
            with suppress(ValueError):
                if writer:
                    writer.flush()
        return {name: os.fstat(descriptor).st_size for descriptor, name in found.items()}

    def put_right(self, sizes: Mapping[str, int]) -> None:
        """Take back what the script has written a second time on its way here, such as a header."""
        now = self.flush()
        for descriptor, name in self._descriptors():
            if now[name] > sizes.get(name, now[name]):
                os.ftruncate(descriptor, sizes[name])
                os.lseek(descriptor, sizes[name], os.SEEK_SET)
            elif now[name] < sizes.get(name, 0):
                differs(f"size of {name}", str(sizes[name]), str(now[name]))

    def warn_of_emptied(self) -> None:
        for descriptor, name in self._descriptors():
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if (
                flags & os.O_ACCMODE == os.O_WRONLY
                and not flags & os.O_APPEND
                and "tfevents" not in name
            ):
                warn(
                    f'{name} is open with "w" across a loop, so a resume would empty it. '
                    'Open it with "a"'
                )

    def _is_known(self, file: tuple[int, str]) -> bool:
        """It may have been closed and opened again."""
        writers = (reference() for reference in self._writers.get(file, ()))
        return file in self._writers and all(one and not one.closed for one in writers)

    def _descriptors(self) -> Iterator[tuple[int, str]]:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                path = os.readlink(f"/proc/self/fd/{descriptor}")
                inside = [(n, top) for n, top in self._folders.items() if path.startswith(top)]
                is_file = inside and stat.S_ISREG(os.fstat(descriptor).st_mode)
                if is_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE:
                    yield descriptor, inside[0][0] + path.removeprefix(inside[0][1])

    def _find_writers(self, descriptors: Mapping[int, str]) -> None:
        """It looks at every object, so only when a file is new."""
        self._writers = {pair: [] for pair in descriptors.items()}
        objects = gc.get_objects()
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, io.IOBase)}
        for one in (one for one in objects if type(one) in kinds):
            with suppress(Exception):
                self._writers[one.fileno(), descriptors[one.fileno()]].append(weakref.ref(one))
