"""Nodes come and go. The control plane is real, and the nodes are stand-ins."""

import shutil
import signal
from datetime import datetime

import pytest
import yaml

from tests.orchestrators import translation
from tests.orchestrators.kubernetes.harness import SPOT
from tests.sandbox import ROOT, until
from tests.servers import free_ports
from tests.standins.wandb_server import StandIn, environment_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]


def created(pod):
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"].replace("Z", "+00:00"))


def test_the_example_outlasts_an_eviction_a_drain_and_a_vanished_node(cluster, box):
    shutil.copytree(ROOT / "examples/digits", box.dir, dirs_exist_ok=True)
    example = yaml.safe_load((box.dir / "respot.yaml").read_text())
    example["vars"]["steps"], example["defaults"]["grace"] = 20000, 8
    example["tasks"]["train"]["matrix"]["lr"] = ["1e-3"]
    label, local = "train[lr=1e-3]", ("--store", box.top / "local")
    cluster.pipeline(example)
    box.respot("run", *local)
    box.respot("get", label, "--to", box.top / "undisturbed", *local)
    cluster.add_nodes(spot=3)

    with StandIn() as wandb:
        box.env |= environment_for(wandb)
        cluster.pipeline(example)
        waiting = cluster.start_waiting()
        cluster.evict(cluster.saying("train", "step 1000:"))
        pod = cluster.saying("train", "attempt 1 resumes")
        cluster.plane.kubectl("drain", pod["spec"]["nodeName"], "--delete-emptydir-data")
        until(
            lambda: "in the store" in cluster.nodes.output(cluster.saying("train", "attempt 2")),
            "a save",
        )
        cluster.nodes.vanish(cluster.pods("train")[0]["spec"]["nodeName"])
        assert waiting.wait() == 0, waiting.output

    box.respot("get", label, "--to", box.top / "interrupted")
    undisturbed, interrupted = (
        (box.top / name / "weights.npz").read_bytes() for name in ("undisturbed", "interrupted")
    )
    assert interrupted == undisturbed
    attempts = box.status()[label]["attempts"]
    assert [a["outcome"] for a in attempts] == ["interrupted", "interrupted", "killed", "done"]
    [run] = wandb.runs.values()
    assert {a["wandb_id"] for a in attempts} == {run.id}
    assert [row["_step"] for row in run.received] == list(range(1, 20001))
    assert "step 1000:" in box.respot("logs", label, "--attempt", "0").stdout
    assert not cluster.task_jobs()


@pytest.mark.timeout(1500)
@pytest.mark.thorough
def test_the_translation_example_outlasts_evictions_and_a_vanished_node(cluster, box):
    example = translation.copy_to(box)
    undisturbed = translation.undisturbed(box)
    cluster.add_nodes(spot=2)

    with StandIn() as wandb:
        box.env |= environment_for(wandb)
        cluster.pipeline(example)
        waiting = cluster.start_waiting()
        cluster.evict(cluster.saying("backward", "Up. 1000 ", seconds=600))
        cluster.evict(cluster.saying("teacher-seed-1", "Up. 1000 ", seconds=600))
        pod = cluster.saying("student", "is in the store", seconds=600)
        cluster.nodes.vanish(pod["spec"]["nodeName"])
        assert waiting.wait() == 0, waiting.output
        translation.assert_left_no_trace(box, undisturbed, wandb)
        status = box.status()
        translation.assert_another_pair_shares(cluster, box)

    firsts = [status[label]["attempts"][0]["outcome"] for label in translation.TRAINERS]
    assert firsts == ["interrupted", "interrupted", "done", "killed"]


@pytest.mark.thorough
def test_ten_evictions_use_no_retry_and_meet_no_back_off(cluster, box):
    cluster.add_nodes()
    cluster.pipeline("train: {run: python stepper.py, retries: 0}")
    waiting = cluster.start_waiting()
    for step in range(1, 11):
        cluster.evict(cluster.saying("train", f"idle at step {step}\n"))
    cluster.saying("train", "idle at step 11")
    (box.probe / "go").touch()

    assert waiting.wait() == 0, waiting.output
    assert [a["outcome"] for a in box.status()["train"]["attempts"]] == ["interrupted"] * 10 + [
        "done"
    ]
    pods = [pod for pod in cluster.nodes.started if pod["metadata"]["name"].startswith("train")]
    # A Job waits before its second Pod, and never before its first.
    assert len({pod["metadata"]["labels"]["controller-uid"] for pod in pods}) == len(pods) == 11
    assert all(pod["spec"]["nodeSelector"] == SPOT for pod in pods)
    print("seconds from first Pod to last:", (created(pods[-1]) - created(pods[0])).seconds)


