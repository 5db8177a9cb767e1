"""Moves a folder's files to or from a prefix with AWS's CRT, with no checksum. It is a peer."""

import os
import re
import sys

library, way, folder, prefix = sys.argv[1:]
sys.path[0] = library

from awscrt import auth, http, io, s3  # noqa: E402

scheme, host = os.environ["AWS_ENDPOINT_URL"].split("://")
options = {"tls_mode": s3.S3RequestTlsMode.DISABLED}
if scheme == "https":
    (trust := io.TlsContextOptions()).override_default_trust_store_from_path(
        None, os.environ["SSL_CERT_FILE"]
    )
    options = {"tls_connection_options": io.ClientTlsContext(trust).new_connection_options()}
keys = auth.AwsCredentialsProvider.new_environment()
client = s3.S3Client(
    region="us-east-1",
    signing_config=s3.create_default_s3_signing_config(
        region="us-east-1", credential_provider=keys
    ),
    # A server nearby is served best by its defaults, and a distant one by 128 connections.
    **({"part_size": 5 << 20, "throughput_target_gbps": 51.2} if "FAR" in os.environ else {}),
    **options,
)


def request(method, path, kind, size=None, **more):
    headers = [("Host", host), *([("Content-Length", str(size))] * (size is not None))]
    own = http.HttpRequest(method, f"/{path}", http.HttpHeaders(headers))
    return client.make_request(request=own, type=s3.S3RequestType[kind], **more)


def names():
    (bucket, _, start), after = prefix.partition("/"), ""
    while True:
        page = bytearray()
        request(
            "GET",
            f"{bucket}?list-type=2&prefix={start}&start-after={after}",
            "DEFAULT",
            operation_name="ListObjectsV2",
            on_body=lambda chunk, page=page, **_: page.extend(chunk),
        ).finished_future.result()
        found = re.findall(r"<Key>(.*?)</Key>", page.decode())
        yield from (key.rpartition("/")[2] for key in found)
        if b"<IsTruncated>true" not in page:
            return
        after = found[-1]


if way == "up":
    files = ((entry.name, entry.path, entry.stat().st_size) for entry in os.scandir(folder))
    due = [request("PUT", f"{prefix}/{n}", "PUT_OBJECT", s, send_filepath=p) for n, p, s in files]
else:
    os.makedirs(folder)
    due = [
        request("GET", f"{prefix}/{n}", "GET_OBJECT", recv_filepath=f"{folder}/{n}")
        for n in names()
    ]
for one in due:
    one.finished_future.result()
