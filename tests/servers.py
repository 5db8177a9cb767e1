"""Real servers on loopback: SeaweedFS for S3, Azurite for Azure, and MLflow."""

import base64
import hashlib
import hmac
import json
import os
import signal
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager
from email.utils import formatdate
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session

from tests.sandbox import BIN, ROOT, until

TOOLS = ROOT / ".tools"
BUCKET = "models"
OPEN_BUCKET = "open"  # It asks for no credentials.
S3_KEY, S3_SECRET = "tester", "dummy-secret"
AZURE_ACCOUNT, AZURE_KEY = "tester", base64.b64encode(b"dummy-secret").decode()


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


@contextmanager
def _serving(command, folder, prepare, env=None):
    """Start a server, and call `prepare` until it works."""
    assert Path(command[0]).exists(), f"{command[0]} is missing: `make e2e` installs it"
    log = Path(folder, "server.log")
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, env=env, start_new_session=True
        )

    def is_ready():
        assert server.poll() is None, log.read_text()
        try:
            prepare()
        except (OSError, botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True

    try:
        until(is_ready, f"{command[0]} to start")
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def s3_client(port):
    return botocore.session.Session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=S3_KEY,
        aws_secret_access_key=S3_SECRET,
        config=botocore.config.Config(retries={"max_attempts": 0}, proxies={}, read_timeout=10),
    )


@contextmanager
def seaweedfs():
    """Yields the port of an S3 server that has both buckets."""
    services = ("s3", "master", "volume", "filer")
    flags = [f"-{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = free_ports(len(flags))
    client = s3_client(ports[0])

    def prepare():
        for bucket in (BUCKET, OPEN_BUCKET):
            if bucket not in [made["Name"] for made in client.list_buckets()["Buckets"]]:
                client.create_bucket(Bucket=bucket)
            client.put_object(Bucket=bucket, Key="ready", Body=b"x" * 5000)

    with tempfile.TemporaryDirectory(prefix="seaweedfs-") as folder:
        keys = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
        reader = [{"accessKey": "reader", "secretKey": S3_SECRET}]
        identities = [
            {"name": "tester", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]},
            {"name": "reader", "credentials": reader, "actions": ["Read", "List"]},
            {
                "name": "anonymous",
                "actions": [f"{a}:{OPEN_BUCKET}" for a in ("Read", "Write", "List")],
            },
        ]
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        command = [
            *(TOOLS / "seaweedfs/bin/weed", "server", "-dir=.", "-s3", "-s3.config=s3.json"),
            *(
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.telemetry=false",
                "-master.peers=none",
            ),
            *("-s3.port.iceberg=0", "-volume.max=100", "-master.volumeSizeLimitMB=1024"),
            *("-volume.minFreeSpace=0", f"-filer.localSocket={folder}/filer.sock"),
            f"-s3.localSocket={folder}/s3.sock",
            *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
        ]
        with _serving(command, folder, prepare, env={"HOME": folder, "GOGC": "400"}):
            yield ports[0]


@contextmanager
def azurite():
    """Yields the port of Azure's blob emulator, which has the container."""
    [port] = free_ports(1)

    def prepare():
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        signed = "PUT" + "\n" * 12 + "".join(f"{name}:{value}\n" for name, value in headers.items())
        signed += f"/{AZURE_ACCOUNT}/{AZURE_ACCOUNT}/{BUCKET}\nrestype:container"
        signature = hmac.digest(base64.b64decode(AZURE_KEY), signed.encode(), hashlib.sha256)
        headers["Authorization"] = (
            f"SharedKey {AZURE_ACCOUNT}:{base64.b64encode(signature).decode()}"
        )
        url = f"http://127.0.0.1:{port}/{AZURE_ACCOUNT}/{BUCKET}?restype=container"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(url, method="PUT", headers=headers)).close()

    command = [
        *(TOOLS / "azurite/node_modules/.bin/azurite-blob", "--silent", "--disableTelemetry"),
        *("--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence"),
        "--skipApiVersionCheck",
    ]
    env = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with tempfile.TemporaryDirectory() as folder, _serving(command, folder, prepare, env):
        yield port


@contextmanager
def mlflow():
    """Yields the address of an MLflow tracking server."""
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}"

    def prepare():
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health").close()

    command = [BIN / "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    with tempfile.TemporaryDirectory() as folder:
        env = {"PATH": str(BIN), "HOME": folder, "MLFLOW_DISABLE_TELEMETRY": "true"}
        env |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
        with _serving([*command, "--backend-store-uri=sqlite:///runs.db"], folder, prepare, env):
            yield url
