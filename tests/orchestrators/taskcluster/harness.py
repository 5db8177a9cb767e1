import pytest
import yaml

from tests.orchestrators.harness import Harness
from tests.sandbox import until
from tests.standins.taskcluster_server import Taskcluster
from tests.standins.taskcluster_worker import Workers

QUEUES = ["p/spot", "p/steady", "p/control"]


class Deployment(Harness):
    orchestrator, without_respot = "taskcluster", {"taskcluster": {"env": {"PATH": "/nowhere"}}}

    def __init__(self, queue, box):
        self.queue, self.box = queue, box
        self.workers = Workers(queue, box.top / "workers", box.machine_env)
        self.add_machines()
        box.env |= queue.environment
        box.add("trainer.py", "stepper.py")

    def pipeline(self, tasks, top=(), **block):
        tasks = yaml.safe_load(tasks) if isinstance(tasks, str) else tasks
        block = {"queue": "p/spot", "control_queue": "p/control"} | block
        block |= {"secret": "keys"} if "keys" in self.queue.secrets else {}
        whole = {"name": "p", "store": "taskcluster", "taskcluster": block, "tasks": tasks}
        self.box.pipeline(yaml.safe_dump(whole | dict(top), sort_keys=False))

    def with_reruns(self, count):
        """The name of a user's template that makes the budget small."""
        text = '{% extends "taskcluster/task.json.j2" %}{% block task %}retries: N{% endblock %}'
        return self.box.write("few.j2", text.replace("N", str(count))).name

    def add_secret(self, name, value):
        self.queue.secrets["keys"] = {name: value}

    def add_machines(self):
        self.workers.queues = list(QUEUES)

    def interrupt(self, attempt):
        self.workers.shut_down(attempt)

    def made(self):
        return {task.id for task in self._tasks()}

    def unfinished(self):
        return [t for t in self._tasks() if t.state in ("unscheduled", "pending", "running")]

    def left_by_cancel(self):
        return [task for task in self._tasks() if task.reasons[-1:] != ["canceled"]]

    def _tasks(self):
        with self.queue.lock:
            return [task for task in self.queue.tasks.values() if task.name != "respot upload"]

    def saying(self, name, *texts, seconds=60):
        """Wait for a live run of a task that has printed all these."""

        def found():
            live = (
                r for r in self.workers.runs if r.task.name == name and r.process.poll() is None
            )
            return next((r for r in live if all(text in r.output for text in texts)), None)

        return until(found, f"{name} to say {texts}", seconds)

    def settle(self):
        """Wait until no run is pending or running, with nobody's help but the follow-ups'."""

        def is_quiet():
            with self.queue.lock:
                return not any(t.state in ("pending", "running") for t in self.queue.tasks.values())

        until(is_quiet, "the queue to settle", 100)


@pytest.fixture
def deployment(box):
    with Taskcluster() as queue:
        deployment = Deployment(queue, box)
        yield deployment
        deployment.workers.close()
