"""Each way of holding AWS credentials, against the real S3 server.

AWS's token services cannot run here. Stand-ins give their documented replies to the real botocore.
"""

import hashlib
import json
import time
from urllib.parse import parse_qs

import pytest

from tests.servers import S3_KEY, S3_SECRET
from tests.standins.proxy import Server


@pytest.fixture
def aws(box, s3):
    """An empty ~/.aws, and no keys in the environment."""
    del box.env["AWS_ACCESS_KEY_ID"], box.env["AWS_SECRET_ACCESS_KEY"]
    folder = box.top / "home/.aws"
    folder.mkdir()
    return folder


def test_a_profile_gives_keys_region_and_endpoint(box, s3, aws):
    endpoint = box.env.pop("AWS_ENDPOINT_URL")
    (aws / "config").write_text(f"[profile lab]\nregion = eu-west-3\nendpoint_url = {endpoint}\n")
    keys = f"aws_access_key_id = {S3_KEY}\naws_secret_access_key = {S3_SECRET}\n"
    (aws / "credentials").write_text(f"[lab]\n{keys}")
    signatures = []
    s3.proxy.fault = lambda r, forward: signatures.append(r.headers["authorization"]) or forward(r)
    # Were the profile's endpoint missed, the request would still end on loopback.
    box.exec("true", env={"AWS_PROFILE": "lab", "HTTPS_PROXY": s3.proxy.url})

    assert all("/eu-west-3/s3/" in signature for signature in signatures)
    assert signatures


def test_single_sign_on(box, aws):
    """botocore works out where its tokens are as it is imported."""
    start = "https://example.invalid/start"
    (aws / "config").write_text(
        f"[default]\nsso_start_url = {start}\nsso_region = us-east-1\n"
        "sso_account_id = 123456789012\nsso_role_name = Trainer\n"
    )

    def portal(request):
        if request.headers["x-amz-sso_bearer_token"] != "dummy-login":
            return 401, {}, b"{}"
        keys = {"accessKeyId": S3_KEY, "secretAccessKey": S3_SECRET, "sessionToken": ""}
        role = {**keys, "expiration": int(time.time() + 3600) * 1000}
        return 200, {}, json.dumps({"roleCredentials": role}).encode()

    with Server(portal) as server:
        box.env["AWS_ENDPOINT_URL_SSO"] = server.url
        assert (
            "cannot get AWS credentials: Error loading SSO Token"
            in box.exec("--store-timeout", 0, "true", code=78, is_warm=False).stderr
        )

        (aws / "sso/cache").mkdir(parents=True)
        login = {"accessToken": "dummy-login", "expiresAt": "2099-01-01T00:00:00Z"}
        name = hashlib.sha1(start.encode()).hexdigest()
        (aws / f"sso/cache/{name}.json").write_text(json.dumps(login))
        box.exec("true", is_warm=False)


def test_web_identity(box, aws):
    asked = []

    def sts(request):
        asked.append(parse_qs(request.body.decode())["WebIdentityToken"])
        action = "AssumeRoleWithWebIdentity"
        reply = f"""<{action}Response><{action}Result><Credentials>
            <AccessKeyId>{S3_KEY}</AccessKeyId><SecretAccessKey>{S3_SECRET}</SecretAccessKey>
            <SessionToken></SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
            </Credentials></{action}Result></{action}Response>"""
        return 200, {}, reply.encode()

    (aws / "token").write_text("dummy-jwt")
    with Server(sts) as server:
        box.env |= {
            "AWS_ENDPOINT_URL_STS": server.url,
            "AWS_REGION": "us-east-1",
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/trainer",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(aws / "token"),
        }
        box.exec("true")

    assert asked == [["dummy-jwt"]]


@pytest.mark.parametrize(
    ("env", "message"),
    [({}, "found no AWS credentials"), ({"AWS_PROFILE": "nope"}, "(nope) could not be found")],
)
def test_missing_credentials_are_explained(box, aws, env, message):
    [line] = box.exec("--store-timeout", 0.5, "true", env=env, code=78).stderr.splitlines()

    assert message in line


def test_a_machine_with_no_certificates_reaches_the_store(box, s3):
    bare = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": str(box.probe)}

    assert box.exec("sh", "-c", "echo $SSL_CERT_FILE", env=bare).stdout == "/dev/null\n"
