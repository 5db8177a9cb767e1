"""All else that a script gives W&B, through interruptions and outages."""

import json
import signal

import pytest

from tests.sandbox import until

pytestmark = pytest.mark.e2e
SECRET = 'hf_"declared"é0001'
GIVES = """
import os, signal, sys, time, wandb
run = wandb.init(config={"token": os.environ.get("TOKEN")}, job_type="train", notes="a note")
run.define_metric("loss", summary="min")
if os.environ["RESPOT_ATTEMPT"] == "0":
    print("cloning with", os.environ.get("TOKEN"))
    print("slowly ", *os.environ.get("TOKEN", ""), sep="")
    run.log({"loss": 1, "page": wandb.Html("<p>1</p>", inject=False)}, step=1, commit=True)
    for name in ("notes.txt", "twice.txt"):
        open(name, "w").write(f"early {os.environ.get('TOKEN')}")
        run.save(name, policy="end")
    run.summary.update({"best": 0.9, "stale": 1})
    run.config.update({"found": 3})
    run.log({"stale": 2}, step=2, commit=True)
    print("holding")
    time.sleep(600) if sys.argv[1:] else sys.exit(1)
print("finds", run.summary.get("best"))
open("twice.txt", "w").write("late")
run.save("twice.txt", policy="end")
(artifact := wandb.Artifact("model", "model")).add_file("twice.txt")
run.log_artifact(artifact)
run.log({"loss": 2}, step=3)
run.finish()
"""


def stored_files(box):
    return [file for file in (box.dir / ".respot/store").rglob("*") if file.is_file()]


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_summary_a_config_and_files_outlast_a_notice(box, wandb, mode):
    box.write("gives.py", GIVES)
    box.env["WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL"] = "600"
    attempt = box.start_exec(f"--wandb-mode={mode}", "python", "gives.py", "hold")
    attempt.expect("holding")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75
    (box.dir / "wandb").rename(box.top / "lost with the machine")
    (box.dir / "notes.txt").unlink()
    assert "finds 0.9" in box.exec(f"--wandb-mode={mode}", "python", "gives.py", "hold").stdout
    if mode == "offline":
        (box.top / "home/.local").rename(box.top / "lost too")
        box.respot("sync", "--key=job")

    [run], [artifact] = wandb.runs.values(), wandb.artifacts
    assert [run.summary[name] for name in ("best", "stale", "loss")] == [0.9, 2, {"min": 1}]
    assert json.loads(run.fields["config"])["found"] == {"value": 3}
    assert (run.files["notes.txt"], run.files["twice.txt"]) == ("early None", "late")
    assert run.files[run.received[0]["page"]["path"]] == "<p>1</p>"
    assert (run.fields["jobType"], run.fields["notes"]) == ("train", "a note")
    assert (artifact["files"]["twice.txt"], run.signals[-1]["exitcode"]) == ("late", 0)
    assert [row["_step"] for row in run.received] == [1, 2, 3]


def test_no_secret_of_an_offline_run_is_stored_and_no_file_twice(box, wandb):
    box.write("gives.py", GIVES)
    box.pipeline("name: p\ntasks:\n  train: {run: python gives.py, secrets: [TOKEN]}\n")
    box.respot("run", env={"TOKEN": SECRET, "WANDB_MODE": "offline"})
    box.respot("sync")

    [run] = wandb.runs.values()
    assert not [file for file in stored_files(box) if b"declared" in file.read_bytes()]
    assert "declared" not in repr(run)
    console = "".join(run.lines("output.log"))
    assert "cloning with ***" in console and "slowly ***" in console
    assert sum(file.suffix == ".html" for file in stored_files(box)) == 1


def test_one_refusal_does_not_put_a_run_offline(box, wandb):
    def answer(path, body):
        return (next(refusals, None) if b"RunResumeStatus" in body else None) or plain(path, body)

    refusals, plain, wandb.answer = iter([(429, {}), (503, {})]), wandb.answer, answer
    done = box.exec("python", "-c", "import wandb; print('offline:', wandb.init().offline)")

    assert "offline: False" in done.stdout
    assert next(refusals, None) is None


def test_a_run_that_went_offline_gets_its_rows_while_the_attempt_runs(box, wandb):
    box.add("own_run.py")
    wandb.set_fault(503)
    env = {"WANDB_INIT_TIMEOUT": "1", "WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "1"}
    attempt = box.start_exec("python", "own_run.py", "step", "hold=16", env=env)
    attempt.expect_all("offline until W&B answers", "holding", "is in the store")
    wandb.set_fault()
    until(lambda: any(len(run.received) == 17 for run in list(wandb.runs.values())), "the rows")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75
    box.exec("python", "own_run.py", "step")

    [run] = wandb.runs.values()
    assert ([row["_step"] for row in run.received], run.collisions) == (list(range(31)), 0)
    assert run.files[run.received[7]["page"]["path"]] == "<p>7</p>"
