"""`respot exec` as the one line of a user's own batch script, on a real Slurm."""

import re

import pytest

from tests.manual.pages import DOCS, blocks
from tests.orchestrators.slurm.harness import running_slurm, site_on
from tests.sandbox import until

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]
AFTER = 'echo next >> "$PROBE/after"'
# It saves at SIGTERM and exits 0, and knows nothing of respot.
POLITE = """
import os, pathlib, signal, sys, time
def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends two.
    pathlib.Path("out/step-7.txt").write_text("7")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("idle", os.environ.get("SLURM_STEP_ID"), *os.listdir("out"), flush=True)
while not os.path.exists("out/step-7.txt"):
    time.sleep(0.05)
"""


def line(site, command, flags=""):
    return f"respot exec --store '{site.store}' --key job {flags} -- {command}"


def outcomes(site):
    site.box.store = ["--store", site.store]
    return [(attempt["outcome"], attempt["saved"]) for attempt in site.box.attempts()]


def test_the_manuals_script_outlasts_a_preemption_in_the_time_that_slurm_gives(site, box):
    [script] = blocks(DOCS / "how-to/job.md", "bash")
    shebang, script = script.split("\n", 1)
    assert shebang == "#!/bin/bash"
    box.add("nano.py")
    (box.dir / "nano.py").rename(box.dir / "train.py")
    script = script.replace("s3://models/nanogpt", f"'{site.store}'").replace("--gres=gpu:1", "")
    job = site.sbatch(f"{script}\n{AFTER}", "-p", "spot")
    site.await_output(job, "is in the store")
    site.slurm.preempt(job)

    assert site.await_end(job) == "COMPLETED"
    left = re.search(r"the job is preempted; the command has (\d+) s", site.output(job))
    assert 15 < int(left[1]) <= 28  # GraceTime and KillWait
    assert "from step 20" in site.output(job)
    assert box.lines("after") == ["next"]


@pytest.mark.parametrize(
    ("form", "partition"),
    [
        ("{} srun -n 1 python polite.py", "cancelling"),
        ("{} python polite.py", "abrupt"),
        pytest.param("srun {} python polite.py", "spot", marks=pytest.mark.thorough),
    ],
)
def test_a_trainer_that_exits_0_at_a_preemption_has_not_finished(site, box, form, partition):
    box.write("polite.py", POLITE)
    script = form.format(line(site, "", "--checkpoint-dir out"))
    job = site.sbatch(f"{script}\n{AFTER}", "-p", partition)
    site.await_output(job, "idle")
    site.slurm.preempt(job)

    assert site.await_end(job) == "COMPLETED"
    assert [outcome for outcome, _ in outcomes(site)] == ["interrupted", "done"]
    assert "resumes from step 7" in site.output(job)
    assert ("idle None" in site.output(job)) == ("srun" not in form)
    assert box.lines("after") == ["next"]


def test_scancel_ends_it_for_good_after_a_save_even_in_a_script_that_requeues(site, box):
    script = f"""
        {line(site, "python stepper.py")} &
        trap 'kill -TERM $!' TERM
        while kill -0 $! 2>/dev/null; do wait $!; done
        wait $!; [ $? = 75 ] && scontrol requeue $SLURM_JOB_ID
    """
    for step, text in enumerate([line(site, "python stepper.py"), script], 1):
        job = site.sbatch(text)
        site.await_output(job, f"idle at step {step}")
        site.slurm.call("scancel", job)

        assert site.await_end(job) == "CANCELLED"
        assert "the job is cancelled" in site.output(job)
    assert outcomes(site) == [("interrupted", 1), ("interrupted", 2)]


def test_each_task_of_an_srun_is_a_node_and_a_warning_to_the_shell_requeues(site, box):
    job = site.sbatch(line(site, "srun python stepper.py"), "-N2", "--ntasks-per-node=2")
    site.await_output(job, "idle at step 1", 4)
    site.slurm.call("scancel", "--batch", "--signal=USR1", job)
    site.await_output(job, "idle at step 2", 4)
    (box.probe / "go").touch()

    assert site.await_end(job) == "COMPLETED"
    assert outcomes(site) == [("interrupted", 1), ("done", None)]
    box.respot("checkpoints", "get", *box.store, "--key=job", "--to=got")
    assert len(list(box.dir.glob("got/**/step-1/node-*"))) == 4


