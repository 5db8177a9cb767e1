"""Each format, on folders laid out as its trainer lays them out."""

import io
import json
import os
import zipfile

import pytest

from respot.cli.replay import explain
from respot.files.contents import Globs
from respot.formats.checkpoints import parse_format


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "weights")
    return buffer.getvalue()


_header = json.dumps({"w": {"data_offsets": [0, 8]}}).encode()
TENSORS = len(_header).to_bytes(8, "little") + _header + bytes(8)
ZIP = zipped()


def hf(step, best=None, **more):
    state = {"best_model_checkpoint": best and f"/old/place/checkpoint-{best}"}
    inside = {"model.safetensors": TENSORS, "optimizer.pt": ZIP, "rng_state.pth": ZIP}
    inside |= {"trainer_state.json": json.dumps(state), **more}
    return [
        (f"checkpoint-{step}/{name}", text) for name, text in inside.items() if text is not None
    ]


def marian(step):
    progress = f"epochs: 1\nbatches: {step}\nbatches-epoch: 3\n"
    saved = [("", ZIP), (".decoder.yml", "x"), (".yml", "x"), (".progress.yml", progress)]
    return [(f"model.npz{suffix}", text) for suffix, text in [*saved, (".optimizer.npz", ZIP)]]


def orbax(folder):
    inside = ("_CHECKPOINT_METADATA", "default/manifest.ocdbt", "commit_success.txt")
    return [(f"{folder}/{name}", "x") for name in inside]


def accelerate(folder):
    rest = [(f"{folder}/{name}", ZIP) for name in ("optimizer.bin", "random_states_0.pkl")]
    return [(f"{folder}/model.safetensors", TENSORS), *rest]


def newest(root, written, format="auto", companions=()):
    """Write the files in order. Return the newest that may be stored: name, step and top names."""
    for second, (path, content) in enumerate(written):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            (root / path).symlink_to(content[0])
            continue
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(root / path, (1000 + second / 50, 1000 + second / 50))
    found = explain(root, parse_format(format), Globs(companions), ())
    if not found.save:
        return None
    tops = sorted({entry.path.partition("/")[0] for entry in found.contents.listing})
    return found.save.name, found.save.step, " ".join(tops)


