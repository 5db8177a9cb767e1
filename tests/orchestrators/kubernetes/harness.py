import shutil
import tempfile
import uuid
from pathlib import Path

import pytest
import yaml

from tests.orchestrators.harness import SECRETS, Harness
from tests.orchestrators.kubernetes.plane import IMPATIENT, Namespace, Plane
from tests.sandbox import until
from tests.standins.node import Nodes

SPOT = {"cloud.google.com/gke-spot": "true"}
TAINT = {"key": "cloud.google.com/gke-spot", "value": "true", "effect": "NoSchedule"}


@pytest.fixture(scope="session")
def plane():
    folder = Path(tempfile.mkdtemp(prefix="control-plane-"))
    plane = Plane(folder, IMPATIENT)
    yield plane
    plane.script("down")
    shutil.rmtree(folder)


class Cluster(Namespace, Harness):
    """A namespace with nodes, and a project whose store is on the S3 server."""

    orchestrator, most_nodes, without_respot = "kubernetes", 2, {"image": "bare"}

    def __init__(self, plane, box, store):
        super().__init__(plane, f"test-{uuid.uuid4().hex[:8]}")
        self.box, self.store = box, store
        self.create("secrets", "keys", stringData={name: box.env[name] for name in SECRETS})
        self.nodes = Nodes(self, box.top / "pods", box.machine_env)
        box.env["KUBECONFIG"], box.store = str(plane.kubeconfig), []
        box.add("trainer.py", "stepper.py")

    def add_nodes(self, spot=1):
        self.nodes.add(f"{self.name}-steady", {"team": self.name})
        for number in range(spot):
            self.nodes.add(f"{self.name}-spot-{number}", SPOT | {"team": self.name}, [TAINT])

    def pipeline(self, tasks, **block):
        """Write a pipeline with these tasks, given as YAML, or as a whole file's content."""
        given = yaml.safe_load(tasks) if isinstance(tasks, str) else tasks
        given = given if "tasks" in given else {"tasks": given}
        env = {k: v for k, v in self.box.env.items() if k.startswith(("WANDB_", "AWS_ENDPOINT"))}
        own = {"namespace": self.name, "secret": "keys", "provider": "gke"} | block
        own["env"] = env | block.get("env", {})
        defaults = {"image": "box", "secrets": SECRETS} | given.get("defaults", {})
        whole = {"name": "p", "store": self.store} | given
        self.box.pipeline(
            yaml.safe_dump(whole | {"kubernetes": own, "defaults": defaults}, sort_keys=False)
        )

    def add_secret(self, name, value):
        self.plane.call("PATCH", f"{self.core}/secrets/keys", {"stringData": {name: value}})

    def log_in(self, user, role="respot-submitter"):
        """From now on, the project's commands have only that Role, in this namespace."""
        self.create("serviceaccounts", user)
        self.kubectl(
            "create", "rolebinding", user, f"--role={role}", f"--serviceaccount={self.name}:{user}"
        )
        config = yaml.safe_load(self.plane.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = self.token(user)
        (path := self.box.top / f"{user}.kubeconfig").write_text(yaml.safe_dump(config))
        self.box.env["KUBECONFIG"] = str(path)

    def role_that_only_submits(self):
        """It lacks the rights that are for `check`."""
        rules = [
            {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "list", "delete"]},
            {"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["list", "delete"]},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]},
            {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
        ]
        roles = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}/roles"
        self.plane.call("POST", roles, {"metadata": {"name": "least"}, "rules": rules})
        return "least"

    def drivers(self):
        return [j for j in self.items("jobs") if "respot/submission" in j["metadata"]["labels"]]

    def add_machines(self):
        self.add_nodes()

    def interrupt(self, attempt):
        self.evict(attempt)

    def made(self):
        return {job["metadata"]["uid"] for job in self.items("jobs")}

    def unfinished(self):
        def has_ended(job):
            return {c["type"] for c in job["status"].get("conditions", ())} & {"Complete", "Failed"}

        return [job for job in self.items("jobs") if not has_ended(job)]

    def left_by_cancel(self):
        return [item for kind in ("jobs", "pods", "services") for item in self.items(kind)]

    def saying(self, prefix, text, count=1, seconds=90):
        """Wait for running Pods of a task, the first of which has printed something."""

        def found():
            pods = self.pods(prefix)
            return len(pods) >= count and text in self.nodes.output(pods[0]) and pods

        pods = until(found, f"{prefix} to say {text!r}", seconds)
        return pods if count > 1 else pods[0]

    def noting(self, label, text, *arguments):
        def status():
            task = self.box.status(*arguments)[label]
            return text in task["note"] and task

        return until(status, f"the status of {label} to say {text!r}")

    def task_jobs(self):
        return [j for j in self.items("jobs") if "respot/key" in j["metadata"]["labels"]]

    def close(self):
        self.plane.call("DELETE", f"{self.batch}/jobs", {"propagationPolicy": "Background"})
        self.nodes.close()
        self.plane.call("DELETE", f"{self.core}/pods", {"gracePeriodSeconds": 0})


@pytest.fixture
def cluster(plane, box, s3):
    cluster = Cluster(plane, box, s3.url)
    yield cluster
    cluster.close()
