"""What a path's name suggests: when a save is due, its `{path}`, and its place in a series."""

from __future__ import annotations

import functools
import re
from enum import IntEnum
from typing import NamedTuple

from respot.formats.checkpoints import holds_weights

_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+(?:\.\d+)?(?:e-\d+)?")
_NUMBER = re.compile(r"(?i)((?:fold|seed|stage|phase|task)[-_=]?\d+)|\d+(?:\.\d+)?")
_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,11}$")


def _words(text: str) -> frozenset[str]:
    return frozenset(word + ending for word in text.split() for ending in ("", "s"))


_STEP = _words("step iter iteration update")
_EPOCH = _words("epoch ep")
_TIME = _STEP | _EPOCH | _words("it globalstep")
_PART = _words(
    "of rank r shard part chunk fold seed stage phase task run trial version v exp worker node gpu "
    "layer block expert tp pp dp mp"
)
_METRIC = _words(
    "loss acc accuracy val valid score metric auc bleu chrf ppl wer cer map iou miou dice psnr fid "
    "reward error err mse mae rmse"
)
_CHECKPOINT = _words("ckpt checkpoint chkpt snapshot")
_MODEL = _CHECKPOINT | _words(
    "model weight param net network last latest save agent policy generator discriminator g d"
)
_BEST = _words("best ema")
_STATE = _words("optim optimizer opt sched scheduler scaler rng random lr")
_RESULT = _words("sample pred prediction eval")
_OTHER = _RESULT | _words(
    "position pos cursor loader dataloader sampler feeder data dataset "
    "cache feature embedding episode replay buffer history status pid arg hparam config "
    "vocab tokenizer meta"
)
_FILLER = _TIME | _PART | _words("state train training val test")

