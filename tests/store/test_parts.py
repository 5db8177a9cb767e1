"""Large files, on each server behind a proxy that holds up or changes single requests."""

import base64
import os
import threading
from collections import Counter
from urllib.parse import parse_qsl, urlsplit

import pytest

from respot.files.listing import scan
from respot.files.reading import ChangedError
from respot.store.backends.parts import MEMORY
from respot.store.opening import open_store
from respot.store.transfers import fetching
from respot.store.transfers.sending import upload
from tests.standins.proxy import refusal

SIZE = 27 << 20  # six parts, or seven ranges


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/model").write_bytes(os.urandom(SIZE))
    return tmp_path / "source"


def part_of(request):
    query = dict(parse_qsl(urlsplit(request.path).query))
    return int(query.get("partNumber") or base64.b64decode(query.get("blockid", ""))[-8:] or 0)


def round_trip(store, source):
    file_set = upload(store, "set", source, scan(source))
    fetching.deliver(store, file_set, copy := source.with_name("copy"))
    assert (copy / "model").read_bytes() == (source / "model").read_bytes()


def test_all_parts_fly_at_once_and_one_that_hangs_is_replaced(any_bucket, source):
    together, over, hung = threading.Barrier(6, timeout=60), threading.Event(), []
    serve = any_bucket.proxy.fault

    def fault(request, forward):
        is_range = request.headers.get("range", "").startswith("bytes=0-")
        if part_of(request) and "PUT" not in hung:
            together.wait()
        if (part_of(request) == 2 or is_range) and request.method not in hung:
            hung.append(request.method)
            over.wait()
            return None
        return serve(request, forward)

    any_bucket.proxy.fault = fault
    round_trip(open_store(any_bucket.url.replace(" ", "-")), source)  # Azure is signed for these.
    over.set()

    assert hung == ["PUT", "GET"]


def test_behind_a_proxy_and_with_a_kms_key_parts_take_the_same_way(minio, source, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://bucket.invalid")
    monkeypatch.setenv("HTTP_PROXY", minio.proxy.url.replace("//", "//us%40er:dummy@"))
    monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", "ours")
    logins, keys, over, sent = set(), set(), threading.Event(), Counter()

    def fault(request, forward):
        logins.add(request.headers.pop("proxy-authorization", None))
        sent[part_of(request)] += 1
        if part_of(request) == 2 and sent[2] == 1:
            return over.wait() and None
        status, headers, body = forward(request)
        if request.method == "GET":
            keys.add(headers.get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"))
        return status, headers, body

    minio.proxy.fault = fault
    round_trip(minio.objects, source)
    over.set()

    assert logins == {f"Basic {base64.b64encode(b'us@er:dummy').decode()}"}
    assert keys - {None} == {"arn:aws:kms:ours"}


def test_a_part_that_the_server_has_lost_is_sent_again(s3, source):
    """As R2 does, when a second copy of the part is cut off."""
    sent = Counter()

    def fault(request, forward):
        sent[part_of(request)] += 1
        if part_of(request) == 2 and sent[2] == 1:
            return 200, {"ETag": '"forgotten"'}, b""
        if b"forgotten" in request.body[:2000] and request.method == "POST":
            return refusal(400, "InvalidPart")
        return forward(request)

    s3.proxy.fault = fault
    round_trip(s3.objects, source)

    assert sent[2] >= 2


def test_a_part_that_is_garbled_on_its_way_is_refused(minio, source):
    garbled = []

    def fault(request, forward):
        if part_of(request) == 2 and not garbled:
            garbled.append(request)
            request.body = bytes([request.body[0] ^ 1]) + request.body[1:]
        return forward(request)

    minio.proxy.fault = fault
    round_trip(minio.objects, source)

    assert garbled


def test_a_denial_costs_only_the_part_that_met_it(s3, source):
    met = Counter()

    def fault(request, forward):
        met[part_of(request), "uploads" in request.path] += 1
        is_denied = part_of(request) == 3 and met[3, False] < 3
        return refusal(403, "AccessDenied") if is_denied else forward(request)

    s3.proxy.fault = fault
    round_trip(s3.objects, source)

    assert met[3, False] >= 3
    assert met[0, True] == 1


def test_a_part_that_has_another_etag_by_the_end_is_looked_up(s3, source):
    refused = []

    def fault(request, forward):
        if b'"outdone"' in request.body[:2000] and request.method == "POST":
            refused.append(request)
            return refusal(400, "InvalidPart")
        status, headers, body = forward(request)
        if part_of(request) == 2:
            headers = {k: '"outdone"' if k.lower() == "etag" else v for k, v in headers.items()}
        return status, headers, body

    s3.proxy.fault = fault
    round_trip(s3.objects, source)

    assert len(refused) == 1


def test_with_no_memory_left_parts_are_read_from_the_file_and_checked(s3, source):
    def overwrite(request, forward):
        if part_of(request) == 6:
            with open(source / "model", "r+b") as file:
                os.pwrite(file.fileno(), b"changed", SIZE - 7)
            return refusal(500, "InternalError")
        return forward(request)

    with MEMORY.holding(250 << 20):
        round_trip(s3.objects, source)
        s3.proxy.fault = overwrite
        with pytest.raises(ChangedError):
            upload(s3.objects, "other", source, scan(source))
    assert s3.objects.walk("other") == []


def test_a_setting_that_adds_to_requests_reaches_a_large_upload(s3, source, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_PAYER", "true")
    monkeypatch.setenv("AWS_PAGER", "some other tool's")
    payers = set()

    def fault(request, forward):
        payers.add(request.headers.get("x-amz-request-payer"))
        return forward(request)

    s3.proxy.fault = fault
    round_trip(s3.objects, source)

    assert payers == {"requester"}
