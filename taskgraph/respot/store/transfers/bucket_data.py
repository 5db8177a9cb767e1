"""A task's `data` in a bucket. It is listed and fetched from where it lies."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from respot.base.errors import RespotError, StoreUnavailableError
from respot.base.parallel import in_parallel
from respot.base.retry import Retry
from respot.files.checksums import digest
from respot.files.listing import Entry, folders_of, is_inner_path
from respot.files.writing import NewFile, writing
from respot.store.api import SMALL, Object
from respot.store.backends.bucket import Bucket
from respot.store.backends.service import Stated
from respot.store.rereading import AbsentError, DamagedError, agreed_listing, reread
from respot.store.transfers.fetching import fetch_into, fetch_small
from respot.store.transfers.sending import Progress
from respot.store.transfers.stated_checksums import Read, worked_out


@dataclass(frozen=True)
class BucketData:
    bucket: Bucket
    objects: dict[str, Object]  # by local path, which begins with the address's last part

    @property
    def content(self) -> str:
        """It changes when an object is added, removed or replaced."""
        rows = ([path, o.size, o.version.strip('"')] for path, o in self.objects.items())
        return digest(sorted(rows))

    @property
    def versions(self) -> dict[str, str]:
        return {
            path: found.version.strip('"') or str(found.size)
            for path, found in self.objects.items()
        }

    @property
    def size(self) -> int:
        return sum(found.size for found in self.objects.values())

    def fetch(self, folder: Path, progress: Progress, retry: Retry) -> None:
        def fill(wanted: Object, file: NewFile) -> None:
            with suppress(FileNotFoundError):
                got = fetch_into(file, self.bucket, wanted, progress, retry, hashing=False)
                if got.size == wanted.size:
                    return
            message = f"the data {self.bucket.url} changed while it was being read"
            raise StoreUnavailableError(message)

        def fill_until_sure(entry: Entry, file: NewFile) -> None:
            wanted, seen = self.objects[entry.path], set()

            def fill_and_verify() -> None:
                retry(lambda: fill(wanted, file))
                if not (wrong := retry(lambda: self._mismatch(wanted, file.read))):
                    return
                if wrong in seen and wrong.part_size:  # Its parts may be of several sizes.
                    return
                seen.add(wrong)
                name, value = f"{self.bucket.url}/{wanted.path}", wrong.value.hex()
                problem = (
                    f"{name} has the {wrong.algorithm} {value}, and its service states another"
                )
                raise DamagedError(problem, size=wanted.size)

            reread(self.bucket, fill_and_verify)

        def is_sound(found: Object, data: bytes) -> bool:
            with suppress(RespotError):
                return not self._mismatch(found, lambda start, end: [data[start:end]])
            return False

        wanted = [(Entry(path, "file"), found) for path, found in self.objects.items()]
        with writing([entry for entry, _ in wanted], folder, retry) as write:
            left = fetch_small(self.bucket, wanted, write, progress, retry, is_sound)
            in_parallel(
                lambda entry: write(entry, fill_until_sure), left, self.bucket.files_at_once
            )

    def _mismatch(self, found: Object, read: Read) -> Stated | None:
        """The checksum of what was read, if the service has another."""
        md5 = found.size <= SMALL and worked_out(Stated("MD5", b""), read, found.size).hex()
        if md5 == found.version.strip('"'):  # An ETag mostly is that, which saves a request.
            return None
        if not (stated := self.bucket.checksum(found)):
            return None
        value = worked_out(stated, read, found.size)
        return None if value == stated.value else stated._replace(value=value)


def list_bucket_data(url: str) -> BucketData:
    """One object, or all under a prefix."""
    scheme, _, rest = url.partition("://")
    name, _, path = rest.partition("/")
    bucket, last = Bucket(f"{scheme}://{name}", role="the data's bucket"), rest.rpartition("/")[2]

    def look() -> dict[str, Object]:
        found = bucket.walk(path)
        # Consoles mark a folder with an empty object, which obstore lists without its final slash.
        parents = folders_of(o.path for o in found) | {path}
        objects = {
            f"{last}/{o.path[len(path) :].lstrip('/')}": o
            for o in found
            if o.size or (o.path not in parents and bucket.find(o.path))
        }
        single = not objects and path and bucket.find(path)
        return {last: single} if single else objects

    objects = agreed_listing(look)  # A bad one would pass for changed inputs.
    if not objects:
        raise AbsentError(f"there is no data at {url}")
    if bad := next((path for path in objects if not is_inner_path(path)), None):
        raise RespotError(f'the data at {url} has "{bad}", which cannot be a file\'s name')
    return BucketData(bucket, objects)
