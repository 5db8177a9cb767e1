"""What a path's name suggests. It may choose a moment, `{path}` or a label, and no content."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

from respot.formats.checkpoints import holds_weights

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-\d+)?")
_COUNT = re.compile(
    r"(?i)(?<![a-z])(?:(?:global)?(step|iter|iteration|update)s?|epoch|ep|ckpt|checkpoint)"
    r"[-_= ]?(\d+)|(?<![a-z\d])(\d+)[-_ ](step)s"
)
_MODEL = re.compile(r"(ckpt|checkpoint|snapshot|model|weight|param)s?")
_PART = re.compile(
    r"(.* )?(optim\w*|sched\w*|scaler|rng)\b|(opt|random|data\w*|sampler|loader|feeder|position"
    r"|vocab|tokenizer|cache|replay|samples|pred\w*|eval|config|args|meta|history|status)\b"
)
_PART_NUMBER = re.compile(r"(?i)(rank|shard|node|part|worker)[-_=]?\d+|\d+(-of-\d|_\d+\.distcp)")
_TEMPORARY = re.compile(
    r"\.(tmp|temp|part|partial|incomplete)$|-checkpoint-tmp|^tmp-checkpoint|^tmp\w{8}$|(~|\$\$)$"
    r"|^\.nfs|^(recovery_)?tmp\.pth\.tar$"  # timm's. Any other tmp.* may be a script's only save.
)
_LOG = re.compile(r".*\.(log|out|err|lock|csv|tsv|jsonl)|log|.*log.*\.txt|.*tfevents.*")
_LOG_FOLDER = re.compile(r"(.*[-_])?logs?|runs")
_NO_SAVE = re.compile(
    r"(.*/)?(wandb|mlruns|__pycache__)/.*|.*tfevents[^/]*"
    r"|.*\.(png|jpe?g|gif|svg|pdf|wav|mp[34]|spm|log|lock)"
)
_SETTINGS = re.compile(
    r"\..*|.*\.(ya?ml|toml|ini|cfg|md|py|sh|html|index)|latest(\.txt)?"
    r"|.*(config|args|hparams|vocab|tokenizer|metrics|results).*"
)


class Rank(IntEnum):
    """How much a file's name says that it is the one to resume from."""

    PART = 0  # It goes with a save, and is none: an optimizer, a data position, samples.
    BEST = 1
    PLAIN = 2
    MODEL = 3


class Place(NamedTuple):
    """The file or folder on a path whose name counts steps or epochs."""

    path: str
    time: tuple[int, ...]  # empty for a bare number, which may count anything
    step: int | None  # a label, as the name may be wrong


@functools.lru_cache(4096)
def rank_of(path: str) -> Rank:
    folder, _, name = path.rpartition("/")
    words = [word.lower() for word in _WORD.findall(name.rpartition(".")[0] or name)]
    if {"best", "ema"} & {*words} or "best" in _WORD.findall(folder):
        return Rank.BEST
    if any(map(_MODEL.fullmatch, words)) or name.endswith(".ckpt"):
        return Rank.MODEL
    if folder.endswith("samples") or _PART.match(" ".join(words)):
        return Rank.PART
    return Rank.MODEL if {"last", "latest"} & {*words} or _COUNT.search(path) else Rank.PLAIN


def whole_of(path: str) -> str:
    """What a file has in common with other ranks' parts of the same save."""
    return _PART_NUMBER.sub("#", path)


def has_parts(path: str) -> bool:
    return whole_of(path) != path


def is_temporary(path: str) -> bool:
    name = path.rpartition("/")[2]
    is_hidden = name.startswith(".") and holds_weights(name)
    return is_hidden or any(map(_TEMPORARY.search, path.split("/")))


def is_log(path: str) -> bool:
    return _LOG.fullmatch(path.rpartition("/")[2]) is not None


def is_no_save(path: str, *, is_text: bool) -> bool:
    """Pictures, logs and settings. They are kept with a save, and are no reason for one."""
    name = path.rpartition("/")[2]
    is_plain = is_log(path) or (_SETTINGS.fullmatch(name) and not re.match("ckpt|checkp", name))
    return bool(_NO_SAVE.fullmatch(path) or (is_text and is_plain))


def resume_path(path: str, members: list[str]) -> str:
    """`{path}` for a save that no format knows: what holds it at the top of the folder."""
    top, place = path.partition("/")[0], place_of(path)
    if not _LOG_FOLDER.fullmatch(top):
        return top
    if place and place.time:  # Such a folder holds runs, and is none itself.
        return place.path
    return path if sum(map(holds_weights, members)) <= 1 else path.rpartition("/")[0]


@functools.lru_cache(4096)
def place_of(path: str) -> Place | None:
    names, bare = path.split("/"), None
    for depth, name in enumerate(names, 1):
        found = [(bool(m[1] or m[4]), int(m[2] or m[3])) for m in _COUNT.finditer(name)]
        if found := sorted(found, key=lambda count: count[0]):  # An epoch outweighs a step.
            step = found[-1][1] if found[-1][0] else None
            return Place("/".join(names[:depth]), tuple(number for _, number in found), step)
        if name.isdecimal():
            bare = bare or Place("/".join(names[:depth]), (), int(name))
    return bare


@functools.lru_cache(4096)
def pattern_of(path: str) -> str:
    """What a file has in common with its namesakes in other saves, and of other ranks."""
    return _NUMBER.sub("#", path)


def kind_of(path: str) -> str:
    """Likewise, wherever a save lies."""
    return pattern_of(path.rpartition("/")[2])


def shape_of(paths: Collection[str]) -> Counter[str]:
    """The kinds of a save's files, in order. A best model is not written each time."""
    distinct = {}
    for path in [path for path in paths if rank_of(path) is not Rank.BEST] or paths:
        folder, _, name = path.rpartition("/")  # Saves that came as one count once.
        distinct[path if has_parts(path) else f"{pattern_of(folder)}/{name}"] = kind_of(path)
    return Counter(distinct.values())
