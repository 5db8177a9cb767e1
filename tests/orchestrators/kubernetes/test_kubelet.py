"""What the stand-in nodes only assume, on a real kubelet inside an emulated guest.

The guest's image has busybox. Python and respot come from this machine, through read-only claims.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.orchestrators.kubernetes.harness import Cluster
from tests.orchestrators.kubernetes.plane import PATH, Plane
from tests.sandbox import BIN, ROOT, until
from tests.servers import TOOLS

pytestmark = [pytest.mark.kubelet, pytest.mark.timeout(1500)]
VALUE = "$(HOME) $$ $(id) ${USER} $"
TRAIN = """
import json, os, sys, time, respot
task = respot.current()
if not task.resume_from:
    print("idle")
    while not task.should_save():
        time.sleep(0.2)
    with task.checkpoint(7) as folder:
        (folder / "model").write_text("saved at the notice")
seen = [sys.argv[1], os.environ["OWN"], os.environ["SHARED"], os.getuid()]
(task.output / "seen").write_text(json.dumps([*seen, (task.resume_from / "model").read_text()]))
"""


@pytest.fixture
def guest(box, s3):
    folder = Path(tempfile.mkdtemp(prefix="guest-"))
    plane = Plane(folder, "")

    def script(*arguments):
        env = {"PATH": f"{PATH}:/usr/sbin", "SHARE": "/", "HOME": str(folder)}
        subprocess.run([ROOT / "tests/lab/vm-node.sh", *arguments], env=env, check=True)

    try:
        cluster = Cluster(plane, box, s3.url)
        script("up", TOOLS / "guest", plane.kubeconfig)
        yield cluster
        cluster.close()
    finally:
        script("down", TOOLS / "guest")
        plane.script("down")
        shutil.rmtree(folder)


def lend(cluster, *paths):
    """Claims on this machine's folders, which `restricted` allows where a hostPath is refused."""
    for number, path in enumerate(paths):
        name, size = f"lent-{number}", {"storage": "1Gi"}
        claim = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
        volume = claim | {"capacity": size, "hostPath": {"path": f"/share{path}"}}
        body = {"metadata": {"name": name}, "spec": volume}
        cluster.plane.call("POST", "/api/v1/persistentvolumes", body)
        claim |= {"volumeName": name, "resources": {"requests": size}}
        cluster.create("persistentvolumeclaims", name, spec=claim)
    return {str(path): f"lent-{number}" for number, path in enumerate(paths)}


def test_a_restricted_pipeline_on_a_real_kubelet(guest, box, s3):
    def wait_for(label, text):
        try:
            until(lambda: text in json.dumps(box.status(label)[label]), f"{label}: {text}", 300)
        except AssertionError:
            print(box.respot("status").stdout, guest.kubectl("describe", "pods"))
            raise

    guest.enforce("restricted")
    box.write("train.py", TRAIN)
    env = {
        "PATH": f"{BIN}:/usr/bin:/bin",
        "SHARED": VALUE,
        "AWS_ENDPOINT_URL": s3.proxy.url.replace("127.0.0.1", "10.0.2.2"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "KUBERNETES_SERVICE_HOST": "10.0.2.2",
        "KUBERNETES_SERVICE_PORT": guest.plane.url.rpartition(":")[2],
    }
    tasks = {
        "train": {"run": "python train.py {{ value }}", "env": {"OWN": "{{ value }}"}},
        "hungry": {
            "needs": "train",
            "run": ["python", "-c", "b'x' * (1 << 30)"],
            "resources": {"memory": "250Mi"},
            "retries": 1,
        },
        "lacking": {"run": "true", "kubernetes": {"env": {"PATH": "/bin"}}},
        "unbuilt": {"run": "true", "image": "local.test/absent:1"},
        "locked": {"run": "true", "kubernetes": {"secret": "absent"}},
    }
    defaults = {"image": "local.test/box:1", "grace": 120}
    volumes = lend(guest, ROOT, sys.base_prefix, "/usr/lib/x86_64-linux-gnu")
    whole = {"vars": {"value": VALUE}, "defaults": defaults, "tasks": tasks}
    guest.pipeline(whole, provider=None, restricted=True, env=env, volumes=volumes)
    assert box.respot("check", "--on", "kubernetes", code=1).stdout.count("problem") == 1
    print(guest.submit().stdout)

    wait_for("train", '"running"')
    until(lambda: "idle" in box.respot("logs", "train").stdout, "the trainer", 300)
    guest.evict(guest.pods("train")[0])
    wait_for("hungry", "it ran out of memory; no retries left")
    status = box.status()
    print(box.respot("status").stdout, box.respot("logs", "--driver").stdout)

    box.respot("get", "train", "--to", box.top / "got")
    assert json.loads((box.top / "got/seen").read_text()) == [
        *[VALUE] * 3,
        1000,
        "saved at the notice",
    ]
    assert [a["outcome"] for a in status["train"]["attempts"]] == ["interrupted", "done"]
    assert [a["exit_code"] for a in status["hungry"]["attempts"]] == [75, 137]
    assert "has no respot" in status["lacking"]["note"]
    assert "cannot be pulled" in status["unbuilt"]["note"]
    assert 'secret "absent" not found' in status["locked"]["note"]
    box.respot("cancel")
    assert guest.items("jobs") == guest.items("pods") == []
