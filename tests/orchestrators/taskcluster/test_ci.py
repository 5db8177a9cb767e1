"""The decision task of `init --ci taskcluster`, and one line in a kind of Mozilla's taskgraph."""

import json
import shutil
import subprocess
import sys
import time

import jsone
import pytest
import yaml

from respot.orchestrators.taskcluster.ids import task_id, timestamp
from tests.outside_data import schema_errors
from tests.sandbox import BIN, ROOT
from tests.standins.taskcluster_server import address

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]
BRANCH = "fix/$(touch-x);'"


def commit(box):
    def git(*arguments):
        who = ("-c", "user.name=t", "-c", "user.email=t@example.com")
        return subprocess.check_output(["git", *who, *arguments], cwd=box.dir, text=True).strip()

    git("init", "-q")
    git("remote", "add", "origin", "https://github.com/acme/models")
    git("add", ".")
    git("commit", "-qm.")
    return git("rev-parse", "HEAD")


def decided(box, tasks_for, event):
    """As Taskcluster's GitHub service renders the file."""
    config = yaml.safe_load((box.dir / ".taskcluster.yml").read_text())
    repository = {
        "full_name": "acme/models",
        "clone_url": box.dir.as_uri(),
        "html_url": "https://github.com/acme/models",
    }
    context = {"tasks_for": tasks_for, "event": event | {"repository": repository}}
    rendered = jsone.render(config, context | {"as_slugid": lambda name: task_id(tasks_for, name)})
    assert not schema_errors("taskcluster-yml-v1", rendered)
    return [{"schedulerId": "taskcluster-github"} | task for task in rendered["tasks"]]


@pytest.mark.parametrize("image", [None, "box"])
def test_a_push_and_a_pull_request_each_submit_the_graph(deployment, box, image):
    deployment.pipeline(
        "a: {run: 'echo $RESPOT_KEY >> $PROBE/ran'}\nb: {run: 'true', needs: a}",
        {"store": None},
        control_image=image,
    )
    box.respot("init", "--ci", "taskcluster")
    sha, queue = commit(box), deployment.queue
    head = {"repo": {"clone_url": box.dir.as_uri()}, "sha": sha}
    events = {
        f"branch:{BRANCH}": (
            "github-push",
            {"ref": f"refs/heads/{BRANCH}", "after": sha, "deleted": False},
        ),
        "pull-request": (
            "github-pull-request",
            {"action": "opened", "pull_request": {"head": head}},
        ),
    }
    for role, event in events.items():
        # No right to claim work: a decision task carries the code itself.
        rights = "create-task scheduler-id cancel-task status get-task list-artifacts get-artifact"
        queue.roles[f"repo:github.com/acme/models:{role}"] = [
            "index:*",
            *(f"queue:{r}:*" for r in rights.split()),
        ]
        [task] = decided(box, *event)
        with queue.lock:
            decision = queue.create(task.pop("taskId"), task)
        deployment.settle()

        graph = json.loads(queue.bucket[address(decision.id, 0, "public/task-graph.json")][1])
        assert [entry["label"] for entry in graph.values()] == ["a", "b"]
        made = [queue.tasks[name] for name in graph]
        assert {(t.state, t.definition["taskGroupId"]) for t in made} == {
            ("completed", decision.id)
        }
    assert len(box.lines("ran")) == 2
    assert box.status("--store=taskcluster")["b"]["state"] == "done"
    assert not decided(box, "github-pull-request", {"action": "closed"})
    assert not decided(box, "github-push", {"ref": "refs/tags/v1", "deleted": False})


def test_init_writes_a_starter_too_and_overwrites_nothing(box):
    assert ".taskcluster.yml" in box.respot("init", "--ci=taskcluster").stdout
    assert "exists already" in box.respot("init", "--ci=taskcluster", code=2).stderr
    assert decided(box, "github-push", {"ref": "refs/heads/main", "after": "0", "deleted": False})


