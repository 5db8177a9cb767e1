"""The files in the task's folders that the script keeps open for writing, such as its results."""

from __future__ import annotations

import fcntl
import gc
import io
import os
import re
import stat
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from gzip import GzipFile
from pathlib import Path
from typing import Any

from respot.trainer.channel import warn
from respot.trainer.frameworks.client import differs

Extent = tuple[int, tuple[int, int] | None]  # its size, and what gzip is to end it with
_OF_A_SAVE = re.compile(r"/\.?step-\d+(\.\w+\.tmp)?/rank-\d+\.")  # respot's own thread writes it
_UNFLUSHABLE = ("BZ2File", "LZMAFile", "ZstdFile")


class OpenFiles:
    def __init__(self, folders: Mapping[str, Path]) -> None:
        self._folders = {name: f"{os.path.realpath(path)}/" for name, path in folders.items()}
        self._writers: dict[tuple[int, str], list[weakref.ref[io.IOBase]]] = {}

    def flush(self) -> dict[str, Extent]:
        found = dict(self._descriptors())
        if not all(map(self._is_known, found.items())):
            self._find_writers(found)
        self._writers = {pair: own for pair, own in self._writers.items() if pair in found.items()}
        for _, writer in [*self._open_writers()] * 2:  # in any order
            # What follows must not refer back to what a resume takes away.
            writer.flush(*[zlib.Z_FULL_FLUSH] * isinstance(writer, GzipFile))
        packers = ((n, vars(w)) for n, w in self._open_writers() if isinstance(w, GzipFile))
        sums = {name: (own["crc"], own["size"]) for name, own in packers}
        return {name: (os.fstat(number).st_size, sums.get(name)) for number, name in found.items()}

    def put_right(self, saved: Mapping[str, Extent]) -> None:
        """Take back what the script has written a second time on its way here, such as a header."""
        now = self.flush()
        for descriptor, name in self._descriptors():
            size = saved.get(name, now[name])[0]
            if now[name][0] > size and _mode_of(descriptor) != os.O_RDWR:  # as a database is open
                os.ftruncate(descriptor, size)
                os.lseek(descriptor, size, os.SEEK_SET)
            elif now[name][0] < size:
                differs(f"size of {name}", str(size), str(now[name][0]))
        for name, writer in self._open_writers():
            if isinstance(writer, GzipFile) and (sums := saved.get(name, (0, None))[1]):
                vars(writer).update(crc=sums[0], size=sums[1])

    def warn_of_what_cannot_go_on(self) -> None:
        self.flush()
        packed = {n for n, w in self._open_writers() if type(w).__name__ in _UNFLUSHABLE}
        for descriptor, name in self._descriptors():
            if name in packed:
                warn(f"a resume cannot go on within the compressed {name}. Use gzip, or none")
            elif _mode_of(descriptor) == os.O_WRONLY and "tfevents" not in name:
                warn(
                    f'{name} is open with "w" across a loop, so a resume would empty it. '
                    'Open it with "a"'
                )

    def _open_writers(self) -> Iterator[tuple[str, Any]]:
        for (_, name), references in self._writers.items():
            for writer in (reference() for reference in references):
                with suppress(ValueError):  # It is detached.
                    if writer is not None and not writer.closed:
                        yield name, writer

    def _is_known(self, file: tuple[int, str]) -> bool:
        """It may have been closed and opened again."""
        writers = (reference() for reference in self._writers.get(file, ()))
        return file in self._writers and all(one and not one.closed for one in writers)

    def _descriptors(self) -> Iterator[tuple[int, str]]:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                path = os.readlink(f"/proc/self/fd/{descriptor}")
                inside = [(n, top) for n, top in self._folders.items() if path.startswith(top)]
                is_file = (
                    inside
                    and not _OF_A_SAVE.search(path)
                    and stat.S_ISREG(os.fstat(descriptor).st_mode)
                )
                if is_file and _mode_of(descriptor) & os.O_ACCMODE:
                    yield descriptor, inside[0][0] + path.removeprefix(inside[0][1])

    def _find_writers(self, descriptors: Mapping[int, str]) -> None:
        """It looks at every object, so only when a file is new."""
        self._writers = {pair: [] for pair in descriptors.items()}
        objects = gc.get_objects()
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, io.IOBase)}
        for one in (one for one in objects if type(one) in kinds):
            with suppress(Exception):
                self._writers[one.fileno(), descriptors[one.fileno()]].append(weakref.ref(one))


def _mode_of(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
