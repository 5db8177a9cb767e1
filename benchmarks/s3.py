"""An S3 server with its data in memory, for respot and for the tools that it is measured beside."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import sandbox
from tests import servers

PEERS = servers.TOOLS / "peers/bin"
BUCKETS = {}  # the present one for "peer" and for "store"


@contextmanager
def in_memory(gib):
    """Yields a sandbox and the server's port. On a disk the same runs vary twofold."""
    tempfile.tempdir = os.environ.get("BENCH_MEMORY", "/dev/shm")
    if shutil.disk_usage(tempfile.tempdir).free < gib << 30:
        sys.exit(f"{tempfile.tempdir} has under {gib} GiB. Name a larger tmpfs in BENCH_MEMORY.")
    with servers.seaweedfs() as port, sandbox() as box:
        point_at(box, port)
        yield box, port


def point_at(box, port):
    url = f"http://127.0.0.1:{port}"
    box.env |= {"AWS_ACCESS_KEY_ID": servers.S3_KEY, "AWS_SECRET_ACCESS_KEY": servers.S3_SECRET}
    box.env |= {"AWS_ENDPOINT_URL": url, "S3_ENDPOINT_URL": url, "RCLONE_S3_ENDPOINT": url}
    box.env |= {"RCLONE_S3_ENV_AUTH": "true", "RCLONE_S3_PROVIDER": "SeaweedFS"}
    box.env |= {"AWS_REGION": "us-east-1", "AWS_DEFAULT_REGION": "us-east-1"}


def renew(port, role):
    """Only deleting a bucket makes this server free its memory at once, and its name may linger."""
    client = servers.s3_client(port)
    if old := BUCKETS.get(role):
        while found := client.list_objects_v2(Bucket=old).get("Contents"):
            client.delete_objects(
                Bucket=old, Delete={"Objects": [{"Key": o["Key"]} for o in found]}
            )
        client.delete_bucket(Bucket=old)
    BUCKETS[role] = name = f"{role}-{os.urandom(4).hex()}"
    client.create_bucket(Bucket=name)
    client.put_object(Bucket=name, Key="warm", Body=b"x" * 5000)


def store():
    return f"--store=s3://{BUCKETS['store']}"


def crt(way, folder, prefix):
    return [
        sys.executable,
        Path(__file__).with_name("crt.py"),
        servers.TOOLS / "crt",
        way,
        folder,
        prefix,
    ]