@pytest.mark.parametrize("worker", ["generic", "docker"])
def test_one_line_gives_a_kind_of_taskgraph_resuming(deployment, box, worker):
    alias = {
        "provisioner": "p",
        "worker-type": "spot",
        "os": "linux",
        "implementation": f"{worker}-worker",
    }
    config = {
        "trust-domain": "acme",
        "task-priority": "low",
        "workers": {"aliases": {"gpu": alias}},
    }
    config["taskgraph"] = {"repositories": {"models": {"name": "models"}}}
    box.write("taskcluster/config.yml", yaml.safe_dump(config))
    box.write("taskcluster/kinds/docker-image/kind.yml", "tasks: {}")
    artifact = {"type": "directory", "name": "public/build", "path": "out"}
    task = {
        "description": "Train",
        "worker-type": "gpu",
        "worker": {"max-run-time": 3600, "artifacts": [artifact]}
        | ({"docker-image": "box"} if worker == "docker" else {}),
        "run": {
            "using": "run-task",
            "checkout": False,
            "command": f"python {box.dir}/trainer.py --hold-at 25 && echo published",
        },
    }
    box.write(
        "taskcluster/kinds/train/kind.yml",
        yaml.safe_dump({"loader": "respot.taskgraph:loader", "tasks": {"base": task}}),
    )
    commit(box)
    env = box.env | {"TASK_ID": task_id("decision")}
    shown = subprocess.run(
        [BIN / "taskgraph", "full", "--json"], cwd=box.dir, env=env, capture_output=True, text=True
    )
    assert shown.returncode == 0, shown.stderr
    definition = json.loads(shown.stdout)["train-base"]["task"]
    assert definition["retries"] == 49

    # What a decision task fills in, and a shim in place of the mounted run-task.
    soon = timestamp(time.time() + 86400)
    text = (
        json.dumps(definition)
        .replace("/usr/local/bin/run-task", "run-task")
        .replace("./run-task", "run-task")
    )
    definition = json.loads(
        text,
        object_hook=lambda o: soon if "relative-datestamp" in o else o.get("task-reference", o),
    )
    definition |= {"created": timestamp(time.time()), "taskQueueId": "p/spot", "routes": []}
    definition["payload"].pop("mounts", None)
    if worker == "generic":
        definition["payload"]["command"].pop(0)
    shim = box.write(
        "bin/run-task", '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; "$@"\n'
    )
    shim.chmod(0o755)
    definition["payload"]["env"]["PATH"] = f"{shim.parent}:{box.env['PATH']}"
    with deployment.queue.lock:
        made = deployment.queue.create(task_id("train"), definition)
    deployment.workers.shut_down(
        deployment.saying("train-base", "step 20 is in the store", "holding")
    )
    deployment.settle()

    last = deployment.workers.runs[-1]
    assert made.reasons == ["worker-shutdown", "completed"]
    assert "resumes from step 20" in last.output
    assert (last.folder / "out/weights.txt").exists()
    shutil.rmtree(box.dir / "taskcluster")
    assert (
        box.status("--store=taskcluster", f"--key=taskcluster-{made.id}")["train-base"]["state"]
        == "done"
    )


