"""A script's own W&B run has the one curve, and so has the store."""

import signal

import pytest

from tests.sandbox import until

pytestmark = pytest.mark.e2e
STEPS = list(range(1, 31))
LOSS = {"min": 0, "mean": sum(abs(step - 5) for step in STEPS) / 30}


def interrupt(box, arguments, number=signal.SIGKILL, ready=lambda: True, env=None):
    attempt = box.start_exec(*arguments, env=env)
    attempt.expect_all("holding", "is in the store")
    until(ready, "W&B's rows")
    attempt.signal(number)
    attempt.wait()
    box.wait_until_idle()


def assert_one_curve(box, wandb, by):
    [run] = wandb.runs.values()
    size, *rows = run.received
    assert (size["size"], run.collisions) == (7, 0)
    assert [(row["_step"], row["more"]["at"]) for row in rows] == [(s, s) for s in STEPS]
    assert [row["by"] for row in rows] == by
    assert [row["_step"] for row in rows if "page" in row] == [7, 14, 21, 28]
    assert run.files[rows[20]["page"]["path"]] == "<p>21</p>"
    assert (run.summary["loss"], run.summary["by"]) == (LOSS, "all")
    stored = [(r["step"], r["metrics"].get("by")) for r in box.curve("--key=job")]
    assert stored == [(0, None), *((step, int(step > 10)) for step in STEPS)]


