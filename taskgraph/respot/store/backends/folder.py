"""Objects in a folder. Each write is whole or absent, and on disk before it returns."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from respot.base import linux
from respot.base.errors import (
    RespotError,
    StoreRefusedError,
    StoreUnavailableError,
    explain,
    name_some,
)
from respot.base.folders import make_folder, sync, sync_names
from respot.base.parallel import WORKERS
from respot.base.retry import Retry, once
from respot.files.listing import is_private
from respot.files.reading import CHUNK, Source
from respot.store.api import SMALL, Object, Pieces, Store
from respot.store.backends.failures import Requests
from respot.store.backends.traffic import TRAFFIC, in_order
from respot.store.paths import PROBES, TEMPORARY

_DENIED = {errno.EACCES, errno.EPERM, errno.EROFS}
_WRONG = {errno.ENOTDIR, errno.EEXIST, errno.ENOTSUP}


class Folder(Store):
    shares_objects = is_collected = is_browsable = True
    files_at_once = WORKERS

    def __init__(self, url: str, holder: str | None = None, patience: float = 0) -> None:
        self.root = root = Path(url).absolute()
        self.url = str(root)
        self._existed = os.path.isdir(root)
        self._requests = Requests()

    def read(self, path: str) -> bytes | None:
        try:
            return b"".join(self._read_from(path, 0))
        except FileNotFoundError:
            return None

    def peek(self, path: str, size: int) -> bytes:
        return b"".join(islice(self._read_from(path, 0), size // CHUNK + 1))[:size]

    def fetch(self, wanted: Object, retry: Retry = once) -> Pieces:
        return in_order(partial(self._read_from, wanted.path), retry)

    def locate(self, path: str) -> Path:
        return self.root / path

    def _read_from(self, path: str, start: int) -> Iterator[bytes]:
        with self._request("read", path):
            with suppress(FileNotFoundError):  # It is raised below, if the root is still there.
                with self._open(path) as file:
                    file.seek(start)
                    yield from iter(lambda: file.read(CHUNK), b"")
                return
            self._check_root()
        raise FileNotFoundError(path)

    def _open(self, path: str) -> BinaryIO:
        try:
            with suppress(FileNotFoundError):
                return open(self.root / path, "rb", buffering=0)
            self._look_again(path)
            return open(self.root / path, "rb", buffering=0)
        except PermissionError:
            info = os.stat(self.root / path)
            if is_private(info) and info.st_uid != os.geteuid():  # No wait would change that.
                raise RespotError(
                    f"{self.url}/{path} is private to user {info.st_uid}, who can share it with "
                    "`chmod g+r`"
                ) from None
            raise

    def _look_again(self, path: str) -> None:
        """NFS remembers for up to a minute that a name is absent, unless its folder is read."""
        for parent in Path(path).parents:
            with suppress(OSError), os.scandir(self.root / parent) as found:
                next(found, None)
                return

    def names(self, prefix: str) -> list[str]:
        return self._list(prefix, of_folders=False)

    def folders(self, prefix: str) -> list[str]:
        return self._list(prefix, of_folders=True)

    def _list(self, prefix: str, *, of_folders: bool) -> list[str]:
        with self._request("list", prefix):
            try:
                if not os.path.exists(self.root / prefix):
                    self._look_again(prefix)
                with os.scandir(self.root / prefix) as found:
                    names = sorted(entry.name for entry in found if entry.is_dir() == of_folders)
            except FileNotFoundError:
                self._check_root()
                return []
        return [name for name in names if not name.startswith(TEMPORARY)]

    def write(self, path: str, data: bytes) -> None:
        with self._staged(path, lambda file: file.write(data)) as temporary:
            temporary.replace(self.root / path)

    def upload(
        self,
        path: str,
        chunks: Iterable[bytes],
        size: int,
        source: Source | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        def fill(file: BinaryIO) -> None:
            if not (source and _share(source, chunks, size, file)):
                file.writelines(TRAFFIC.paced(chunks))

        with self._staged(path, fill, 0o600 if is_private else 0o666) as temporary:
            temporary.replace(self.root / path)

    def create(self, path: str, data: bytes) -> bool:
        with self._staged(path, lambda file: file.write(data)) as temporary:
            try:
                os.link(temporary, self.root / path)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                raise RespotError(
                    f"the store {self.url} is on a file system without hard links, which the "
                    "journal needs. For a mounted bucket, give the bucket's own address."
                ) from None
        return True

    def walk(self, prefix: str) -> list[Object]:
        with self._request("walk", prefix):
            self._check_root()
            return sorted(self._objects_in(prefix))

    def _objects_in(self, folder: str) -> Iterator[Object]:
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(self.root / folder) as found,
        ):
            for entry in found:
                path = os.path.join(folder, entry.name)
                with suppress(FileNotFoundError, PermissionError):  # It has gone, or is not ours.
                    if entry.is_dir(follow_symlinks=False):
                        yield from self._objects_in(path)
                    else:
                        info = entry.stat(follow_symlinks=os.path.isfile(entry))
                        yield Object(path, info.st_size, "", info.st_mtime)

    def delete(self, paths: Sequence[str]) -> None:
        with self._request("delete", name_some(paths)):
            for path in paths:
                (self.root / path).unlink(missing_ok=True)
                # Another process may be about to write in a top folder.
                for parent in list(Path(path).parents)[: -1 if path.startswith(PROBES) else -2]:
                    try:
                        (self.root / parent).rmdir()
                    except OSError:
                        break

    @contextmanager
    def _staged(
        self, path: str, fill: Callable[[BinaryIO], object], mode: int = 0o666
    ) -> Iterator[Path]:
        """A temporary file beside `path`, filled and on disk, for the caller to give its name."""
        folder = (self.root / path).parent
        temporary = folder / f"{TEMPORARY}{os.urandom(8).hex()}"
        with self._request("write", path):
            self._check_root()
            _make_folder(folder)
            self._existed = True
            try:
                with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
                    fill(file)
                    file.flush()
                    os.fsync(file.fileno())
                yield temporary
                sync_names(folder)
            finally:
                temporary.unlink(missing_ok=True)

    def _check_root(self) -> None:
        # An unmounted volume must not pass for an empty store.
        if self._existed and not self.root.is_dir():
            raise StoreUnavailableError(f"the store {self.url} has disappeared")

    @contextmanager
    def _request(self, operation: str, path: str) -> Iterator[None]:
        with self._requests.judged(operation, path):
            try:
                yield
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    message = f"the disk of the store {self.url} is full: {error.strerror}"
                    raise StoreUnavailableError(message) from None
                message = f"cannot use the store {self.url}: {explain(error)}"
                if error.errno not in _DENIED | _WRONG:
                    raise StoreUnavailableError(message) from None
                may_heal = self._existed and error.errno in _DENIED
                raise StoreRefusedError(message, may_heal=may_heal) from None


def _share(source: Source, chunks: Iterable[bytes], size: int, file: BinaryIO) -> bool:
    """Take the source's own blocks, where no later write to it can reach the store.

    The chunks are read all the same: they give the checksum, and raise if the file has changed.
    """
    try:
        theirs, ours = os.lstat(source.path), os.fstat(file.fileno())
    except OSError:  # Reading the chunks will say why.
        return False
    if size <= SMALL or theirs.st_size != size:
        return False
    if linux.clone(source.path, file.fileno()):
        deque(chunks, maxlen=0)
        file.truncate(size)
        return True
    # A link has the file's own owner and mode, which the store's other users must be able to read.
    access = [
        (i.st_dev, i.st_uid, i.st_gid, i.st_mode & ~0o111, i.st_nlink) for i in (theirs, ours)
    ]
    if not source.is_spent or access[0] != access[1]:
        return False
    link = f"{file.name}.link"
    try:
        os.link(source.path, link)
    except OSError:  # It is another mount of the same disk.
        return False
    os.replace(link, file.name)
    deque(chunks, maxlen=0)
    sync(Path(file.name))
    return True


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        make_folder(folder)
        sync_names(folder.parent)
