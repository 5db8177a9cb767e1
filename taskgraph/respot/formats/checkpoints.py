"""Checkpoint formats: when a trainer's checkpoint is complete.

In the globs, {name} is the checkpoint's path and {beside} the folder that it lies in.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from respot.base.errors import suggest


class Format(NamedTuple):
    name: str
    path: str  # a regex for a checkpoint's path, or for a path in it, whose group is the checkpoint
    sign: str = ""  # a regex for a path by which `auto` knows the format
    members: tuple[str, ...] = ("{name}",)
    last: str = ""  # the file that is written last,
    after: tuple[str, ...] = ()  # and so is no older than these
    unless: str = ""  # a file that exists only during a save
    pointer: str = ""  # a file that names the newest complete checkpoint
    stragglers: str = ""  # files that other ranks write, with no barrier before `last`
    is_whole: bool = True  # Otherwise it proves one part, and a save may have several.
    step: tuple[str, str] | None = None  # a file, or "" for the name, and a regex for the step
    optimizer: tuple[str, ...] = ()  # a checkpoint with none of these gets a warning


HUGGINGFACE = Format(
    "huggingface",
    path=r"((?:.*/)?checkpoint-\d+)",
    sign=r"(.*/)?checkpoint-\d+/trainer_state\.json",
    last="{name}/trainer_state.json",
    unless="{name}/checkpoint-is-incomplete.txt",
    stragglers="{name}/rng_state_*.pth",
    step=("", r"(\d+)$"),
    optimizer=("{name}/optimizer*", "{name}/*-optimizer.pt", "{name}/global_step*"),
)
LIGHTNING = Format(  # A file is complete when its zip directory reads; FSDP makes it a folder.
    "lightning",
    path=r"(.*?\.ckpt)",
    sign=r".*\.ckpt(/meta\.pt)?",
    is_whole=False,
)
DCP = Format(
    "dcp",
    path=r"(.*?)/?[^/]*\.distcp",
    sign=r".*\.distcp",
    last="{name}/.metadata",
    after=("{name}/*.distcp",),
    is_whole=False,
)
MARIAN = Format(
    "marian",
    path=r"(.*\.npz)\.progress\.yml",
    sign=r".*\.npz\.(progress\.)?yml",
    members=("{name}", "{name}.yml", "{name}.progress.yml", "{name}.optimizer.npz"),
    last="{name}.optimizer.npz",
    after=("{name}", "{name}.progress.yml"),
    step=("{name}.progress.yml", r"(?m)^batches: (\d+)"),
)
DEEPSPEED = Format(
    "deepspeed",
    path=r"(.*)/[^/]*_model_states\.pt",
    sign=r"latest",
    pointer="{beside}latest",
)
MEGATRON = Format(
    "megatron",
    path=r"((?:.*/)?iter_\d+)",
    sign=r"(.*/)?latest_checkpointed_iteration\.txt",
    pointer="{beside}latest_checkpointed_iteration.txt",
    step=("", r"(\d+)$"),
)
ORBAX = Format(  # `auto` knows only a manager's folders, which are named by the step alone.
    "orbax",
    path=r"(.*)/_CHECKPOINT_METADATA",
    sign=r"(.*/)?\d+/commit_success\.txt",
    last="{name}/commit_success.txt",
    step=("", r"(\d+)$"),
)
ACCELERATE = Format(  # Registered objects, and the other ranks' files, may follow the last.
    "accelerate",
    path=r"(.*?)/?(?<![^/])(?:optimizer\.bin|random_states_\d+\.pkl)",
    sign=r"(.*/)?random_states_\d+\.pkl",
    last="{name}/random_states_*.pkl",
    after=("{name}/model.safetensors", "{name}/pytorch_model.bin", "{name}/optimizer.bin"),
    is_whole=False,
)
# What `auto` tries, in this order: several of them hold another's files.
RECOGNISED = (HUGGINGFACE, LIGHTNING, MEGATRON, ACCELERATE, DCP, MARIAN, DEEPSPEED, ORBAX)
AUTO = Format("auto", path="(?!)", is_whole=False)  # until it knows one

_WEIGHTS = {
    *("pt", "pth", "ckpt", "bin", "npz", "npy", "safetensors", "distcp"),
    *("pkl", "pickle", "h5", "keras", "msgpack", "tar"),
}


def holds_weights(path: str) -> bool:
    return path.rpartition(".")[2] in _WEIGHTS and "." in path


def parse_format(text: str) -> Format:
    """Raises ValueError for an unknown name."""
    if marker := re.fullmatch(r"marker:([^/{}]+)", text):
        name = re.sub(r"[*?[]", r"[\g<0>]", marker[1])
        return Format(
            text,
            path=rf"(.*?)/?(?<![^/]){re.escape(marker[1])}",
            last=f"{{name}}/{name}",
            after=("{name}/*",),
        )
    formats = {known.name: known for known in (AUTO, *RECOGNISED)}
    if text not in formats:
        raise ValueError(f'"{text}" is not a format.{suggest(text, [*formats, "marker:NAME"])}')
    return formats[text]