def kind_like_translations(box, flags, script="a && b"):
    """Its own list of transforms, caches, a volume of artifacts, and exit codes to retry."""
    alias = {
        "provisioner": "p",
        "worker-type": "gpu",
        "os": "linux",
        "implementation": "docker-worker",
    }
    config = {
        "trust-domain": "acme",
        "task-priority": "low",
        "workers": {"aliases": {"gpu": alias}},
    }
    config["taskgraph"] = {"repositories": {"models": {"name": "models"}}}
    config["workers"]["aliases"]["images"] = alias
    box.write("taskcluster/config.yml", yaml.safe_dump(config))
    steps = [
        f"taskgraph.transforms.{name}:transforms"
        for name in ("docker_image", "cached_tasks", "task")
    ]
    images = {"loader": "taskgraph.loader.transform:loader", "transforms": steps}
    images["tasks"] = {"train": {}}
    box.write("taskcluster/kinds/docker-image/kind.yml", yaml.safe_dump(images))
    box.write(
        "taskcluster/docker/train/Dockerfile",
        "FROM scratch\nVOLUME /builds/worker/checkouts\nVOLUME /builds/worker/.task-cache/pip\n",
    )
    worker = {"docker-image": {"in-tree": "train"}, "max-run-time": 2592000, "chain-of-trust": True}
    worker |= {"retry-exit-status": [17, 75, 128], "volumes": ["/builds/worker/artifacts"]}
    worker["artifacts"] = [
        {"name": "public/build", "path": "/builds/worker/artifacts", "type": "volume"}
    ]
    run = {
        "using": "run-task",
        "use-caches": ["checkout", "pip"],
        "command": ["bash", "-cx", script],
    }
    task = {
        "description": "d",
        "worker-type": "gpu",
        "worker": worker,
        "run": run,
        "scopes": ["secrets:get:w"],
    }
    transforms = ["taskgraph.transforms.run:transforms", "taskgraph.transforms.task:transforms"]
    kind = {"loader": "respot.taskgraph:loader", "transforms": transforms, "respot": flags}
    box.write("taskcluster/kinds/train/kind.yml", yaml.safe_dump(kind | {"tasks": {"base": task}}))
    commit(box)
    words = [BIN / "taskgraph", "full", "--json"]
    return subprocess.run(words, cwd=box.dir, env=box.env, capture_output=True, text=True)


def test_a_kind_shaped_like_those_of_translations_with_flags_in_two_words(box):
    shown = kind_like_translations(
        box, ["--store", "s3://b/p", "--taskcluster-secret", "s", "--keep", 2]
    )
    assert shown.returncode == 0, shown.stderr
    definition = json.loads(shown.stdout)["train-base"]["task"]

    command = definition["payload"]["command"]
    own = command[command.index("respot") : -3]
    assert command[-3:] == ["bash", "-cx", "a && b"]
    assert {"--store=s3://b/p", "--output=/builds/worker/artifacts", "--retries=5"} <= set(own)
    assert definition["payload"]["cache"]
    assert "secrets:get:s" in definition["scopes"]
    assert "get-artifact" not in str(definition["scopes"])


@pytest.mark.parametrize(("code", "runs"), [(17, 6), (75, 6), (1, 1)])
def test_a_kind_is_rerun_as_often_as_it_is_without_the_loader(box, code, runs):
    flags = [f"--store={box.top}/store", "--key=train", f"--output={box.top}/out"]
    shown = kind_like_translations(box, flags, f"echo >> $PROBE/starts; exit {code}")
    payload = json.loads(shown.stdout)["train-base"]["task"]["payload"]
    command = payload["command"][payload["command"].index("respot") :]

    def is_rerun():
        ended = subprocess.run(command, cwd=box.dir, env=box.env, capture_output=True)
        return ended.returncode in payload["onExitStatus"]["retry"]

    assert [is_rerun() for _ in range(runs)] == [True] * (runs - 1) + [False]
    assert (box.probe / "starts").read_text() == "\n" * runs


def test_the_loader_needs_no_package_of_its_own():
    script = """
import sys
sys.path.append(sys.argv[1])
import respot.taskgraph
from respot.orchestrators.taskcluster.loader import _wrap
task = {"payload": {"image": "box", "command": ["train"], "maxRunTime": 3600}}
_wrap("train", task, ["--metrics=marian", "--checkpoint-format=marian", "--store=s3://b/p"])
print(*task["payload"]["command"])
"""
    bare = [sys.executable, "-I", "-S", "-c", script, ROOT / "taskgraph"]

    assert subprocess.check_output(bare, text=True).startswith("respot exec --store=s3://b/p")


def test_a_wrong_flag_fails_the_decision_task(box):
    assert (
        "train-base: in `respot`: unrecognized" in kind_like_translations(box, ["--kep=2"]).stderr
    )
