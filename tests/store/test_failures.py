"""What `--debug` says of a store request that fails."""

import pytest

from tests.standins.proxy import Server

DEBUG = {"RESPOT_DEBUG": "1"}


def failures(box, store, env):
    said = box.respot("status", "--store", store, "--key", "job", env=DEBUG | env, code=None).stderr
    return "\n".join(line for line in said.splitlines() if line.startswith("respot: debug"))


def test_a_folder_names_the_operation_the_path_and_the_cause(box):
    box.write("store/tasks", "a file, where a folder belongs")
    said = failures(box, "store", {})

    assert "list tasks/job/journal failed" in said
    assert "Not a directory" in said


@pytest.mark.parametrize(
    ("status", "cause"), [(403, "denies access"), (None, "error sending request")]
)
def test_a_bucket_leaves_out_the_signed_query(box, status, cause):
    asked = []

    def refuse(request):
        asked.append(request.path)
        return status and (status, {}, request.path.encode())

    with Server(refuse) as server:
        login = f"AccountName=a;SharedAccessSignature=sv=1&sig=dummysig;BlobEndpoint={server.url}"
        said = failures(box, "az://bucket", {"AZURE_STORAGE_CONNECTION_STRING": login})

    assert "dummysig" in asked[0]
    assert "read respot.json failed" in said
    assert cause in said
    assert "dummysig" not in said


def test_missing_credentials_are_a_failure_to_connect(box):
    assert "connect az://bucket failed: an az:// address needs" in failures(box, "az://bucket", {})
