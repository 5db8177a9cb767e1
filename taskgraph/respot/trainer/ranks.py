"""Which process of a distributed job this is, from its launcher's variables."""

from __future__ import annotations

from collections.abc import Mapping

# A rank's variable, its group's size, and what else shows that a launcher has set it: RANK may be
# LoRA's. The innermost launcher comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", ""),  # torchrun, accelerate, DeepSpeed
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ""),
    ("PMI_RANK", "PMI_SIZE", "PMI_FD"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"),  # A batch script has no step.
    ("NODE_RANK", "NNODES", "MASTER_ADDR"),  # one process on each of respot's nodes
    ("JOB_COMPLETION_INDEX", "WORLD_SIZE", "JOB_COMPLETION_INDEX"),  # Only Kubernetes has this.
)


def rank_of(environment: Mapping[str, str]) -> tuple[int, int | None] | None:
    """The rank and, where it is known, the number of ranks."""

    def number(name: str) -> int | None:
        return int(text) if (text := environment.get(name, "")).isdecimal() else None

    def set_by(rank: str, size: str, sign: str) -> tuple[int, int | None] | None:
        found, count = number(rank), number(size)
        is_set = found is not None and (found < count if count else sign in environment)
        return (found or 0, count) if is_set else None

    if not set_by(*_LAUNCHERS[0]) and (local := set_by("LOCAL_RANK", "WORLD_SIZE", "")):
        rank, world = local  # Lightning sets no more.
        return rank + (number("NODE_RANK") or 0) * (world or 0) // (number("NNODES") or 1), world
    return next(filter(None, (set_by(*launcher) for launcher in _LAUNCHERS)), None)


def is_lead(environment: Mapping[str, str], ranks: str) -> bool:
    """Whether this rank is one that `ranks` (first, last or each) lets make a run."""
    rank, size = rank_of(environment) or (0, 1)
    return ranks == "each" or rank == (size - 1 if ranks == "last" and size else 0)


def rank_name(environment: Mapping[str, str]) -> str:
    found = rank_of(environment)
    return f"rank-{found[0]}" if found else ""
