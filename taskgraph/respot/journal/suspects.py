"""A checkpoint that is sound, and that the command cannot load. The one before it shows that."""

from __future__ import annotations

from dataclasses import replace

from respot.base.addresses import is_bucket
from respot.journal.records import Checkpoint, State, position
from respot.journal.retention import pass_over, set_aside

FAILURES = 2


def to_try(state: State) -> Checkpoint | None:
    """The checkpoint that the next attempt should resume from in place of the newest."""
    sound = [checkpoint for checkpoint in state.checkpoints if not checkpoint.is_unread]
    if state.unloaded < FAILURES or state.suspect or len(sound) < 2:
        return None
    # A trainer with an address of its own would find the newest there again.
    is_spared = is_bucket(sound[-1].name) or position(sound[-1]) == state.suspected
    return None if is_spared else sound[-2]


def suspect_of(state: State) -> Checkpoint | None:
    return next((one for one in state.checkpoints if one.files.path == state.suspect), None)


def begin_trial(state: State) -> State:
    """The highest step stays, so getting back to it is no progress."""
    if not (older := to_try(state)) or not (newest := state.checkpoint):
        return state
    state = pass_over(state, older)
    return replace(state, suspect=newest.files.path, suspected=position(newest), unloaded=0)


def convict(state: State) -> State:
    """The task has got further without it."""
    if suspect := suspect_of(state):
        others = tuple(one for one in state.checkpoints if one is not suspect)
        state = set_aside(replace(state, checkpoints=others), [suspect])
    return replace(state, suspect="")


def acquit(state: State) -> State:
    """The task fails without it too, so it is the newest again."""
    if suspect := suspect_of(state):
        older = (c for c in state.checkpoints if c is not suspect and c.time <= suspect.time)
        state = replace(state, checkpoints=(*older, replace(suspect, is_unread=False)))
    return replace(state, suspect="")