def test_a_trainer_that_requeues_by_itself_as_lightning_does_is_not_requeued_twice(site, box):
    box.write(
        "own.py",
        """
        import os, pathlib, signal, time
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        # Slurm's SIGTERM may cut its exit short, and then its save does not count.
        if os.environ["RESPOT_ATTEMPT"] == "0":
            print("idle", flush=True)
            signal.sigwait([signal.SIGUSR1])
            pathlib.Path("out/step-7.txt").write_text("7")
            os.system("scontrol requeue $SLURM_JOB_ID")
        """,
    )
    job = site.sbatch(f"srun {line(site, 'python own.py', '--checkpoint-dir out')}")
    site.await_output(job, "idle")
    site.slurm.call("scancel", "--signal=USR1", job)

    site.await_end(job)
    assert site.slurm.call("squeue", "-h", "-tall", "-j", job, "-ORestartCnt") == "1"
    assert outcomes(site)[-1][0] == "done"


def test_no_requeue_is_obeyed_and_a_failure_with_no_retry_ends_the_job(site):
    job = site.sbatch(line(site, "false", "--retries 1"), "--no-requeue")
    assert site.await_end(job) == "FAILED"
    assert site.output(job).count("cannot be requeued: it has --no-requeue") == 1

    job = site.sbatch(line(site, "sh -c 'kill -9 $$'"))
    assert site.await_end(job) == "FAILED"
    assert site.slurm.call(
        "squeue", "-h", "-tall", "-j", job, "-ORestartCnt,exit_code"
    ).split() == ["0", str(137 << 8)]


def test_a_job_whose_entrypoint_is_killed_is_requeued(site, box):
    job = site.sbatch(line(site, "python stepper.py", "--name=victim"))
    site.await_output(job, "idle")
    found = box.processes(lambda words: "--name=victim" in words)
    max(found, key=lambda process: process.create_time()).kill()
    site.await_output(job, "attempt 1 starts")
    (box.probe / "go").touch()

    assert site.await_end(job) == "COMPLETED"


def test_respot_run_in_a_job_restarts_its_tasks_itself(site, box):
    site.pipeline("""t: {run: 'test -e "$PROBE/tried" || { touch "$PROBE/tried"; false; }'}""")
    job = site.sbatch("respot run")

    assert site.await_end(job) == "COMPLETED"
    assert "requeued" not in site.output(job)


@pytest.mark.thorough
def test_a_store_that_stays_away_gets_five_more_tries_where_requeueing_is_off_by_default(
    nodes_programs, box, s3
):
    with (
        running_slurm(nodes_programs, LAB_CONF="JobRequeue=0") as slurm,
        site_on(slurm, box, s3.url) as site,
    ):
        with s3.outage():
            job = site.sbatch(line(site, "true", "--store-timeout 1s"))
            until(lambda: job not in slurm.jobs(), "the job to end", 280, pause=1)

        assert site.output(job).count("is requeued") == 5
        assert "cannot reach the store" in site.output(job)


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_lightning_resumes_and_writes_no_checkpoint_of_its_own_for_slurm(site, box):
    box.add("lit.py", "signals.py")
    text = (box.dir / "signals.py").read_text()
    held = 'def at(point):\n    if point == "step-9" and "SLURM_RESTART_COUNT" not in os.environ:\n'
    held += '        print("held", flush=True)\n'
    held += '        while Path(os.environ["RESPOT_CHANNEL"], "notice").read_bytes() == b"\\0":\n'
    held += "            time.sleep(0.01)\n"
    box.write("signals.py", text.replace("def at(point):\n", held))
    job = site.sbatch(line(site, "srun python lit.py"), "--ntasks=1")
    site.await_output(job, "held")
    site.slurm.call("scancel", "--signal=USR1", job)

    assert site.await_end(job) == "COMPLETED"
    assert box.lines("steps") == list(map(str, range(1, 41)))
    assert not list(box.dir.rglob("hpc_ckpt*"))
    assert site.output(job).lower().count("requeued") == 1


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_under_submitit_the_time_limit_gives_no_failure(site, box):
    box.write(
        "launch.py",
        """
        import subprocess, sys, submitit
        executor = submitit.SlurmExecutor("logs")
        executor.update_parameters(time=4, partition="spot")
        job = executor.submit(submitit.helpers.CommandFunction(["sh", "-c", "exec " + sys.argv[1]]))
        print("result:", job.result())
        """,
    )
    box.write(
        "twice.py",
        (box.dir / "stepper.py").read_text().replace('not (probe / "go").exists()', "step < 2"),
    )
    job = site.sbatch(f'python launch.py "{line(site, "python twice.py")}"')
    until(lambda: job not in site.slurm.jobs(), "the launcher to end", 500, pause=1)

    assert "result: idle at step 2" in site.output(job)
    assert outcomes(site) == [("interrupted", 1), ("done", None)]
