"""The values that must not reach the store, and masking them."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_MASK = b"***"
# The keys of stores, trackers and the model hub, as their clients read them from the environment.
_KEY_VARIABLE = re.compile(
    r"(AWS|AZURE|GOOGLE|TASKCLUSTER|WANDB|MLFLOW|DATABRICKS|HF)(_\w+)?"
    r"_(SECRET|TOKEN|KEY|PASSWORD|CONNECTION_STRING)"
)
_PASSWORD_IN_ADDRESS = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SHORTEST = 8  # of one that nobody declared. A placeholder such as "test" is in ordinary text too.
_known: Sequence[bytes] = ()  # the longest first


def declare(values: Iterable[str]) -> None:
    global _known
    _known = _longest_first([*_known, *(os.fsencode(value.strip()) for value in values)])


def discover(values: Iterable[str | None]) -> None:
    """Like `declare`, for keys that respot has come by itself."""
    declare(value for value in values if value and len(value) >= _SHORTEST)


def discover_in(environment: Mapping[str, str]) -> None:
    for name, value in environment.items():
        discover([value] if _KEY_VARIABLE.fullmatch(name) else _PASSWORD_IN_ADDRESS.findall(value))


class Masker:
    """Replaces secrets in a stream, also one that is split between chunks."""

    def __init__(self, secrets: Iterable[bytes] | None = None) -> None:
        """By default those that are known as the stream goes by: a renewed token is a new one."""
        self._given = None if secrets is None else _longest_first(secrets)
        self._secrets: Sequence[bytes] = ()
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        if not (secrets := _known if self._given is None else self._given):
            return chunk
        if secrets is not self._secrets:
            self._secrets, self._pattern = secrets, re.compile(b"|".join(map(re.escape, secrets)))
        data = self._held + chunk
        tail = range(max(0, len(data) - len(secrets[0]) + 1), len(data))
        cut = next((at for at in tail if self._may_begin(data[at:])), len(data))
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = data[cut:]
        return self._pattern.sub(_MASK, data[:cut])

    def finish(self) -> bytes:
        return self._pattern.sub(_MASK, self._held) if self._held else b""

    def _may_begin(self, tail: bytes) -> bool:
        return any(len(tail) < len(secret) and secret.startswith(tail) for secret in self._secrets)


def masked(value: Any) -> Any:
    """Text, or what JSON holds, with no secret in it."""
    if not _known:
        return value
    if isinstance(value, str):
        for secret in _known:
            value = value.replace(os.fsdecode(secret), _MASK.decode())
        return value
    if isinstance(value, dict):
        return {masked(name): masked(item) for name, item in value.items()}
    return list(map(masked, value)) if isinstance(value, list) else value


def forms(*, is_binary: bool = False) -> Sequence[bytes]:
    """Each secret, also as JSON has it. Among random bytes, a short one turns up by chance."""
    return _forms(tuple(secret for secret in _known if len(secret) >= _SHORTEST * is_binary))


def blanked(data: bytes) -> bytes:
    """With a mask as long as each secret."""
    for secret in forms():
        data = data.replace(secret, b"*" * len(secret))
    return data


@functools.cache
def _forms(secrets: Sequence[bytes]) -> Sequence[bytes]:
    escaped = (
        os.fsencode(json.dumps(os.fsdecode(secret), ensure_ascii=is_ascii)[1:-1])
        for secret in secrets
        for is_ascii in (True, False)
    )
    return _longest_first([*secrets, *escaped])


def _longest_first(secrets: Iterable[bytes]) -> Sequence[bytes]:
    return sorted(set(filter(None, secrets)), key=len, reverse=True)
