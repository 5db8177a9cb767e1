"""A stand-in for kubelets: it registers nodes, and runs their Pods' commands as local processes.

Each command is the first process of its own namespaces, with its Pod's host name, service account
and working folder. There are no images: every one has this machine's programs, except that
`bare` lacks respot and `missing` cannot be pulled. `runtime` has `make bundle`'s folder, and
`empty` has nothing on its PATH. A sidecar runs nothing, and never ends. Its messages are those of a
real kubelet, which `make kubelet` checks.
"""

import base64
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import psutil

from tests.sandbox import BUNDLE

UNSHARE = [
    "unshare",
    "--map-root-user",
    "--mount",
    "--uts",
    "--pid",
    "--kill-child",
    "--mount-proc",
]
# Nothing can be mounted at /respot without making that folder, so it is moved under /run.
ENTER = """
mount -t tmpfs none /run; mkdir -p /run/respot /run/secrets/kubernetes.io
mount --bind "$1/work" /run/respot; mount --bind "$1/hosts" /etc/hosts
ln -s "$1/account" /run/secrets/kubernetes.io/serviceaccount
hostname "$2"; shift 2; exec "$@"
"""


@dataclass
class Running:
    pod: dict
    folder: Path
    todo: list
    process: subprocess.Popen | None = None
    deadline: float | None = None
    reason: str = "Error"
    has_ended: bool = False
    outlived: dict | None = None  # how its container has ended, while a sidecar goes on
    ended: object = ()
    status: object = ()

    def signal(self, number):
        with suppress(psutil.Error):
            for first in psutil.Process(self.process.pid).children() if self.process else ():
                first.send_signal(number)


