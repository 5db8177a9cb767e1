"""The hook's manners: where it stays out, and what it says."""

import json
import shutil
import subprocess

import pytest

from tests.sandbox import ROOT
from tests.servers import TOOLS
from tests.standins.wandb_server import StandIn, environment_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]
CALLBACKS = (
    "from transformers import trainer; print(*(c.__module__ for c in trainer.DEFAULT_CALLBACKS))"
)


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
def test_the_stated_callbacks_do_nothing_outside_respot(box, script):
    box.add(script, "signals.py")
    subprocess.run(["python", script, "--stated"], cwd=box.dir, env=box.env, check=True)

    assert len(box.lines("steps")) == 40
    assert not list(box.dir.rglob("*respot*"))


def test_a_resume_with_another_number_of_ranks_gets_a_warning(box):
    box.add("hf.py", "signals.py")
    (box.probe / "signals").write_text("step-3:TERM step-5:TERM")
    resume = "--resume-args=--resume_from_checkpoint {path}"
    box.exec(resume, "python", "hf.py", code=75)
    said = box.exec(
        resume, "torchrun", "--standalone", "--nproc-per-node=2", "hf.py", code=75
    ).stderr

    assert "the checkpoint is of 1 rank, and now there are 2" in said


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
        (
            "huggingface",
            ["--set", f"model={TOOLS}/distilgpt2", "--set=steps=8", "--notices=1", "--kills=1"],
        ),
        ("lightning", ["--set=epochs=5", "--notices=1", "--kills=1"]),
        ("torchrun", ["--set=steps=600", "--notices=1", "--kills=1"]),
        ("digits", ["--only=train[lr=1e-3]"]),
        ("translation", ["--only=train", "--set=updates=3000", "--notices=1", "--kills=1"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_drill_passes_each_example(box, example, arguments):
    if example == "huggingface" and not (TOOLS / "distilgpt2/model.safetensors").exists():
        pytest.skip("`make e2e` could not download distilgpt2")
    shutil.copytree(ROOT / "examples" / example, box.dir, dirs_exist_ok=True)
    done = box.respot("drill", "--json", *arguments, env={"HF_HUB_OFFLINE": "1"})

    [result] = json.loads(done.stdout)["tasks"]
    print(done.stdout)
    assert result["files"] and result["steps"] and result["fits_grace"]
    assert {i["redone"] for i in result["interruptions"] if i["kind"] == "notice"} == {0}
