"""Objects in a folder. Each write is whole or absent, and on disk before it returns."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from respot.errors import RespotError, StoreUnavailableError, explain
from respot.files import read_chunks
from respot.folders import make_folder

_TEMPORARY = ".respot-tmp-"
_LASTING = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENOTSUP}


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)
        self._existed = root.is_dir()

    def read(self, path: str) -> bytes | None:
        try:
            return b"".join(self.download(path))
        except FileNotFoundError:
            return None

    def download(self, path: str) -> Iterator[bytes]:
        """Raises FileNotFoundError for an object that is not there."""
        with self._errors(), suppress(FileNotFoundError):
            yield from read_chunks(self.root / path)
            return
        self._check_root()
        raise FileNotFoundError(path)

    def names(self, prefix: str) -> list[str]:
        """What lies directly under a prefix, in order."""
        with self._errors(), suppress(FileNotFoundError):
            return sorted(n for n in os.listdir(self.root / prefix) if not n.startswith(_TEMPORARY))
        self._check_root()
        return []

    def write(self, path: str, data: bytes) -> None:
        self.upload(path, [data])

    def upload(self, path: str, chunks: Iterable[bytes]) -> None:
        with self._staged(path, chunks) as temporary:
            temporary.replace(self.root / path)

    def create(self, path: str, data: bytes) -> bool:
        """Write an object unless it exists. Of several racers exactly one gets True."""
        with self._staged(path, [data]) as temporary:
            try:
                os.link(temporary, self.root / path)
            except FileExistsError:
                return False
        return True

    def delete_under(self, prefix: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            shutil.rmtree(self.root / prefix)

    @contextmanager
    def _staged(self, path: str, chunks: Iterable[bytes]) -> Iterator[Path]:
        """A temporary file beside `path` that holds the chunks, for the caller to give its name."""
        self._check_root()
        folder = (self.root / path).parent
        temporary = folder / f"{_TEMPORARY}{os.urandom(8).hex()}"
        with self._errors():
            _make_folder(folder)
            self._existed = True
            try:
                with open(temporary, "xb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                yield temporary
                _sync_folder(folder)
            finally:
                temporary.unlink(missing_ok=True)

    def _check_root(self) -> None:
        # An unmounted volume must not pass for an empty store.
        if self._existed and not self.root.is_dir():
            raise StoreUnavailableError(f"the store {self.url} has disappeared")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = RespotError if error.errno in _LASTING else StoreUnavailableError
            raise kind(f"cannot use the store {self.url}: {explain(error)}") from None


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        make_folder(folder)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Some network and FUSE file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