class Nodes:
    def __init__(self, namespace, folder, env):
        self.started = []  # each Pod, as it was when its command started
        self._space, self._plane, self._folder, self._env = namespace, namespace.plane, folder, env
        self._alive, self._all, self._pods = set(), set(), {}
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._error = None
        self._threads = [
            threading.Thread(target=self._repeat, args=job)
            for job in ((self._sync, 0.15), (self._renew, 1))
        ]
        for thread in self._threads:
            thread.start()

    def add(self, name, labels=(), taints=()):
        room = {"cpu": "64", "memory": "256Gi", "pods": "100", "ephemeral-storage": "1Ti"}
        node = {
            "metadata": {"name": name, "labels": dict(labels)},
            "spec": {"taints": list(taints)},
            "status": {"capacity": room, "allocatable": room, "conditions": [_ready()]},
        }
        self._plane.call("POST", "/api/v1/nodes", node)
        self._all.add(name)
        self._alive.add(name)

    def vanish(self, name):
        """Pull the plug: its processes die, and the control plane hears no more."""
        with self._lock:
            self._alive.discard(name)
            for running in self._pods.values():
                if running.pod["spec"]["nodeName"] == name:
                    running.signal(signal.SIGKILL)

    def kill(self, pod, reason="Error", ended=(), status=()):
        """`ended` and `status` add to what is said of its container, and of the Pod."""
        with self._lock:
            running = self._pods[pod["metadata"]["uid"]]
            running.reason, running.ended, running.status = reason, ended, status
            running.signal(signal.SIGKILL)

    def output(self, pod):
        return (self._folder / pod["metadata"]["uid"] / "log").read_text(errors="replace")

    def close(self):
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        for running in self._pods.values():
            if running.process:
                running.process.kill()
                running.process.wait()
                print(f"--- {running.pod['metadata']['name']}\n{self.output(running.pod)[-2000:]}")
        for name in self._all:
            self._plane.call("DELETE", f"/api/v1/nodes/{name}")
        assert not self._error, self._error

    def _repeat(self, action, pause):
        while not self._stopped.wait(pause):
            try:
                action()
            except OSError:  # The API server is restarting.
                continue
            except AssertionError as error:
                self._error = error if "forbidden" not in str(error) else self._error

    def _renew(self):
        for name in list(self._alive):
            self._plane.call(
                "PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [_ready()]}}
            )

    def _sync(self):
        for pod in self._space.items("pods"):
            with self._lock:
                if pod["spec"].get("nodeName") in self._alive:
                    self._tend(pod)

    def _tend(self, pod):
        meta = pod["metadata"]
        own = (one for one in pod["spec"]["containers"] if one["name"] != "sidecar")
        todo = [*pod["spec"].get("initContainers", []), *own]
        running = self._pods.setdefault(meta["uid"], Running(pod, self._folder / meta["uid"], todo))
        is_deleted = "deletionTimestamp" in meta
        if running.outlived and not running.has_ended:
            if is_deleted:
                self._report(running, "Failed", running.outlived)
        elif running.has_ended or (is_deleted and not running.process):
            if is_deleted and not running.has_ended:
                self._report(running, "Failed", {"waiting": {"reason": "ContainerCreating"}})
            if is_deleted and meta["deletionGracePeriodSeconds"]:
                body = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                self._plane.call(
                    "DELETE", f"{self._space.core}/pods/{meta['name']}", body, (404, 409)
                )
        elif not running.process:
            self._start(running)
        elif (code := running.process.poll()) is not None:
            self._collect(running, code)
        elif is_deleted and running.deadline is None:
            running.deadline = time.monotonic() + meta["deletionGracePeriodSeconds"]
            running.signal(signal.SIGTERM)
        elif running.deadline and time.monotonic() > running.deadline:
            running.signal(signal.SIGKILL)

    def _collect(self, running, code):
        said = self.output(running.pod)
        # `unshare` cannot pass on a SIGKILL of its child, and says so.
        code = 137 if code < 0 or "sigprocmask unblock failed" in said else code
        ended = {"exitCode": code, "reason": running.reason if code else "Completed"}
        if code == 0 and len(running.todo) > 1:
            running.todo.pop(0)
            running.process = None
        else:
            ended["message"] = said[-2048:] if code else ""
            state, phase = (
                {"terminated": ended | dict(running.ended)},
                "Failed" if code else "Succeeded",
            )
            if running.pod["spec"]["containers"][1:] and not running.todo[1:]:
                running.outlived, phase = state, "Running"
            self._report(running, phase, state)

    def _start(self, running):
        pod, container, folder = running.pod, running.todo[0], running.folder
        if container["image"] == "missing":
            message = 'failed to pull and unpack image "docker.io/library/missing:latest"'
            return self._wait(running, "ErrImagePull", message)
        try:
            env = self._environment(pod, container)
        except LookupError as error:
            return self._wait(running, "CreateContainerConfigError", error.args[0])
        words = [*container["command"], *container.get("args", [])]
        words = [_moved(_expanded(word, env)) for word in words]
        if words[0] == "respot" and container["image"] == "bare":
            message = 'exec: "respot": executable file not found in $PATH'
            ended = {"exitCode": 128, "reason": "StartError", "message": message}
            return self._report(running, "Failed", {"terminated": ended})
        if container["image"] == "runtime":
            words = [re.sub(r"^/opt/respot\b", str(BUNDLE), word) for word in words]
            env["PATH"] = f"{BUNDLE}/bin:/bin"
        if container["image"] == "empty":  # Its own variables suit another Python.
            words = ["env", "PATH=/nowhere", "PYTHONHOME=/nowhere", *words]
        if (hosts := self._hosts(pod)) is None:
            return None
        (folder / "work/home").mkdir(parents=True, exist_ok=True)
        (folder / "hosts").write_text(hosts)
        self._lend_account(pod, folder / "account")
        with (folder / "log").open("wb") as log:
            running.process = subprocess.Popen(
                [*UNSHARE, "sh", "-ec", ENTER, "-", folder, _host_name(pod), *words],
                cwd="/",
                env={name: _moved(value) for name, value in env.items()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if len(running.todo) == 1:
            self.started.append(pod)
            self._report(running, "Running", {"running": {}})
        return None

    def _environment(self, pod, container):
        host, _, port = self._plane.url.removeprefix("https://").partition(":")
        env = self._env | {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
        for item in container["env"]:
            source = item.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                path = f"{self._space.core}/secrets/{secret['name']}"
                if not (found := self._plane.call("GET", path, allow=(404,))):
                    raise LookupError(f'secret "{secret["name"]}" not found')
                env[item["name"]] = base64.b64decode(found["data"][secret["key"]]).decode()
            elif field := source.get("fieldRef"):
                path = re.fullmatch(r"metadata\.(\w+)(?:\['(.*)'\])?", field["fieldPath"])
                value = pod["metadata"][path[1]]
                env[item["name"]] = value[path[2]] if path[2] else value
            else:
                env[item["name"]] = _expanded(item["value"], env)
        return env

    def _hosts(self, pod):
        """Node 0 has a name only once its Service exists."""
        names = ["localhost", _host_name(pod)]
        if domain := pod["spec"].get("subdomain"):
            if not self._plane.call("GET", f"{self._space.core}/services/{domain}", allow=(404,)):
                return None
            names.append(f"{pod['metadata']['labels']['job-name']}-0.{domain}")
        return "".join(f"127.0.0.1 {name}\n" for name in names)

    def _lend_account(self, pod, folder):
        folder.mkdir(exist_ok=True)
        (folder / "token").write_text(self._space.token(pod["spec"]["serviceAccountName"]))
        (folder / "namespace").write_text(self._space.name)
        shutil.copy(self._plane.folder / "tls.crt", folder / "ca.crt")

    def _wait(self, running, reason, message):
        self._report(running, "Pending", {"waiting": {"reason": reason, "message": message}})

    def _report(self, running, phase, state):
        container, is_last = running.todo[0], len(running.todo) == 1
        own = {"name": container["name"], "image": container["image"], "state": state}
        status = {
            "phase": phase,
            "containerStatuses" if is_last else "initContainerStatuses": [own],
            "conditions": [{"type": "Ready", "status": str(phase == "Running")}],
        }
        if is_last and running.pod["spec"]["containers"][1:]:
            sidecar = {"running": {}} if phase == "Running" else {"terminated": {"exitCode": 143}}
            status["containerStatuses"].insert(
                0, {"name": "sidecar", "image": "x", "state": sidecar}
            )
        path = f"{self._space.core}/pods/{running.pod['metadata']['name']}/status"
        self._plane.call("PATCH", path, {"status": status | dict(running.status)}, allow=(404,))
        running.has_ended = phase in ("Failed", "Succeeded")


def _ready():
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"type": "Ready", "status": "True", "lastHeartbeatTime": now}


def _host_name(pod):
    return pod["spec"].get("hostname") or pod["metadata"]["name"]


def _expanded(text, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)


def _moved(text):
    return re.sub(r"(?<![\w/.-])/respot\b", "/run/respot", text)
