"""A task's `data` on the web. The submitter fetches it into the store, which then serves it."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from respot.base import folders
from respot.base.addresses import web_file_name
from respot.base.errors import RespotError, explain
from respot.base.retry import STORE_TIMEOUT, Backoff
from respot.files.checksums import Checksum
from respot.files.listing import scan, total_size
from respot.files.reading import read_chunks
from respot.pipeline.graph import Data
from respot.store.api import Store
from respot.store.inputs.sources import download_name, put_data
from respot.store.paths import data_path
from respot.store.transfers.listings import find_file_set
from respot.store.transfers.progress import Meter

_PIECE, _SILENCE = 1 << 16, 60  # bytes that a break may cost, and seconds
_MOST_REFUSED = 3


class _BreakError(Exception):
    """Another try may help."""


def name_of(data: Data) -> str:
    return download_name(data.sha256, web_file_name(data.address))


def put_download(store: Store, data: Data, project: Path, say: Callable[[str], None]) -> None:
    """What a killed process has fetched stays in the project's own folder, for the next."""
    name, folder = name_of(data), project / folders.HOME / "downloads" / name_of(data)
    if find_file_set(store, data_path(name)):
        return
    # A password or a token must be in no message.
    shown = re.sub("//[^/]*@|[?#].*", lambda found: "//" * (found[0][0] == "/"), data.address)
    try:
        with folders.locked(folder.with_suffix(".lock")):
            if not find_file_set(store, data_path(name)):
                folders.make_folder(folder)
                checksum = _download(data, folder / web_file_name(data.address), shown, say)
                listing = [replace(entry, checksum=checksum) for entry in scan(folder)]
                meter = Meter(f"storing {shown}", total_size(listing), say)
                put_data(store, folder, listing, meter, name)
            folders.remove(folder)
    except (OSError, _BreakError) as error:
        problem = f'cannot fetch the data "{data.name}" from {shown}: {explain(error)}'
        raise RespotError(problem) from None


def _download(data: Data, file: Path, shown: str, say: Callable[[str], None]) -> str:
    """Gives the store's checksum of it."""
    file.touch()
    say(f"fetching {shown}")
    while True:
        was_begun = file.stat().st_size > 0
        _fetch_whole(data.address, file, lambda size: Meter(f"fetching {shown}", size, say), say)
        sha256, own = hashlib.sha256(), Checksum()
        for chunk in own.over(read_chunks(file)):
            sha256.update(chunk)
        if sha256.hexdigest() == data.sha256:
            return own.value
        file.write_bytes(b"")
        if not was_begun:  # Otherwise its beginning may be of another file.
            raise _BreakError(f"its sha256 is {sha256.hexdigest()}, and not {data.sha256}")


def _fetch_whole(
    url: str, file: Path, meter_for: Callable[[int], Meter], say: Callable[[str], None]
) -> None:
    """A host that has never sent a byte gets a few tries, and any other a few minutes."""
    backoff, most, went_on = Backoff(0.2, 10), file.stat().st_size, time.monotonic()
    while True:
        try:
            return _fetch_rest(url, file, meter_for)
        except _BreakError as error:
            if (size := file.stat().st_size) > most:
                most, went_on = size, time.monotonic()
                backoff.succeeded()
            if time.monotonic() - went_on > STORE_TIMEOUT or (
                not most and backoff.failures >= _MOST_REFUSED
            ):
                raise
            if backoff.failures == _MOST_REFUSED:
                say(f"{error}; trying again")
            time.sleep(backoff.failed())


def _fetch_rest(url: str, file: Path, meter_for: Callable[[int], Meter]) -> None:
    import requests  # Slow to import.
    import urllib3

    start = file.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_SILENCE) as reply:
            if start and reply.status_code == 416:  # Nothing is left.
                return
            if not reply.ok:
                may_pass = reply.status_code >= 500 or reply.status_code in (408, 429)
                problem = f"the server answers {reply.status_code} {reply.reason}"
                raise _BreakError(problem) if may_pass else OSError(problem)
            reply.raw.enforce_content_length = True
            meter = meter_for(reply.raw.length_remaining or 0)
            with file.open("ab" if reply.status_code == 206 else "wb", 0) as out:
                for chunk in reply.raw.stream(_PIECE, decode_content=False):
                    meter(out.write(chunk))
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise _BreakError(f"the connection fails ({type(error).__name__})") from None
