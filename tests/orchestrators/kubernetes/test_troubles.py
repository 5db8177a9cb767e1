"""What keeps a task from running is named, by `check` before and by `status` after."""

import pytest
import yaml

from tests.orchestrators.kubernetes.plane import Namespace
from tests.sandbox import until
from tests.wheels import offline_requirements

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]


def test_status_names_each_cause(cluster, box):
    cluster.add_nodes()
    cluster.create("resourcequotas", "small", spec={"hard": {"requests.ephemeral-storage": "1Gi"}})
    cluster.pipeline("""
    hungry: {run: python stepper.py, retries: 1}
    huge: {run: "true", resources: {gpu: 8}}
    unbuilt: {run: "true", image: missing}
    locked: {run: "true", kubernetes: {secret: absent}}
    greedy: {run: "true", resources: {disk: 5Gi}}
    lacking: {run: "true", image: bare}
    blind: {run: "true", kubernetes: {env: {AWS_SKIP_SIGNATURE: "true"}}}
    """)
    cluster.submit()
    for number in range(2):
        until(lambda: len(box.lines("starts")) > number, "an attempt")  # noqa: B023
        cluster.nodes.kill(cluster.saying("hungry", f"attempt {number}"), "OOMKilled")

    for label, state, cause in [
        ("hungry", "failed", "it ran out of memory; no retries left"),
        ("huge", "pending", "Insufficient nvidia.com/gpu"),
        ("unbuilt", "pending", "the image missing cannot be pulled"),
        ("locked", "pending", 'secret "absent" not found'),
        ("greedy", "pending", "exceeded quota: small"),
        (
            "lacking",
            "failed",
            'the image bare has no respot. Add it, or set "kubernetes.runtime_image"',
        ),
        ("blind", "failed", "denies access"),
    ]:
        cluster.noting(label, cause)
        until(lambda: box.status(label)[label]["state"] == state, state)  # noqa: B023
    assert [a["exit_code"] for a in box.status()["hungry"]["attempts"]] == [75, 137]
    assert "denies access" in box.respot("logs", "blind").stdout
    print(box.respot("status").stdout)


def test_each_out_of_memory_kill_brings_the_next_size_and_only_the_last_is_a_failure(cluster, box):
    cluster.add_nodes()
    cluster.pipeline(
        "hungry: {run: python stepper.py, retries: 0, resources: {memory: [1Gi, 2Gi]}}"
    )
    waiting = cluster.start_waiting()
    for number, size in enumerate(["1Gi", "2Gi"]):
        until(lambda: len(box.lines("starts")) > number, "an attempt")  # noqa: B023
        pod = cluster.saying("hungry", f"attempt {number}")
        assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == size
        cluster.nodes.kill(pod, "OOMKilled")

    assert waiting.wait() == 1
    assert [(a["exit_code"], a["reason"]) for a in box.status()["hungry"]["attempts"]] == [
        (75, "it ran out of memory with 1Gi, so it gets 2Gi"),
        (137, "it ran out of memory"),
    ]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"driver": {"image": "bare"}}, "the image bare has no respot"),
        ({"driver": {"service_account": "respot-none"}}, "Apply respot's k8s/ folder"),
        ({"env": {"AWS_SKIP_SIGNATURE": "true"}}, "denies access"),
    ],
)
def test_a_driver_that_cannot_run_is_reported_before_the_laptop_closes(cluster, block, cause):
    cluster.add_nodes()
    cluster.pipeline("t: {run: 'true'}", **block)

    assert cause in cluster.submit(code=1).stderr
    until(lambda: not cluster.items("jobs"), "the driver to go")


def test_a_reboot_and_a_passing_start_error_are_retried_and_a_full_disk_is_named(cluster, box):
    cluster.add_nodes()
    cluster.pipeline("{t: {run: python stepper.py, retries: 0}}")
    waiting = cluster.start_waiting()
    shim = {"exitCode": 128, "message": "failed to create shim task: context canceled"}
    full = {
        "reason": "Evicted",
        "message": 'Usage of EmptyDir volume "work" exceeds the limit "1Gi". ',
    }
    for number, how in enumerate(
        [("Unknown", {"exitCode": 255}), ("StartError", shim), ("Error", (), full)]
    ):
        until(lambda: len(box.lines("starts")) > number, "an attempt")  # noqa: B023
        cluster.nodes.kill(cluster.saying("t", f"attempt {number}"), *how)

    assert waiting.wait() == 1
    assert 't: failed (its Pod was evicted: Usage of EmptyDir volume "work"' in waiting.output
    assert not box.status()["t"]["on_demand"]


