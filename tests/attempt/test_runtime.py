import json
import signal

import pytest

from respot.attempt.runtime import find_runtime
from tests.sandbox import until

TASK_ID = "fN1SbArXTPSVFNUvaOlinQ"
DUMP = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ))); exit(1)"]


def test_with_no_key_and_no_orchestrator_it_refuses(box):
    assert "Give --key" in box.respot("exec", "--", "true", code=78).stderr


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ({"TASK_ID": TASK_ID, "RUN_ID": "0"}, {"RUN_ID": "1"}, f"taskcluster-{TASK_ID}"),
        ({"RESPOT_JOB_UID": "5f-1"}, {}, "job-5f-1"),
        ({"SLURM_JOB_ID": "812"}, {"SLURM_RESTART_COUNT": "1"}, "slurm-812"),
    ],
)
def test_an_orchestrators_retries_share_one_key_and_run_id(box, first, second, key):
    runs = [box.respot("exec", "--", *DUMP, env=env, code=1) for env in (first, first | second)]

    seen = [json.loads(run.stdout) for run in runs]
    assert [(env["RESPOT_KEY"], env["RESPOT_ATTEMPT"]) for env in seen] == [(key, "0"), (key, "1")]
    assert seen[0]["WANDB_RUN_ID"] == seen[1]["WANDB_RUN_ID"]
    assert "would start afresh" in runs[0].stderr


def test_an_outer_attempts_variables_do_not_leak_in(box):
    outer = {"RESPOT_RESUME_FROM": "/old", "WANDB_RUN_ID": "theirs", "WANDB_RESUME_FROM": "x"}
    env = json.loads(box.exec(*DUMP, env=outer, code=1).stdout)

    assert not {"RESPOT_RESUME_FROM", "WANDB_RESUME_FROM"} & set(env)
    assert env["WANDB_RUN_ID"] == box.attempts()[0]["wandb_id"] != "theirs"


def test_a_wiped_store_never_lands_on_the_old_run(box):
    ids = {
        json.loads(box.exec("--store", store, *DUMP, code=1).stdout)["WANDB_RUN_ID"]
        for store in ("one", "two")
    }
    assert len(ids) == 2


def test_a_running_attempt_shows_its_step_and_heartbeats(box):
    script = """
import respot, signal
respot.current().log({"loss": 1}, step=7)
respot.current().heartbeat("loader", shard=3)
print("ready")
signal.pause()
"""
    attempt = box.start_exec("python", "-c", script)
    attempt.expect("ready")
    until(lambda: "shard=3" in box.respot("status", "--key", "job").stdout, "a heartbeat")

    status = box.status("--key", "job")["job"]
    assert (status["state"], status["heartbeat"]["step"]) == ("running", 7)
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    assert box.outcomes() == ["killed"]


@pytest.mark.parametrize(
    ("variables", "key"),
    [
        ("TASK_ID=3 RUN_ID=0", ""),
        ("TASK_ID=3 RUN_ID=0 SLURM_JOB_ID=812", "slurm-812"),
        ("TASK_ID=mnli RUN_ID=first TASKCLUSTER_ROOT_URL=http://127.0.0.1", ""),
        ("TASK_ID=a RUN_ID=0 TASKCLUSTER_ROOT_URL=http://127.0.0.1", "taskcluster-a"),
    ],
)
def test_a_users_own_task_id_does_not_pass_for_taskclusters(variables, key):
    environment = dict(pair.split("=") for pair in variables.split())

    assert find_runtime(environment, 1)[1].key == key
