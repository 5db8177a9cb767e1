"""Which checkpoints the store keeps."""

from __future__ import annotations

from dataclasses import replace

from respot.journal.records import Checkpoint, State


def add(state: State, checkpoint: Checkpoint, keep: int) -> State:
    """One that only adds files to the newest save takes that one's place, and pushes none out."""
    newest = state.checkpoint
    is_same = newest and (newest.name, newest.written) == (checkpoint.name, checkpoint.written)
    others = state.checkpoints[:-1] if is_same and checkpoint.written else state.checkpoints
    return trim(replace(state, checkpoints=(*others, checkpoint)), keep)


def trim(state: State, keep: int) -> State:
    return replace(state, checkpoints=state.checkpoints[-keep:])