MARIAN_SET = (
    "model.npz model.npz.decoder.yml model.npz.optimizer.npz model.npz.progress.yml model.npz.yml"
)
OLD_HF = ("checkpoint-9", 9, "checkpoint-9")
CASES = {
    "huggingface, with its best": (
        [*hf(5), *hf(9), ("runs/events.out.tfevents.1", "x"), *hf(10, best=5)],
        ("checkpoint-10", 10, "checkpoint-10 checkpoint-5 checkpoint-9 runs"),
    ),
    "huggingface, before its state": ([*hf(9), *hf(10, **{"trainer_state.json": None})], OLD_HF),
    "huggingface, in its state": ([*hf(9), *hf(10, **{"trainer_state.json": '{"a'})], OLD_HF),
    "huggingface, at a signal": (
        [*hf(9), *hf(10, **{"checkpoint-is-incomplete.txt": "x"})],
        OLD_HF,
    ),
    "huggingface, cut tensors": ([*hf(9), *hf(10, **{"model.safetensors": TENSORS[:-1]})], OLD_HF),
    "lightning, with last and the top k": (
        [
            ("epoch=0-step=5.ckpt", ZIP),
            ("epoch=1-step=9.ckpt", ZIP),
            ("last.ckpt", ("epoch=1-step=9.ckpt",)),
        ],
        ("epoch=1-step=9.ckpt", 9, "epoch=0-step=5.ckpt epoch=1-step=9.ckpt last.ckpt"),
    ),
    "lightning, nested": (
        [("lightning_logs/version_0/checkpoints/epoch=0-step=5.ckpt", ZIP)],
        ("lightning_logs/version_0/checkpoints/epoch=0-step=5.ckpt", 5, "lightning_logs"),
    ),
    "lightning, in a copy": ([("last.ckpt", ZIP[:-5])], None),
    "dcp": (
        [("step_7/__0_0.distcp", "x"), ("step_7/.metadata", "x"), ("step_8/__0_0.distcp", "x")],
        ("step_7", 7, "step_7"),
    ),
    "dcp, over an old one": ([("last/.metadata", "x"), ("last/__0_0.distcp", "x")], None),
    "dcp, in the folder itself": (
        [("__0_0.distcp", "x"), (".metadata", "x")],
        (".", None, ".metadata __0_0.distcp"),
    ),
    "marian, with its side files": (
        [
            ("vocab.spm", "x"),
            ("model.iter7.npz", ZIP),
            *marian(7),
            ("model.npz$$", "x"),
            ("train.log", "x"),
        ],
        (
            "model.npz",
            7,
            f"model.iter7.npz {MARIAN_SET.replace(' ', ' model.npz$$ ', 1)} train.log vocab.spm",
        ),
    ),
    "marian, after a validation": (
        [*marian(7), ("model.npz.best-chrf.npz", ZIP)],
        ("model.npz", 7, MARIAN_SET.replace(" ", " model.npz.best-chrf.npz ", 1)),
    ),
    "marian, a new model": ([*marian(7), *marian(8)[:1]], None),
    "marian, new progress": ([*marian(7), *marian(8)[:4]], None),
    "marian, an emptied model": ([("model.npz", ""), *marian(7)[1:]], None),
    "deepspeed": (
        [
            ("global_step5/mp_rank_00_model_states.pt", ZIP),
            ("latest", "global_step5"),
            ("global_step9/mp_rank_00_model_states.pt", ZIP),
        ],
        ("global_step5", 5, "global_step5 latest"),
    ),
    "megatron": (
        [
            ("iter_0000005/__0_0.distcp", "x"),
            ("latest_checkpointed_iteration.txt", "5"),
            ("iter_0000009/__0_0.distcp", "x"),
        ],
        ("iter_0000005", 5, "iter_0000005 latest_checkpointed_iteration.txt"),
    ),
    "orbax, with what its manager has kept": (
        [*orbax("10"), *orbax("20")],
        ("20", 20, "10 20"),
    ),
    "orbax, written in place": ([*orbax("10"), *orbax("20")[:2]], ("10", 10, "10")),
    "accelerate, in a folder of the run": (
        [*accelerate("run/step_10"), *accelerate("run/step_20")],
        ("run/step_20", 20, "run"),
    ),
    "accelerate, before its random state": (
        [*accelerate("step_10"), *accelerate("step_20")[:2]],
        ("step_10", 10, "step_10"),
    ),
    "accelerate, over an old one": ([*accelerate("last"), *accelerate("last")[:2]], None),
    "plain, among logs and settings": (
        [
            ("ckpt.pt", "x"),
            ("config.json", "{}"),
            ("log.txt", "x"),
            ("wandb/a", "x"),
            ("s.json", "{}"),
        ],
        ("ckpt.pt", None, "ckpt.pt config.json log.txt s.json wandb"),
    ),
    "plain, with its best": (
        [("last.pt", "x"), ("best.pt", "x")],
        ("last.pt", None, "best.pt last.pt"),
    ),
    "plain, with a link to it": (
        [("step_3.pt", "x"), ("current", ("step_3.pt",))],
        ("step_3.pt", 3, "current step_3.pt"),
    ),
    "plain, by step": ([("step-9/a", "x"), ("step-10/a", "x")], ("step-10", 10, "step-10 step-9")),
    "plain, in the order of completion": (
        [("step-10/a", "x"), ("step-9/a", "x")],
        ("step-9", 9, "step-10 step-9"),
    ),
    "plain, where a number may be an epoch": (
        [("ckpt-3.json", "{}")],
        ("ckpt-3.json", None, "ckpt-3.json"),
    ),
    "plain, temporary names": (
        [
            (name, "x")
            for name in ("a.pt.tmp", "tmpk3j2_x9a", ".b.pt", "9.orbax-checkpoint-tmp/a", "c.part")
        ],
        None,
    ),
    "plain, settings alone": ([("args.json", "{}"), ("hparams.yaml", "x")], None),
    "plain, an empty file": ([("ckpt.pt", "")], None),
    "plain, a cut zip": ([("ckpt.pt", ZIP[:-5])], None),
}


@pytest.mark.parametrize("case", CASES)
def test_auto_finds_the_newest_complete_checkpoint_and_keeps_the_rest(tmp_path, case):
    written, expected = CASES[case]

    assert newest(tmp_path, written) == expected


def test_a_marker_must_be_there_and_be_written_last(tmp_path):
    written = [
        ("5/state", "x"),
        ("5/ok.txt", ""),
        ("6/ok.txt", ""),
        ("6/state", "x"),
        ("7/state", "x"),
    ]

    assert newest(tmp_path, written, "marker:ok.txt") == ("5", 5, "5")


def test_what_with_names_is_not_the_path_to_resume_from(tmp_path):
    written = [("model.pt", "x"), ("optimizer.pt", "x"), ("data/state.yml", "x")]

    assert newest(tmp_path, written, companions=["optim*", "data"]) == (
        ("model.pt", None, "data model.pt optimizer.pt")
    )
