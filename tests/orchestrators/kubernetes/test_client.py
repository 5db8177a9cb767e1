import yaml

from tests.standins.proxy import Server


def test_debug_names_each_failed_request_and_no_credential(box):
    box.pipeline("name: p\ntasks: {t: {run: x}}")
    answers = [None, (403, {}, b"")]
    with Server(lambda request: answers.pop(0)) as server:
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server.url}}],
            "users": [{"name": "u", "user": {"token": "dummy-token"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        env = {"KUBECONFIG": str(box.write("../config", yaml.safe_dump(config)))}
        said = box.respot("status", "--on=kubernetes", "--debug", env=env, code=1).stderr

    assert "GET /apis/batch/v1/namespaces/default/jobs fails: ProtocolError" in said
    assert "GET /apis/batch/v1/namespaces/default/jobs fails: 403" in said
    assert "dummy-token" not in said
