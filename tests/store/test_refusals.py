"""A store that says no: when that is an outage, and when it is final."""

import base64
import itertools
import json
import os
import re
from urllib.parse import parse_qs

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from respot.base.errors import StoreUnavailableError
from respot.base.retry import Patience
from respot.store.opening import open_store
from tests.servers import S3_KEY, S3_SECRET, pem, write_certificates
from tests.standins.proxy import Server, refusal

pytestmark = pytest.mark.e2e
DENIED = refusal(403, "AccessDenied")
KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}


@pytest.fixture(autouse=True)
def saver(box):
    box.add("saver.py")


def for_the_first(count, reply):
    asked = itertools.count()
    return lambda request, forward: reply if next(asked) < count else forward(request)


def test_a_denial_as_the_command_ends_is_waited_out_and_at_worst_gives_69(box, s3):
    for key, timeout, code in [("healed", 60, 0), ("not", 0.2, 69)]:
        attempt = box.start_exec(
            "--store-timeout", timeout, "python", "saver.py", f"wait:{key}", 1, "done", key=key
        )
        attempt.expect("waiting")
        s3.proxy.fault = lambda request, forward: DENIED
        (box.probe / key).touch()
        attempt.expect("; trying for")
        if not code:
            s3.proxy.heal()
        assert attempt.wait() == code


class Aws:
    url, refused = "s3://b", refusal(400, "ExpiredToken")

    def env(self, file, server):
        return {"AWS_SHARED_CREDENTIALS_FILE": file, "AWS_ENDPOINT_URL": server}

    def file(self, name):
        return f"[default]\naws_access_key_id = {name}\naws_secret_access_key = dummy\n"

    def holder(self, authorization):
        return re.search(r"Credential=(\w+)", authorization)[1]


class Google:
    url, refused = "gs://b", refusal(401, "AuthenticationRequired")

    def env(self, file, server):
        nearby = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), server.split("/")[-1])
        return {"GOOGLE_APPLICATION_CREDENTIALS": file, "GOOGLE_BASE_URL": server, **nearby}

    def file(self, name):
        key = pem(rsa.generate_private_key(65537, 2048)).decode()
        account = {"type": "service_account", "client_email": "dummy@example.invalid"}
        return json.dumps({**account, "private_key": key, "private_key_id": name})

    def holder(self, authorization):
        header = authorization.removeprefix("Bearer ").partition(".")[0]
        return json.loads(base64.urlsafe_b64decode(f"{header}=="))["kid"]


class Azure:
    url, refused = "az://b", refusal(401, "InvalidAuthenticationInfo")

    def env(self, file, server):
        return {
            "AZURE_STORAGE_CONNECTION_STRING": f"AccountName=a;BlobEndpoint={server}",
            "AZURE_FEDERATED_TOKEN_FILE": file,
            "AZURE_AUTHORITY_HOST": server,
            **dict.fromkeys(("AZURE_CLIENT_ID", "AZURE_TENANT_ID"), "dummy"),
        }

    def file(self, name):
        return name

    def holder(self, authorization):
        return authorization.removeprefix("Bearer ")


@pytest.mark.parametrize("cloud", [Aws(), Google(), Azure()], ids=lambda cloud: cloud.url[:2])
def test_a_renewed_file_of_credentials_is_read_again(box, monkeypatch, cloud):
    file, valid = box.top / "credentials", ["first"]

    def answer(request):
        if request.path.endswith("/oauth2/v2.0/token"):
            [token] = parse_qs(request.body.decode())["client_assertion"]
            return 200, {}, json.dumps({"access_token": token, "expires_in": 3600}).encode()
        is_valid = cloud.holder(request.headers["authorization"]) in valid
        return refusal(404, "NoSuchKey") if is_valid else cloud.refused

    with Server(answer) as server:
        for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in (box.env | cloud.env(str(file), server.url)).items():
            if name != "PROBE":
                monkeypatch.setenv(name, value)
        file.write_text(cloud.file("first"))
        store, valid[0] = open_store(cloud.url), "second"
        with pytest.raises(StoreUnavailableError):
            store.read("object")
        file.write_text(cloud.file("second"))

        assert Patience(20, print)(lambda: store.read("object")) is None


