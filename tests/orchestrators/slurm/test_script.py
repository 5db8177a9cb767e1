"""The manual's Slurm script, run by bash. `scontrol` is a stand-in that notes what it is asked."""

import re
import signal

import psutil
import pytest

from tests.sandbox import ROOT, Running


def start(box, text, restarts):
    (box.top / "bin").mkdir(exist_ok=True)
    scontrol = box.top / "bin/scontrol"
    scontrol.write_text('#!/bin/sh\necho "$@" >> "$PROBE/scontrol"\n')
    scontrol.chmod(0o755)
    slurm = {"SLURM_JOB_ID": "812", "SLURM_RESTART_COUNT": str(restarts)}
    env = box.env | slurm | {"PATH": f"{scontrol.parent}:{box.env['PATH']}"}
    return Running(["bash", "-c", text], cwd=box.dir, env=env)


def signal_all(job):
    for process in [
        *psutil.Process(job.pid).children(recursive=True)[::-1],
        psutil.Process(job.pid),
    ]:
        process.terminate()


@pytest.fixture
def script():
    manual = (ROOT / "docs/exec.md").read_text()
    return re.search(r"```bash\n(#!/bin/bash.*?)```", manual, re.DOTALL)[1].replace(
        "s3://models/", ""
    )


@pytest.mark.parametrize(
    "warn", [lambda job: job.signal(signal.SIGTERM), signal_all], ids=["limit", "preempted"]
)
def test_the_manuals_script_requeues_on_75_and_resumes(box, script, warn):
    box.add("nano.py")
    (box.dir / "nano.py").rename(box.dir / "train.py")
    job = start(box, script, 0)
    job.expect_all("idle", "is in the store")
    warn(job)
    assert job.wait() == 75
    assert box.lines("scontrol") == ["requeue 812"]

    job = start(box, script, 1)
    assert job.wait() == 0
    assert "from step 20" in job.output
    assert box.lines("scontrol") == ["requeue 812"]


def test_a_loop_that_uses_respot_saves_though_slurm_signals_it_too(box):
    box.add("trainer.py")
    job = start(box, "exec respot exec --key job -- python trainer.py --hold-at 7", 0)
    job.expect("holding")
    signal_all(job)

    assert job.wait() == 75
    assert box.attempts()[0]["saved"] == 7
