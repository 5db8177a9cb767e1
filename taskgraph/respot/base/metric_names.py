"""What a metric's name says of it."""

from __future__ import annotations

import re
from collections.abc import Collection

# Marian calls it the cost. A record such as `best_loss` begins at infinity.
_LOSS = re.compile(r"(?i)(?!.*best).*(loss|(^|[\W_])cost$)")
_HELD_OUT = re.compile(r"(?i)(^|[\W_])(e?val|valid|validation|dev)([\W_]|$)")
_TIMING = re.compile(
    r"(?i)time(r|s|stamp)?(?![a-z])|second|speed|throughput|elapsed|memory"
    r"|(^|[/_])(eta|mem|mfu|\w?ps)$"
)


def is_loss(name: str) -> bool:
    return bool(_LOSS.match(name))


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(name))


def is_timing(name: str) -> bool:
    """Such a metric differs from one run to the next."""
    return bool(_TIMING.search(name))


def find_metric(wanted: str | None, names: Collection[str]) -> str | None:
    """For trackers, Hugging Face renames `eval_loss` to `eval/loss`, and `loss` to `train/loss`."""
    if wanted is None or wanted in names:
        return wanted
    return next((name for name in names if _plain(name) == _plain(wanted)), None)


def _plain(name: str) -> str:
    return name.removeprefix("train/").replace("/", "_")
