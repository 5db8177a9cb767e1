"""The log in an offline run's folder: protobuf records, framed as in LevelDB's logs."""

from __future__ import annotations

import importlib
import json
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from respot.trainer.wandb.lines import Logged

messages = importlib.import_module("wandb.proto.wandb_internal_pb2")  # It has no types.
_START = b":W&B\xe1\xbe\x00"  # the last byte is the format's version
_BLOCK = 32 << 10
_HEADER = struct.Struct("<IHB")  # checksum, length, kind
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def replace_history(log: Path, rows: Sequence[Logged]) -> bool:
    """False, with nothing changed, for a log of an unknown format or with no run in it."""
    data = log.read_bytes()
    records = list(_records(data)) if data.startswith(_START) else []
    kinds = [messages.Record.FromString(record).WhichOneof("record_type") for record in records]
    if "run" not in kinds:
        return False
    place = next((n for n, kind in enumerate(kinds) if kind in ("history", "exit")), len(kinds))
    later = (
        record
        for record, kind in zip(records[place:], kinds[place:], strict=True)
        if kind != "history"
    )
    log.write_bytes(_framed([*records[:place], *map(_history, rows), *later]))
    return True


def _history(row: Logged) -> bytes:
    values = {"_timestamp": row.time, **row.values, "_step": row.line}
    items = [messages.HistoryItem(key=k, value_json=json.dumps(v)) for k, v in values.items()]
    history = messages.HistoryRecord(item=items, step=messages.HistoryStep(num=row.line))
    return bytes(messages.Record(history=history).SerializeToString())


def _records(data: bytes) -> Iterator[bytes]:
    """Up to where a kill has cut it."""
    offset, record = len(_START), b""
    while True:
        if (left := -offset % _BLOCK) < _HEADER.size:
            offset += left
        if offset + _HEADER.size > len(data):
            return
        checksum, length, kind = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + length
        if checksum != zlib.crc32(bytes([kind]) + (chunk := data[offset - length : offset])):
            return
        record += chunk
        if kind in (_WHOLE, _LAST):
            yield record
            record = b""


def _framed(records: Iterable[bytes]) -> bytes:
    data = bytearray(_START)
    for record in records:
        kinds = (_WHOLE, _FIRST)
        while True:
            if (left := -len(data) % _BLOCK) < _HEADER.size:
                data += bytes(left)
                left = _BLOCK
            chunk, record = record[: left - _HEADER.size], record[left - _HEADER.size :]
            kind, kinds = kinds[bool(record)], (_LAST, _MIDDLE)
            data += _HEADER.pack(zlib.crc32(bytes([kind]) + chunk), len(chunk), kind) + chunk
            if not record:
                break
    return bytes(data)
