"""A real control plane on loopback, and an administrator's view of it."""

import json
import os
import signal
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import yaml

from tests.sandbox import ROOT
from tests.servers import TOOLS

PATH = f"{TOOLS / 'kubernetes/bin'}{os.pathsep}{os.environ['PATH']}"
# A vanished node is noticed in seconds, and a thousand Jobs are not throttled.
IMPATIENT = (
    "--node-monitor-grace-period=8s --node-monitor-period=1s --node-eviction-rate=10 "
    "--kube-api-qps=500 --kube-api-burst=500"
)


class Plane:
    def __init__(self, folder, flags):
        self.folder, self.flags = folder, flags
        self.kubeconfig = folder / "kubeconfig"
        self.script("up")
        config = yaml.safe_load(self.kubeconfig.read_text())
        self.url = config["clusters"][0]["cluster"]["server"]
        self.token = config["users"][0]["user"]["token"]
        tls = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=folder / "tls.crt")
        )
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)

    def script(self, action):
        assert (TOOLS / "kubernetes").exists(), "`make e2e` installs the control plane"
        subprocess.run(
            [ROOT / "tests/lab/control-plane.sh", action, self.folder],
            env={"PATH": PATH, "HOME": str(self.folder), "CONTROLLER_FLAGS": self.flags},
            stdout=subprocess.DEVNULL,
            check=True,
        )

    @contextmanager
    def without_api_server(self):
        os.kill(int((self.folder / "kube-apiserver.pid").read_text()), signal.SIGKILL)
        try:
            yield
        finally:
            self.script("up")

    def raw(self, method, path, data=None, headers=()):
        headers = {"Authorization": f"Bearer {self.token}", **dict(headers)}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=30) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def call(self, method, path, body=None, allow=()):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        data = None if body is None else json.dumps(body).encode()
        status, reply = self.raw(method, path, data, {"Content-Type": f"application/{kind}"})
        assert status < 300 or status in allow, reply
        return json.loads(reply) if status < 300 else None

    def kubectl(self, *arguments, stdin=None):
        env = {"PATH": PATH, "KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)}
        done = subprocess.run(
            ["kubectl", *arguments], input=stdin, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


class Namespace:
    """One test's part of the cluster, set up as the manual says."""

    def __init__(self, plane, name):
        self.plane, self.name = plane, name
        self.core = f"/api/v1/namespaces/{name}"
        self.batch = f"/apis/batch/v1/namespaces/{name}"
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        self.kubectl("apply", "-k", str(ROOT / "k8s"))

    def kubectl(self, *arguments, **options):
        return self.plane.kubectl("-n", self.name, *arguments, **options)

    def create(self, kind, name, **fields):
        self.plane.call("POST", f"{self.core}/{kind}", {"metadata": {"name": name}, **fields})

    def items(self, kind):
        return self.plane.call("GET", f"{self.batch if kind == 'jobs' else self.core}/{kind}")[
            "items"
        ]

    def pods(self, prefix, phase="Running"):
        """Those that are not on their way out, of the tasks whose key begins so."""
        return [
            pod
            for pod in self.items("pods")
            if pod["metadata"]["name"].startswith(prefix)
            and phase in (None, pod["status"]["phase"])
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def evict(self, pod):
        name = pod["metadata"]["name"]
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.plane.call("POST", f"{self.core}/pods/{name}/eviction", body)

    def enforce(self, level):
        self.plane.kubectl(
            "label", "namespace", self.name, f"pod-security.kubernetes.io/enforce={level}"
        )

    def token(self, account):
        path = f"{self.core}/serviceaccounts/{account}/token"
        return self.plane.call("POST", path, {"spec": {}})["status"]["token"]
