"""Google's XML API is S3's, with a token in place of a signature."""

from __future__ import annotations

import base64
import json
import os
import threading
from pathlib import Path
from typing import Any

import botocore.session
import google.auth
from google.auth import exceptions
from google.auth.transport.requests import Request

from respot.base import secrets
from respot.store.api import Object
from respot.store.backends.bucket_errors import CredentialsError, ReplyError
from respot.store.backends.google_credentials import SCOPES
from respot.store.backends.s3_service import S3Service, client_of
from respot.store.backends.service import CannotError, Stated
from respot.store.backends.wire import Wire


class GoogleService(S3Service):
    def __init__(self, bucket: str, prefix: str, provide: Any = None) -> None:
        """`provide` gives the token, where obstore does not get that by itself."""
        env, self._account = os.environ, _stated_account()
        self._url = env.get("GOOGLE_BASE_URL") or self._account.get("gcs_base_url")
        self._url = self._url or "https://storage.googleapis.com"
        self._provide, self._credentials, self._lock = provide, None, threading.Lock()
        session = botocore.session.Session({"profile": (None, [], None, None)})
        options = {"endpoint_url": self._url, "region_name": "auto"}
        client = client_of(
            session, options, {"addressing_style": "path"}, signature_version=botocore.UNSIGNED
        )
        super().__init__(client, Wire(), bucket, prefix)
        self.sends_crc = False

    def checksum(self, found: Object) -> Stated | None:
        headers = self.call("head_object", found.path)["ResponseMetadata"]["HTTPHeaders"]
        pairs = (one.strip().partition("=") for one in headers.get("x-goog-hash", "").split(","))
        stated = {name: base64.b64decode(value) for name, _, value in pairs}
        if headers.get("x-goog-stored-content-encoding", "identity") != "identity":
            return None  # It may be served unpacked.
        return next((Stated(n.upper(), stated[n]) for n in ("crc32c", "md5") if n in stated), None)

    def keeps_deleted(self) -> str:
        url = f"{self._url}/storage/v1/b/{self._bucket}"
        if (reply := self._wire.send("GET", url, self.authorised())).status != 200:
            raise ReplyError(reply.reason, reply.status)
        bucket = json.loads(reply.data)
        days = int(bucket.get("softDeletePolicy", {}).get("retentionDurationSeconds", 0)) // 86400
        found = ["versioning"] * bool(bucket.get("versioning", {}).get("enabled"))
        return " and ".join(found + [f"soft delete, for {days} days"] * bool(days))

    def region(self) -> str:
        return ""

    def authorised(self) -> dict[str, str]:
        env = os.environ
        if self._account.get("disable_oauth") or env.get("GOOGLE_SKIP_SIGNATURE") == "true":
            return {}
        try:
            with self._lock:
                return {
                    "Authorization": f"Bearer {env.get('GOOGLE_BEARER_TOKEN') or self._token()}"
                }
        except (exceptions.DefaultCredentialsError, ImportError):
            raise CannotError from None
        except exceptions.GoogleAuthError as error:
            raise CredentialsError(f"cannot renew the Google credentials: {error}") from None

    def _token(self) -> str:
        if self._provide:
            return str(self._provide()["token"])
        auth: Any = google.auth
        if not self._credentials:
            load = auth.load_credentials_from_dict
            own = (load(self._account) if self._account else auth.default())[0]
            own = own.with_scopes(SCOPES) if hasattr(own, "with_scopes") else own
            # As obstore does, a key signs its own token.
            is_key = hasattr(own, "with_always_use_jwt_access")
            self._credentials = own.with_always_use_jwt_access(True) if is_key else own
        credentials: Any = self._credentials
        if not credentials.valid:
            credentials.refresh(Request())
            secrets.discover([credentials.token])
        return str(credentials.token)


def _stated_account() -> Any:
    """By obstore's own variables."""
    env = os.environ
    path = env.get("GOOGLE_SERVICE_ACCOUNT") or env.get("GOOGLE_SERVICE_ACCOUNT_PATH")
    text = Path(path).read_text() if path else env.get("GOOGLE_SERVICE_ACCOUNT_KEY")
    return {"type": "service_account"} | json.loads(text) if text else {}
