"""What one service or another does otherwise: permissions, checksums, names and bills."""

import base64
import hashlib
import json
import os
from urllib.parse import unquote

import pytest

from respot.base.errors import RespotError
from respot.base.retry import once
from respot.store.backends.folder import Folder
from respot.store.backends.service import Stated
from respot.store.opening import open_store
from respot.store.rereading import DamagedError
from respot.store.transfers.bucket_data import list_bucket_data
from respot.store.transfers.sending import unwatched
from respot.store.transfers.stated_checksums import worked_out
from tests import servers
from tests.standins.proxy import as_google, refusal

TRAINER = """
import os, time, respot
task = respot.current()
for step in range(1, 4):
    task.log({"loss": step}, step=step)
    print("at", step)
    with task.checkpoint(step) as folder:
        (folder / "model").write_text(str(step))
    while not os.path.exists(f"stored-{step}"):
        time.sleep(0.01)
"""


def forbid_deleting(gs):
    written = set()

    def fault(request, forward):
        is_new = request.path not in written or "x-goog-if-generation-match" in request.headers
        if request.method == "DELETE" or (request.method == "PUT" and not is_new):
            return refusal(403, "AccessDenied")
        written.update([request.path] * (request.method == "PUT"))
        return as_google(request, forward)

    gs.proxy.fault = fault


def test_with_no_right_to_delete_every_checkpoint_row_and_line_is_stored(box, gs):
    forbid_deleting(gs)
    box.write("train.py", TRAINER)
    attempt = box.start_exec("python", "train.py")
    for step in (1, 2, 3):
        attempt.expect(f"step {step} is in the store")
        box.write(f"stored-{step}", "")

    assert attempt.wait() == 0
    assert [row["step"] for row in box.curve("--key=job")] == [1, 2, 3]
    assert "at 3" in box.respot("logs", *box.store, "--key=job").stdout


def test_a_record_that_may_not_be_replaced_reads_as_its_newest_and_is_deleted_whole(gs):
    forbid_deleting(gs)
    for number, store in enumerate([first := gs.objects, first, gs.objects, first]):
        store.write("a/record", b"%d" % number)
        assert gs.objects.read("a/record") == b"%d" % number
    first.upload("a/files/one", [b"same"], 4)
    first.upload("a/files/one", [b"same"], 4)  # as after a lost reply
    with pytest.raises(RespotError):
        first.upload("a/files/one", [b"other"], 5)
    assert [one.path for one in first.walk("")] == ["a/files/one", "a/record"]

    gs.proxy.fault = as_google
    gs.objects.delete(["a/record"])
    assert [one.path for one in first.walk("versions")] == ["versions/in-use"]


def put(minio, name, data, parts=(), **more):
    client, where = servers.s3_client(minio.proxy.port), {"Bucket": servers.BUCKET}
    where["Key"] = f"{minio.url.split('/', 3)[3]}/{name}"
    if not parts:
        return client.put_object(**where, Body=data, **more)
    where["UploadId"], tags = client.create_multipart_upload(**where, **more)["UploadId"], []
    for number, (start, end) in enumerate(zip((0, *parts), (*parts, None), strict=True), 1):
        reply = client.upload_part(**where, PartNumber=number, Body=data[start:end], **more)
        kept = {n: v for n, v in reply.items() if more and n.startswith("Checksum")}
        tags.append({"PartNumber": number, "ETag": reply["ETag"], **kept})
    return client.complete_multipart_upload(**where, MultipartUpload={"Parts": tags})


def garble(place, times, serve=lambda request, forward: forward(request)):
    def fault(request, forward):
        status, headers, body = serve(request, forward)
        is_start = request.headers.get("range", "bytes=0-").startswith("bytes=0-")
        if request.method == "GET" and unquote(request.path).endswith("/0") and is_start and times:
            body = bytes([body[0] ^ 1]) + body[1:]
            times.pop()
        return status, headers, body

    place.proxy.fault = fault


@pytest.mark.parametrize(
    ("count", "size", "settings"),
    [
        (40, 100, {}),
        (1, 300_000, {"ChecksumAlgorithm": "SHA256"}),
        (1, 100, {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "ours"}),
        (1, 11 << 20, {"parts": [5 << 20, 10 << 20]}),
        (1, 6 << 20, {"parts": [5 << 20], "ChecksumAlgorithm": "CRC32"}),
        (1, 12 << 20, {"parts": [5 << 20, 11 << 20]}),
    ],
    ids=["small", "sha256", "kms", "parts", "parts with crc32", "uneven parts"],
)
def test_data_is_verified_by_the_services_checksum(minio, tmp_path, count, size, settings):
    data = os.urandom(size)
    for number in range(count):
        put(minio, f"data/{number}", data, **settings)
    garble(minio, due := [1])
    list_bucket_data(f"{minio.url}/data").fetch(tmp_path / "got", unwatched, once)

    assert ((tmp_path / "got/data/0").read_bytes() == data, due) == (True, [])


