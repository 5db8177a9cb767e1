"""Clusters that are shared: two users, queues, sidecars, stock images, CI and GitOps."""

import json
import re
import shlex
import signal
import subprocess

import pytest
import yaml

from tests.inbox import Inbox
from tests.orchestrators.kubernetes.harness import Cluster
from tests.sandbox import BIN, BUNDLE, Sandbox, until

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(400)]
NOTE = 'echo "$RESPOT_KEY" >> "$PROBE/ran"'
SIDECAR = {"spec": {"template": {"spec": {"containers": [{"name": "sidecar", "image": "x"}]}}}}
TEAM = """
vars: {rate: 1, code: 0}
notify: {to: [HOOK]}
tasks:
  corpus: {run: python stepper.py}
  train: {run: "python stepper.py {{ rate }}"}
  check: {run: "echo checking {{ rate }}; exit {{ code }}", retries: 0}
"""


def id_in(said):
    return re.search(r"Submission (\w+)\.", said)[1]


def ending(job):
    found = (c["type"] for c in job["status"].get("conditions", ()) if c["status"] == "True")
    return next((kind for kind in found if kind in ("Complete", "Failed")), None)


@pytest.fixture
def colleague(cluster, box, s3):
    """Another user, with a checkout, a namespace and nodes of their own, and the same store."""
    (box.top / "bob").mkdir()
    other = Sandbox(box.top / "bob")
    other.env = box.env | other.machine_env
    theirs = Cluster(cluster.plane, other, s3.url)
    yield theirs
    theirs.close()


def test_two_users_in_two_restricted_namespaces_share_a_store(cluster, colleague, inbox):
    ann, bob = cluster, colleague
    with Inbox() as bobs_inbox:
        for user, name, own in ((ann, "ann", inbox), (bob, "bob", bobs_inbox)):
            user.enforce("restricted")
            user.add_secret("HOOK", own.address)
            user.add_nodes()
            user.log_in(name)
            pool = {
                "patch": {"spec": {"template": {"spec": {"nodeSelector": {"team": user.name}}}}}
            }
            user.pipeline(TEAM, restricted=True, driver=pool, **pool)

        first = id_in(ann.submit().stdout)
        ann.saying("corpus", "idle"), ann.saying("train", "idle")
        said = bob.submit("--set=rate=2").stdout
        assert re.search(rf"{first} \(by .* as {ann.name}:ann, .* on kubernetes {ann.name}\)", said)
        theirs = id_in(said)
        bob.saying("train", "idle")

        said = ann.submit("--set=rate=3", "--set=code=7", "--supersede").stdout
        second = id_in(said)
        assert "train: superseded; step 1 is in the store" in said and theirs in said
        assert "checking 3" in inbox.expect("p: check has failed")
        until(lambda: len(ann.box.lines("starts")) == 3, "her second training")
        states = {id: one["state"] for id, one in bob.box.submissions().items()}
        assert states == {second: "running", theirs: "running", first: "superseded"}
        assert "forbidden" in ann.box.respot("cancel", "--submission", theirs, code=1).stderr

        said = ann.box.respot("cancel", "--set=rate=3", "--set=code=7").stdout
        assert "train: cancelled" in said and f"corpus: goes on for the submission {theirs}" in said
        assert not ann.left_by_cancel()
        bob.saying("corpus", "idle at step 2")
        (bob.box.probe / "go").touch()
        assert until(lambda: ending(bob.drivers()[0]), "his driver's end") == "Complete"

    tasks = bob.box.status("--submission", theirs)
    outcomes = {label: [a["outcome"] for a in task["attempts"]] for label, task in tasks.items()}
    assert outcomes == {"corpus": ["interrupted", "done"], "train": ["done"], "check": ["done"]}
    assert (inbox.titles, bobs_inbox.titles) == (["p: check has failed"], [])
    assert [one["state"] for one in ann.box.submissions().values()] == [
        "cancelled",
        "done",
        "superseded",
    ]


def test_a_failed_task_keeps_its_pod_and_then_fails_the_drivers_job(cluster, box, inbox):
    cluster.add_nodes()
    cluster.add_secret("HOOK", inbox.address)
    cluster.pipeline("""
    bad: {run: 'echo clue > left.txt; cat "$PROBE/mended"', retries: 0}
    huge: {run: "true", resources: {gpu: 8}, notify: {to: HOOK, stuck_after: 2s}}
    """)
    cluster.submit("--hold-on-failure=1h")
    assert "Insufficient nvidia.com/gpu" in inbox.expect("p: huge is stuck")
    hold = until(lambda: box.status()["bad"]["hold"], "the hold")
    [pod] = cluster.pods("bad")
    assert hold["command"].startswith(
        f"kubectl exec -it -n {cluster.name} {pod['metadata']['name']} "
    )
    assert list((box.top / "pods").rglob("left.txt"))
    assert "it has waited" in box.status()["huge"]["stuck"]
    box.respot("cancel", "huge")

    said = cluster.submit("--only=bad", "--wait", code=1)
    assert "giving back the machine" in said.stderr and "  | cat: " in said.stdout
    until(lambda: "Failed" in map(ending, cluster.drivers()), "the driver's Job to fail")
    assert (len(box.status()["bad"]["attempts"]), inbox.titles) == (2, ["p: huge is stuck"])


