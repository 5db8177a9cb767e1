"""Which checkpoints the store keeps."""

from __future__ import annotations

from dataclasses import replace

from respot.journal.records import State


def trim(state: State, keep: int) -> State:
    return replace(state, checkpoints=state.checkpoints[-keep:])
