"""The records in an offline run's log, which are framed as in LevelDB's logs. It needs no SDK."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import IO

_START = b":W&B\xe1\xbe\x00"  # the last byte is the format's version
_BLOCK = 32 << 10
_HEADER = struct.Struct("<IHB")  # checksum, length, kind
_WHOLE, _LAST = 1, 4


class UnknownLogError(ValueError):
    pass


def read_records(log: IO[bytes], offset: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each with where it ends, up to where a kill has cut the log or its writer has got."""
    if not _START.startswith(log.read(len(_START))):
        raise UnknownLogError("its format is new to this respot")
    log.seek(max(offset, len(_START)))
    record = b""
    while True:
        if (left := -log.tell() % _BLOCK) < _HEADER.size:
            log.read(left)
        if len(header := log.read(_HEADER.size)) < _HEADER.size:
            return
        checksum, length, kind = _HEADER.unpack(header)
        if checksum != zlib.crc32(bytes([kind]) + (chunk := log.read(length))):
            return
        record += chunk
        if kind in (_WHOLE, _LAST):
            yield record, log.tell()
            record = b""
