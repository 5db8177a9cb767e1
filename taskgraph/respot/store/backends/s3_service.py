"""S3's API through botocore's client, which builds, signs and parses. `Wire` carries it."""

from __future__ import annotations

import base64
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from botocore import exceptions, parsers
from botocore.awsrequest import AWSResponse
from botocore.config import Config

from respot.store.api import Object
from respot.store.backends.bucket_errors import CredentialsError, ReplyError
from respot.store.backends.service import Body, Service, Stated, Upload
from respot.store.backends.wire import Wire

_ALGORITHMS = ("CRC64NVME", "CRC32C", "CRC32", "SHA256", "SHA1")  # the quickest first


def client_of(session: Any, options: Mapping[str, Any], s3: Mapping[str, Any], **more: Any) -> Any:
    config = Config(
        retries={"total_max_attempts": 1},
        parameter_validation=False,
        request_checksum_calculation="when_required",
        s3={**s3, "payload_signing_enabled": False},  # type: ignore[arg-type]
        **more,
    )
    return session.create_client("s3", config=config, **options)


class S3Service(Service):
    def __init__(self, client: Any, wire: Wire, bucket: str, prefix: str) -> None:
        self._client, self._wire, self._bucket, self._prefix = client, wire, bucket, prefix
        # Over TLS nothing can garble a part, and not every server takes such a header.
        self.sends_crc = client.meta.endpoint_url.startswith("http:")
        self._region = ""
        self.of_each: dict[str, str] = {}  # of an object's requests
        self.of_new: dict[str, Any] = {}  # of the one that begins it
        client.meta.events.register("before-send.s3", self._send)

    def take_environment(self) -> S3Service:
        """The settings that obstore adds to its own requests."""
        env = os.environ
        self.sends_crc |= "AWS_CHECKSUM_ALGORITHM" in env
        if env.get("AWS_REQUEST_PAYER", "").lower() in ("true", "requester"):
            self.of_each["RequestPayer"] = "requester"
        kind, key = env.get("AWS_SERVER_SIDE_ENCRYPTION"), env.get("AWS_SSE_KMS_KEY_ID")
        if kind == "sse-c":
            own: Any = base64.b64decode(env.get("AWS_SSE_CUSTOMER_KEY_BASE64", ""))
            self.of_each |= {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": own}
        elif kind or key:
            self.of_new = {"ServerSideEncryption": kind or "aws:kms"}
            self.of_new |= {"SSEKMSKeyId": key} if key else {}
            if enabled := env.get("AWS_SSE_BUCKET_KEY_ENABLED"):
                self.of_new["BucketKeyEnabled"] = enabled.lower() == "true"
        return self

    def begin(self, path: str) -> Upload:
        reply = self.call("create_multipart_upload", path, **self.of_each, **self.of_new)
        return _Upload(self, path, _field(reply, "UploadId"))

    def checksum(self, found: Object) -> Stated | None:
        def head(**more: Any) -> Any:
            pinned = {"IfMatch": found.version} if found.version else {}
            return self.call("head_object", found.path, **self.of_each, **pinned, **more)

        reply, tag = head(ChecksumMode="ENABLED"), ""
        if not ("kms" in reply.get("ServerSideEncryption", "") or "SSECustomerAlgorithm" in reply):
            tag = "" if self._bucket.endswith("--x-s3") else reply.get("ETag", "").strip('"')
        if name := next((name for name in _ALGORITHMS if f"Checksum{name}" in reply), None):
            value, _, parts = reply[f"Checksum{name}"].partition("-")
            is_of_parts = parts or ("-" in reply["ETag"] and not reply.get("ChecksumType"))
            stated = Stated(name, base64.b64decode(value))
        elif md5 := re.fullmatch(r"([0-9a-f]{32})(-\d+)?", tag):
            stated, is_of_parts = Stated("MD5", bytes.fromhex(md5[1])), md5[2]
        else:
            return None
        size = head(PartNumber=1).get("ContentLength", 0) if is_of_parts else 0
        return stated._replace(part_size=size)

    def keeps_deleted(self) -> str:
        if self.call("get_bucket_versioning").get("Status") != "Enabled":
            return ""
        rules = []
        with suppress(ReplyError):  # It has none.
            rules = self.call("get_bucket_lifecycle_configuration").get("Rules", [])
        days = [
            rule["NoncurrentVersionExpiration"].get("NoncurrentDays", 0)
            for rule in rules
            if rule.get("Status") == "Enabled" and "NoncurrentVersionExpiration" in rule
            if f"{self._prefix}/".startswith((rule.get("Filter") or rule).get("Prefix", ""))
        ]
        return f"versioning, for {min(days)} days" if days else "versioning"

    def region(self) -> str:
        """S3 tells it to anyone, whatever its answer."""
        with suppress(ReplyError):
            self.call("head_bucket")
        return self._region

    def call(self, method: str, path: str = "", **parameters: Any) -> Any:
        key = {"Key": f"{self._prefix}/{path}".lstrip("/")} if path else {}
        try:
            return getattr(self._client, method)(Bucket=self._bucket, **key, **parameters)
        except exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            code = error.response.get("Error", {}).get("Code", "")
            raise ReplyError("", status, code=code) from None
        except parsers.ResponseParserError:
            raise ReplyError("its reply is cut short") from None
        except exceptions.BotoCoreError as error:
            raise CredentialsError(f"cannot renew the AWS credentials: {error}") from None

    def authorised(self) -> dict[str, str]:
        """Headers that botocore has not set."""
        return {}

    def _send(self, request: Any, **_: object) -> AWSResponse:
        request.headers.pop("Expect", None)  # It would cost each part a round trip.
        body = request.body.chunks() if isinstance(request.body, _File) else request.body
        headers = dict(request.headers) | self.authorised()
        reply = self._wire.send(request.method, request.url, headers, body)
        self._region = reply.headers.get("x-amz-bucket-region", self._region)
        if 300 <= reply.status < 400 and not self._region:  # botocore would ask on and on.
            raise ReplyError(reply.reason, reply.status)
        content: Any = _Content(reply.data)
        return AWSResponse(request.url, reply.status, reply.headers, content)


class _Upload(Upload):
    def __init__(self, service: S3Service, path: str, name: str) -> None:
        self._service, self._path, self._name = service, path, name
        self.needs_crc = service.sends_crc

    def put(self, number: int, body: Body) -> str:
        own = {"PartNumber": number, "ContentLength": body.size, "Body": _File(body)}
        if body.crc32 is not None:
            own["ChecksumCRC32"] = base64.b64encode(body.crc32.to_bytes(4, "big")).decode()
        return _field(self._call("upload_part", **own), "ETag")

    def complete(self, tags: Mapping[int, str]) -> None:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in sorted(tags.items())]
        _field(self._call("complete_multipart_upload", MultipartUpload={"Parts": parts}), "ETag")

    def tags(self) -> dict[int, str]:
        found, page = dict[int, str](), dict[str, Any](IsTruncated=True)
        while page.get("IsTruncated"):
            page = self._call("list_parts", PartNumberMarker=page.get("NextPartNumberMarker", 0))
            found |= {part["PartNumber"]: part["ETag"] for part in page.get("Parts", ())}
        return found

    def abort(self) -> None:
        own = {n: v for n, v in self._service.of_each.items() if not n.startswith("SSE")}
        self._service.call("abort_multipart_upload", self._path, UploadId=self._name, **own)

    def _call(self, method: str, **more: Any) -> Any:
        more |= self._service.of_each
        return self._service.call(method, self._path, UploadId=self._name, **more)


class _File(io.RawIOBase):
    """What botocore takes for a part's body. It never reads it."""

    def __init__(self, body: Body) -> None:
        self.chunks = body.chunks

    def seek(self, *_: int) -> int:
        return 0


class _Content(io.BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.getvalue()


def _field(reply: Mapping[str, Any], name: str) -> str:
    if not reply.get(name):
        raise ReplyError(f"its reply has no {name}")
    return str(reply[name])
