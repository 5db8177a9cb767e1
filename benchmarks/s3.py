"""An S3 server with its data in memory, for respot and for the tools that it is measured beside."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager

from benchmarks.measuring import sandbox
from tests import servers

PEERS = servers.TOOLS / "peers/bin"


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


def clear(port, bucket):
    """Only deleting a bucket makes this server free its memory at once."""
    client = servers.s3_client(port)
    if bucket in [found["Name"] for found in client.list_buckets()["Buckets"]]:
        while found := client.list_objects_v2(Bucket=bucket).get("Contents"):
            keys = [{"Key": item["Key"]} for item in found]
            client.delete_objects(Bucket=bucket, Delete={"Objects": keys})
        client.delete_bucket(Bucket=bucket)
    client.create_bucket(Bucket=bucket)
    client.put_object(Bucket=bucket, Key="warm", Body=b"x" * 5000)
