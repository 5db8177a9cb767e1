"""One line from obstore's page of an error, and whether it may pass."""

from __future__ import annotations

import os
import re

from obstore import exceptions

from respot.base.errors import RespotError, StoreRefusedError, StoreUnavailableError

NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_STATUS = re.compile(r"status code: (\d{3}) ([^:\n]*)")
# S3 answers a batch of deletions with 200, and a code for each that failed.
_CODE = re.compile(r"<Code>(\w+)</Code>|\(code: (\w+)\)")
_CERTIFICATE = re.compile(r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)")
_REGION = re.compile(r"<Region>([\w-]+)</Region>|expecting '([\w-]+)'")
_WRONG_REGION = ("PermanentRedirect", "IllegalLocationConstraintException")
_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "RequestTimeTooSkewed")
_GARBLED = ("RequestTimeout", "BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch")


class CredentialsError(StoreUnavailableError):
    """An outage that reading the credentials again may end."""


class ThrottledError(StoreUnavailableError):
    """The server asks for fewer requests."""


class UploadLostError(StoreUnavailableError):
    """The server no longer knows an upload in parts, so it must begin again."""


class ReplyError(Exception):
    """A failure of a request that we have made ourselves, worded as obstore would."""


def explain(error: Exception, what: str) -> RespotError:
    """Its URLs stay out: a query can hold a signature."""
    text, _, details = str(error).partition("\n\nDebug source")
    status, coded = _STATUS.search(text), _CODE.search(text)
    number, code = int(status[1]) if status else 0, (coded[1] or coded[2]) if coded else ""
    cause = re.sub(r"\?\S+", "", text.splitlines()[0] if text else repr(error))
    if status or code:
        cause = f"{number} {code or status[2]}" if status else code

    def wrong(problem: str) -> RespotError:
        return StoreRefusedError(f"cannot use {what}: {problem}", may_heal=False)

    if code in NO_BUCKET:
        return wrong("its bucket does not exist")
    region = _REGION.search(text)
    if region or code in _WRONG_REGION or "redirect without LOCATION" in text:
        right = f"the region {region[1] or region[2]}" if region else "another region"
        return wrong(f"its bucket is in {right}. Set AWS_REGION to the bucket's region.")
    if certificate := _CERTIFICATE.search(details):
        if certificate[1] != "UnknownIssuer":
            return wrong(f"its server's certificate is not valid ({certificate[1]})")
        return wrong(
            "its server's certificate is from an unknown certificate authority. "
            "Set SSL_CERT_FILE to a file with that authority's certificate."
        )
    if isinstance(error, exceptions.PreconditionError):
        return StoreUnavailableError(f"{what} changed while it was being read")
    if code in _EXPIRED:
        return CredentialsError(f"the credentials for {what} are out of date ({cause})")
    if number in (401, 403) or code == "AccessDenied":
        # Nothing can renew the keys in a process's environment.
        is_fixed = code in _WRONG_KEYS and "AWS_ACCESS_KEY_ID" in os.environ
        message = f"{what} denies access ({cause}). Check the credentials."
        return StoreRefusedError(message, may_heal=not is_fixed)
    if isinstance(error, exceptions.UnauthenticatedError):
        cause = cause.partition("credential provider: ")[2] or cause
        return CredentialsError(f"cannot renew the credentials for {what}: {cause}")
    outage: type[RespotError] = (
        CredentialsError if "token request" in text else StoreUnavailableError
    )
    if host := None if status else re.search(r"Error performing \w+ (\w+://[^/\s]+)", text):
        how = "no such host as" if "dns error" in details else "no answer from"
        return outage(f"cannot reach {what}: {how} {host[1]}")
    if isinstance(error, ValueError):
        return RespotError(f"cannot use {what}: {cause}")
    if (number in (400, 405, 501) and code not in _GARBLED) or 300 <= number < 400:
        return StoreRefusedError(f"cannot use {what}: {cause}", may_heal=number == 400)
    if number in (429, 503):
        outage = ThrottledError
    elif code == "NoSuchUpload":
        outage = UploadLostError
    return outage(f"{what} is unavailable: {cause}")
