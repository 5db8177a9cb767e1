"""One line from obstore's page of an error, and whether it may pass."""

from __future__ import annotations

import os
import re

from obstore import exceptions

from respot.base.errors import RespotError, StoreRefusedError, StoreUnavailableError
from respot.store.backends.failures import UnsupportedError

NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_STATUS = re.compile(r"status code: (\d{3}) ([^:\n]*)")
# S3 answers a batch of deletions with 200, and a code for each that failed.
_CODE = re.compile(r"<Code>(\w+)</Code>|\(code: (\w+)\)")
_CERTIFICATE = re.compile(r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)")
_REGION = re.compile(r"<Region>([\w-]+)</Region>|expecting '([\w-]+)'")
_WRONG_REGION = ("PermanentRedirect", "IllegalLocationConstraintException")
_ODD_NAME = re.compile(r'(?s)Path "(.*?)"(?: contained empty|: Encountered illegal)')
_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "RequestTimeTooSkewed")
_GARBLED = ("RequestTimeout", "BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch")


class CredentialsError(StoreUnavailableError):
    """An outage that reading the credentials again may end."""


class ThrottledError(StoreUnavailableError):
    """The server asks for fewer requests."""


class UploadLostError(StoreUnavailableError):
    """The server no longer knows an upload in parts, so it must begin again."""


class RegionError(StoreRefusedError):
    """The bucket is, or may be, in another region. `region` is empty if the reply does not say."""

    def __init__(self, message: str, region: str, *, may_heal: bool = False) -> None:
        super().__init__(message, may_heal=may_heal)
        self.region = region


class ReplyError(Exception):
    """What is known of a failed request. `host` is the server, if that gave no answer."""

    def __init__(
        self, cause: str, status: int = 0, body: str = "", host: str = "", code: str = ""
    ) -> None:
        coded, region = _CODE.search(body), _REGION.search(body)
        self.status, self.host = status, host
        self.code, self.region = (
            found[1] or found[2] if found else "" for found in (coded, region)
        )
        self.code = self.code or code * (not code.isdigit())
        super().__init__(f"{status} {self.code or cause}" if status else self.code or cause)


def _reply_in(text: str) -> ReplyError:
    """obstore gives these facts only as text. Its URLs stay out: a query can hold a signature."""
    if status := _STATUS.search(text):
        return ReplyError(status[2], int(status[1]), text)
    host = re.search(r"Error performing \w+ (\w+://[^/\s]+)", text)
    return ReplyError(re.sub(r"\?\S+", "", text.splitlines()[0]), 0, text, host[1] if host else "")


def explain(error: Exception, what: str, operation: str) -> RespotError:
    text, _, details = (str(error) or repr(error)).partition("\n\nDebug source")
    reply = error if isinstance(error, ReplyError) else _reply_in(text)
    number, code, region, cause = reply.status, reply.code, reply.region, str(reply)

    def wrong(problem: str) -> RespotError:
        return StoreRefusedError(f"cannot use {what}: {problem}", may_heal=False)

    if code in NO_BUCKET:
        return wrong("its bucket does not exist")
    if region or code in _WRONG_REGION or "redirect without LOCATION" in text:
        right = f"the region {region}" if region else "another region"
        return RegionError(f"cannot use {what}: its bucket is in {right}", region)
    if odd := _ODD_NAME.search(text):
        name = odd[1].encode("unicode_escape").decode()
        return RespotError(f'{what} has the object "{name}", which cannot be a file\'s name')
    if certificate := _CERTIFICATE.search(details):
        if certificate[1] != "UnknownIssuer":
            return wrong(f"its server's certificate is not valid ({certificate[1]})")
        return wrong(
            "its server's certificate is from an unknown certificate authority. "
            "Set SSL_CERT_FILE to a file with that authority's certificate."
        )
    if code == "NoSuchUpload":
        return UploadLostError(f"{what} is unavailable: {cause}")
    if isinstance(error, exceptions.PreconditionError) or number == 412:
        return StoreUnavailableError(f"{what} changed while it was being read")
    if code in _EXPIRED:
        return CredentialsError(f"the credentials for {what} are out of date ({cause})")
    if code == "InvalidObjectState":
        return RespotError(f"{what} has an object that is archived. Restore it first.")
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
    if reply.host:
        how = "no such host as" if "dns error" in details else "no answer from"
        return outage(f"cannot reach {what}: {how} {reply.host}")
    if isinstance(error, ValueError):
        return RespotError(f"cannot use {what}: {cause}")
    if number in (405, 501) or code == "NotImplemented":
        lacks = "create-if-absent (If-None-Match), which the journal needs"
        lacks = lacks if operation == "create" else f"a request to {operation}"
        problem = f"cannot use {what}: its server does not support {lacks} ({cause})"
        return UnsupportedError(problem, may_heal=False)
    if (number == 400 and not code) or 300 <= number < 400:  # A reply to HEAD has no body.
        return RegionError(f"cannot use {what}: {cause}", "", may_heal=number == 400)
    if number in (400, 411, 413, 414) and code not in _GARBLED:
        return StoreRefusedError(f"cannot use {what}: {cause}", may_heal=number == 400)
    if number in (429, 503):
        outage = ThrottledError
    return outage(f"{what} is unavailable: {cause}")
