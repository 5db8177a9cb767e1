"""Scripts that call `wandb.init()` themselves, alone and as ranks."""

import pytest

pytestmark = pytest.mark.e2e

OWN = """
import os, sys, wandb
run = wandb.init()
attempt = int(os.environ["RESPOT_ATTEMPT"])
run.log({"attempt": attempt, "rank": os.environ.get("WHO", "")}, step=attempt)
print("mode", "offline" if run.offline else "online")
exec(sys.argv[1] if sys.argv[1:] else "")
"""
LOGS = (
    "import os, respot; respot.current(os.environ.get('ROLE')).log({'rank': os.environ['WHO']}, 1)"
)


def launch(script, *ranks):
    """A command that starts one process for each set of variables."""
    lines = [f'WHO={n} {variables} python -c "$0" &' for n, variables in enumerate(ranks)]
    return ["sh", "-c", "\n".join([*lines, "wait"]), script]


def who(wandb):
    return sorted(
        (r.fields["displayName"], [row["rank"] for row in r.received]) for r in wandb.runs.values()
    )


TORCHRUN = ["RANK=0 WORLD_SIZE=2", "RANK=1 WORLD_SIZE=2"]


@pytest.mark.parametrize("script", [OWN, LOGS], ids=["wandb.init", "task.log"])
@pytest.mark.parametrize(
    ("policy", "runs"),
    [
        ("first", [("t", ["0"])]),
        ("last", [("t", ["1"])]),
        ("each", [("t-rank-0", ["0"]), ("t-rank-1", ["1"])]),
    ],
)
def test_ranks_make_the_runs_that_the_policy_says(box, wandb, script, policy, runs):
    box.exec("--name=t", "--wandb-group=g", f"--wandb-ranks={policy}", *launch(script, *TORCHRUN))

    assert who(wandb) == runs
    assert {run.fields["groupName"] for run in wandb.runs.values()} == {"g"}


def test_each_role_keeps_its_run_over_attempts(box, wandb):
    script = "import os, respot; respot.current(role=os.environ['ROLE'])" + OWN
    command = launch(script, "ROLE=actor", "ROLE=learner")
    command[2] += "; test $RESPOT_ATTEMPT = 1"
    for code in (1, 0):
        box.exec("--name=t", "--wandb-ranks=each", *command, code=code)

    assert who(wandb) == [("t-actor", ["0", "0"]), ("t-learner", ["1", "1"])]


def test_a_later_index_of_an_indexed_job_makes_no_run(box, wandb):
    box.exec("python", "-c", f"{OWN}\n{LOGS}", env={"JOB_COMPLETION_INDEX": "1", "WHO": "1"})

    assert wandb.runs == {}
    assert box.curve("--key", "job") == [{"step": 1, "metrics": {"rank": "1"}}]


def test_a_deleted_run_is_made_anew_and_filled_from_the_store(box, wandb):
    box.exec("python", "-c", OWN, "exit(1)", code=1)
    [old] = wandb.runs.values()
    old.deleted = True
    box.exec("python", "-c", OWN, "exit(1)", code=1)
    box.exec("python", "-c", OWN)

    assert [[row["attempt"] for row in run.received] for run in wandb.runs.values()] == [
        [0],
        [0, 1, 2],
    ]


def test_the_output_goes_to_the_scripts_own_run_so_that_there_is_one(box, wandb):
    box.exec(
        "--wandb-artifact", "python", "-c", OWN, "open(os.environ['RESPOT_OUTPUT_DIR'] + '/a', 'w')"
    )

    [run], [artifact] = wandb.runs.values(), wandb.artifacts
    assert (artifact["runName"], len(run.received), run.summary["attempt"]) == (run.id, 1, 0)
    assert "respot/attempts" in run.summary


@pytest.mark.parametrize("fault", [{"status": 500}, {"hang": True}], ids=["500", "hanging"])
def test_in_an_outage_it_goes_offline_and_sync_sends_its_folders_once(box, wandb, fault):
    wandb.set_fault(**fault)
    box.env["WANDB_INIT_TIMEOUT"] = "1"
    first = box.exec("python", "-c", OWN, "exit(1)", code=1)
    box.exec("python", "-c", OWN)
    assert first.stdout.startswith("mode offline")
    assert "offline until W&B answers" in first.stderr
    box.respot("sync", "--key", "job", code=1)

    wandb.set_fault()
    (box.dir / "wandb").rename(box.top / "lost with the machine")
    for _ in range(2):
        box.respot("sync", "--key", "job")
        [run] = wandb.runs.values()
        assert [row["attempt"] for row in run.received] == [0, 1]
    assert run.id == box.attempts()[0]["wandb_id"]


def test_a_crash_while_wandb_hangs_is_a_failure_and_no_stall(box, wandb):
    wandb.set_fault(hang=True, path="/files/")
    flags = ["--stall-timeout", 5, "--startup-timeout", "1h"]
    script = f"{OWN}\nimport respot; respot.current().log({{}}, 1); 1 / 0"
    done = box.exec(*flags, "python", "-c", script, code=1, env={"WANDB_FINISH_TIMEOUT": "3600"})

    assert "has crashed and W&B keeps it waiting" in done.stderr
    assert box.outcomes() == ["failed"]
