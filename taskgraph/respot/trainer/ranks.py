"""Which process of a distributed job this is, from its launcher's variables."""

from __future__ import annotations

from collections.abc import Mapping

# A rank's variable, and its group's size. The innermost launcher comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),  # torchrun, accelerate, DeepSpeed
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # A batch script has a PROCID too, but no step.
    ("NODE_RANK", "NNODES"),  # one process on each of respot's nodes
    ("JOB_COMPLETION_INDEX", "WORLD_SIZE"),
)


def rank_of(environment: Mapping[str, str]) -> tuple[int, int | None] | None:
    """The rank and, where it is known, the number of ranks."""

    def number(name: str) -> int | None:
        return int(text) if (text := environment.get(name, "")).isdecimal() else None

    local, world = number("LOCAL_RANK"), number("WORLD_SIZE")
    if number("RANK") is None and (local or (local == 0 and world)):  # Lightning sets no more.
        earlier = (number("NODE_RANK") or 0) * (world or 0) // (number("NNODES") or 1)
        return earlier + local, world
    for rank, size in _LAUNCHERS:
        if (found := number(rank)) is not None and (
            rank != "SLURM_PROCID" or found or number(size)
        ):
            return found, number(size)
    return None


def is_lead(environment: Mapping[str, str], ranks: str) -> bool:
    """Whether this rank is one that `ranks` (first, last or each) lets make a run."""
    rank, size = rank_of(environment) or (0, 1)
    return ranks == "each" or rank == (size - 1 if ranks == "last" and size else 0)


def rank_name(environment: Mapping[str, str]) -> str:
    found = rank_of(environment)
    return f"rank-{found[0]}" if found else ""