def test_the_crcs_have_their_published_check_values():
    found = (
        worked_out(Stated(n, b""), lambda *_: [b"1234", b"56789"], 9)
        for n in ("CRC32C", "CRC64NVME")
    )

    assert [one.hex() for one in found] == ["e3069283", "ae8b14860a799888"]


def test_googles_crc_is_used_and_a_lasting_fault_is_named(gs, tmp_path):
    def serve(request, forward):
        status, headers, body = as_google(request, forward)
        return status, headers | {"x-goog-hash": "crc32c=4waSgw=="}, body

    gs.objects.write("data/0", b"123456789")
    garble(gs, [1], serve)
    data = list_bucket_data(f"{gs.url}/data")
    data.fetch(tmp_path / "got", unwatched, once)
    assert (tmp_path / "got/data/0").read_bytes() == b"123456789"

    garble(gs, [1] * 99, serve)
    with pytest.raises(DamagedError, match=r"data/0 has the CRC32C \w+, and its service states"):
        data.fetch(tmp_path / "again", unwatched, once)


def test_data_in_any_bucket_is_verified(any_bucket, tmp_path):
    url, serve = any_bucket.url.replace(" ", "-"), any_bucket.proxy.fault

    def as_the_service(request, forward):
        status, headers, body = serve(request, forward)
        md5 = base64.b64encode(hashlib.md5(b"content").digest()).decode()
        return status, headers | ({"x-goog-hash": f"md5={md5}"} if url[0] == "g" else {}), body

    open_store(url).write("data/0", b"content")
    garble(any_bucket, due := [1], as_the_service)
    list_bucket_data(f"{url}/data").fetch(tmp_path / "got", unwatched, once)

    assert ((tmp_path / "got/data/0").read_bytes(), due) == (b"content", [])


@pytest.mark.parametrize("name", ["a//b", "a/./b", "a\tb"])
def test_an_odd_key_in_data_is_named_at_once(garage, name):
    client = servers.s3_client(garage.proxy.port, servers.GARAGE_KEY, servers.GARAGE_SECRET)
    key = f"{garage.url.split('/', 3)[3]}/data/{name}"
    client.put_object(Bucket=servers.BUCKET, Key=key, Body=b"x")

    with pytest.raises(RespotError, match="cannot be a file's name") as raised:
        list_bucket_data(f"{garage.url}/data")
    assert type(raised.value) is RespotError and "data/a" in str(raised.value)


def test_garage_is_refused_as_a_store(box, garage):
    assert "ignores the create-if-absent condition" in box.exec("true", code=78).stderr


def test_versioning_is_named_with_its_days(minio):
    client, bucket = servers.s3_client(minio.proxy.port), f"b-{os.urandom(4).hex()}"
    client.create_bucket(Bucket=bucket)
    found = [(store := open_store(f"s3://{bucket}/ours")).keeps_deleted()]
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    found.append(store.keeps_deleted())
    rules = [
        {"Status": "Enabled", "Filter": {"Prefix": prefix}, "ID": prefix}
        | {"NoncurrentVersionExpiration": {"NoncurrentDays": days}}
        for prefix, days in (("theirs/", 1), ("ours/", 30))
    ]
    client.put_bucket_lifecycle_configuration(
        Bucket=bucket, LifecycleConfiguration={"Rules": rules}
    )

    assert [*found, store.keeps_deleted()] == ["", "versioning", "versioning, for 30 days"]


@pytest.mark.parametrize(("status", "said"), [(200, "soft delete, for 7 days"), (403, "")])
def test_googles_soft_delete_is_named_where_it_may_be_read(gs, status, said):
    policy = json.dumps({"softDeletePolicy": {"retentionDurationSeconds": "604800"}}).encode()
    gs.proxy.fault = lambda request, forward: (
        (status, {}, policy)
        if request.path.startswith("/storage/v1/b/")
        else as_google(request, forward)
    )

    assert gs.objects.keeps_deleted() == said


def test_a_folder_that_remembers_absent_names_as_nfs_does_shows_a_new_record(tmp_path, monkeypatch):
    absent, store, plain_scandir = set(), Folder(str(tmp_path)), os.scandir

    def remembering_open(path, *arguments, **named):
        if path in absent or not path.exists():
            absent.add(path)
            raise FileNotFoundError(path)
        return open(path, *arguments, **named)

    def scandir(folder):
        absent.difference_update([path for path in absent if path.parent == folder])
        return plain_scandir(folder)

    store.write("journal/0", b"")
    monkeypatch.setattr("respot.store.backends.folder.open", remembering_open, raising=False)
    monkeypatch.setattr(os, "scandir", scandir)
    assert store.read("journal/1") is None
    (tmp_path / "journal/1").write_bytes(b"new")

    assert store.read("journal/1") == b"new"
