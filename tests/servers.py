"""Real servers on loopback: SeaweedFS, MinIO and Garage for S3, Azurite for Azure, and MLflow."""

import base64
import datetime
import hashlib
import hmac
import ipaddress
import json
import os
import signal
import socket
import ssl
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager
from email.utils import formatdate
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.sandbox import BIN, ROOT, until

TOOLS = ROOT / ".tools"
BUCKET = "models"
OPEN_BUCKET = "open"  # It asks for no credentials.
S3_KEY, S3_SECRET = "tester", "dummy-secret"
GARAGE_KEY, GARAGE_SECRET = "GK" + "0" * 24, "d" * 64
AZURE_ACCOUNT, AZURE_KEY = "tester", base64.b64encode(b"dummy-secret").decode()


def free_ports(count):
    return [_reserve_port() for _ in range(count)]


def _reserve_port():
    """It is left in TIME_WAIT: for a minute the kernel gives it only to a server that names it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        with socket.create_connection(address):
            server.accept()[0].close()
    return address[1]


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


def s3_client(port, key=S3_KEY, secret=S3_SECRET, authority=None):
    return botocore.session.Session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url=f"http{'s' * bool(authority)}://127.0.0.1:{port}",
        verify=authority,
        aws_access_key_id=key,
        aws_secret_access_key=secret,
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
def minio(certificates=None):
    """Yields the port of an S3 server that has the bucket. `certificates` is a folder."""
    port, console = free_ports(2)
    command = [TOOLS / "s3-servers/bin/minio", "server", "data", f"--address=127.0.0.1:{port}"]
    command += [f"--console-address=127.0.0.1:{console}"]
    command += [f"--certs-dir={certificates}"] * bool(certificates)
    env = {"MINIO_ROOT_USER": S3_KEY, "MINIO_ROOT_PASSWORD": S3_SECRET, "MINIO_CI_CD": "1"}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    env["MINIO_KMS_SECRET_KEY"] = f"ours:{base64.b64encode(bytes(32)).decode()}"
    client = s3_client(port, authority=certificates and f"{certificates}/ca.pem")
    with (
        tempfile.TemporaryDirectory(prefix="minio-") as folder,
        _serving(
            command, folder, lambda: client.create_bucket(Bucket=BUCKET), env | {"HOME": folder}
        ),
    ):
        yield port


@contextmanager
def garage():
    """Likewise, with Garage's own keys."""
    port, inner = free_ports(2)
    config = f"""
metadata_dir = "meta"
data_dir = "data"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:{inner}"
rpc_public_addr = "127.0.0.1:{inner}"
rpc_secret = "{"0" * 64}"
[s3_api]
s3_region = "us-east-1"
api_bind_addr = "127.0.0.1:{port}"
"""
    program = [TOOLS / "s3-servers/bin/garage", "--config=garage.toml"]

    def run(*words):
        return subprocess.check_output([*program, *words], cwd=folder, stderr=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory(prefix="garage-") as folder:
        Path(folder, "garage.toml").write_text(config)

        def connect():
            socket.create_connection(("127.0.0.1", port)).close()

        with _serving([*program, "server"], folder, connect, {}):
            run("layout", "assign", "-z=here", "-c=1G", run("node", "id", "-q")[:16])
            run("layout", "apply", "--version=1")
            run("key", "import", "--yes", GARAGE_KEY, GARAGE_SECRET)
            run("bucket", "create", BUCKET)
            run("bucket", "allow", "--read", "--write", BUCKET, "--key", GARAGE_KEY)
            yield port


def write_certificates(folder, *names):
    """An authority's `ca.pem`, and a server's `public.crt` and `private.key` for loopback."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string, datetime.timedelta(days=1)

    def certificate(subject, *extensions):
        builder = x509.CertificateBuilder(
            name("CN=ours"), name(subject), key.public_key(), 1, now - day, now + day
        )
        for extension in extensions:
            is_critical = isinstance(extension, x509.BasicConstraints)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    here = [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    here += map(x509.DNSName, ("localhost", *names))
    signs = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    files = {
        "ca.pem": certificate("CN=ours", x509.BasicConstraints(True, None), signs, own),
        "public.crt": certificate("CN=server", x509.SubjectAlternativeName(here), issuer),
        "private.key": pem(key),
    }
    for file, content in files.items():
        Path(folder, file).write_bytes(content)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(
        Path(folder, "public.crt"), Path(folder, "private.key")
    )
    return tls


def pem(key):
    plain = serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain)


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
