"""Scripts that train several times, most of them with no word of resuming."""

import json
import subprocess
import sys

import pytest

from respot.trainer.callers import loop_turn
from respot.trainer.channel import KEY_VARIABLE
from respot.trainer.frameworks.stages import Stage, recognise
from tests.trainer.frameworks.exactness import HF, LIGHTNING, older, undisturbed_and_interrupted


def stage(folder="out", settings="long", model="net", site="train.py:9", **reached):
    return Stage(model, settings, folder, site, **reached)


@pytest.mark.parametrize(
    ("new", "earlier", "number"),
    [
        (stage(), [stage(finished="key"), stage()], 0),
        (stage(), [stage(finished="key", is_taken=True), stage()], 1),
        (stage(), [stage(finished="key", is_taken=True)], None),
        # The script skips what has finished.
        (stage(), [stage(settings="short", finished="key")], None),
        (stage(), [stage(site="train.py:5", finished="key"), stage()], 1),
        (stage(), [stage(site="train.py:5", finished="key"), stage(is_taken=True)], None),
        (stage("fold_1"), [stage("fold_0", finished="key")], None),
        (stage("fold_1"), [stage("fold_0", finished="key"), stage("fold_1")], 1),
        (stage(turn="1"), [stage(turn="0", finished="key")], None),
        (stage(turn="1"), [stage(turn="0", finished="key"), stage(turn="1")], 1),
        (
            stage(settings="longer", turn="0"),
            [stage(turn="0", finished="key"), stage(turn="1")],
            None,
        ),
        # The folder is new at each start.
        (stage("2026-01-02/09-00-00"), [stage("2026-01-01/23-59-59", finished="key")], 0),
        (stage("run-3kx9a1bq"), [stage("run-p0zzu7mm")], 0),
        # A finished one needs an exact match.
        (stage("split2"), [stage("split1", finished="key")], None),
        (stage(turn="split2"), [stage(turn="split1", finished="key")], None),
        (stage("2026-01-02"), [stage("2026-01-01", finished="key")], None),
        (stage(words=["b"]), [stage(words=["a"], finished="key")], None),
        (stage(words=["a", "--resume"]), [stage(words=["a"], finished="key")], 0),
        (stage(options={"decay": "2"}), [stage(options={"decay": "1"}, finished="key")], None),
        # Other settings make another trial only in a loop, and with no edit.
        (stage(options={"lr": "2"}, is_in_loop=True), [stage(options={"lr": "1"})], None),
        (stage(options={"lr": "2"}, is_in_loop=True, edition="2"), [stage(options={"lr": "1"})], 0),
        (stage(options={"lr": "2"}), [stage(options={"lr": "1"})], 0),
        # The script has been edited, or another task continues this one.
        (stage(site="train.py:12"), [stage(finished="key")], 0),
        (stage(settings="longer", site="train.py:12"), [stage()], 0),
        (stage(settings="longer"), [stage(finished="another key")], 0),
        (stage(model="wider"), [stage()], None),
    ],
)
def test_a_stage_is_known_again(monkeypatch, new, earlier, number):
    monkeypatch.setenv(KEY_VARIABLE, "key")

    assert recognise(new, dict(enumerate(earlier)), lambda name: False) == number


def test_a_turn_is_that_of_the_loops_around_the_call():
    before, turns = loop_turn(), []
    for fold, (language, _folder, _rows) in enumerate([("de", "/a", []), ("en", "/b", [])]):  # noqa: B007
        turns += [loop_turn().removesuffix(before).strip() for _rate in (0.1, 0.2)]

    assert [set(turn.split()) for turn in turns] == [
        {fold, language, rate}
        for fold, language in (("0", "de"), ("1", "en"))
        for rate in ("0.1", "0.2")
    ]


@pytest.mark.parametrize(
    ("code", "is_loop"),
    [
        ("train()", False),
        (
            "for _ in 'a': pass\nwith open(os.devnull): pass\ntry: 0\nexcept OSError: 0\ntrain()",
            False,
        ),
        ("for _ in 'a':\n  with open(os.devnull): train()", True),
        ("done = []\nwhile not done: done.append(train())", True),
        ("[train() for _ in 'a']", True),
    ],
)
def test_a_call_knows_whether_it_is_in_a_loop(code, is_loop):
    start = (
        "import os; from respot.trainer import callers; train = lambda: print(callers.is_in_loop())"
    )
    said = subprocess.check_output([sys.executable, "-c", f"{start}\n{code}"], text=True)

    assert said == f"{is_loop}\n"


@pytest.mark.e2e
@pytest.mark.timeout(600)
class TestWithRealTrainers:
    @pytest.mark.thorough
    def test_hugging_face_keeps_its_stage_its_place_in_a_stream_and_its_patience(self, box):
        signals = "step-3:TERM step-10:KILL step-17:TERM step-22:TERM step-37:TERM export:TERM"
        task = {"run": "python hf_stages.py --datasets"}

        assert {9, 10} <= set(undisturbed_and_interrupted(box, task, signals)) <= set(range(4, 11))

    @pytest.mark.thorough
    def test_transformers_4_where_every_trainer_is_given_the_checkpoint(self, box):
        task = {"run": "python hf_stages.py", "checkpoint": {"resume_args": HF}}
        signals = "step-18:TERM step-37:TERM export:TERM"

        assert undisturbed_and_interrupted(box, task, signals, older("transformers-4.57")) == []

    @pytest.mark.thorough
    def test_hugging_face_on_two_ranks(self, box):
        task = {"run": "torchrun --standalone --nproc-per-node 2 hf_stages.py"}

        assert undisturbed_and_interrupted(box, task, "step-18:TERM") == []

    @pytest.mark.parametrize(
        "release", ["newest", pytest.param("lightning-2.2", marks=pytest.mark.thorough)]
    )
    def test_lightning_keeps_its_stage_its_rates_and_its_top_k(self, box, release):
        signals = "step-18:TERM step-25:TERM export:TERM"
        env = {} if release == "newest" else older(release)

        assert undisturbed_and_interrupted(box, {"run": "python lit_stages.py"}, signals, env) == []
        result = json.loads((box.top / "interrupted-output/result.json").read_text())
        assert result[0]["rate"] == 0.03 / 32
        best = "epoch=1-step=10.ckpt"
        assert result[2] == [best, best, "epoch=2-step=15.ckpt", "last.ckpt"]

    @pytest.mark.thorough
    def test_lightning_on_two_ranks_where_every_fit_is_given_the_checkpoint(self, box):
        task = {"run": "python lit_stages.py --devices 2", "checkpoint": {"resume_args": LIGHTNING}}

        assert undisturbed_and_interrupted(box, task, "step-23:TERM") == []

    @pytest.mark.thorough
    def test_a_fit_gets_the_weights_of_a_skipped_warm_up_and_outlives_a_moved_folder(self, box):
        box.add("lit_stages.py", "signals.py")
        command = (f"--resume-args={LIGHTNING}", "python", "lit_stages.py", "--skips")
        box.exec("--output=wanted", *command, key="undisturbed")
        (box.probe / "signals").write_text("step-5:TERM step-22:TERM")
        (box.probe / "steps").unlink()
        for place, code in (("first", 75), ("second", 75), ("third", 0)):
            box.exec(f"--checkpoint-dir={place}", "--output=got", *command, code=code)

        assert box.lines("steps") == [str(step) for step in range(1, 41)]
        got, wanted = ((box.dir / name / "result.json").read_text() for name in ("got", "wanted"))
        assert got == wanted
