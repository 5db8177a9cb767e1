"""Which checkpoints the store keeps."""

from __future__ import annotations

from dataclasses import replace

from respot.journal.records import Checkpoint, State


def add(state: State, checkpoint: Checkpoint, keep: int) -> State:
    """One that only adds files to the newest save takes that one's place, and pushes none out."""
    newest = state.checkpoint
    is_same = newest and (newest.name, newest.written) == (checkpoint.name, checkpoint.written)
    others = state.checkpoints[:-1] if is_same and checkpoint.written else state.checkpoints
    unread, sound = [c for c in others if c.is_unread], [c for c in others if not c.is_unread]
    return replace(state, checkpoints=(*unread, *[*sound, checkpoint][-keep:]))


def trim(state: State, keep: int) -> State:
    """For `gc`, which alone drops a checkpoint that could not be read."""
    return replace(state, checkpoints=state.checkpoints[-keep:])


def pass_over(state: State, sound: Checkpoint) -> State:
    """Make a checkpoint the newest. Those after it stay, as the last to be tried."""
    at = state.checkpoints.index(sound)
    unread = [replace(c, is_unread=True) for c in state.checkpoints[at + 1 :]]
    kept = (*unread, *state.checkpoints[:at], replace(sound, is_unread=False))
    return replace(state, checkpoints=kept)
