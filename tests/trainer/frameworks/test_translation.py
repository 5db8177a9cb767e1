"""The manual's recipes for translation trainers, each with the real one on a toy corpus."""

import random
import re
import shutil
import signal
import zipfile

import pytest

from tests.trainer.frameworks.exactness import older

pytestmark = [pytest.mark.e2e, pytest.mark.thorough, pytest.mark.timeout(600)]
WORDS = [f"w{number}" for number in range(20)]
MARIAN = """python -m pymarian train --model out/model.npz --vocabs vocab.yml vocab.yml --seed 1
--type transformer --dim-emb 32 --transformer-dim-ffn 32 --transformer-heads 2 --enc-depth 1
--dec-depth 1 --cpu-threads 1 --workspace 64 --mini-batch 16 --maxi-batch 1 --after-batches 3000
--save-freq 500 --disp-freq 50"""
SOCKEYE = """python -m sockeye.train -s train.src -t train.trg -vs dev.src -vt dev.trg -o out
--use-cpu --num-layers 1 --transformer-model-size 16 --transformer-attention-heads 2
--transformer-feed-forward-num-hidden 16 --batch-size 16 --batch-type sentence --max-updates 7000
--checkpoint-interval 1000 --decode-and-evaluate 0"""


@pytest.fixture(autouse=True)
def corpus(box):
    rng = random.Random(0)
    for name, count in (("train", 400), ("dev", 20)):
        sources = [rng.choices(WORDS, k=rng.randint(3, 6)) for _ in range(count)]
        pairs = [(" ".join(words), " ".join(words[::-1])) for words in sources]
        box.write(f"{name}.src", "".join(f"{source}\n" for source, _ in pairs))
        box.write(f"{name}.trg", "".join(f"{target}\n" for _, target in pairs))
        box.write(f"{name}.tsv", "".join(f"{source}\t{target}\n" for source, target in pairs))
    box.write(
        "vocab.yml", "".join(f'"{w}": {n}\n' for n, w in enumerate(["</s>", "<unk>", *WORDS]))
    )
    box.write("vocab.txt", "".join(f"{word}\t1\n" for word in WORDS))


def train(box, key, arguments, interruptions=()):
    """Each attempt is on a new machine, and gets its signal at a line. Gives their outputs."""
    said = []
    for line, number in [*interruptions, (None, None)]:
        shutil.rmtree(box.dir / "out", ignore_errors=True)
        attempt = box.start_exec("--checkpoint-dir=out", *arguments, key=key)
        if line:
            attempt.expect_all(line, *["is in the store"] * (number == signal.SIGKILL))
            attempt.signal(number)
        assert attempt.wait() == {None: 0, signal.SIGTERM: 75}.get(number, -9), attempt.output
        box.wait_until_idle()
        said.append(attempt.output)
    assert all("resumes from" in output for output in said[1:])
    assert not re.findall("respot: warning: (?!on this resume, the .* at step).*", "".join(said))
    return said


def tensors(path):
    with zipfile.ZipFile(path) as archive:
        found = (
            m for m in archive.infolist() if re.search(r"/data/\d+$|(?<!yml)\.npy$", m.filename)
        )
        return {member.filename.rpartition("/")[2]: member.CRC for member in found}


def test_marian_saves_at_a_notice_and_ends_with_the_same_weights_after_kills(box):
    box.env |= older("marian")
    arguments = ["--metrics=marian", *MARIAN.split(), "--train-sets", "train.src", "train.trg"]
    train(box, "undisturbed", arguments)
    expected = {path.name: tensors(path) for path in box.dir.glob("out/model*.npz")}
    signals = [
        ("Up. 250 ", signal.SIGTERM),
        ("Up. 1100 ", signal.SIGKILL),
        ("Up. 2000 ", signal.SIGKILL),
    ]
    said = train(box, "job", arguments, signals)

    assert re.search(r"step \d+ is in the store after", said[0])
    assert len(expected) == 8
    assert "differs" not in [attempt["resume"] for attempt in box.attempts()]
    assert {name: tensors(box.dir / "out" / name) for name in expected} == expected
    assert [row["step"] for row in box.curve("--key=job")] == list(range(50, 3001, 50))


def test_marian_fed_by_opustrainer_goes_on_with_the_feeders_state(box):
    box.env |= older("marian")
    stages = "stages: [all]\nall: [toy 1.0, until toy inf]"
    box.write("opus.yml", f"datasets: {{toy: train.tsv}}\nseed: 1\nnum_fields: 2\n{stages}")
    feeder = "python -m opustrainer --sync --config opus.yml --state out/opustrainer.state"
    fed = "--tsv --tsv-fields 2 --train-sets stdin --shuffle none --no-restore-corpus"
    signals = [
        ("Up. 600 ", signal.SIGKILL),
        ("Up. 1250 ", signal.SIGTERM),
        ("Up. 2100 ", signal.SIGKILL),
    ]
    said = train(box, "job", ["--metrics=marian", *f"{feeder} {MARIAN} {fed}".split()], signals)

    steps = [list(map(int, re.findall(r"Up\. (\d+)", output))) for output in said]
    assert steps[2][0] == steps[1][-1] + 50
    assert [row["step"] for row in box.curve("--key=job")] == list(range(50, 3001, 50))
    box.respot("checkpoints", "get", "--key=job", "--back=1", "--to=got")
    assert (box.dir / "got/opustrainer.state").stat().st_size


@pytest.mark.parametrize("flags", [[], ["--no-hook"]], ids=["hook", "as on PyTorch 1"])
def test_sockeye_averages_its_last_five_saves_across_attempts(box, flags):
    box.env |= older("sockeye") | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    average = "python -m sockeye.average -n 5 --strategy last --output out/average out"
    command = ["sh", "-c", f"{' '.join(SOCKEYE.split())} && {average}"]
    signals = [("Checkpoint [4]", signal.SIGKILL), ("Checkpoint [6]", signal.SIGTERM)]
    said = train(box, "job", [*flags, *command], signals)

    assert re.search(r"Checkpoint \[(\d)", said[2])[1] in "67"
    averaged = re.findall(r"Loading parameters from 'out/params.0000(\d)", said[2])
    assert set(averaged) == set("34567")


def test_eole_resumes_with_its_optimizer_and_keeps_every_save(box):
    box.env |= older("eole")
    box.write(
        "eole.yml",
        """
        src_vocab: vocab.txt
        share_vocab: true
        report_every: 50
        data: {corpus_1: {path_src: train.src, path_tgt: train.trg}}
        model: {architecture: transformer, layers: 1, hidden_size: 16, heads: 2, transformer_ff: 16,
          embeddings: {word_vec_size: 16}}
        training:
          model_path: $RESPOT_CHECKPOINT_DIR
          train_from: $FROM
          train_steps: 800
          save_checkpoint_steps: 100
          batch_size: 16
          bucket_size: 64
          num_workers: 0
          optim: adam
          learning_rate: 0.001
        """,
    )
    command = "FROM=$RESPOT_RESUME_FROM python -m eole.bin.main train --config eole.yml"
    signals = [("Step 250/", signal.SIGKILL), ("Step 550/", signal.SIGTERM)]
    said = train(box, "job", ["sh", "-c", command], signals)

    assert re.findall(r"Step (\d+)/", said[2])[0] in ("550", "650")
    assert {p.name for p in box.dir.glob("out/step_*")} == {f"step_{n}00" for n in range(1, 9)}
