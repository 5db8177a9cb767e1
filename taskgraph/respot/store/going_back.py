"""Going on from a checkpoint that is not the key's own newest: a rollback, or a branch."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from respot.base.errors import RespotError, name_some
from respot.base.units import count_text
from respot.journal import lines
from respot.journal.records import Checkpoint, State
from respot.store.ancestry import Line, set_aside
from respot.store.heartbeat import is_live
from respot.store.journal import Journal


class Place(NamedTuple):
    """A checkpoint, and the state whose attempts led to it."""

    checkpoint: Checkpoint
    line: State
    record: int  # of that state


def pick(name: str, kept: Sequence[Checkpoint], step: int | None, back: int = 0) -> Checkpoint:
    """The newest at a step, or one before that. `name` is the task's."""
    wanted = [checkpoint for checkpoint in kept if step in (None, checkpoint.step)]
    if back < len(wanted):
        return wanted[-1 - back]
    others = f". It has {name_some(dict.fromkeys(map(str, kept)), 20)}." if kept else ""
    if wanted:
        raise RespotError(f"{name} has only {count_text(len(wanted), 'such checkpoint')}{others}")
    raise RespotError(
        f"{name} has no checkpoint{'' if step is None else f' at step {step}'}{others}"
    )


def find(journal: Journal, state: State, record: int, step: int | None, back: int = 0) -> Place:
    """With a step, one that was set aside will do too."""
    name = state.label or state.key
    if step is None or any(checkpoint.step == step for checkpoint in state.checkpoints):
        return Place(pick(name, state.checkpoints, step, back), state, record)
    others = {place.checkpoint: place for place in _set_aside(journal, state, record)}
    kept = sorted({*others, *state.checkpoints}, key=lambda checkpoint: checkpoint.time)
    return others[pick(name, kept, step, back)]


def _set_aside(journal: Journal, state: State, record: int) -> Iterator[Place]:
    stored = set(state.file_sets)
    for earlier in set_aside(journal, state):
        kept = tuple(c for c in earlier.state.checkpoints if c.files in stored)
        line = replace(earlier.state, checkpoints=kept)
        yield from (Place(checkpoint, line, earlier.record) for checkpoint in kept)
    together = replace(state, checkpoints=tuple(Line(journal, state, record).kept))
    yield from (Place(checkpoint, together, record) for checkpoint in together.checkpoints)


def roll_back(journal: Journal, step: int | None, back: int) -> State:
    salt = os.urandom(16).hex()

    def change(state: State, record: int) -> State:
        _require_idle(journal, state)
        checkpoint, line, _ = find(journal, state, record, step, back)
        if checkpoint == state.checkpoint and not state.output:
            return state
        return lines.roll_back(state, line, checkpoint, record, salt)

    return journal.append("rollback", change)


def undo(journal: Journal) -> State:
    def change(state: State, record: int) -> State:
        _require_idle(journal, state)
        if state.rolled_back is None:
            raise RespotError(f"{state.label} has no rollback or override to undo")
        if state.rolled_back <= state.collected:
            raise RespotError(f"`checkpoints gc` has deleted what {state.label} had set aside")
        return lines.switch_to(state, journal.at(state.rolled_back), record)

    return journal.append("undo", change)


def _require_idle(journal: Journal, state: State) -> None:
    if not journal.store.is_browsable:
        raise RespotError(
            f"only a submission can write to {journal.store.url}. "
            "To go back, give `submit` --continue TASK@STEP"
        )
    if is_live(journal.store, state):
        raise RespotError(
            f"{state.label} is running. Stop it first, with Ctrl-C or `respot cancel`"
        )


def loan_name(label: str, step: int | None) -> str:
    """The instances of one task share it."""
    return label.partition("[")[0] if step is None else f"@{step}"


def borrow(source: Journal, label: str, step: int | None) -> Place:
    """Settle where a task branches off, once. The source keeps that checkpoint from then on."""
    to, found = loan_name(label, step), list[Place]()

    def change(state: State, record: int) -> State:
        if not state.label:
            raise RespotError(
                f'{label} is to start from "{source.key}", but {source.store.url} has no such '
                "key. See `respot runs`"
            )
        line = Line(source, state, record)
        try:
            checkpoint = line.lent_to(to) or (
                pick(state.label, state.checkpoints if step is None else line.kept, step)
            )
        except RespotError as error:
            if error.may_pass:
                raise
            raise RespotError(f"{label} cannot branch off: {error}") from None
        found[:] = [Place(checkpoint, state, record)]
        return lines.settle(state, to, checkpoint) if source.store.is_collected else state

    source.append("lend", change)
    return found[0]
