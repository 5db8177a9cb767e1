"""Pipelines on a real Slurm."""

import shutil

import pytest
import yaml

from tests.orchestrators.harness import ODD, SECRETS
from tests.sandbox import ROOT, until
from tests.servers import free_ports
from tests.standins.wandb_server import StandIn, environment_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]
# Three attempts each stop at a step of their own, until something happens to them.
HOLD = """
    held_at = {"0": 300, "1": 600, "2": 900}.get(os.environ["RESPOT_ATTEMPT"])
    if step == held_at and "SLURM_JOB_ID" in os.environ:
        print("held at", step)
        while not task.should_save():
            time.sleep(0.01)
        is_due = True
    if is_due or step % 400 == 0 or step == args.steps:
        is_due = False
"""


@pytest.mark.thorough
def test_the_digits_outlast_a_time_limit_a_preemption_and_a_lost_node(site, box):
    shutil.copytree(ROOT / "examples/digits", box.dir, dirs_exist_ok=True)
    script = (box.dir / "train.py").read_text()
    [asking] = (line for line in script.splitlines(keepends=True) if "task.should_save()" in line)
    script = script.replace(asking, HOLD)
    box.write(
        "train.py", script.replace("import json\n", "import json, os, time\nis_due = False\n")
    )
    example = yaml.safe_load((box.dir / "respot.yaml").read_text())
    example["vars"]["steps"], example["slurm"] = 1200, {"partition": "spot", "time": "1m"}
    example["tasks"]["train"] |= {"matrix": {"lr": [0.001]}, "nodes": 2, "retries": 0}
    example["tasks"]["train"]["checkpoint"] = {"every": "1h"}
    box.pipeline(yaml.safe_dump(example, sort_keys=False))
    box.respot("run")
    box.respot("get", "train", "--to", box.top / "undisturbed")
    curve = box.curve("train")

    with StandIn() as wandb:
        box.env |= environment_for(wandb)
        example["defaults"]["secrets"] = [*SECRETS, "WANDB_API_KEY"]
        box.pipeline(yaml.safe_dump(example | {"store": site.store}, sort_keys=False))
        assert "Queued 3 jobs" in site.submit().stdout
        job = site.saying("train", "is requeued")
        site.slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=10")
        site.slurm.preempt(site.saying("train", "held at 600", 2))
        site.saying("train", "held at 900", 2)
        site.saying("train", "step 800 is in the store")
        site.slurm.script("lose", "n1")
        try:
            until(lambda: site.slurm.state(job) != "RUNNING", "Slurm to notice", 120, pause=1)
        finally:
            site.slurm.script("start")
        assert site.await_end(job) == "COMPLETED"
        until(lambda: not site.unfinished(), "the last task", pause=0.3)

    train, evaluate = list(box.status().values())[1:]
    assert [(a["outcome"], a["resumed_from"]) for a in train["attempts"]] == [
        *(("interrupted", None), ("interrupted", 300), ("killed", 600), ("done", 800))
    ]
    assert "time limit" in train["attempts"][0]["reason"]
    assert evaluate["state"] == "done"
    assert not any("Traceback" in log.read_text() for log in box.dir.glob(".respot/slurm/*.log"))
    box.respot("get", "train", "--to", box.top / "interrupted")
    one, other = (
        next((box.top / top).rglob("weights.npz")) for top in ("undisturbed", "interrupted")
    )
    assert one.read_bytes() == other.read_bytes()
    assert box.curve("train") == curve
    [run] = wandb.runs.values()
    assert [row["_step"] for row in run.received] == list(range(1, 1201))


