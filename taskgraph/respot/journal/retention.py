"""Which checkpoints the store keeps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from respot.base.metric_names import find_metric, is_loss
from respot.journal.records import BAD, RECOVERED, Checkpoint, Retention, State


def reasons(checkpoints: Sequence[Checkpoint], keep: Retention) -> list[list[str]]:
    """Why each is kept, oldest first. One with no reason goes."""
    sound = [checkpoint for checkpoint in checkpoints if not checkpoint.is_unread]
    best = f"{'lowest' if keep.mode == 'min' else 'highest'} {keep.metric}"
    chosen = {
        "last": set(sound[-keep.last :]),
        f"every {keep.every}": set(_milestones(sound, keep.every)),
        best: set(ranked(sound, keep)[: keep.count]),
        "last healthy": set(_last_healthy(sound)),
        "could not be resumed from": {*checkpoints} - {*sound},
    }
    return [[why for why, own in chosen.items() if one in own] for one in checkpoints]


def lasting_until(state: State, checkpoint: Checkpoint) -> list[Checkpoint]:
    """That one, after the earlier ones that are kept for more than being recent."""
    whys = reasons(state.checkpoints, state.keep or Retention(1))
    earlier = (
        one
        for one, why in zip(state.checkpoints, whys, strict=True)
        if set(why) - {"last"} and not one.is_unread and one.time < checkpoint.time
    )
    return [*earlier, replace(checkpoint, is_unread=False)]


def is_wanted(state: State, due: Sequence[Checkpoint], keep: Retention) -> bool:
    """Whether the last but one of these saves must be stored, though a newer one is there."""
    why = reasons([*state.checkpoints, *due], keep)[-2]
    return bool(set(why) - {"last"}) or is_reserved(state, due[-2])


def is_reserved(state: State, checkpoint: Checkpoint) -> bool:
    """Whether a branch starts from that step. It does so again if the key gets there again."""
    return any(loan.to == f"@{checkpoint.step}" for loan in state.loans)


def explained(state: State) -> list[tuple[Checkpoint, list[str]]]:
    """All that a key keeps, oldest first, with the reasons."""
    whys = reasons(state.checkpoints, state.keep or Retention(len(state.checkpoints)))
    found = {one.files.path: (one, why) for one, why in zip(state.checkpoints, whys, strict=True)}
    for lent in state.lent:
        why = found.setdefault(path := lent.files.path, (lent, []))[1]
        if path not in state.aside:
            why.append("start of another key")
        elif not why:
            why.append("set aside")
    in_order = sorted(found.values(), key=lambda pair: pair[0].time)
    return [(one, why or ["until the next save"]) for one, why in in_order]


def ranked(checkpoints: Iterable[Checkpoint], keep: Retention) -> list[Checkpoint]:
    """Those with a finite value of the metric, the best first. The older of two equals wins."""
    sign = 1 if keep.mode == "min" else -1
    values = {c: c.metrics.get(find_metric(keep.metric, c.metrics) or "") for c in checkpoints}
    scores = {one: sign * value for one, value in values.items() if isinstance(value, int | float)}
    return sorted(scores, key=scores.__getitem__)


def _milestones(checkpoints: Sequence[Checkpoint], every: int | None) -> Iterator[Checkpoint]:
    """The first at or after each multiple, as timed saves seldom fall on one."""
    reached: dict[str, int] = {}  # by series
    for checkpoint in checkpoints:
        multiple = (checkpoint.step or 0) // every if every else 0
        if multiple > reached.get(checkpoint.series, 0):
            reached[checkpoint.series] = multiple
            yield checkpoint


def _last_healthy(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """From before any bad loss and, as a loss can recover, from before the latest."""
    if not any(checkpoint.health for checkpoint in checkpoints):
        return []
    untouched = [checkpoint for checkpoint in checkpoints if not checkpoint.health]
    usable = [checkpoint for checkpoint in checkpoints if checkpoint.health != BAD]
    return untouched[-1:] + usable[-1:] * (checkpoints[-1].health == BAD)


def add(state: State, checkpoint: Checkpoint, keep: Retention) -> State:
    """One that only adds files to the newest save takes that one's place, and pushes none out."""
    newest, others = state.checkpoint, state.checkpoints
    if newest and newest.health and not checkpoint.health:
        has_loss = any(map(is_loss, checkpoint.metrics))
        checkpoint = replace(checkpoint, health=RECOVERED if has_loss else newest.health)
    is_same = newest and (newest.name, newest.written) == (checkpoint.name, checkpoint.written)
    if newest and is_same and checkpoint.written:
        metrics, others = {**newest.metrics, **checkpoint.metrics}, others[:-1]
        checkpoint = replace(checkpoint, metrics=metrics, health=newest.health or checkpoint.health)
    return replace(state, checkpoints=_kept([*others, checkpoint], keep), keep=keep)


def trim(state: State, last: int) -> State:
    """For `gc`, which alone drops a checkpoint that could not be read."""
    keep = replace(state.keep, last=last) if state.keep else Retention(last)
    sound = [checkpoint for checkpoint in state.checkpoints if not checkpoint.is_unread]
    spared = {*state.checkpoints[-last:], *_kept(sound, keep)}
    kept = (c for c in state.checkpoints if c in spared or c.files.path == state.suspect)
    return replace(state, checkpoints=tuple(kept))


def _kept(checkpoints: Sequence[Checkpoint], keep: Retention) -> tuple[Checkpoint, ...]:
    found = zip(checkpoints, reasons(checkpoints, keep), strict=True)
    return tuple(checkpoint for checkpoint, why in found if why)


def set_aside(state: State, checkpoints: Iterable[Checkpoint]) -> State:
    """Keep them, and the files that they share with others, until `gc`."""
    lent = {checkpoint.files.path for checkpoint in state.lent}
    new = [replace(c, is_unread=False) for c in checkpoints if c.files.path not in lent]
    paths = (checkpoint.files.path for checkpoint in new)
    return replace(state, lent=(*state.lent, *new), aside=(*state.aside, *paths))


def hold(state: State, checkpoint: Checkpoint) -> State:
    """Keep it for another key, for as long as this one is in the store."""
    state = set_aside(state, [checkpoint])
    return replace(state, aside=tuple(p for p in state.aside if p != checkpoint.files.path))


def pass_over(state: State, sound: Checkpoint) -> State:
    """Make a checkpoint the newest. Those after it stay, as the last to be tried."""
    at = state.checkpoints.index(sound)
    unread = [replace(c, is_unread=True) for c in state.checkpoints[at + 1 :]]
    kept = (*unread, *state.checkpoints[:at], replace(sound, is_unread=False))
    return replace(state, checkpoints=kept)