@pytest.mark.parametrize(("spot", "last"), [("prefer", "steady"), ("require", "spot-0")])
def test_three_interruptions_without_progress_move_a_task_that_may_move(cluster, box, spot, last):
    cluster.add_nodes()
    cluster.pipeline(f"train: {{run: python stepper.py --still, spot: {spot}}}")
    cluster.submit()
    for number, planned in enumerate((cluster.evict, cluster.evict, cluster.nodes.kill)):
        until(lambda: len(box.lines("starts")) > number, "an attempt")  # noqa: B023
        pod = cluster.saying("train", f"attempt {number} ")
        assert pod["spec"]["nodeName"].endswith("spot-0")
        planned(pod)

    assert cluster.saying("train", "attempt 3 ")["spec"]["nodeName"].endswith(last)
    assert box.status()["train"]["on_demand"] == (spot == "prefer")


def test_a_long_wait_for_spot_nodes_moves_a_task(cluster, box):
    cluster.add_nodes(spot=0)
    cluster.pipeline("train: {run: 'true'}", spot_wait="2s")
    cluster.submit("--wait")

    assert cluster.nodes.started[-1]["spec"]["nodeName"].endswith("steady")


def test_a_task_that_was_stopped_here_goes_on_in_the_cluster(cluster, box):
    cluster.add_nodes()
    cluster.pipeline("train: {run: python trainer.py --hold-at 25}")
    run = box.start("run")
    run.expect("holding")
    run.signal(signal.SIGINT)
    assert run.wait() == 130

    assert "resumed  train  from step 25" in cluster.submit("--wait").stdout
    assert [int(line.split()[1]) for line in box.lines("steps")] == list(range(1, 61))


def test_a_job_with_no_driver_resumes_after_an_eviction(cluster, box):
    cluster.add_nodes()
    cluster.pipeline("train: {run: python trainer.py --hold-at 25}")
    cluster.kubectl(
        "apply", "-f-", stdin=box.respot("render", "--to=kubernetes", "--upload").stdout
    )
    cluster.evict(cluster.saying("train", "holding"))
    cluster.kubectl("wait", "jobs", "--all", "--for=condition=Complete", "--timeout=60s")

    assert [int(line.split()[1]) for line in box.lines("steps")] == list(range(1, 61))
    assert "holding" in box.respot("logs", "--attempt", "0").stdout


def test_when_one_pod_of_several_goes_all_restart_with_every_nodes_files(cluster, box):
    cluster.add_nodes()
    cluster.pipeline("""
    train:
      nodes: 2
      retries: 0
      run: >-
        echo "$PET_NODE_RANK of $PET_NNODES at $JAX_COORDINATOR_ADDRESS" $(ls $RESPOT_RESUME_FROM);
        python stepper.py
    """)
    waiting, key = cluster.start_waiting(), box.keys()["train"]
    first = cluster.saying("train", "idle at step 1", count=2)
    until(lambda: len(box.lines("starts")) == 2, "both nodes")
    assert f"1 of 2 at {key}-0.{key}:29500" in cluster.nodes.output(first[1])
    [service] = cluster.items("services")
    assert service["spec"]["clusterIP"] == "None"
    cluster.evict(first[1])
    second = cluster.saying("train", "idle at step 2", count=2)
    until(lambda: len(box.lines("starts")) == 4, "both nodes")
    assert all("node-0 node-1" in cluster.nodes.output(pod) for pod in second)
    cluster.nodes.kill(second[0])
    until(lambda: len(box.lines("starts")) == 6, "both nodes")
    (box.probe / "go").touch()

    assert waiting.wait() == 0, waiting.output
    outcomes = [a["outcome"] for a in box.status()["train"]["attempts"]]
    assert outcomes == ["interrupted", "killed", "done"]
    until(lambda: not cluster.items("services"), "the Service to go")


@pytest.mark.thorough
def test_the_torchrun_example_outlasts_the_eviction_of_its_second_node(cluster, box):
    shutil.copytree(ROOT / "examples/torchrun", box.dir, dirs_exist_ok=True)
    example, local = (
        yaml.safe_load((box.dir / "respot.yaml").read_text()),
        ("--store", box.top / "local"),
    )
    cluster.pipeline(example, env={"MASTER_PORT": free_ports(1)[0]})
    box.respot("run", *local)
    box.respot("get", "train", "--to", box.top / "undisturbed", *local)
    cluster.add_nodes()
    waiting = cluster.start_waiting()
    cluster.evict(cluster.saying("train", "step 250:", count=2)[1])
    assert waiting.wait() == 0, waiting.output

    box.respot("get", "train", "--to", box.top / "interrupted")
    assert (box.top / "interrupted/weights.pt").read_bytes() == (
        box.top / "undisturbed/weights.pt"
    ).read_bytes()
    assert [a["outcome"] for a in box.status()["train"]["attempts"]] == ["interrupted", "done"]
