"""What a file's own bytes say of whether it was written to its end."""

from __future__ import annotations

import codecs
import json
from pathlib import Path

_LARGEST_HEADER = 64 << 20


def is_zip(path: Path) -> bool:
    """torch.save, numpy.savez and Keras all write one."""
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def is_text(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(1024)
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except OSError:
        return True
    except UnicodeDecodeError:
        return False
    return b"\0" not in start


def is_complete_file(path: Path) -> bool | None:
    """None for a kind of file that does not say."""
    try:
        if is_zip(path):
            import zipfile

            zipfile.ZipFile(path).close()
            return True
        if path.suffix == ".safetensors":
            return _safetensors_are_whole(path)
        if path.suffix == ".json" and path.stat().st_size <= _LARGEST_HEADER:
            return _json_is_whole(path)
    except Exception:  # Parsers raise all sorts on half a file.
        return False
    return None


def _json_is_whole(path: Path) -> bool | None:
    try:
        return isinstance(json.loads(path.read_bytes()), dict | list) or None
    except json.JSONDecodeError as error:  # With more after one value, it has an object a line.
        return None if error.msg == "Extra data" else False


def _safetensors_are_whole(path: Path) -> bool | None:
    """The file is the header's length, the header, and the tensors at the header's offsets."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _LARGEST_HEADER:
            return None
        header = json.loads(file.read(length))
    try:
        ends = [t["data_offsets"][1] for name, t in header.items() if name != "__metadata__"]
        return bool(path.stat().st_size >= 8 + length + max(ends, default=0))
    except (AttributeError, LookupError, TypeError):
        return None
