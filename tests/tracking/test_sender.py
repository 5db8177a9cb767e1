"""The sender and the real W&B SDK, against a stand-in for W&B's server."""

import shutil
import signal
from pathlib import Path

import pytest

from tests.sandbox import until

pytestmark = pytest.mark.e2e
STEPS = list(range(1, 31))
FAST = {"WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "1"}


def steps(run):
    return [row["_step"] for row in run.received]


def curve(run):
    return [
        {"step": r["_step"], "metrics": {"loss": r["loss"], "by": r["by"]}} for r in run.received
    ]


def sync(box, **options):
    return box.respot("sync", "--key", "job", **options)


def kill_once_sent(box, wandb, arguments, step):
    """Kill an attempt that is holding, once W&B has that step."""
    attempt = box.start_exec(*arguments, env=FAST)
    attempt.expect_all("holding", "is in the store")
    until(lambda: any(step in steps(run) for run in list(wandb.runs.values())), f"step {step}")
    until(lambda: box.curve("--key", "job")[-1]["step"] % 10, "the last rows")
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    box.wait_until_idle()


@pytest.mark.parametrize(
    "how",
    [["python", "curve.py"], ["--metrics=json", "python", "curve.py", "print"]],
    ids=["logs", "prints"],
)
@pytest.mark.parametrize(("send", "sent"), [("live", 14), ("committed", 9)])
def test_after_a_hard_kill_wandb_has_each_step_once(box, wandb, how, send, sent):
    arguments = ["--name=train[lr=1]", f"--wandb-send={send}", *how, "hold=15"]
    kill_once_sent(box, wandb, arguments, sent)
    done = box.exec(*arguments)

    [run] = wandb.runs.values()
    assert (steps(run), run.collisions) == (STEPS, 0)
    assert "warning" not in done.stderr.lower()
    assert (run.fields["displayName"], box.attempts()[0]["wandb_id"]) == ("train[lr=1]", run.id)
    stored = box.curve("--key", "job")
    assert [row["metrics"]["by"] for row in stored] == [0] * 10 + [1] * 20
    if send == "committed":
        assert curve(run) == stored
    else:
        assert [row["by"] for row in run.received] == [0] * 14 + [1] * 16


def test_a_notice_marks_the_run_and_the_run_shows_attempts_checkpoint_and_output(box, wandb):
    arguments = ["--name=train[lr=1]", "--wandb-artifact", "python", "curve.py", "hold=15"]
    attempt = box.start_exec(*arguments)
    attempt.expect("holding")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75
    [run] = wandb.runs.values()
    assert any(s.get("preempting") for s in run.signals)
    assert run.signals[-1]["exitcode"] == 75

    box.exec(*arguments)
    sync(box)
    assert (steps(run), run.signals[-1]["exitcode"]) == (STEPS, 0)
    made = box.attempts()
    assert run.summary["respot/attempts"] == [
        f"{a['number']}: {a['outcome']}, as {a['orchestrator_id']}" for a in made
    ]
    assert run.summary["respot/resume"] == "unchecked"
    assert run.summary["respot/checkpoint"] == box.checkpoints()[-1]["address"]
    [artifact] = wandb.artifacts
    assert (artifact["artifactCollectionName"], artifact["state"]) == ("train-lr-1", "COMMITTED")
    assert artifact["files"]["model.txt"] == "weights"


def test_a_run_that_was_deleted_is_made_anew_and_filled_from_the_store(box, wandb):
    box.exec("python", "curve.py")
    [old] = wandb.runs.values()
    old.deleted = True
    sync(box)

    [new] = [run for run in wandb.runs.values() if run is not old]
    assert steps(new) == STEPS
    assert box.attempts()[0]["wandb_id"] == new.id


def test_override_starts_a_clean_run_and_continue_goes_on_in_the_same(box, wandb):
    box.write("train.py", (box.dir / "curve.py").read_text().replace("31", "int(sys.argv[1]) + 1"))
    box.pipeline("name: p\nvars: {n: 20}\ntasks:\n  train: {run: 'python train.py {{ n }}'}\n")
    box.respot("run")
    box.respot("run", "--if-exists", "override")
    box.respot("run", "--set", "n=30", "--continue", "train")

    assert [steps(run) for run in wandb.runs.values()] == [STEPS[:20], STEPS]


def test_separate_attempts_are_numbered_runs_in_one_group(box, wandb):
    arguments = [
        "--name=t",
        "--wandb-group=g",
        "--wandb-attempts=separate",
        "python",
        "curve.py",
        "hold=15",
    ]
    kill_once_sent(box, wandb, arguments, 14)
    box.exec(*arguments)

    shown = [
        (r.fields["displayName"], r.fields["groupName"], steps(r)) for r in wandb.runs.values()
    ]
    assert shown == [("t-0", "g", STEPS[:15]), ("t-1", "g", STEPS[10:])]


@pytest.mark.parametrize(
    "fault",
    [{"status": 500}, {"status": 429}, {"hang": True}, {"hang": True, "path": "/files/"}, None],
    ids=["500", "429", "hanging", "hanging stream", "unreachable"],
)
def test_an_outage_delays_no_checkpoint_and_the_rows_are_sent_later(box, wandb, fault):
    env = {} if fault else {"WANDB_BASE_URL": "http://127.0.0.1:1"}
    wandb.set_fault(**fault or {})
    attempt = box.start_exec("python", "curve.py", "hold=15", env=env)
    attempt.expect("holding")
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75
    assert attempt.output.index("step 15 is in the store") < attempt.output.index(
        "wandb may lack rows"
    )
    assert "`respot sync` sends them" in box.exec("python", "curve.py", env=env).stderr
    assert not any(run.received for run in wandb.runs.values())

    wandb.set_fault()
    sync(box)
    [run] = wandb.runs.values()
    assert steps(run) == STEPS


def test_a_sender_that_is_killed_is_replaced(box, wandb):
    attempt = box.start_exec("python", "curve.py", "hold=15", env=FAST)
    until(lambda: any(run.received for run in list(wandb.runs.values())), "rows")
    [sender] = box.processes(lambda words: "respot.tracking.sender" in words)
    sender.kill()
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75
    [run] = wandb.runs.values()
    assert (steps(run), run.signals[-1]["exitcode"]) == (STEPS[:14], 75)


def test_offline_attempts_sync_as_one_run_and_syncing_twice_adds_nothing(box, wandb):
    key = box.env.pop("WANDB_API_KEY")
    for number in (signal.SIGKILL, signal.SIGTERM):
        attempt = box.start_exec("python", "curve.py", "hold=15", "hold=25@1")
        attempt.expect_all("holding", "is in the store")
        attempt.signal(number)
        attempt.wait()
    box.exec("python", "curve.py")
    assert "no API key" in sync(box, code=1).stdout
    assert wandb.operations == []

    (box.top / "home/.netrc").write_text(f"machine {wandb.url[7:]} login user password {key}\n")
    for _ in range(2):
        assert sync(box).stdout == "job: wandb: up to date\n"
        [run] = wandb.runs.values()
        assert curve(run) == box.curve("--key", "job")
        assert steps(run) == STEPS


def test_heartbeats_reach_the_summary_and_status_tells_a_hang_from_an_outage(box, wandb):
    script = "import respot, signal; respot.current().heartbeat('loader', shard=3); signal.pause()"
    wandb.set_fault(500)
    attempt = box.start_exec("python", "-c", script, env=FAST)
    attempt.expect("cannot send to wandb")
    until(lambda: "wandb: failing" in box.respot("status", "--key", "job").stdout, "status")
    assert "ago: shard=3" in box.respot("status", "--key", "job").stdout
    assert "is running, and sends its own metrics" in sync(box, code=1).stdout

    wandb.set_fault()
    [run] = until(lambda: list(wandb.runs.values()), "a run")
    until(lambda: "respot/heartbeat/loader" in run.summary, "the summary")
    attempt.signal(signal.SIGTERM)
    attempt.wait()
    assert (run.summary["respot/heartbeat/loader"]["shard"], run.received) == (3, [])


def test_the_api_key_is_in_no_definition_log_or_stored_file(box, wandb):
    box.pipeline("""
        name: p
        taskcluster: {queue: a/b, secret: keys}
        kubernetes: {secret: keys}
        tasks:
          t:
            image: x
            secrets: [WANDB_API_KEY]
            run: env; python curve.py; python -c 'import wandb; wandb.init(mode="offline")'
    """)
    box.respot("run")
    texts = [
        box.respot("render", "--to", to).stdout.encode() for to in ("kubernetes", "taskcluster")
    ]
    stored = [file for file in (box.dir / ".respot").rglob("*") if file.is_file()]

    assert any(file.parent.name == "records" for file in stored)
    assert "WANDB_API_KEY=***" in box.respot("logs").stdout
    assert not any(b"d" * 40 in data for data in [*texts, *(file.read_bytes() for file in stored)])


def test_the_tasks_variables_are_for_the_trackers_and_not_for_the_store(box, place, wandb):
    own = {name: box.env.pop(name) for name in ("WANDB_BASE_URL", "WANDB_API_KEY")}
    own |= dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), wandb.url)
    own |= {"AWS_ACCESS_KEY_ID": "for-the-data", "AWS_PROFILE": "data"}
    done = box.exec(*(f"--env={name}={value}" for name, value in own.items()), "python", "curve.py")

    [run] = wandb.runs.values()
    assert (steps(run), "warning" in done.stderr) == (STEPS, False)


@pytest.mark.parametrize("harm", ["signals", "its folder is gone", "its folder is unusable"])
def test_the_sender_outlives_what_hits_a_whole_job(box, wandb, harm):
    attempt = box.start_exec("python", "curve.py", "hold=15", env=FAST)
    until(lambda: any(14 in steps(run) for run in list(wandb.runs.values())), "rows")
    [sender] = box.processes(lambda words: "respot.tracking.sender" in words)
    folder = Path(sender.cwd())
    if harm != "signals":
        shutil.rmtree(folder)
    if harm == "its folder is unusable":
        folder.touch()
    if harm != "its folder is gone":
        for process in (sender, *sender.children()):
            for name in ("USR1", "USR2", "HUP", "INT", "TERM"):
                process.send_signal(signal.Signals[f"SIG{name}"])
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75
    assert "died" not in attempt.output
    [run] = wandb.runs.values()
    if harm != "its folder is unusable":
        assert "warning" not in attempt.output
        assert (steps(run), run.signals[-1]["exitcode"]) == (STEPS[:14], 75)
