"""Each cloud's client, with the credentials and endpoint that its own tools would use."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from obstore.exceptions import GenericError
from obstore.store import AzureStore, GCSStore, ObjectStore, S3Store

from respot.base import secrets
from respot.base.errors import RespotError, explain
from respot.store.backends.aws_settings import Aws
from respot.store.backends.google_credentials import google_settings
from respot.store.backends.service import Service

if TYPE_CHECKING:
    from obstore.store import RetryConfig

# A record should fail fast. A part may crawl, on a slow link that it shares.
FAST, CRAWL = timedelta(seconds=30), timedelta(minutes=10)
# Enough to ride out one bad reply. Longer outages are waited out above, where a notice is heard.
_RETRY: RetryConfig = {
    "max_retries": 4,
    "retry_timeout": timedelta(seconds=25),
    "backoff": {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=1)},
}
_SIGNATURE_LIFE = 240.0  # obstore does not sign a request anew to resend it.
_LIMITS_WRITES = re.compile(r"r2\.cloudflarestorage\.com|storage\.googleapis\.com")


class Connection(NamedTuple):
    # It takes a request's timeout, and for how many seconds to resend one that is throttled or cut.
    # With 0 that is done briefly, and with None not at all.
    client: Callable[[timedelta, float | None], ObjectStore]
    service: Callable[[], Service]
    limits_writes: bool  # to one a second for each name
    region: str


def connect(url: str, region: str = "") -> Connection:
    """Find the credentials once."""
    scheme, _, rest = url.partition("://")
    bucket, _, prefix = rest.partition("/")
    aws, kind = Aws(bucket, prefix, region), _KINDS[scheme]
    settings = {"s3": aws.settings, "gs": google_settings, "az": _azure}[scheme]()
    trusted = {}
    if scheme == "s3" and aws.authorities:
        try:
            trusted["root_certificate"] = Path(aws.authorities).expanduser().read_bytes()
        except OSError as error:
            raise RespotError(f"cannot read AWS's CA bundle {explain(error)}") from None

    def client(timeout: timedelta, patience: float | None, **more: str) -> ObjectStore:
        retry = _RETRY.copy()
        if patience is None:
            retry["max_retries"] = 0
        elif patience:
            retry["max_retries"] = 100_000
            retry["retry_timeout"] = timedelta(seconds=min(patience, _SIGNATURE_LIFE))
        options = {"timeout": timeout, "allow_http": True} | trusted  # An endpoint may say http.
        own = settings | more
        return kind(
            bucket, prefix=prefix or None, client_options=options, retry_config=retry, **own
        )

    def client_anywhere(timeout: timedelta, patience: float | None, **more: str) -> ObjectStore:
        """obstore makes no client where it finds no certificates, as in many slim images."""
        try:
            return client(timeout, patience, **more)
        except GenericError as error:
            if "builder error" not in str(error):
                raise
        import certifi

        given = os.environ.get("SSL_CERT_FILE")
        os.environ["SSL_CERT_FILE"] = certifi.where()
        try:
            return client(timeout, patience, **more)
        finally:
            del os.environ["SSL_CERT_FILE"]
            os.environ.update({"SSL_CERT_FILE": given} if given else {})

    def service() -> Service:
        """These are slow to import."""
        if scheme == "gs":
            from respot.store.backends.google_service import GoogleService

            return GoogleService(bucket, prefix, settings.get("credential_provider"))
        if scheme == "az":
            from respot.store.backends.azure_service import AzureService

            return AzureService(functools.partial(client_anywhere, FAST, 0), settings)
        return aws.service()

    env = os.environ
    endpoints = [v for k, v in (env | settings).items() if k.upper().startswith("AWS_ENDPOINT")]
    limits_writes = scheme == "gs" or any(map(_LIMITS_WRITES.search, endpoints))
    region = settings.get("region") or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION", "")
    return Connection(
        functools.cache(client_anywhere), functools.cache(service), limits_writes, region
    )


def _azure() -> dict[str, Any]:
    """obstore knows keys, tokens and identities, but not all the names that `az` has for them."""
    env = os.environ
    pairs = (
        pair.partition("=") for pair in env.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    )
    given = {name.strip(): value for name, _, value in pairs}
    found = {
        "account_name": given.get("AccountName") or env.get("AZURE_STORAGE_ACCOUNT"),
        "account_key": given.get("AccountKey") or env.get("AZURE_STORAGE_KEY"),
        "sas_key": given.get("SharedAccessSignature"),
        "endpoint": given.get("BlobEndpoint"),
    }
    secrets.discover([found["account_key"], found["sas_key"]])
    if not found["endpoint"] and (suffix := given.get("EndpointSuffix")):
        found["endpoint"] = f"https://{found['account_name']}.blob.{suffix}"
    if not (found["account_name"] or env.get("AZURE_STORAGE_ACCOUNT_NAME")):
        raise RespotError(
            "an az:// address needs its storage account. Set AZURE_STORAGE_ACCOUNT, or "
            "AZURE_STORAGE_CONNECTION_STRING."
        )
    # obstore tries the login after every explicit credential, and before the machine's identity.
    logged_in = shutil.which("az") and os.path.exists(
        os.path.expanduser("~/.azure/azureProfile.json")
    )
    settings: dict[str, Any] = {name: value for name, value in found.items() if value}
    if logged_in and "AZURE_USE_AZURE_CLI" not in env:
        settings["use_azure_cli"] = True
    return settings


_KINDS: dict[str, Callable[..., ObjectStore]] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
