"""The turns of a script's loops, and the saves between them."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from respot.trainer import channel
from respot.trainer.callers import edition
from respot.trainer.channel import warn
from respot.trainer.frameworks.client import differs
from respot.trainer.loop import vote
from respot.trainer.loop.process import TrainerProcess
from respot.trainer.randomness import State
from respot.trainer.stated import saver, statements
from respot.trainer.stated.idle_loaders import IdleLoaders
from respot.trainer.stated.mistakes import Mistakes
from respot.trainer.stated.open_files import OpenFiles
from respot.trainer.stated.passes import END, Pass, mark_of, random_state
from respot.trainer.stated.tensor_files import Piece
from respot.trainer.stated.things import Things
from respot.trainer.stated.turns import Loop, Position, Turn, key_of_call, prefix_of
from respot.trainer.stated.way_back import WayBack

_MOST_RANDOMS = 100  # of the loops that have ended in one turn
_TELLING = 0.05  # seconds between two messages of the step


class Loops:
    def __init__(self, process: TrainerProcess, position: Position) -> None:
        if channel.checkpoint_address():
            raise ValueError("`task.state` and `task.each` need a `checkpoint.dir` on a disk")
        ends, home = channel.open_ends(), process.home
        assert ends
        self._process, self._position, self._stack = process, position, position.loops
        self._saver, self._is_listening = saver.Saver(process), False
        self._files = OpenFiles({"output/": home.output, "": home.checkpoints})
        self._mistakes = Mistakes(position, self._files)
        self._is_new_step, self._stepping = False, set[str]()
        self._tell_step = channel.step_writer(ends.events, process.name or "main")
        self._told, self._telling = 0.0, _TELLING * (channel.DRILL_VARIABLE not in os.environ)
        saved = saver.read(home.resume_from) if home.resume_from else None
        self._loaders = IdleLoaders(saved.own["loaders"] if saved else {})
        self._way = WayBack(saved, position, self._files, self._loaders) if saved else None
        atexit.register(self._say_if_never_back, os.getpid())
        if home.resume_from and not saved:
            name = home.resume_from.name
            warn(f"{name} is no save of `task.each`, so the loops begin at their first turn")
            differs("start", name, "a new one")

    @property
    def way(self) -> WayBack | None:
        """While there is one, the script does what it has done before."""
        if self._way and self._way.has_arrived:
            self._way = None
        return self._way

    def add(self, things: Things) -> None:
        states, key = self._position.turns[-1].states, key_of_call()
        while key in states:  # in a `while` loop
            key = key[0], f"{key[1]}+"
        things.dump("")  # to fail now, and not at the first notice
        states[key] = things
        if self.way:
            self.way.load(len(self._stack), key)
        else:
            things.let_go()

    def run(self, iterable: Any) -> Iterator[tuple[int, Any]]:
        loop, depth = Loop(key_of_call(), Pass(iterable)), len(self._stack)
        if not depth:
            self._loaders.look_for_more()
        self._loaders.meet(loop.key[0], loop.items.layers)
        if self.way and self.way.skips(loop.key):
            self._is_new_step = False
            return
        self._stack.append(loop)
        try:
            self._mistakes.look_at_start(loop.key[0])
            item = self.way.item_of(loop) if self.way else loop.items.first()
            self._is_new_step &= not self._way or not self._way.has_arrived
            self._listen()
            while item is not END:
                self._begin_turn(loop)
                yield loop.items.index, item
                item = None
                self._end_turn(loop, depth)
                item = self._between(loop, is_going=True)[1]
            while self._process.voters > 1 and self._between(loop, is_going=False)[0]:
                pass  # Another rank has more items.
        except BaseException as error:
            is_broken = isinstance(error, GeneratorExit) and statements.is_at_break()
            self._leave(loop, depth, "break" if is_broken else "error")
            raise
        self._leave(loop, depth, "end")

    def _begin_turn(self, loop: Loop) -> None:
        position = self._position
        # A first turn has the step of the turn around it.
        position.step = self.way.step if self.way else position.step + (not self._is_new_step)
        self._is_new_step, loop.turn = True, Turn(position.step)
        loop.optimizer_steps = self._optimizer_steps()

    def _end_turn(self, loop: Loop, depth: int) -> None:
        if self._stack[depth : depth + 1] != [loop]:
            raise RuntimeError("two `task.each` go on side by side. Put one around their `zip`")
        del self._stack[depth + 1 :]
        self._give_up_the_way()
        self._mistakes.look_after_turn(loop.key[0])
        self._is_new_step, loop.turn = False, Turn(self._position.step)
        if time.monotonic() - self._told >= self._telling:
            self._tell()

    def _between(self, loop: Loop, *, is_going: bool) -> tuple[bool, Any]:
        """Vote, fetch, and save if it is time. Gives whether any rank goes on, and the item."""
        is_noticed, is_due, is_writing, is_adding, goes_on = self._process.votes(
            self._process.is_due(self._saver.saved_at),
            self._saver.is_writing,
            self._is_adding_up(loop),
            is_going,
        )
        saves = goes_on and not is_adding and (is_noticed or (is_due and not is_writing))
        before = loop.items.before_fetch() if saves and is_going else {}
        item = loop.items.fetch() if is_going else END
        # Not at the loop's end, as the code after it may need the variables of its last turn.
        if saves and vote.highest(item is not END)[0]:
            self._save(before | {"next": mark_of(item)}, waits=bool(is_noticed))
            if is_noticed:
                raise SystemExit(channel.INTERRUPTED)
        return bool(goes_on), item

    def _leave(self, loop: Loop, depth: int, how: str) -> None:
        if self._stack[depth : depth + 1] != [loop]:
            return
        del self._stack[depth + 1 :]
        if how != "error":
            self._give_up_the_way()
        loop.turn, self._is_new_step = Turn(self._position.step), False
        ends = self._position.turns[depth].ends
        ends[loop.key] = {"step": self._position.step, "random": random_state()}
        for end in list(ends.values())[-_MOST_RANDOMS - 1 : -_MOST_RANDOMS]:
            end.pop("random", None)
        if how == "break":
            loop.items.pass_over()
        if how != "error" and not depth:
            # Several ranks wait, as the script may now end the group that they meet through.
            self._save({}, waits=self._process.vote()[0] or self._process.voters > 1)
        self._stack.pop()
        if self._is_listening and not depth:
            self._is_listening = False
            self._saver.let_go(how)

    def _save(self, place: State, *, waits: bool) -> None:
        position = self._position

        def take() -> tuple[State, list[Piece], dict[str, str]]:
            looped = {
                id(one) for loop in self._stack for one in (loop.items.iterable, *loop.items.layers)
            }
            turns, pieces = [], []
            for depth, turn in enumerate(position.turns):
                states = {}
                for number, (key, things) in enumerate(turn.states.items()):
                    things.let_go()
                    states[key], own = things.dump(prefix_of(depth, number), looped)
                    pieces += own
                turns.append({"step": turn.step, "states": states, "ends": turn.ends})
            *outer, inner = self._stack
            loops = [{"key": loop.key} | loop.items.place() for loop in outer]
            loops.append({"key": inner.key} | inner.items.place(place.get("next")) | place)
            found = {
                "turns": turns,
                "loops": loops,
                "steps": (position.step, position.own_step),
                "finished": "" if place else os.environ[channel.KEY_VARIABLE],
                "random": random_state(),
                "loaders": self._loaders.saved(looped),
                "files": self._files.flush(),
                "edition": edition(),
            }
            return found, pieces, position.witness(place.get("next"))

        if (
            self._process.voters > 1
        ):  # Ranks may share a file, and its size must have all of theirs.
            with suppress(OSError):
                self._files.flush()
            vote.highest(0)
        self._tell()
        step = position.step if position.own_step is None else position.own_step
        self._saver.save(step, take, waits=waits)

    def _is_adding_up(self, loop: Loop) -> bool:
        """FSDP hides the gradients that it is adding up, so a save waits for their step."""
        if (steps := self._optimizer_steps()) != loop.optimizer_steps:
            self._stepping.add(loop.key[0])
            return False
        trainings = (things.training for things in self._position.states if things.training)
        return (loop.key[0] in self._stepping or not steps) and any(t.is_sharded for t in trainings)

    def _optimizer_steps(self) -> int:
        return sum(things.training.steps for things in self._position.states if things.training)

    def _tell(self) -> None:
        self._told = time.monotonic()
        if self._position.own_step is None:
            self._tell_step(self._position.step)

    def _listen(self) -> None:
        if not (self._is_listening or self.way):
            self._is_listening = True
            self._saver.listen()

    def _give_up_the_way(self) -> None:
        if self.way:
            warn(
                "the script has not come back to the `task.each` that it was saved in. It "
                "goes on from here, with the saved state"
            )
            differs("turn", "in an inner loop", "after it")
            self.way.arrive(None)
            self._listen()

    def _say_if_never_back(self, pid: int) -> None:
        if self.way and pid == os.getpid() and not hasattr(sys, "last_value"):
            differs("start", "a turn of `task.each`", "never reached")
