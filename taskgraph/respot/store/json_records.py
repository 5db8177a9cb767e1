"""Reading and writing every stored JSON record.

A laptop, a driver and an image often run different releases. So a field that this one does not know
is no error, and a new field must have a default. A record that is only ever made whole is a
`Struct`, which is quick to define. One that is changed is a dataclass, whose `replace` mypy checks.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import threading
from typing import Any, TypeVar

import msgspec

from respot.files.checksums import digest
from respot.journal.records import Extensible
from respot.store.api import Store
from respot.store.rereading import agreed

_Record = TypeVar("_Record")
_log = logging.getLogger(__name__)
# Before 0.23, msgspec caches a class's layout before it has filled it in. A second thread that
# reads it in between crashes the process.
_converting = threading.Lock()


class DigestError(ValueError):
    """A record that is named by its content has other content."""


def decode(kind: type[_Record], data: bytes, *, named: str | None = None) -> _Record:
    """Raises ValueError, which names the field that is wrong.

    `named` is the digest that the record must have, with any fields that are not known here.
    """
    # msgspec's own parser refuses NaN and lone surrogates, which metrics and file names can have.
    values = json.loads(data)
    if named and digest(values) != named:
        raise DigestError("it does not match its name")
    try:
        with _converting:
            record = msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    _keep_unknown(record, values)
    return record


def encode(record: object, indent: int | None = None) -> bytes:
    return json.dumps(record, default=fields_of, indent=indent).encode()


def fields_of(record: Any) -> dict[str, Any]:
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record)
    own = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    unknown = own.pop("unknown") if isinstance(record, Extensible) else {}
    return {**own, **unknown}


def read(store: Store, path: str, kind: type[_Record]) -> _Record | None:
    """None for one that is missing or damaged. This is for records that can be done without."""
    data = store.read(path)
    try:
        return None if data is None else decode(kind, data)
    except ValueError as error:
        _log.debug("%s/%s is damaged: %s", store.url, path, error)
        return None


def read_twice(store: Store, path: str, kind: type[_Record]) -> _Record | None:
    """Likewise, where one bad read would do harm."""
    return agreed(lambda: read(store, path, kind), read(store, path, kind))


def write(store: Store, path: str, record: object) -> None:
    store.write(path, encode(record))


def _keep_unknown(record: Any, values: Any) -> None:
    if isinstance(record, tuple | list):
        for item, value in zip(record, values, strict=True):
            _keep_unknown(item, value)
    elif isinstance(record, Extensible):
        known = {field.name for field in dataclasses.fields(record)} - {"unknown"}
        object.__setattr__(record, "unknown", {k: v for k, v in values.items() if k not in known})
        for name in known.intersection(values):
            _keep_unknown(getattr(record, name), values[name])