@pytest.mark.parametrize(
    ("how", "send", "sent", "number"),
    [
        ("step", "live", 16, signal.SIGKILL),
        ("counted", "live", 16, signal.SIGKILL),
        ("axis", "committed", 10, signal.SIGKILL),
        ("step", "committed", 0, signal.SIGTERM),
    ],
)
def test_each_step_is_there_once(box, wandb, how, send, sent, number):
    def has_rows():
        return not sent or any(len(run.received) > sent for run in list(wandb.runs.values()))

    box.add("own_run.py")
    arguments = [f"--wandb-send={send}", "python", "own_run.py", how, "hold=16"]
    fast = {"WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "1" if sent else "600"}
    interrupt(box, arguments, number, has_rows, fast)
    assert "warning" not in box.exec(*arguments).stderr.lower()

    assert_one_curve(box, wandb, [int(step > max(sent, 10)) for step in STEPS])


@pytest.mark.parametrize("second", ["offline", "online"])
def test_offline_attempts_sync_as_one_curve(box, wandb, second):
    box.add("own_run.py")
    arguments = ["python", "own_run.py", "axis", "hold=16"]
    interrupt(box, arguments, signal.SIGTERM, env={"WANDB_MODE": "offline"})
    box.exec(*arguments, env={"WANDB_MODE": second})
    box.respot("sync", "--key=job")

    assert_one_curve(box, wandb, [int(step > 10) for step in STEPS])


def test_sync_sends_what_a_kill_kept_from_the_scripts_run(box, wandb):
    box.add("own_run.py")
    wandb.set_fault(hang=True, path="/files/")
    interrupt(
        box,
        ["python", "own_run.py", "step", "hold=16"],
        ready=lambda: (
            [t["heartbeat"]["step"] for t in box.status("--key=job").values()] == [16]
            and len(box.curve("--key=job")) == 17
        ),
    )
    wandb.set_fault()
    for _ in range(2):
        box.respot("sync", "--key=job")
        [run] = wandb.runs.values()
        assert [row["_step"] for row in run.received] == list(range(17))


FOLDS = """
import os, sys, time, respot, wandb

task = respot.current()
done = int(task.resume_from.name[5:]) if task.resume_from else 0
for fold in range(0 if sys.argv[1] == "opens all" else done // 4, 3):
    with wandb.init(name=f"at {time.time()}"):
        assert wandb.init() is wandb.run
        for step in range(max(done - 4 * fold, 0) + 1, 5):
            wandb.log({"fold": fold}, step=step)
            if (fold, step, done) == (1, 2, 0):
                print("holding")
                while not task.should_save():
                    time.sleep(0.01)
                with task.checkpoint(4 * fold + step):
                    pass
"""


@pytest.mark.parametrize("script", ["opens all", "skips"])
def test_each_fold_keeps_its_own_run(box, wandb, script):
    box.write("folds.py", FOLDS)
    attempt = box.start_exec("python", "folds.py", script)
    attempt.expect("holding")
    attempt.signal(signal.SIGTERM)
    attempt.process.communicate()
    box.exec("python", "folds.py", script)

    rows = [[(r["fold"], r["_step"]) for r in run.received] for run in wandb.runs.values()]
    assert rows == [[(fold, step) for step in range(1, 5)] for fold in range(3)]
    assert next(iter(wandb.runs.values())).id == box.attempts()[0]["wandb_id"]
    assert [r["metrics"] for r in box.curve("--key=job", "--role=run-2")] == [{"fold": 1}] * 4


def test_a_script_may_find_its_own_key_server_and_team(box, wandb):
    key, url = box.env.pop("WANDB_API_KEY"), box.env["WANDB_BASE_URL"]
    without = box.exec("python", "-c", "import wandb; wandb.login(); wandb.init()", key="other")
    assert "there is no W&B API key; the script's run is offline" in without.stderr

    box.write("wandb/settings", f"[default]\nentity = team\nbase_url = {url}\n")
    script = f"import wandb; wandb.login(key='{key}'); wandb.init(); exit(1)"
    for _ in range(2):
        box.exec("python", "-c", script, code=1)
    assert len(wandb.runs) == 1
    asked = [given["entity"] for name, given in wandb.operations if name == "RunResumeStatus"]
    assert set(asked) == {"team"}


def test_task_log_doubles_no_row_and_a_count_of_calls_moves_none(box, wandb):
    script = """
import respot, wandb
wandb.init()
for step in (10, 20):
    wandb.log({"loss": step})
    wandb.log({"loss": step, "lr": 1, "step": step})
    respot.current().log({"loss": step}, step)
"""
    box.exec("--wandb-mode=disabled", "python", "-c", script)

    rows = [{"step": s, "metrics": {"loss": s, "lr": 1, "step": s}} for s in (10, 20)]
    assert box.curve("--key=job") == rows


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("script", "resume", "old", "new", "axis", "steps"),
    [
        (
            "hf.py",
            "resume_from_checkpoint",
            'report_to="none"',
            'report_to="wandb"',
            "train",
            range(4, 41, 4),
        ),
        (
            "lit.py",
            "ckpt_path",
            "max_epochs=4",
            "max_epochs=4, logger=pl.loggers.WandbLogger()",
            "trainer",
            range(1, 40, 2),
        ),
    ],
    ids=["Hugging Face", "Lightning"],
)
@pytest.mark.thorough
def test_a_frameworks_own_logger_has_each_step_once(
    box, wandb, script, resume, old, new, axis, steps
):
    box.add(script, "signals.py")
    box.write(script, (box.dir / script).read_text().replace(old, new))
    (box.probe / "signals").write_text("step-13:TERM step-27:KILL")
    command = (f"--resume-args=--{resume} {{path}}", "python", script)
    for code in (75, None, 0):
        box.exec(*command, code=code, env={"WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "1"})

    [run] = wandb.runs.values()
    loss, evaluation = ("train/loss", "eval/loss") if axis == "train" else ("loss", "held_out")
    stored = box.curve("--key=job")
    for name, count in ((loss, len(steps)), (evaluation, 8)):
        sent = [(row[f"{axis}/global_step"], row[name]) for row in run.received if name in row]
        assert sent == [
            (row["step"], row["metrics"][name]) for row in stored if name in row["metrics"]
        ]
        assert len(sent) == count
    assert [row["step"] for row in stored if loss in row["metrics"]] == list(steps)


def test_a_trainer_still_saves_when_the_sdks_own_process_is_gone(box, wandb):
    script = """
import os, psutil, respot, wandb
task, run = respot.current(), wandb.init()
if not task.resume_from:
    run.log({"loss": 1}, step=1)
    [service] = psutil.Process().children()
    service.terminate()
    service.wait()
    for step in (2, 3):
        run.log({"loss": step}, step=step, commit=True)
    with task.checkpoint(3):
        pass
    run.finish()
    os._exit(7)
run.log({"loss": 4}, step=4)
"""
    assert "the W&B SDK's own process is gone" in box.exec("python", "-c", script, code=7).stderr
    box.exec("python", "-c", script)

    [run] = wandb.runs.values()
    assert [row["loss"] for row in run.received] == [1, 2, 3, 4]
