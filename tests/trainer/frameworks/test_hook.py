"""The hook's manners: where it stays out, and what it says."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.sandbox import ROOT, SCRIPTS
from tests.servers import TOOLS
from tests.standins.wandb_server import StandIn, environment_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]
CALLBACKS = (
    "from transformers import trainer; print(*(c.__module__ for c in trainer.DEFAULT_CALLBACKS))"
)


@pytest.mark.thorough
def test_it_can_be_turned_off_and_leaves_a_users_sitecustomize_working(box):
    box.write("own/sitecustomize.py", "import builtins; builtins.greeting = 'hello'")
    command, env = ("python", "-c", f"{CALLBACKS}; print(greeting)"), {"PYTHONPATH": "own"}

    assert box.exec(*command, env=env).stdout.endswith("respot.huggingface\nhello\n")
    assert box.exec("--no-hook", *command, env=env, key="off").stdout.endswith(
        "trainer_callback\nhello\n"
    )


@pytest.mark.parametrize(
    ("version", "trainer"), [("6.0.0", "DEFAULT_CALLBACKS = []"), ("5.9.0", "")]
)
def test_on_a_version_that_it_does_not_fit_it_says_so_and_watches(box, version, trainer):
    box.write("transformers/__init__.py", f"__version__ = {version!r}")
    box.write("transformers/trainer.py", trainer)
    save = (
        "cd $RESPOT_CHECKPOINT_DIR; mkdir checkpoint-7; echo {} > checkpoint-7/trainer_state.json"
    )
    said = box.exec("sh", "-c", f"python -c 'import transformers.trainer'; {save}").stderr

    assert f"the hook does not fit transformers {version}, so respot only watches" in said
    assert box.checkpoints()[-1]["step"] == 7


@pytest.mark.parametrize("script", ["hf.py", "lit.py"])
@pytest.mark.thorough
def test_the_stated_callbacks_do_nothing_outside_respot(box, script):
    box.add(script, "signals.py")
    subprocess.run(["python", script, "--stated"], cwd=box.dir, env=box.env, check=True)

    assert len(box.lines("steps")) == 40
    assert not list(box.dir.rglob("*respot*"))


def test_an_untested_version_gets_the_callback_and_a_warning(box):
    box.add("hf.py", "signals.py")
    older = 'import transformers.trainer\ntransformers.__version__ = "4.50.0"\nsignals.at("start")'
    box.write("hf.py", (box.dir / "hf.py").read_text().replace('signals.at("start")', older))
    (box.probe / "signals").write_text("step-3:TERM")
    said = box.exec("python", "hf.py", code=75).stderr

    assert "respot is not tested with transformers 4.50.0" in said
    assert box.checkpoints()[-1]["step"] == 3


@pytest.mark.thorough
def test_trainers_that_cannot_save_or_resume_are_named_and_train_to_their_ends(box):
    box.write(
        "odd.py",
        """
        import os, lightning, torch, transformers
        folder, rows = os.environ["RESPOT_CHECKPOINT_DIR"], torch.randn(8, 4)

        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)
            def forward(self, x):
                return {"loss": self.layer(x).square().mean()}
            def training_step(self, x):
                return self(x)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
            def on_save_checkpoint(self, checkpoint):
                raise NotImplementedError("not this module")

        class AdapterOnly(transformers.Trainer):
            def _save_checkpoint(self, model, trial):
                own = f"{self.args.output_dir}/checkpoint-{self.state.global_step}"
                os.makedirs(own, exist_ok=True)
                torch.save(model.state_dict(), f"{own}/adapter.bin")

        class Forgetful(transformers.Trainer):
            def _save_optimizer_and_scheduler(self, folder):
                pass

        class Unsaved(transformers.Trainer):
            def save_model(self, *arguments, **named):
                raise NotImplementedError("not this Trainer")

        for kind, saves in ((AdapterOnly, "steps"), (Forgetful, "steps"), (Unsaved, "no")):
            settings = transformers.TrainingArguments(
                f"{folder}/{kind.__name__}", use_cpu=True, max_steps=2, save_strategy=saves
            )
            trainer = kind(Net(), settings, train_dataset=[{"x": x} for x in rows])
            print("trained", trainer.train().global_step)
        trainer = lightning.Trainer(max_steps=3, enable_checkpointing=False, logger=False)
        trainer.fit(Net(), torch.utils.data.DataLoader(rows))
        print("trained", trainer.global_step)
        exit(os.environ["RESPOT_ATTEMPT"] == "0")
        """,
    )
    first, second = box.exec("python", "odd.py", code=1), box.exec("python", "odd.py")

    assert "AdapterOnly saves no trainer_state.json" in first.stderr
    assert "Forgetful saves no optimizer state" in first.stderr
    for cause in ("not this Trainer", "not this module"):
        assert f"a save has failed (NotImplementedError: {cause})" in first.stderr
    assert "was to resume from AdapterOnly/checkpoint-2, but begins at step 0" in second.stderr
    for done in (first, second):
        assert re.findall(r"trained (\d)", done.stdout) == ["2", "2", "2", "3"]


@pytest.mark.parametrize(
    ("script", "flag"), [("hf.py", "--resume_from_checkpoint"), ("lit.py", "--ckpt_path")]
)
@pytest.mark.thorough
def test_a_named_start_holds_until_there_is_a_save_even_one_with_no_record(box, script, flag):
    box.add(script, "signals.py")
    (box.probe / "signals").write_text("step-3:TERM step-6:TERM step-9:TERM")
    box.exec("--checkpoint-dir=base", "python", script, key="base", code=75)
    [start] = (box.dir / "base").glob("*[-=]3*")
    for _ in range(2):  # Respot 0.1.0 stored no record of the stages.
        box.exec("--checkpoint-without=respot-stages.json", "python", script, flag, start, code=75)

    assert box.lines("steps") == [str(step) for step in range(1, 10)]


@pytest.mark.thorough
def test_a_resume_with_another_number_of_ranks_gets_a_warning(box):
    box.add("hf.py", "signals.py")
    (box.probe / "signals").write_text("step-3:TERM step-5:TERM")
    resume = "--resume-args=--resume_from_checkpoint {path}"
    box.exec(resume, "python", "hf.py", code=75)
    said = box.exec(
        resume, "torchrun", "--standalone", "--nproc-per-node=2", "hf.py", code=75
    ).stderr

    assert "the checkpoint is of 1 rank, and now there are 2" in said


@pytest.mark.thorough
def test_a_script_with_its_own_run_survives_the_resume_arguments_and_gets_no_sibling(box):
    box.add("hf.py", "signals.py")
    text = (box.dir / "hf.py").read_text()
    box.write(
        "hf.py",
        text.replace(
            'signals.at("start")', "import wandb\nwandb.init()\nwandb.config.update(args)"
        ),
    )
    (box.probe / "signals").write_text("step-6:TERM")
    command = ("--resume-args=--resume_from_checkpoint {path}", "python", "hf.py")
    with StandIn() as wandb:
        box.exec(*command, env=environment_for(wandb), code=75)
        box.exec(*command, env=environment_for(wandb))

    [run] = wandb.runs.values()
    assert "checkpoint-6" in run.fields["config"]


@pytest.mark.parametrize(
    ("example", "arguments"),
    [
        pytest.param(
            "huggingface",
            ["--set", f"model={TOOLS}/distilgpt2", "--set=steps=8", "--notices=1", "--kills=1"],
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            "lightning", ["--set=epochs=5", "--notices=1", "--kills=1"], marks=pytest.mark.thorough
        ),
        pytest.param(
            "torchrun", ["--set=steps=600", "--notices=1", "--kills=1"], marks=pytest.mark.thorough
        ),
        pytest.param("digits", ["--only=train[lr=1e-3]"], marks=pytest.mark.thorough),
        ("translation", ["--only=backward", "--set=updates=3000", "--notices=1", "--kills=1"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_drill_passes_each_example(box, example, arguments):
    if example == "huggingface" and not (TOOLS / "distilgpt2/model.safetensors").exists():
        pytest.skip("`make thorough` could not download distilgpt2")
    shutil.copytree(ROOT / "examples" / example, box.dir, dirs_exist_ok=True)
    pipeline = yaml.safe_load((box.dir / "respot.yaml").read_text())
    pipeline.setdefault("defaults", {})["grace"] = "5m"  # A busy machine is no fault of a save's.
    box.pipeline(yaml.safe_dump(pipeline, sort_keys=False))
    done = box.respot("drill", "--json", *arguments, env={"HF_HUB_OFFLINE": "1"})

    [result] = json.loads(done.stdout)["tasks"]
    print(done.stdout)
    assert result["files"] and result["steps"] and result["fits_grace"]
    assert {i["redone"] for i in result["interruptions"] if i["kind"] == "notice"} == {0}


@pytest.mark.parametrize(
    ("script", "users", "left"),
    [
        ("hf.py", "checkpoint-0", ["checkpoint-6", "checkpoint-8"]),
        pytest.param(
            "lit.py", "respot-step=0.ckpt", ["respot-step=8.ckpt"], marks=pytest.mark.thorough
        ),
    ],
)
def test_its_extra_saves_leave_a_lasting_disk_and_no_namesake_does(box, script, users, left):
    box.add("signals.py")
    box.write(script, (SCRIPTS / script).read_text().replace("save_total_limit=2,", ""))
    box.write(f"out/{users}", "mine")
    (box.probe / "signals").write_text("step-4:TERM step-6:TERM step-8:TERM")
    for _ in range(3):
        box.exec("--checkpoint-dir=out", "python", script, code=75)

    found = (path.name for path in (box.dir / "out").iterdir())
    assert sorted(name for name in found if name.startswith(users[:11])) == [users, *left]
