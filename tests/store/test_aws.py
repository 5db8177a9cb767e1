"""Buckets as AWS's own tools reach them. A proxy leads every name to a stand-in for S3."""

import re
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from respot.store.backends.bucket import Bucket
from tests.servers import write_certificates
from tests.standins.proxy import Server, refusal

LISTING = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
SESSION = (
    b"<CreateSessionResult><Credentials><SessionToken>of-a-session</SessionToken>"
    b"<SecretAccessKey>dummy</SecretAccessKey><AccessKeyId>session</AccessKeyId>"
    b"<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"
)
UPLOAD = b"<Result><UploadId>1</UploadId><ETag>x</ETag></Result>"


@contextmanager
def tunnel_to(server):
    """A proxy that leads every CONNECT to that server."""

    def carry(source, target):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    def serve():
        while True:
            try:
                client = listener.accept()[0]
            except OSError:
                return
            client.recv(1 << 16)
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = socket.create_connection(server.server_address)
            for ends in ((client, other), (other, client)):
                threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def reach(folder_place, box, monkeypatch):
    """Lists a bucket and sends it a large file. Gives the last requests, with their regions."""

    def reach(bucket, host, region, config="", **env):
        asked = []

        def answer(request):
            signed = re.search(r"/\d{8}/([\w-]+)/s3", request.headers.get("authorization", ""))
            if request.headers["host"] != host or signed[1] != region:
                status, _, body = refusal(301, "PermanentRedirect")
                return status, {"x-amz-bucket-region": region}, body * (request.method != "HEAD")
            if "session" in request.path:
                return 200, {}, SESSION
            asked.extend([request] * (request.method != "HEAD"))
            return 200, {"ETag": "x"}, LISTING if "list-type" in request.path else UPLOAD

        server = Server(answer)
        tls = write_certificates(box.top, host, f"{bucket}.s3.us-east-1.amazonaws.com")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        file = box.write("config", f"[default]\nca_bundle = {box.top}/ca.pem\n{config}")
        with server, tunnel_to(server) as proxy:
            env |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
            for name, value in (env | {"HTTPS_PROXY": proxy, "AWS_CONFIG_FILE": file}).items():
                monkeypatch.setenv(name, str(value))
            (own := Bucket(f"s3://{bucket}/p")).names("tasks")
            own.upload("small", [b"x"], 1)
            own.upload("large", [bytes(6 << 20)], 6 << 20)
        assert len(asked) == 6
        return asked

    return reach


@pytest.mark.parametrize(
    ("bucket", "host", "region", "config"),
    [
        ("far", "far.s3.eu-west-3.amazonaws.com", "eu-west-3", ""),
        ("ours", "ours.s3.cn-north-1.amazonaws.com.cn", "cn-north-1", "region = cn-north-1"),
        (
            "ours",
            "ours.store.invalid",
            "east",
            "region = east\nendpoint_url = https://store.invalid\ns3 =\n addressing_style=virtual",
        ),
    ],
    ids=["another region", "China", "virtual"],
)
def test_a_bucket_is_reached_where_it_is(reach, bucket, host, region, config):
    assert {request.path[:3] for request in reach(bucket, host, region, config)} == {"/?d", "/p/"}


def test_a_directory_bucket_is_reached_in_its_zone_with_a_session(reach):
    bucket = "fast--usw2-az1--x-s3"
    asked = reach(bucket, f"{bucket}.s3express-usw2-az1.us-west-2.amazonaws.com", "us-west-2")

    assert {request.headers["x-amz-s3session-token"] for request in asked} == {"of-a-session"}


def test_a_kms_key_alone_is_enough(reach):
    asked = reach("b-1", "b-1.s3.us-east-1.amazonaws.com", "us-east-1", AWS_SSE_KMS_KEY_ID="key")

    for request in asked[1:3]:
        assert request.headers["x-amz-server-side-encryption"] == "aws:kms"
        assert request.headers["x-amz-server-side-encryption-aws-kms-key-id"] == "key"
