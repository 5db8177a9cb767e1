"""What is particular to SkyPilot, against the stand-in `sky` and the real one's parsers."""

import json
import subprocess

import pytest

from tests.orchestrators.harness import ODD
from tests.sandbox import BIN, until
from tests.servers import S3_SECRET, TOOLS
from tests.standins.wandb_server import StandIn, environment_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]
PARSE = """
import json, sys, click, sky
from sky.client.cli import command
tasks, calls = json.load(sys.stdin)
found = []
for text in tasks:
    task = sky.Task.from_yaml_str(text)
    task.validate_name(), task.validate_run()
    found.append(task.to_yaml_config())
for words in calls:
    one = command.cli
    while isinstance(one, click.Group) and words[0] in one.commands:
        one = one.commands[words.pop(0)]
    one.make_parser(click.Context(one)).parse_args(words)
print(json.dumps(found, default=str))
"""


def test_the_real_parsers_take_each_task_and_each_call(sky, box):
    sky.add_machines()
    tpu = {"accelerators": "tpu-v5litepod-16", "accelerator_args": {"tpu_vm": True}}
    regions = {"accelerators": "L4", "any_of": [{"infra": "aws"}, {"infra": "gcp"}]}
    run = ["sh", "-c", 'printf %s "$1" > "$PROBE/text"', "sh", "{{ v }}"]
    large = {"gpu": 4, "cpu": 8, "memory": "32Gi", "disk": "1Ti"}
    sky.pipeline(
        {
            "odd": {"run": run, "matrix": {"v": [ODD]}, "spot": "never"},
            "gpu": {
                "run": "true",
                "nodes": 2,
                "resources": large,
                "skypilot": {"resources": regions},
            },
            "tpu": {"run": "true", "resources": {"tpu": 4}, "skypilot": {"resources": tpu}},
        }
    )
    rendered = box.respot("render", "--to=skypilot").stdout.split("---\n")[1:]
    assert "3 done" in sky.submit("--wait").stdout
    box.respot("logs", "--driver")
    box.respot("cancel")
    assert (box.probe / "text").read_text() == ODD

    calls = [json.loads(line) for line in (sky.top / "calls").read_text().splitlines()]
    assert "--grace" not in "".join(rendered)
    assert S3_SECRET not in json.dumps([rendered, calls])
    tasks = [*rendered, *(json.dumps(sky.task_of(number)) for number in sky.made())]
    done = subprocess.run(
        ["unshare", "--user", "--net", TOOLS / "skypilot/bin/python", "-c", PARSE],
        input=json.dumps([tasks, [*calls, ["jobs", "cancel", "--yes", "1"]]]),
        env=box.env | {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    odd, gpu, tpu = json.loads(done.stdout.splitlines()[-1])[:3]
    assert (odd["resources"]["use_spot"], gpu["num_nodes"]) == (False, 2)
    assert [own["accelerators"] for own in gpu["resources"]["any_of"]] == [{"L4": 4}] * 2
    assert tpu["resources"]["accelerators"] == {"tpu-v5litepod-16": 1}
    assert tpu["resources"]["use_spot"]
    assert tpu["resources"]["job_recovery"]["recover_on_exit_codes"] == [69, 75]


def test_with_a_local_server_it_takes_wait_which_attaches_and_moves_a_task(sky, box):
    sky.pipeline("{t: {run: python stepper.py --still}, u: {run: 'true', needs: t}}")
    said = sky.submit().stdout
    assert "u will start only under `respot submit --wait`" in said
    assert "without this machine" not in said

    waiting = sky.start_waiting()
    waiting.expect("Attached to 1 job")
    for count in (1, 2, 3):
        until(lambda: len(box.lines("starts")) == count, "an attempt")  # noqa: B023
        sky.interrupt(1)
    until(lambda: len(box.lines("starts")) == 4, "an attempt on demand", 120)
    (box.probe / "go").touch()
    assert waiting.wait() == 0, waiting.output
    assert [sky.task_of(number)["resources"]["use_spot"] for number in (1, 2)] == [True, False]


@pytest.mark.thorough
def test_a_driver_hands_over_before_its_token_expires(sky, box):
    aged = "import respot.orchestrators.skypilot.orchestrator as own; own._DRIVERS_LIFE = 0"
    shim = sky.top / "bin/respot"
    shim.write_text((BIN / "respot").read_text().replace("\n", f"\n{aged}\n", 1))
    shim.chmod(0o755)
    sky.add_machines()
    sky.pipeline("{t: {run: 'true'}, u: {run: 'true', needs: t}}")

    assert "2 done" in sky.submit("--wait").stdout
    until(lambda: not sky.unfinished(), "the last driver")
    assert sum(job["job_name"].startswith("respot.") for job in sky.jobs()) > 1


def test_what_cannot_run_gets_one_message(sky, box):
    sky.pipeline("t: {run: 'true'}", resources={"infra": "nowhere"})
    assert "there is no sky" in sky.submit(code=1, env={"PATH": "/nowhere"}).stderr
    assert "cannot reach the store" in sky.submit("--store=here", code=2).stderr
    assert "Cloud 'nowhere' is not a valid cloud" in sky.submit(code=1).stderr
    sky.pipeline("t: {run: 'true', resources: {gpu: 1}}")
    assert "skypilot.resources.accelerators" in sky.submit(code=2).stderr
    assert not sky.made()

    shim = box.write("bin/respot", '#!/bin/sh\necho "respot: cannot reach the store"; exit 69')
    shim.chmod(0o755)
    sky.pipeline("t: {run: 'true'}", env={"PATH": str(shim.parent)})
    said = sky.submit("--wait", code=1).stdout
    assert "t: failed (no start has reached the store: cannot reach the store)" in said
    assert not sky.unfinished()


@pytest.mark.thorough
def test_a_task_goes_on_from_slurm_in_the_same_run(sky, site, box):
    script = (box.dir / "stepper.py").read_text()
    box.write("stepper.py", script.replace("print(f", "task.log({'loss': step}, step)\nprint(f"))
    with StandIn() as wandb:
        box.env |= environment_for(wandb)
        box.env["PATH"] += f":{sky.top}/bin"
        sky.pipeline("t: {run: python stepper.py, slurm: {container: none}}")
        site.submit()
        site.saying("t", "idle at step 1")
        box.respot("cancel")
        (box.probe / "go").touch()
        assert "1 done" in sky.submit("--wait").stdout

    [run] = wandb.runs.values()
    assert [row["loss"] for row in run.received] == [1, 2]