def test_a_quota_on_the_drivers_pod_is_reported_by_submit_and_by_wait(cluster, box):
    cluster.add_nodes()
    cluster.create("resourcequotas", "cores", spec={"hard": {"limits.cpu": "100m"}})
    cluster.pipeline("t: {run: 'true'}")
    cluster.log_in("ann", cluster.role_that_only_submits())
    waiting = cluster.start_waiting()
    assert "waits for room: exceeded quota: cores" in waiting.expect("The driver")
    waiting.expect("t: waiting (the driver: its Pod is refused: exceeded quota: cores")

    cluster.kubectl("patch", "quota", "cores", "-p", '{"spec": {"hard": {"limits.cpu": "2"}}}')
    waiting.expect("t: failed (its Pod is refused: failed quota: cores: must specify limits.cpu")
    assert waiting.wait() == 1
    cluster.log_in("bob")
    assert "would refuse the Pod of task t: failed quota" in cluster.submit(code=1).stderr


def test_check_finds_what_the_cluster_would_refuse(cluster, box):
    cluster.enforce("restricted")
    block = {"volumes": {"/data": "absent"}, "driver": {"service_account": "respot-task"}}
    cluster.pipeline("t: {run: 'true', secrets: [TOKEN]}", **block)
    said = box.respot("check", "--on", "kubernetes", code=1).stdout

    assert "problem  the rights of respot-task: missing: create jobs, get jobs" in said
    assert 'violates PodSecurity "restricted:latest". Set "kubernetes.restricted" to true' in said
    assert "problem  the secret keys: it has no TOKEN" in said
    assert "problem  the claim absent: it does not exist" in said
    cluster.log_in("ann", cluster.role_that_only_submits())
    said = box.respot("check", "--on", "kubernetes", code=1).stdout
    assert 'problem  the Job of task t: it violates PodSecurity "restricted:latest"' in said
    assert "the secret keys: you lack the right to get secrets" in said
    cluster.pipeline("t: {run: 'true'}", restricted=True, user=None)
    said = box.respot("check", "--on", "kubernetes").stdout
    assert "unchecked the Pod of task t: you lack the right to create pods" in said

    cluster.log_in("bob")
    cluster.pipeline("t: {run: 'true', nodes: 2}", restricted=True, install="x", queue="gpus")
    lines = box.respot("check", "--on", "kubernetes").stdout.splitlines()[1:]
    assert [line for line in lines if not line.startswith("ok")] == [
        "unchecked the secret keys: you lack the right to get secrets"
    ]
    assert not cluster.items("jobs")


def test_a_context_brings_its_cluster_and_namespace_and_is_remembered(cluster, box):
    config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    [context] = config["contexts"]
    config["contexts"].append(
        {"name": "ours", "context": context["context"] | {"namespace": cluster.name}}
    )
    (box.top / "config").write_text(yaml.safe_dump(config))
    box.env["KUBECONFIG"] = str(box.top / "config")
    cluster.pipeline("t: {run: 'true'}", namespace=None)

    assert 'has no context "our"' in cluster.submit("--context", "our", code=1).stderr
    cluster.submit("--context", "ours")
    assert "the driver: its Pod cannot be scheduled" in box.status()["t"]["note"]
    box.respot("cancel")
    assert not cluster.items("jobs")


def test_a_folder_store_on_a_claim_and_respot_installed_at_start(cluster, box):
    cluster.add_nodes()
    cluster.enforce("restricted")
    claim = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = claim | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(box.top / "nfs")}}
    cluster.plane.call(
        "POST", "/api/v1/persistentvolumes", {"metadata": {"name": cluster.name}, "spec": volume}
    )
    cluster.create(
        "persistentvolumeclaims",
        "nfs",
        spec=claim | {"resources": {"requests": {"storage": "1Gi"}}},
    )
    cluster.store = str(box.top / "nfs/store")
    cluster.pipeline(
        "t: {run: python trainer.py, image: bare}",
        install=offline_requirements(box),
        volumes={str(box.top / "nfs"): "nfs"},
        restricted=True,
    )

    assert "1 done" in cluster.submit("--wait").stdout
    assert len(box.lines("steps")) == 60


def test_a_colleagues_submit_does_not_decide_where_cancel_acts(cluster, box):
    theirs = Namespace(cluster.plane, f"{cluster.name}-theirs")
    config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    for name in (cluster.name, theirs.name):
        config["contexts"][0]["context"]["namespace"] = name
        (box.top / name).write_text(yaml.safe_dump(config))
    cluster.pipeline("t: {run: 'true'}", namespace=None)
    for name in (cluster.name, theirs.name):
        cluster.submit(env={"KUBECONFIG": str(box.top / name)})

    box.respot("cancel", env={"KUBECONFIG": str(box.top / cluster.name)})
    assert (len(cluster.items("jobs")), len(theirs.items("jobs"))) == (0, 1)
    box.respot("cancel", env={"KUBECONFIG": str(box.top / theirs.name)})
    assert not theirs.items("jobs")
