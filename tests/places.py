"""Fixtures that put a test's store in a folder or on a real server."""

import functools
import os
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from respot.store.opening import open_store
from tests import servers
from tests.standins.proxy import Proxy, as_google
from tests.standins.taskcluster_server import Taskcluster


class Place:
    """A store, and the means to harm it."""

    def __init__(self, url, proxy, kind):
        self.url, self.proxy, self.kind = url, proxy, kind

    @property
    def objects(self):
        return open_store(self.url)

    def find(self, suffix):
        """The stored objects whose path ends so, in the order of their making."""
        return sorted(o.path for o in self.objects.walk("tasks") if o.path.endswith(suffix))

    @contextmanager
    def outage(self):
        if self.proxy:
            self.proxy.fault = lambda request, forward: None
            yield
            self.proxy.heal()
        else:
            Path(self.url).rename(f"{self.url}.unmounted")
            yield
            Path(f"{self.url}.unmounted").rename(self.url)


@functools.cache
def _one_s3_port(config):
    config.add_cleanup((stack := ExitStack()).close)
    return stack.enter_context(servers.seaweedfs())


def pytest_configure_node(node):
    if node.config.getoption("one_s3"):
        node.workerinput["s3_port"] = _one_s3_port(node.config)


@pytest.fixture(scope="session")
def s3_port(pytestconfig):
    return getattr(pytestconfig, "workerinput", {}).get("s3_port") or _one_s3_port(pytestconfig)


@pytest.fixture(scope="session")
def azure_port():
    with servers.azurite() as port:
        yield port


@pytest.fixture(scope="session")
def minio_port():
    with servers.minio() as port:
        yield port


@pytest.fixture(scope="session")
def garage_port():
    with servers.garage() as port:
        yield port


@contextmanager
def _place(kind, request, box, monkeypatch):
    with ExitStack() as stack:
        url, proxy, env, prefix = str(box.top / "store"), None, {}, f"a test/{uuid.uuid4().hex}"
        if kind in ("s3", "gs", "minio", "garage", "az"):
            port = {"gs": "s3", "az": "azure"}.get(kind, kind)
            proxy = stack.enter_context(Proxy(request.getfixturevalue(f"{port}_port")))
        if kind in ("s3", "minio", "garage"):
            url, is_garage = f"s3://{servers.BUCKET}/{prefix}", kind == "garage"
            env = {
                "AWS_ENDPOINT_URL": proxy.url,
                "AWS_ACCESS_KEY_ID": servers.GARAGE_KEY if is_garage else servers.S3_KEY,
                "AWS_SECRET_ACCESS_KEY": servers.GARAGE_SECRET if is_garage else servers.S3_SECRET,
            }
        elif kind == "gs":
            url, proxy.fault = f"gs://{servers.OPEN_BUCKET}/{prefix}", as_google
            env = {"GOOGLE_BASE_URL": proxy.url, "GOOGLE_BEARER_TOKEN": "dummy-token"}
        elif kind == "az":
            url = f"az://{servers.BUCKET}/{prefix}"
            env = {
                "AZURE_STORAGE_CONNECTION_STRING": f"AccountName={servers.AZURE_ACCOUNT};"
                f"AccountKey={servers.AZURE_KEY};"
                f"BlobEndpoint={proxy.url}/{servers.AZURE_ACCOUNT}"
            }
        elif kind == "artifacts":  # as seen from inside a run
            queue, url = stack.enter_context(Taskcluster()), "taskcluster://private/test"
            env = queue.enter_a_run()
        box.env |= env
        box.store = ["--store", url]
        for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:  # The test opens the store too.
            monkeypatch.delenv(name)
        for name, value in box.env.items():
            if name != "PROBE":
                monkeypatch.setenv(name, value)
        yield Place(url, proxy, kind)


def _on(*kinds):
    @pytest.fixture(
        params=[pytest.param(k, marks=[pytest.mark.e2e] * (k != "folder")) for k in kinds]
    )
    def fixture(request, box, monkeypatch):
        with _place(request.param, request, box, monkeypatch) as place:
            yield place

    return fixture


anywhere = _on("folder", "s3", "gs", "az")
any_store = _on("folder", "s3", "gs", "az", "artifacts", "minio", "garage")
any_bucket = _on("s3", "gs", "az", "minio", "garage")
minio = _on("minio")
garage = _on("garage")
artifacts = _on("artifacts")
bucket = _on("s3", "gs", "az")
place = _on("folder", "s3")
gs = _on("gs")
s3 = _on("s3")
folder_place = _on("folder")