def test_an_identity_agent_that_is_late_is_waited_for(box, s3):
    del box.env["AWS_ACCESS_KEY_ID"], box.env["AWS_SECRET_ACCESS_KEY"]
    keys = {"AccessKeyId": S3_KEY, "SecretAccessKey": S3_SECRET, "Token": ""}
    ready = 200, {}, json.dumps({**keys, "Expiration": "2099-01-01T00:00:00Z"}).encode()
    asked = itertools.count()

    with Server(lambda request: ready if next(asked) > 3 else None) as agent:  # botocore tries 3.
        box.exec("true", env={"AWS_CONTAINER_CREDENTIALS_FULL_URI": agent.url})


def test_a_start_during_a_bad_moment_goes_on_with_nothing_to_say_that_it_is_a_retry(box, s3):
    s3.proxy.fault = for_the_first(5, DENIED)

    assert "denies" not in box.exec("true").stderr


@pytest.mark.parametrize("sign", ["none", "working folder", "orchestrator", "journal"])
def test_a_denial_that_lasts_is_final_only_for_a_task_that_never_ran(box, s3, sign):
    if sign in ("working folder", "journal"):
        box.exec(*["--workdir", "elsewhere"] * (sign == "journal"), "false", code=1)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1" if sign == "orchestrator" else "0"}
    s3.proxy.fault = lambda r, forward: (
        forward(r) if sign == "journal" and r.method == "GET" else DENIED
    )

    done = box.exec("--store-timeout", 0.2, "true", env=slurm, code=78 if sign == "none" else 69)
    assert "denies access (403 AccessDenied)" in done.stderr


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        (refusal(403, "InvalidAccessKeyId"), "denies access (403 InvalidAccessKeyId)", 1),
        (refusal(301, "PermanentRedirect"), "is in another region", 2),
        (
            refusal(400, "AuthorizationHeaderMalformed", "<Region>eu-west-3</Region>"),
            "is in the region eu-west-3",
            2,
        ),
    ],
)
def test_what_is_plainly_wrong_is_named_at_once(box, reply, message, requests):
    asked = []
    with Server(lambda request: asked.append(request) or reply) as server:
        env = KEYS | {"AWS_ENDPOINT_URL": server.url}
        [line] = box.exec("--store", "s3://b", "true", env=env, code=78).stderr.splitlines()

    assert (message in line, len(asked)) == (True, requests)


def test_a_server_without_create_if_absent_is_named_at_once(box, s3):
    box.exec("true")
    lacks, plain = refusal(501, "NotImplemented"), s3.proxy.fault
    s3.proxy.fault = lambda r, f: lacks if "if-none-match" in r.headers else plain(r, f)
    [line] = box.exec("true", key="other", code=78).stderr.splitlines()

    assert "does not support create-if-absent" in line


def test_an_unknown_certificate_authority_is_named_and_the_remedy_works(box):
    tls = write_certificates(box.top)
    server = Server(lambda request: refusal(404, "NoSuchBucket"))
    server.socket = tls.wrap_socket(server.socket, server_side=True)

    with server:
        box.env |= KEYS | {"AWS_ENDPOINT_URL": f"https://localhost:{server.server_port}"}
        [line] = box.exec("--store", "s3://b", "true", code=78).stderr.splitlines()
        assert "unknown certificate authority. Set SSL_CERT_FILE" in line
        box.env["SSL_CERT_FILE"] = str(box.top / "ca.pem")
        assert "does not exist" in box.exec("--store", "s3://b", "true", code=78).stderr


def deny_each_key(request):
    """As AWS does: the batch is answered with 200."""
    keys = re.findall(r"<Key>.*?</Key>", request.body.decode())
    rows = (f"<Error>{key}<Code>AccessDenied</Code><Message>No</Message></Error>" for key in keys)
    return 200, {}, f"<DeleteResult>{''.join(rows)}</DeleteResult>".encode()


@pytest.mark.parametrize(
    ("deny", "denials", "warnings", "left"),
    [(lambda request: DENIED, 99, 1, 3), (deny_each_key, 99, 1, 3), (deny_each_key, 1, 0, 1)],
    ids=["the batch", "each key", "for a moment"],
)
def test_credentials_that_cannot_delete_get_one_warning(box, s3, deny, denials, warnings, left):
    asked = itertools.count()
    s3.proxy.fault = lambda r, forward: (
        deny(r) if "?delete" in r.path and next(asked) < denials else forward(r)
    )
    attempt = box.start_exec("--keep", 1, "python", "saver.py", 1, "wait:1", 2, "wait:2", 3)
    for step in "12":
        attempt.expect(f"step {step} is in the store")
        (box.probe / step).touch()

    assert attempt.wait() == 1
    assert attempt.output.count("warning: the credentials may not delete") == warnings
    assert len(s3.find("/model")) == left
