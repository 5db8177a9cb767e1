"""The keys that a store holds."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from respot.base.errors import RespotError, UsageError, name_some
from respot.base.parallel import in_parallel
from respot.settings.values import KEY
from respot.store import json_records, paths
from respot.store.api import Store
from respot.store.cards import DELETED, OPEN, Card, card_of
from respot.store.heartbeat import is_live, read_heartbeat
from respot.store.journal import Journal
from respot.store.rereading import DamagedError
from respot.store.wandb_runs import link_of

_MOST_READ = 100  # journals, to tell keys that have run from others


def list_keys(store: Store) -> tuple[list[Card], list[str]]:
    """The newest first, and what is wrong with those that cannot be read."""
    listings: list[Callable[[], Sequence[Any]]] = [
        lambda: store.folders(paths.TASKS),
        lambda: store.walk(paths.CARDS),
    ]
    keys, listed = in_parallel(lambda listing: listing(), listings)
    wanted = set(map(paths.card_path, keys))
    objects = {one.path: one._replace(version="") for one in listed if one.path in wanted}
    cards: dict[str, Card] = {}
    problems = []

    def take(_: int, data: bytes | None) -> None:
        with suppress(ValueError):  # Its journal is read instead.
            card = json_records.decode(Card, bytes(data or b""))
            cards[card.key] = card

    def complete(key: str) -> None:
        if key not in cards and paths.card_path(key) in objects:
            take(0, store.read(paths.card_path(key)))
        if key not in cards or cards[key].state == OPEN:
            try:
                if (card := current_card(Journal(store, key))).key == key:  # and not of a copy
                    cards[key] = card
            except DamagedError as error:
                cards.pop(key, None)
                problems.append(str(error))

    store.fetch_small(list(objects.values()), take)
    due = [key for key in keys if key not in cards or cards[key].state == OPEN]
    in_parallel(complete, due, store.files_at_once)
    found = (cards[key] for key in keys if key in cards)
    shown = (card for card in found if card.label and card.state != DELETED)
    return sorted(shown, key=lambda card: -card.time), problems


def current_card(journal: Journal) -> Card:
    """From the journal and, while it runs, the heartbeat."""
    record, store = journal.newest(), journal.store
    card, attempt = card_of(record), record.state.attempt
    if card.state != OPEN or not attempt:
        return card
    if beat := read_heartbeat(store, card.key, attempt.number):
        step = card.step if beat.step is None else beat.step
        card = replace(card, time=max(card.time, beat.time), step=step)
    state = "running" if is_live(store, record.state) else record.state.word
    return replace(card, state=state, wandb_url=card.wandb_url or link_of(store, card.wandb_id))


def find_key(store: Store, prefix: str) -> Journal:
    """The key itself, or the only one that begins so."""
    if re.fullmatch(KEY, prefix) and (journal := Journal(store, prefix)).state().label:
        return journal
    keys = [] if store.objects_expire else store.folders(paths.TASKS)
    like = [Journal(store, key) for key in keys if key.startswith(prefix)]
    labels = in_parallel(lambda one: one.state().label, like[:_MOST_READ], store.files_at_once)
    unread = like[_MOST_READ:]
    found = [one for one, label in zip(like, labels, strict=False) if label] + unread
    if len(found) > 1:
        raise UsageError(
            f'"{prefix}" is the start of several keys: {name_some((j.key for j in found), 10)}'
        )
    if not found:
        raise UsageError(f'the store {store.url} has no key "{prefix}"{_others(store, keys)}')
    return found[0]


def _others(store: Store, keys: Sequence[str]) -> str:
    with suppress(RespotError):
        if cards := list_keys(store)[0] if keys else []:
            return f". It has {name_some(card.key for card in cards)}. See `respot runs`"
    return ""
