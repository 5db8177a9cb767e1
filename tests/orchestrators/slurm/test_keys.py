"""The keys of several `exec` lines in one job. It takes only Slurm's variables."""

import signal

import pytest

from tests.sandbox import Running


def start(box, text, restarts):
    slurm = {"SLURM_JOB_ID": "812", "SLURM_RESTART_COUNT": str(restarts)}
    env = box.env | slurm
    return Running(["bash", "-c", text], cwd=box.dir, env=env)


@pytest.mark.e2e
def test_two_lines_of_one_job_each_run_and_each_resumes(box):
    box.add("trainer.py")
    script = """
        set -e
        respot exec --output data -- sh -c 'echo run >> "$PROBE/prepared"; echo 1 > data/n'
        exec respot exec -- python trainer.py --hold-at 7
    """
    job = start(box, script, 0)
    job.expect("holding")
    job.signal(signal.SIGTERM)
    assert job.wait() == 75

    job = start(box, script, 1)
    assert job.wait() == 0
    assert "slurm-812 has already finished" in job.output
    assert "resumes from step 7" in job.output
    assert "warning" not in job.output
    assert box.lines("prepared") == ["run"]


@pytest.mark.e2e
def test_a_line_that_differs_at_each_restart_still_resumes(box):
    box.add("trainer.py")
    script = "exec respot exec -- env PORT=$SLURM_RESTART_COUNT python trainer.py --hold-at 7"
    job = start(box, script, 0)
    job.expect("holding")
    job.signal(signal.SIGTERM)
    assert job.wait() == 75

    job = start(box, script, 1)
    assert job.wait() == 0
    assert "resumes from step 7" in job.output


@pytest.mark.e2e
def test_lines_that_start_side_by_side_do_not_share_a_key(box):
    line = """respot exec -- sh -c "echo $n \\$RESPOT_KEY >> $PROBE/keys; exit 1" """
    start(box, f"for n in 1 2 3; do {line} & done; wait", 0).wait()

    assert len({line.split()[1] for line in box.lines("keys")}) == 3
