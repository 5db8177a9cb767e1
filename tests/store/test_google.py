"""What is particular to Google's buckets, against the stand-in for them."""

import json
import time
from collections import defaultdict
from urllib.parse import parse_qs

import pytest

from tests.servers import free_ports
from tests.standins.proxy import Server, refusal


def test_federated_credentials_are_exchanged_for_a_token(box, gs):
    def exchange(request):
        if parse_qs(request.body.decode())["subject_token"] != ["from-github"]:
            return 400, {}, b'{"error": "invalid_grant", "error_description": "expired"}'
        return 200, {}, json.dumps({"access_token": "dummy-token", "expires_in": 3600}).encode()

    with Server(exchange) as server:
        file = {"type": "external_account", "token_url": server.url}
        file["audience"] = (
            "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/g"
        )
        file["subject_token_type"] = "urn:ietf:params:oauth:token-type:jwt"
        file["credential_source"] = {"file": str(box.write("oidc", "from-github"))}
        del box.env["GOOGLE_BEARER_TOKEN"]
        box.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(box.write("adc.json", json.dumps(file)))
        # Were the file passed over, or the project asked for, the request would end on loopback.
        box.env |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), server.url[7:])
        box.env["HTTPS_PROXY"] = server.url
        box.exec("true")

        box.write("oidc", "stale")
        said = box.exec("--store-timeout=1s", "true", code=None).stderr
    assert "cannot get Google credentials" in said and "expired" in said


def test_two_nodes_stay_under_one_write_a_second_to_a_name(box, bucket):
    if bucket.url.startswith("az:"):
        pytest.skip("Azure has no such limit")
    written, refused, serve = defaultdict(float), [], bucket.proxy.fault

    def limit(request, forward):
        if request.method == "PUT":
            if time.monotonic() - written[request.path] < 1:
                refused.append(request.path)
                return refusal(429, "TooManyRequests")
            written[request.path] = time.monotonic()
        return serve(request, forward)

    bucket.proxy.fault = limit
    box.add("trainer.py")
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0])}
    nodes = [
        box.start_exec("--nodes=2", f"--node-rank={rank}", "python", "trainer.py", env=env)
        for rank in (0, 1)
    ]

    assert [node.wait() for node in nodes] == [0, 0]
    # Both nodes create the store's marker. A server that is not known for it has to refuse first.
    refused = [path for path in refused if not path.endswith(("respot.json", "respot%2Ejson"))]
    assert len(refused) <= (0 if bucket.url.startswith("gs:") else 4), refused
