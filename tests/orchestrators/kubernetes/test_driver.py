"""The driver may die, double or lose the cluster, and still each task runs once."""

import itertools
import json
import random
import re
import time
from collections import Counter

import pytest
import yaml

from tests.sandbox import until
from tests.standins.proxy import Server

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]
NOTE = 'echo "$RESPOT_KEY" >> "$PROBE/ran"'
CHAIN = f"""
a: {{run: '{NOTE}'}}
b: {{run: '{NOTE}', needs: a, matrix: {{n: [1, 2]}}}}
c: {{run: '{NOTE}', needs: b}}
"""


def take_over(cluster, *arguments):
    """Submit with no node for the driver, and return its command, to be run by the test."""
    assert "waits for a node" in cluster.submit(*arguments).stdout
    [job] = cluster.items("jobs")
    cluster.kubectl("delete", "job", job["metadata"]["name"])
    return job["spec"]["template"]["spec"]["containers"][0]["args"]


def test_killed_and_doubled_drivers_run_no_task_twice(cluster, box):
    cluster.pipeline(CHAIN + f"bad: {{run: '{NOTE}; exit 3', retries: 1}}")
    command, chance = take_over(cluster), random.Random(5)
    cluster.add_nodes()
    for kills in itertools.count():
        drivers = [box.start(*command) for _ in range(2)]
        if drivers[0].expect("respot: ") and kills < 12:
            time.sleep(chance.uniform(0, 0.8))  # to strike at another point each time
            for driver in drivers:
                driver.process.kill()
        if 0 in [driver.wait() for driver in drivers]:
            break

    assert kills >= 2  # No driver lives through two levels of the chain.
    assert Counter(box.lines("ran")) == {k: 1 + (label == "bad") for label, k in box.keys().items()}


@pytest.mark.thorough
def test_the_driver_outlasts_an_eviction_and_its_node(cluster, box):
    cluster.add_nodes()
    cluster.pipeline(f"train: {{run: python stepper.py}}\nlater: {{run: '{NOTE}', needs: train}}")
    waiting = cluster.start_waiting()
    waiting.expect("is running")
    cluster.saying("train", "idle")
    [driver] = cluster.pods("respot-")
    cluster.evict(driver)
    [driver] = until(lambda: cluster.pods("respot-"), "another driver")
    cluster.nodes.vanish(driver["spec"]["nodeName"])
    (box.probe / "go").touch()

    assert waiting.wait() == 0, waiting.output
    assert (box.lines("starts"), len(box.lines("ran"))) == (["train"], 1)


def test_the_driver_outlasts_expired_watches_throttling_and_a_restart(cluster, box):
    cluster.pipeline(
        "train: {run: python stepper.py}\n" + CHAIN.replace("a: {", "a: {needs: train, ")
    )
    command, seen, turns = take_over(cluster), Counter(), itertools.count()

    def answer(request):
        if next(turns) % 4 == 0:
            seen["429"] += 1
            return 429, {"Retry-After": "1"}, b"Too many requests"
        if "watch=true" in request.path and next(turns) % 3 == 0:
            seen["410"] += 1
            gone = {"kind": "Status", "code": 410, "message": "too old resource version"}
            return 200, {}, json.dumps({"type": "ERROR", "object": gone}).encode() + b"\n"
        path = re.sub(r"timeoutSeconds=\d+", "timeoutSeconds=1", request.path)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        status, body = cluster.plane.raw(request.method, path, request.body or None, headers)
        return status, {"Content-Type": "application/json"}, body

    token = cluster.token("respot-driver")
    with Server(answer) as proxy:
        config = {
            "clusters": [{"name": "c", "cluster": {"server": proxy.url}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (box.top / "config").write_text(yaml.safe_dump(config))
        cluster.add_nodes()
        driver = box.start(*command, env={"KUBECONFIG": str(box.top / "config")})
        cluster.saying("train", "idle")
        with cluster.plane.without_api_server():
            driver.expect("cannot reach the cluster")
        (box.probe / "go").touch()
        assert driver.wait() == 0, driver.output

    assert "5 done" in driver.output
    assert sorted(Counter(box.lines("ran")).values()) == [1] * 4
    assert seen["429"] and seen["410"]


@pytest.mark.thorough
def test_a_thousand_tasks_are_accepted(cluster, box):
    box.write(
        "held.j2",
        '{% extends "kubernetes/job.yaml.j2" %}{% block job %}suspend: true{% endblock %}',
    )
    shards = {"run": "echo {{ n }}", "matrix": {"n": [f"opus_Books/v{n}" for n in range(999)]}}
    join = {"run": "cat {{ inputs.shard | each }}", "needs": "shard"}
    cluster.pipeline({"shard": shards, "join": join}, template="held.j2")
    driver = box.start(*take_over(cluster))
    for _ in range(999):
        driver.expect("its Job is made")
    driver.process.kill()
    driver.wait()

    assert len(cluster.task_jobs()) == 999
    assert "its Job is suspended" in box.status()["shard[n=opus_Books/v7]"]["note"]
    cluster.kubectl(
        "apply", "-f-", stdin=box.respot("render", "--to=kubernetes", "--only=join").stdout
    )
