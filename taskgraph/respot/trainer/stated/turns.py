"""Where a script is in its loops."""

from __future__ import annotations

from dataclasses import dataclass, field

from respot.trainer.callers import calling_lines, script_loops
from respot.trainer.digests import OF_A_BATCH, digest
from respot.trainer.randomness import State
from respot.trainer.stated.passes import Pass, random_state
from respot.trainer.stated.things import Things

Key = tuple[str, str]  # the lines of a call, and the values of the loops around it


@dataclass(eq=False)
class Turn:
    """Of a loop, or the script outside of all loops."""

    step: int = 0  # at its top
    states: dict[Key, Things] = field(default_factory=dict)
    ends: dict[Key, State] = field(default_factory=dict)  # of the loops in it


@dataclass(eq=False)
class Loop:
    key: Key
    items: Pass
    turn: Turn = field(default_factory=Turn)
    optimizer_steps: int = 0  # at the top of its turn


@dataclass
class Position:
    top: Turn = field(default_factory=Turn)
    loops: list[Loop] = field(default_factory=list)  # from the outermost
    step: int = 0
    own_step: int | None = None  # the last one that the script has given to `log`

    @property
    def turns(self) -> list[Turn]:
        return [self.top, *(loop.turn for loop in self.loops)]

    @property
    def states(self) -> list[Things]:
        return [things for turn in self.turns for things in turn.states.values()]

    def witness(self, batch: str | None) -> dict[str, str]:
        found = {"step": str(self.step)}
        for things in self.states:
            found |= things.training.witness() if things.training else {}
        if batch is None:
            return found
        found["turn"] = ", ".join(str(loop.items.index) for loop in self.loops)
        return found | {"random state": digest(random_state(), OF_A_BATCH), "next batch": batch}


def key_of_call() -> Key:
    return calling_lines(), repr(script_loops())


def prefix_of(depth: int, number: int) -> str:
    """For the names of a state's tensors. The script's first has none."""
    return f"{depth}-{number}/" if depth or number else ""
