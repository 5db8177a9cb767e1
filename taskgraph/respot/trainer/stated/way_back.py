"""A resumed script runs from its top, and its loops lead it to the turn that was saved."""

from __future__ import annotations

import os
from typing import Any

from respot.trainer import channel
from respot.trainer.callers import edition
from respot.trainer.channel import Message
from respot.trainer.frameworks.client import differs, of_all_ranks
from respot.trainer.loop import vote
from respot.trainer.randomness import set_random_state
from respot.trainer.stated.idle_loaders import IdleLoaders
from respot.trainer.stated.open_files import OpenFiles
from respot.trainer.stated.passes import mark_of, random_state
from respot.trainer.stated.saver import Saved
from respot.trainer.stated.turns import Key, Loop, Position, prefix_of

_MOST_SKIPS = 20_000


class WayBack:
    def __init__(
        self, saved: Saved, position: Position, files: OpenFiles, idle: IdleLoaders
    ) -> None:
        self.has_arrived, self._idle = False, idle
        self._saved, self._own, self._position, self._files = saved, saved.own, position, files
        self._is_edited, self._skips = saved.own["edition"] != edition(), 0

    @property
    def step(self) -> int:
        """At the top of the turn that begins again."""
        return int(self._own["turns"][len(self._position.loops)]["step"])

    def load(self, depth: int, key: Key) -> None:
        states, saved = self._position.turns[depth].states, self._own["turns"][depth]["states"]
        number, things = (
            list(saved if key in saved and not self._is_edited else states).index(key),
            states[key],
        )
        lacking = list(vars(things.state))
        for own in list(saved.values())[number : number + 1]:
            lacking = things.load(prefix_of(depth, number), own, self._saved.stored)
        for name in lacking:
            differs(f"stated {name}", "none", "a new one", is_asked=True)

    def skips(self, key: Key) -> bool:
        """Whether that loop had ended. The script is then put where it was after it."""
        position, depth = self._position, len(self._position.loops)
        ends, target = self._own["turns"][depth]["ends"], self._own["loops"][depth]["key"]
        met, order = position.turns[-1].ends, [*dict.fromkeys([*ends, target])]
        known = key
        if self._is_edited or key not in order:  # Then they go by their order.
            known = order[min(len(met) - (key in met), len(order) - 1)]
        # A task that continues this one is to go on in its last loop.
        if known == target and self._own["finished"] != os.environ[channel.KEY_VARIABLE]:
            return False
        self._skips += key in met
        if self._skips > _MOST_SKIPS:
            raise RuntimeError(
                "on a resume, a `task.each` that had ended yields nothing, so the loop around it "
                "never ends. Make that a `task.each` too"
            )
        end = met[key] = ends[known]
        position.step = end["step"]
        if known == target:
            self.arrive(None)
        if "random" in end:
            set_random_state(end["random"])
        return True

    def item_of(self, loop: Loop) -> Any:
        """The one that it was at, or for the innermost the next."""
        places, depth = self._own["loops"], len(self._position.loops)
        item = loop.items.go_back(places[depth - 1])
        if depth == len(places):
            self.arrive(mark_of(item) if "next" in places[-1] else None)
        return item

    def arrive(self, batch: str | None) -> None:
        """What the script has changed on its way here is put right."""
        position, now = self._position, random_state()
        for depth, turn in enumerate(position.turns[: len(self._own["turns"])]):
            for key, things in turn.states.items():
                self.load(depth, key)
                things.let_go()
        self._idle.put_back()
        self._files.put_right(self._own["files"])
        vote.highest(0)  # Ranks may share a file, so none writes before all have cut it.
        set_random_state(now if batch is None else self._own["random"])
        position.step, position.own_step = self._own["steps"]
        self.has_arrived = True
        if self._saved.ranks == vote.size():
            values = of_all_ranks(position.witness(batch))
            channel.send(Message.WITNESS, values=values, follows_settings=["learning rate"])