_TEMPORARY = re.compile(
    r"\.(tmp|temp|part|partial|incomplete)$|-checkpoint-tmp|^tmp-checkpoint|^tmp\w{8}$|(~|\$\$)$"
    r"|^\.nfs|^(recovery_)?tmp\.pth\.tar$"  # timm's. Any other tmp.* may be a script's only save.
)
_LOG = re.compile(r".*\.(log|out|err|lock|csv|tsv|jsonl)|.*log.*\.txt|.*tfevents.*")
_LOG_FOLDER = re.compile(r"(.*[-_])?logs?|runs|tb|tensorboard")
_NO_SAVE = re.compile(
    r"(.*/)?(wandb|mlruns|__pycache__)/.*|.*tfevents[^/]*"
    r"|.*\.(png|jpe?g|gif|svg|pdf|wav|mp[34]|spm|log|lock)|.*(vocab|tokenizer)[^/]*\.model"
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


class Counts(IntEnum):
    """How sure it is that a name's number counts time."""

    MAYBE = 0  # after a word that is not known
    LIKELY = 1  # a bare number
    SURELY = 2


class Place(NamedTuple):
    """A file or folder whose name may count time, among its siblings that differ only in that."""

    path: str
    series: str
    time: tuple[float, ...]
    counts: Counts
    step: int | None  # a label, as the name may be wrong


@functools.lru_cache(4096)
def rank_of(path: str) -> Rank:
    *folders, name = path.split("/")
    words, above = _words_in(name), {word for folder in folders for word in _words_in(folder)}
    is_array = name.endswith((".npy", ".npz", ".pkl", ".bin", ".json", ".txt"))
    if words & (_STATE | _OTHER) and words <= _STATE | _OTHER | _FILLER:
        return Rank.PART
    if is_array and above & _OTHER and not words & _MODEL:
        return Rank.PART
    if words & _BEST or "best" in above:
        return Rank.BEST
    is_counted = (place := place_of(path)) and place.counts is Counts.SURELY
    is_model = words & _MODEL or is_counted or name.endswith(".ckpt")
    return Rank.MODEL if is_model and not words & _STATE else Rank.PLAIN


def says_checkpoint(path: str) -> bool:
    return bool(_words_in(path.rpartition("/")[2]) & _CHECKPOINT)


def is_result(path: str) -> bool:
    """Samples and the like, which come at moments of their own."""
    words = {word for name in path.split("/") for word in _words_in(name)}
    return rank_of(path) is Rank.PART and bool(words & _RESULT)


def has_parts(path: str) -> bool:
    """Whether it may be one of several ranks' files."""
    return bool(re.search(r"(?i)(rank|shard|node|part|worker)[-_=]?\d|\d-of-\d|\.distcp$", path))


def may_be_replaced(path: str) -> bool:
    """Whether a later file of its series makes this one needless. Samples and data add up."""
    is_state = _words_in(path.rpartition("/")[2]) & _STATE
    return bool(is_state) or rank_of(path) is not Rank.PART


def is_temporary(path: str) -> bool:
    name = path.rpartition("/")[2]
    is_hidden = name.startswith(".") and holds_weights(name)
    return is_hidden or any(map(_TEMPORARY.search, path.split("/")))


def is_log(path: str) -> bool:
    return _LOG.fullmatch(path.rpartition("/")[2]) is not None


def is_no_save(path: str, *, is_text: bool) -> bool:
    """Pictures, logs and settings. They are kept with a save, and are no reason for one."""
    top, name = path.partition("/")[0], path.rpartition("/")[2]
    is_filed = (
        _LOG_FOLDER.fullmatch(top) and not name.endswith(".json") and rank_of(path) < Rank.MODEL
    )
    is_plain = is_log(path) or _SETTINGS.fullmatch(name) or is_filed
    return bool(_NO_SAVE.fullmatch(path) or (is_text and is_plain and not says_checkpoint(path)))


def resume_path(path: str, members: list[str]) -> str:
    """`{path}` for a save that no format knows: what holds it at the top of the folder."""
    top, place = path.partition("/")[0], place_of(path)
    if not _LOG_FOLDER.fullmatch(top):
        return top
    if place and place.counts is Counts.SURELY:  # Such a folder holds runs, and is none itself.
        return place.path
    return path if sum(map(holds_weights, members)) <= 1 else path.rpartition("/")[0]


def place_of(path: str) -> Place | None:
    """The part of a path that most surely counts time, and of equals the topmost."""
    best, start = None, 0
    for name in path.split("/"):
        if (read := _read(name)) and (best is None or read.counts > best.counts):
            best = read._replace(path=path[:start] + name, series=path[:start] + read.series)
        start += len(name) + 1
    return best


@functools.lru_cache(4096)
def pattern_of(path: str) -> str:
    """What a file has in common with its namesakes in other saves, and of other ranks."""
    return _NUMBER.sub(lambda match: match[1] or "#", path)


@functools.lru_cache(4096)
def _read(name: str) -> Place | None:
    tokens = list(_TOKEN.finditer(_SUFFIX.sub("", name)))
    texts = ["", *(token[0].lower() for token in tokens), ""]
    labelled, bare, metrics = [], [], []
    for token, before, after in zip(tokens, texts, texts[2:], strict=False):
        if not token[0][0].isdigit() or before in _PART or after == "of":
            continue
        if before in _TIME or (
            after in _TIME and not before[:1].isdigit() and not texts[-2][:1].isdigit()
        ):
            labelled.append((token, before if before in _TIME else after))
        elif before in _METRIC or ("." in token[0] and before[:1].isdigit()):
            metrics.append(token)
        elif token[0].isdigit() and not before[:1].isdigit():
            bare.append((token, before))
    if labelled:
        counted, counts = sorted(labelled, key=lambda pair: pair[1] not in _EPOCH), Counts.SURELY
    elif known := [pair for pair in bare if not pair[1] or pair[1] in _MODEL | _STATE | _FILLER]:
        counted, counts = known[-1:], Counts.LIKELY
    elif bare:
        counted, counts = bare[-1:], Counts.MAYBE
    else:
        return None
    series = name
    for token in sorted([*metrics, *(token for token, _ in counted)], key=lambda t: -t.start()):
        series = f"{series[: token.start()]}#{series[token.end() :]}"
    steps = [token[0] for token, word in counted if word in _STEP or name.isdigit()]
    step = int(steps[-1]) if steps and steps[-1].isdigit() else None
    return Place(name, series, tuple(float(token[0]) for token, _ in counted), counts, step)


def _words_in(name: str) -> set[str]:
    return {word.lower() for word in _TOKEN.findall(_SUFFIX.sub("", name)) if word.isalpha()}