def test_a_sidecar_holds_nothing_up_and_a_queue_with_no_spot_room_is_left(cluster, box):
    cluster.add_nodes()
    queued = {"queue": "gpus", "spot_wait": "1s", "template": "kueue.j2"}
    # As Kueue does to a Job for whose nodes it has no room.
    box.write(
        "kueue.j2",
        '{% extends "kubernetes/job.yaml.j2" %}{% block job %}suspend: {{ spot }}{% endblock %}',
    )
    tasks = {
        "first": {"run": NOTE, "kubernetes": queued},
        "bad": {"run": "exit 3", "needs": "first", "retries": 1},
    }
    cluster.pipeline(tasks, patch=SIDECAR, driver={"patch": SIDECAR})

    assert "bad: failed (the command exited with 3" in cluster.submit("--wait", code=1).stdout
    assert box.status()["first"]["attempts"][0]["on_demand"]
    until(lambda: not cluster.items("pods"), "every Pod to go")
    until(
        lambda: list(map(ending, cluster.items("jobs"))) == ["Failed"], "the driver's Job to fail"
    )


def test_a_rendered_driver_runs_the_pipeline_after_each_edit_and_a_cron_job_afresh(cluster, box):
    def apply(*flags):
        text = box.respot("render", "--to=kubernetes", "--upload", *flags).stdout
        cluster.kubectl("apply", "-f-", stdin=text)
        return yaml.safe_load(text)["metadata"]["name"]

    def await_drivers(count):
        until(lambda: list(map(ending, cluster.drivers())) == ["Complete"] * count, "the drivers")

    cluster.add_nodes()
    tasks = {"a": {"run": NOTE}, "b": {"run": NOTE, "needs": "a"}}
    cluster.pipeline(tasks)
    apply("--driver")
    await_drivers(1)
    tasks["b"]["resources"] = {"cpu": 1}
    cluster.pipeline(tasks)
    apply("--driver")
    name = apply("--cron=0 0 29 2 *")
    box.write("unread.txt", "an edit")
    assert apply("--cron=0 1 29 2 *") == name
    await_drivers(2)
    assert len(box.lines("ran")) == 2

    box.write("unread.txt", "another")
    cluster.submit()
    box.respot("gc", "--yes")
    cluster.kubectl("create", "job", f"{name}-1", f"--from=cronjob/{name}")
    await_drivers(3)
    assert box.lines("ran") == list(box.keys().values()) * 2
    newest = next(iter(box.submissions().values()))
    assert (newest["user"], newest["state"]) == (f"CronJob {name}", "done")


def test_a_wait_ends_at_its_timeout_or_a_signal_and_cancels_only_if_asked(cluster, box):
    cluster.add_nodes()
    cluster.pipeline("train: {run: python stepper.py}")
    said = cluster.submit("--wait-timeout=1s", code=124)
    assert f"cancel --submission {id_in(said.stdout)}" in said.stderr
    waiting = cluster.start_waiting("--cancel-on-exit")
    assert id_in(waiting.expect("Attached")) == id_in(said.stdout)
    waiting.expect("train: running")
    cluster.saying("train", "idle")
    waiting.signal(signal.SIGTERM)

    assert waiting.wait() == 143 and "train: cancelled; step 1 is in the store" in waiting.output
    assert not cluster.left_by_cancel()


def test_a_workflow_runs_a_stock_image_by_the_bundle_within_a_small_limit_range(cluster, box):
    assert BUNDLE.exists(), "`make e2e` builds the bundle"
    cluster.add_nodes()
    limits = {
        "type": "Container",
        "max": {"cpu": "2", "memory": "512Mi"},
        "default": {"cpu": "500m"},
    }
    cluster.create("limitranges", "small", spec={"limits": [limits]})
    cluster.log_in("ci")
    box.add("trainer.py")
    python = shlex.quote(str(BIN / "python"))
    task = {"run": ["/bin/sh", "-c", f"unset PYTHONHOME; {python} trainer.py"], "image": "empty"}
    tasks = {"t": task | {"resources": {"cpu": 1}}}
    cluster.pipeline(tasks, runtime_image="runtime")
    box.respot("init", "--ci=github")
    workflow = yaml.safe_load((box.dir / ".github/workflows/respot.yml").read_text())
    step = workflow["jobs"]["submit"]["steps"][-1]
    (box.top / "home/.respot-ci").symlink_to(BIN.parent)
    with open(box.env["KUBECONFIG"]) as file:
        secrets = box.env | {"KUBECONFIG_TEXT": file.read(), "RESPOT_USER": "repo:main"}
    endpoints = {name: value for name, value in box.env.items() if name.startswith("AWS_ENDPOINT")}
    env = box.machine_env | endpoints | {name: secrets[name] for name in step["env"]}

    def run_step():
        words = ["bash", "-ec", step["run"]]
        return subprocess.run(words, cwd=box.dir, env=env, capture_output=True, text=True)

    assert "must be less than or equal to cpu limit" in run_step().stderr
    own = {"name": "task", "resources": {"limits": {"cpu": 1}}}
    cluster.pipeline(
        tasks,
        runtime_image="runtime",
        patch={"spec": {"template": {"spec": {"containers": [own]}}}},
    )
    done = run_step()
    assert "1 done" in done.stdout, done.stdout + done.stderr
    assert len(box.lines("steps")) == 60
    assert [one["user"] for one in box.submissions().values()] == ["repo:main"]
    assert "/respot/tools/bin/python" in json.dumps(cluster.nodes.started[-1])
