"""Loopback stand-ins for each cloud's metadata service, with the replies that it documents."""

import json
import threading
import time
from email.utils import formatdate

import pytest

from tests.standins.proxy import Server


class Cloud:
    """`all_is_well` is set once it has twice said so. The first answer was then acted on."""

    def __init__(self):
        self.doomed = False
        self.all_is_well = threading.Event()
        self.answers = 0

    def __call__(self, request):
        status, text, is_answer = self.reply(request, request.path.partition("?")[0])
        self.answers += is_answer
        if self.answers == 2:
            self.all_is_well.set()
        return status, {}, text.encode()


class Aws(Cloud):
    is_busy = False  # Every other token is an error page.

    def reply(self, request, path):
        token = f"token-{self.answers}"  # Each has expired by the next poll.
        if (request.method, path) == ("PUT", "/latest/api/token"):
            self.is_busy = not self.is_busy
            if self.is_busy:
                return 503, "<html>\n<h1>Busy</h1>\n</html>", False
            has_lifetime = "x-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return (200, token, False) if has_lifetime else (400, "", False)
        if request.headers.get("x-aws-ec2-metadata-token") != token:
            return 401, "", False
        if self.doomed and path == "/latest/meta-data/spot/instance-action":
            return 200, '{"action": "terminate", "time": "2030-09-18T08:22:00Z"}', True
        return 404, "", True


class Gcp(Cloud):
    def reply(self, request, path):
        if request.headers.get("metadata-flavor") != "Google":
            return 403, "", False
        if path == "/computeMetadata/v1/instance/maintenance-event":
            return 200, "TERMINATE_ON_HOST_MAINTENANCE", False  # An earlier attempt has heard it.
        if path != "/computeMetadata/v1/instance/preempted":
            return 404, "", False
        return 200, "TRUE" if self.doomed else "FALSE", True


class GcpMaintenance(Gcp):
    def reply(self, request, path):
        if path.endswith("/maintenance-event"):
            return 200, "TERMINATE_ON_HOST_MAINTENANCE" if self.doomed else "NONE", True
        return 200, "FALSE", False


class Azure(Cloud):
    doom = "Preempt"

    def reply(self, request, path):
        if request.headers.get("metadata") != "true" or "api-version=" not in request.path:
            return 400, "", False
        if path == "/metadata/instance/compute/name":
            return 200, "pool_1", False
        soon, in_a_week = (formatdate(time.time() + s, usegmt=True) for s in (25, 7 * 86400))
        events = [
            ("Preempt", "pool_12", soon),
            ("Freeze", "pool_1", soon),
            ("Redeploy", "pool_1", in_a_week),
            ("Reboot", "pool_1", ""),  # the one that this machine has just come back from
            *[(self.doom, "pool_1", soon)] * self.doomed,
        ]
        listed = [
            {"EventId": str(number), "EventType": kind, "Resources": [name], "NotBefore": moment}
            | {"EventStatus": "Scheduled" if moment else "Started"}
            for number, (kind, name, moment) in enumerate(events)
        ]
        document = json.dumps({"DocumentIncarnation": 2, "Events": listed})
        return (200, document, True) if path == "/metadata/scheduledevents" else (404, "", False)


class AzureMaintenance(Azure):
    doom = "Redeploy"


@pytest.mark.parametrize(
    ("name", "kind", "grace"),
    [
        ("aws", Aws, "2 min"),
        ("gcp", Gcp, "30 s"),
        ("gcp", GcpMaintenance, "30 s"),
        ("azure", Azure, "30 s"),
        ("azure", AzureMaintenance, "30 s"),
    ],
)
def test_a_clouds_warning_is_a_notice(box, name, kind, grace):
    box.add("trainer.py")
    with Server(cloud := kind()) as server:
        flags = ["--cloud-notices", name, "--cloud-endpoint", server.url]
        attempt = box.start_exec(*flags, "python", "trainer.py", "--hold-at", 3)
        attempt.expect("holding")
        assert cloud.all_is_well.wait(30)
        assert attempt.process.poll() is None
        cloud.doomed = True
        assert attempt.wait() == 75

    assert "this machine" in attempt.output
    assert f"of {grace}" in attempt.output
    assert box.attempts()[0]["saved"] == 3


def test_under_skypilot_its_cloud_is_polled_and_its_task_gives_the_key(box):
    env = {"SKYPILOT_TASK_ID": "sky-managed-1_t_7-0", "SKYPILOT_CLUSTER_INFO": '{"cloud": "AWS"}'}
    (cloud := Aws()).doomed = True
    with Server(cloud) as server:
        done = box.respot("exec", "--cloud-endpoint", server.url, "sleep", 60, env=env, code=75)

    assert "the key is sky-managed-1_t_7-0" in done.stderr
    assert "AWS will terminate this machine" in done.stderr


def test_nothing_is_polled_unless_asked_for(box):
    with Server(cloud := Gcp()) as server:
        box.exec("--cloud-endpoint", server.url, "true")

    assert cloud.answers == 0


def test_a_service_that_does_not_answer_is_said_once_and_stops_nothing(box):
    polls = threading.Semaphore(0)
    with Server(lambda request: polls.release()) as server:
        script = 'while [ ! -e "$PROBE/go" ]; do sleep 0.01; done'
        attempt = box.start_exec(
            "--cloud-notices=gcp", "--cloud-endpoint", server.url, "sh", "-c", script
        )
        assert all(polls.acquire(timeout=30) for _ in range(3))
        (box.probe / "go").touch()
        assert attempt.wait() == 0

    assert attempt.output.count("warning: cannot ask") == 1