def test_three_interruptions_without_progress_move_it_and_scancel_frees_its_dependants(site, box):
    tasks = {"t": {"run": "python stepper.py --still"}, "u": {"run": "true", "needs": "t"}}
    site.pipeline(tasks, partition="cancelling", on_demand_partition="urgent")
    site.submit()
    for count in (1, 2, 3):
        site.slurm.call("scancel", "--signal=TERM", job := site.saying("t", "idle", count))
    site.saying("t", "idle", 4)
    assert site.slurm.jobs()[job] == ("RUNNING", "urgent")

    site.slurm.call("scancel", job)
    until(lambda: not site.unfinished(), "both jobs to end", pause=0.3)
    assert [task["state"] for task in box.status().values()] == ["cancelled", "stopped"]


def test_text_stays_text_and_a_node_with_no_internet_leaves_its_curve_to_sync(site, box):
    box.dir = box.dir.rename(box.top / "a \"b' $c %j\nd")
    box.write("log.py", "import respot\nrespot.current().log({'loss': 1.0}, step=1)")
    run = ["sh", "-c", 'printf %s "$1$A" > "$PROBE/text"; python log.py', "sh", "{{ v }}"]
    task = {"run": run, "matrix": {"v": [ODD]}, "env": {"A": ODD}}
    site.pipeline({"t": task}, options=["--comment 'a \"b\" #c $d %e'"], setup="cd /")
    with StandIn() as wandb:
        box.env |= environment_for(wandb)
        away = {"WANDB_BASE_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}
        script = box.respot("render", "--to=slurm").stdout
        held = site.slurm.call("sbatch", "--parsable", "--hold", input=script)
        assert site.slurm.call("squeue", "-ho%k", "-j", held) == 'a "b" #c $d %e'
        site.slurm.call("scancel", held)
        assert "1 done" in site.submit("--wait", env=away).stdout
        assert not wandb.runs
        box.respot("sync")

    assert (box.probe / "text").read_text() == ODD * 2
    assert [[row["loss"] for row in run.received] for run in wandb.runs.values()] == [[1.0]]


def test_what_cannot_run_gets_one_message(site, box):
    site.pipeline("t: {run: 'true'}", partition="spott")
    assert 'which Slurm lacks. Did you mean "spot"?' in site.submit(code=1).stderr
    site.pipeline("t: {run: 'true', resources: {memory: 1Ti}}")
    assert "problem  task t: sbatch:" in box.respot("check", "--on=slurm", code=1).stdout
    assert "t: sbatch: Memory spec" in site.submit(code=1).stderr
    assert "there is no sbatch" in site.submit(code=1, env={"PATH": "/nowhere"}).stderr

    site.store = box.top / "only-here"
    site.pipeline("t: {run: 'true'}", setup=f"mv {site.store}/code {site.store}/gone")
    assert "this machine lacks that folder" in site.submit("--wait", code=1).stdout
    assert "this machine lacks that folder" in box.status()["t"]["note"]


def test_a_sites_limit_on_jobs_is_named_and_the_next_submit_goes_on(site, box):
    """Limits take a database, so a wrapper refuses the third job, in the words of a real sbatch."""
    limited = f"""
        #!/bin/sh
        [ "$1" = --parsable ] && [ $(squeue -h | wc -l) -ge 2 ] || exec {site.slurm.folder}/bin/sbatch "$@"
        echo "sbatch: error: AssocMaxSubmitJobLimit" >&2
        echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" >&2
        exit 1
    """  # noqa: E501
    box.write("bin/sbatch", limited).chmod(0o755)
    box.env["PATH"] = f"{box.dir}/bin:{box.env['PATH']}"
    tasks = {"a": {"run": "python stepper.py"}, "b": {"run": "true", "needs": "a"}}
    site.pipeline(tasks | {"c": {"run": "true", "needs": "b"}})
    said = site.submit(code=1).stderr
    assert "2 jobs queued, but not c: the site lets you queue no more jobs" in said

    waiting = site.start_waiting()
    waiting.expect("Attached to 2 jobs. The rest will follow")
    (box.probe / "go").touch()
    assert waiting.wait() == 0, waiting.output
    assert "3 done" in waiting.output
