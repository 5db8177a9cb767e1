import json

import pytest

pytestmark = pytest.mark.e2e


def drill(box, fault, *flags, code=1):
    box.add("forgetful.py")
    return box.respot(
        "drill",
        "--notices=1",
        "--kills=1",
        *flags,
        "--",
        "python",
        "forgetful.py",
        fault,
        code=code,
    ).stdout


def test_a_sound_script_passes_though_its_timings_and_dates_vary(box):
    said = drill(box, "nothing", code=0)

    assert "match (150 steps)" in said
    assert "vary by themselves: finished-at.txt" in said
    assert [path.name for path in box.dir.iterdir()] == ["forgetful.py"]


@pytest.mark.parametrize(("fault", "lag"), [("optimizer", 2), ("random", 1), ("position", 1)])
def test_a_forgotten_state_is_a_broken_resume_from_the_step_where_it_first_tells(box, fault, lag):
    [result] = json.loads(drill(box, fault, "--json"))["tasks"]

    assert (result["verdict"], result["differing"]) == ("broken resume", ["weights.txt"])
    assert result["parting"]["step"] == result["interruptions"][0]["resumed_from"] + lag


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("seed", "not repeatable"), ("everything", "does not resume"), ("saving", "untested")],
)
def test_other_faults_are_told_from_a_broken_resume(box, fault, verdict):
    assert f"forgetful.py {fault}: {verdict}\n" in drill(box, fault, "--grace=1")


def test_a_save_that_outlasts_the_grace_is_reported(box):
    box.add("forgetful.py")
    slow = (
        (box.dir / "forgetful.py")
        .read_text()
        .replace("as folder:\n", "as folder:\n            time.sleep(5)\n")
    )
    box.write("slow.py", slow)
    said = box.respot(
        "drill", "--notices=1", "--kills=0", "--grace=1", "--", "python", "slow.py", "-", code=1
    )

    assert "the last save does not fit in 1 s" in said.stdout


def test_a_trainer_with_no_steps_is_drilled_in_its_own_copy_of_its_folder(box):
    box.write("runs/out/ckpt.json", "the user's own")
    box.write(
        "train.py",
        """
        import json, os, sys, time
        os.makedirs("runs/out", exist_ok=True)
        done = json.load(open("runs/out/ckpt.json"))[0] if "--resume" in sys.argv else 0
        for done in range(done + 1, 9):
            time.sleep(0.5)
            with open("runs/out/ckpt.json", "w") as file:
                json.dump([done], file)
        """,
    )
    flags = ("--checkpoint-dir", "runs/out", "--resume-args=--resume", "--notices=1", "--kills=1")

    assert ": passed" in box.respot("drill", *flags, "--", "python", "train.py").stdout
    assert (box.dir / "runs/out/ckpt.json").read_text() == "the user's own"


def test_a_script_that_finds_its_folder_from_its_real_path_leaves_the_users_saves_alone(box):
    box.write("out/ckpt.json", "the user's own")
    box.write(
        "lib/paths.py", "import pathlib; OUT = pathlib.Path(__file__).resolve().parents[1] / 'out'"
    )
    box.write(
        "tools/bin/train.py",
        """
        import pathlib, sys
        sys.path.append("lib")
        from paths import OUT
        (OUT / "ckpt.json").write_text("[1]")
        (pathlib.Path(__file__).resolve().parents[2] / "out/more.json").write_text("[1]")
        """,
    )
    flags = ("--checkpoint-dir=out", "--notices=1", "--kills=0")
    done = box.respot("drill", *flags, "--", "python", "tools/bin/train.py", code=None)

    assert {p.name: p.read_text() for p in (box.dir / "out").iterdir()} == {
        "ckpt.json": "the user's own"
    }
    assert "match (2 files)" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ([], 2, "name the task to drill"),
        (["--only=a", "--every=1s"], 2, "--every is for a command after --"),
        (["--only=a", "--", "true"], 2, "not both"),
        (["--output=/tmp", "--", "true"], 2, "its own copy of /tmp"),
        (["--only=a"], 1, "a fails with no interruption"),
        (["--only=b"], 1, "a fails. Its last lines:"),
    ],
)
def test_what_cannot_be_drilled_is_said(box, arguments, code, said):
    box.pipeline("name: p\ntasks:\n  a: {run: exit 3, retries: 0}\n  b: {run: 'true', needs: a}")

    assert said in box.respot("drill", *arguments, code=code).stderr


OWN_RUN = """
import os, random, sys, time, wandb
from pathlib import Path

wandb.init()
wandb.log({"size": 7})
resumed = os.environ.get("RESPOT_RESUME_FROM") if sys.argv[1] != "starts over" else None
chance = random.Random(0)
for step in range(int(Path(resumed).read_text()) + 1 if resumed else 1, 61):
    time.sleep(0.03)
    wandb.log({"loss": chance.random() if sys.argv[1] == "random" else 1 / step}, step=step)
    if step % 5 == 0:
        Path(os.environ["RESPOT_CHECKPOINT_DIR"], f"step-{step}.json").write_text(str(step))
"""


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("nothing", "passed"), ("random", "broken resume"), ("starts over", "does not resume")],
)
def test_what_a_script_logs_to_wandb_is_compared(box, fault, verdict):
    box.write("own.py", OWN_RUN)
    flags = ("--notices=1", "--kills=0", "--seed=0", "--json")
    said = box.respot("drill", *flags, "--", "python", "own.py", fault, code=None).stdout

    [result] = json.loads(said)["tasks"]
    assert (result["verdict"], result["steps"]) == (verdict, 61)
