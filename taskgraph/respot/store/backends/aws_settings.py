"""Where an S3 bucket is and who asks, as AWS's own tools would have it."""

from __future__ import annotations

import functools
import os
import re
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from respot.base import secrets
from respot.base.errors import StoreRefusedError, StoreUnavailableError

if TYPE_CHECKING:
    from obstore.store import S3Credential

    from respot.store.backends.service import Service


class _AddressedError(Exception):
    """A request has got as far as its address."""


class Aws:
    """`region` is the bucket's own, once that is known."""

    def __init__(self, bucket: str, prefix: str, region: str) -> None:
        env, self._bucket, self._prefix, self._region = os.environ, bucket, prefix, region
        self.authorities = env.get("AWS_CA_BUNDLE")
        self._is_unsigned = _is_set("AWS_SKIP_SIGNATURE")
        self._is_virtual = _is_set("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")
        names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        self._endpoint = next(filter(None, map(env.get, names)), None)
        if self._endpoint and self._is_virtual:
            self._endpoint = self._endpoint.replace(f"://{bucket}.", "://")

    def settings(self) -> dict[str, Any]:
        """For obstore. botocore is slow to load, and a plain server with plain keys needs none."""
        env = os.environ
        found: dict[str, Any] = {"region": self._region} if self._region else {}
        if env.get("AWS_SSE_KMS_KEY_ID") and not env.get("AWS_SERVER_SIDE_ENCRYPTION"):
            found["server_side_encryption"] = "aws:kms"
        config = env.get("AWS_CONFIG_FILE") or os.path.expanduser("~/.aws/config")
        has_keys = self._is_unsigned or env.get("AWS_ACCESS_KEY_ID")
        if has_keys and self._endpoint and not (self._is_virtual or os.path.exists(config)):
            return found

        from botocore import exceptions

        try:
            self.authorities = self._session.get_config_variable("ca_bundle")
            found |= {} if self._is_unsigned else {"credential_provider": self._provider()}
            return found | self._address()
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise StoreUnavailableError(f"cannot get AWS credentials: {error}") from None
        except exceptions.ClientError as error:
            is_busy = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 429
            kind = StoreUnavailableError if is_busy else StoreRefusedError
            raise kind(f"cannot get AWS credentials: {error}") from None
        except (exceptions.ParamValidationError, exceptions.EndpointProviderError) as error:
            problem = f"cannot use s3://{self._bucket}: {str(error).splitlines()[-1]}"
            raise StoreRefusedError(problem, may_heal=False) from None
        # An agent may be late, or a file half written.
        except (exceptions.BotoCoreError, OSError, ValueError, KeyError) as error:
            raise StoreRefusedError(f"cannot get AWS credentials: {error}") from None

    def service(self) -> Service:
        from respot.store.backends.s3_service import S3Service
        from respot.store.backends.wire import Wire

        client, wire = self._client(is_signed=not self._is_unsigned), Wire(self.authorities)
        return S3Service(client, wire, self._bucket, self._prefix).take_environment()

    @functools.cached_property
    def _session(self) -> Any:
        from botocore.session import Session

        return Session()

    def _client(self, *, is_signed: bool) -> Any:
        from botocore import UNSIGNED

        from respot.store.backends.s3_service import client_of

        region = self._region or self._region_of_zone() or os.environ.get("AWS_REGION")
        region = region or self._session.get_config_variable("region") or "us-east-1"
        options = {"region_name": region, "endpoint_url": self._endpoint}
        s3 = {"addressing_style": "virtual"} if self._is_virtual else {}
        s3["us_east_1_regional_endpoint"] = "regional"  # The global one redirects unsigned.
        more = {} if is_signed else {"signature_version": UNSIGNED}
        return client_of(self._session, options, s3, **more)

    def _region_of_zone(self) -> str:
        """A directory bucket's name ends in its zone, such as `usw2-az1`."""
        if not (zone := re.search(r"--([a-z]+\d+)-[\w-]+--x-s3$", self._bucket)):
            return ""
        for partition in self._session.get_available_partitions():
            for region in self._session.get_available_regions("s3", partition):
                if zone[1] == re.sub(r"-|(?<=[a-z])(orth|outh|ast|est|entral)", "", region):
                    return str(region)
        return ""

    def _address(self) -> dict[str, Any]:
        """botocore knows each partition, kind of bucket and style of address. Nothing is sent."""

        def stop(request: Any, **_: object) -> None:
            raise _AddressedError(request.url.rstrip("/"))

        client = self._client(is_signed=False)
        client.meta.events.register("before-sign.s3", stop)
        found = {"region": client.meta.region_name, "s3_express": self._bucket.endswith("--x-s3")}
        try:
            client.head_bucket(Bucket=self._bucket)
        except _AddressedError as url:
            # With that flag, obstore takes the address to have the bucket in it.
            found |= {"aws_endpoint_url_s3": str(url), "virtual_hosted_style_request": True}
        return found

    def _provider(self) -> Any:
        if (credentials := self._session.get_credentials()) is None:
            raise StoreRefusedError(
                "found no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "AWS_PROFILE, or give the machine or the Pod a role."
            )
        credentials.get_frozen_credentials()  # SSO and roles are asked only now.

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

        return provide


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").lower() == "true"
