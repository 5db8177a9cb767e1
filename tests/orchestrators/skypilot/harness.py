import json
import shlex
import sys

import pytest
import yaml

from tests.orchestrators.harness import SECRETS, Harness
from tests.sandbox import ROOT, until


class Sky(Harness):
    """The stand-in `sky`, and a project whose store is on the S3 server."""

    orchestrator, most_nodes = "skypilot", 2
    without_respot = {"skypilot": {"env": {"PATH": "/nowhere"}}}  # noqa: RUF012

    def __init__(self, box, store):
        self.box, self.store, self.top = box, store, box.top / "sky"
        (self.top / "bin").mkdir(parents=True)
        words = shlex.join([sys.executable, f"{ROOT}/tests/standins/sky.py", str(self.top)])
        (self.top / "bin/sky").write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (self.top / "bin/sky").chmod(0o755)
        box.env["PATH"], box.store = f"{self.top}/bin:{box.env['PATH']}", []
        machine = box.machine_env | {"PATH": box.env["PATH"]}
        (self.top / "machine.json").write_text(json.dumps(machine))
        box.add("trainer.py", "stepper.py")

    def pipeline(self, tasks, **block):
        given = yaml.safe_load(tasks) if isinstance(tasks, str) else tasks
        env = {k: v for k, v in self.box.env.items() if k.startswith(("WANDB_", "AWS_ENDPOINT"))}
        whole = {"name": "p", "store": self.store, "skypilot": {"env": env} | block}
        defaults = {"image": "box", "secrets": SECRETS}
        self.box.pipeline(
            yaml.safe_dump(whole | {"defaults": defaults, "tasks": given}, sort_keys=False)
        )

    def add_machines(self):
        (self.top / "server").write_text("https://sky.invalid")

    def jobs(self):
        rows = (json.loads(file.read_text()) for file in self.top.glob("*/job.json"))
        return sorted(rows, key=lambda row: row["job_id"])

    def task_of(self, number):
        return json.loads((self.top / f"{number}/task.json").read_text())

    def saying(self, label, text):
        def found():
            own = [j["job_id"] for j in self.unfinished() if j["job_name"].startswith(f"{label}-")]
            log = self.top / f"{own[-1]}/log" if own else None
            return log and log.exists() and text in log.read_text() and own[-1]

        return until(found, f"{label} to say {text!r}", 90)

    def interrupt(self, attempt):
        (self.top / f"{attempt}/preempt").touch()

    def made(self):
        return {job["job_id"] for job in self.jobs()}

    def unfinished(self):
        active = ("PENDING", "STARTING", "RUNNING", "RECOVERING")
        return [job for job in self.jobs() if job["status"] in active]

    left_by_cancel = unfinished

    def close(self):
        while jobs := self.unfinished():
            for job in jobs:
                (self.top / f"{job['job_id']}/cancel").touch()
            until(lambda: jobs[0] not in self.unfinished(), "a job to end")


@pytest.fixture
def sky(box, s3):
    sky = Sky(box, s3.url)
    yield sky
    sky.close()
    for log in sorted(sky.top.glob("*/log")):
        print(f"--- job {log.parent.name}\n{log.read_text()[-1500:]}")
