"""Each cloud's client, with the credentials and endpoint that its own tools would use."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, NamedTuple

from obstore.exceptions import BaseError, GenericError, UnknownConfigurationKeyError
from obstore.store import AzureStore, GCSStore, ObjectStore, S3Store

from respot.base import secrets
from respot.base.errors import RespotError, StoreRefusedError, StoreUnavailableError
from respot.store.backends.bucket_errors import CredentialsError
from respot.store.backends.google_credentials import google_settings

if TYPE_CHECKING:
    from obstore.store import RetryConfig, S3Credential

# Enough to ride out one bad reply. Longer outages are waited out above, where a notice is heard.
_RETRY: RetryConfig = {
    "max_retries": 4,
    "retry_timeout": timedelta(seconds=25),
    "backoff": {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=1)},
}
_SIGNATURE_LIFE = 240.0  # obstore does not sign a request anew to resend it.
_LIMITS_WRITES = re.compile(r"r2\.cloudflarestorage\.com|storage\.googleapis\.com")
_PROXY = re.compile(r"(?i)(https?|all)_proxy")
_PLAIN = re.compile(  # These say only where the bucket is, and who asks.
    r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT\w*|ALLOW_HTTP"
    r"|VIRTUAL_HOSTED_STYLE_REQUEST|ROLE_\w+|WEB_IDENTITY_TOKEN_FILE|CONTAINER_\w+)"
)

AwsKeys = Callable[[], tuple[str, str, str | None]]  # the id, the secret and a token


class Connection(NamedTuple):
    # It takes a request's timeout, and for how many seconds to resend one that is throttled or cut.
    # With 0 that is done briefly, and with None not at all.
    client: Callable[[timedelta, float | None], ObjectStore]
    aws_keys: Callable[[], AwsKeys | None]  # None unless a plain signed request will do
    limits_writes: bool  # to one a second for each name


def connect(url: str) -> Connection:
    """Find the credentials once."""
    scheme, _, rest = url.partition("://")
    bucket, _, prefix = rest.partition("/")
    kind, find_settings = _CLOUDS[scheme]
    settings = find_settings()

    def client(timeout: timedelta, patience: float | None) -> ObjectStore:
        retry = _RETRY.copy()
        if patience is None:
            retry["max_retries"] = 0
        elif patience:
            retry["max_retries"] = 100_000
            retry["retry_timeout"] = timedelta(seconds=min(patience, _SIGNATURE_LIFE))
        options = {"timeout": timeout, "allow_http": True}  # for an endpoint that says http://
        return kind(
            bucket, prefix=prefix or None, client_options=options, retry_config=retry, **settings
        )

    def client_anywhere(timeout: timedelta, patience: float | None) -> ObjectStore:
        """obstore makes no client where it finds no certificates, as in many slim images."""
        try:
            return client(timeout, patience)
        except GenericError as error:
            if "builder error" not in str(error):
                raise
        import certifi

        given = os.environ.get("SSL_CERT_FILE")
        os.environ["SSL_CERT_FILE"] = certifi.where()
        try:
            return client(timeout, patience)
        finally:
            del os.environ["SSL_CERT_FILE"]
            os.environ.update({"SSL_CERT_FILE": given} if given else {})

    def aws_keys() -> AwsKeys | None:
        return _aws_keys(settings) if scheme == "s3" and _is_plain_s3() else None

    endpoints = [
        settings.get("endpoint", ""),
        *(v for k, v in os.environ.items() if k.startswith("AWS_ENDPOINT")),
    ]
    limits_writes = scheme == "gs" or any(map(_LIMITS_WRITES.search, endpoints))
    return Connection(functools.cache(client_anywhere), functools.cache(aws_keys), limits_writes)


def _is_plain_s3() -> bool:
    """Whether obstore has no proxy, and no setting that may add to its requests, as a KMS key."""
    if any(os.environ[name] for name in os.environ if _PROXY.fullmatch(name)):
        return False
    for name, value in os.environ.items():
        if name.startswith("AWS_") and not _PLAIN.fullmatch(name):
            config: Any = {name.lower(): value}
            try:
                S3Store("any", config=config)
            except UnknownConfigurationKeyError:  # It is some other tool's.
                continue
            except (BaseError, ValueError):  # It makes sense only along with others.
                pass
            return False
    return True


def _aws_keys(settings: dict[str, Any]) -> AwsKeys | None:
    def provided() -> tuple[str, str, str | None]:
        try:
            keys = settings["credential_provider"]()
        except Exception as error:  # as obstore takes whatever a provider raises
            raise CredentialsError(f"cannot renew the AWS credentials: {error}") from None
        return keys["access_key_id"], keys["secret_access_key"], keys["token"]

    if "credential_provider" in settings:
        return provided
    env = os.environ
    key, secret = env.get("AWS_ACCESS_KEY_ID"), env.get("AWS_SECRET_ACCESS_KEY")
    return (lambda: (key, secret, env.get("AWS_SESSION_TOKEN"))) if key and secret else None


def _aws() -> dict[str, Any]:
    """obstore reads keys from the environment. The rest of AWS's chain takes botocore."""
    env = os.environ
    if env.get("AWS_SKIP_SIGNATURE", "").lower() == "true":
        return {}
    has_config = os.path.exists(env.get("AWS_CONFIG_FILE") or os.path.expanduser("~/.aws/config"))
    if env.get("AWS_ACCESS_KEY_ID") and not has_config:
        return {}

    from botocore import exceptions, session

    try:
        aws = session.Session()
        profile = aws.get_scoped_config()
        credentials = aws.get_credentials()
        if credentials is None:
            raise StoreRefusedError(
                "found no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "AWS_PROFILE, or give the machine or the Pod a role."
            )
        credentials.get_frozen_credentials()  # SSO and roles are asked only now.
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise StoreUnavailableError(f"cannot get AWS credentials: {error}") from None
    except exceptions.ClientError as error:
        is_busy = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 429
        kind = StoreUnavailableError if is_busy else StoreRefusedError
        raise kind(f"cannot get AWS credentials: {error}") from None
    # An agent may be late, or a file half written.
    except (exceptions.BotoCoreError, OSError, ValueError, KeyError) as error:
        raise StoreRefusedError(f"cannot get AWS credentials: {error}") from None

    def provide() -> S3Credential:
        frozen = credentials.get_frozen_credentials()
        secrets.discover([frozen.secret_key, frozen.token])
        return {
            "access_key_id": frozen.access_key or "",
            "secret_access_key": frozen.secret_key or "",
            "token": frozen.token,
            # botocore renews them at least ten minutes early, whenever it is asked.
            "expires_at": datetime.now(timezone.utc) + timedelta(minutes=8),
        }

    settings: dict[str, Any] = {"credential_provider": provide}
    if "region" in profile and not (env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")):
        settings["region"] = profile["region"]
    services = aws.full_config.get("services", {}).get(profile.get("services"), {})
    endpoint = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
    if endpoint and not any(env.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT")):
        settings["endpoint"] = endpoint  # AWS_ENDPOINT_URL_S3 still wins, inside obstore.
    return settings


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


_CLOUDS: dict[str, tuple[Callable[..., ObjectStore], Callable[[], dict[str, Any]]]] = {
    "s3": (S3Store, _aws),
    "gs": (GCSStore, google_settings),
    "az": (AzureStore, _azure),
}
