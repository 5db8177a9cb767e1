"""Any field of a Job can be set, and none of respot's is lost on the way."""

import json
import random
from importlib.resources import files

import kubernetes_validate
import pytest
import yaml

from respot.orchestrators.kubernetes.merging import MERGE_KEYS, patched

SPOT = "cloud.google.com/gke-spot"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def render(box, block, *flags, task=(), code=0):
    task = {"image": "i", "run": "true", **dict(task)}
    box.pipeline(
        yaml.safe_dump(
            {"name": "p", "store": "s3://b/p", "kubernetes": block, "tasks": {"t": task}}
        )
    )
    done = box.respot("render", "--to=kubernetes", *flags, code=code)
    if code:
        return done.stderr
    *_, job = yaml.safe_load_all(done.stdout)
    kubernetes_validate.validate(job, "1.34", strict=True)
    return job


def pod_of(job):
    return job["spec"]["template"]["spec"]


def of_pod(**fields):
    return {"spec": {"template": {"spec": fields}}}


def test_the_lists_that_merge_are_those_of_kubernetes_own_schema():
    folder = files("kubernetes_validate") / "kubernetes-json-schema"
    [path] = (
        one for one in folder.iterdir() if one.name.startswith("v1.34") and "strict" not in one.name
    )
    kinds = json.loads((path / "_definitions.json").read_text())["$defs"]
    found, seen, due = {}, set(), ["io.k8s.api.batch.v1.Job"]
    while due:
        seen.add(kind := due.pop())
        for name, field in kinds[kind].get("properties", {}).items():
            inner = field.get("items", field).get("$ref", "").rpartition("/")[2]
            due += [inner] if inner and inner not in seen and name != "status" else []
            if key := field.get("x-kubernetes-patch-merge-key"):
                found[name] = key

    assert found == MERGE_KEYS


def test_a_patch_merges_and_the_container_that_brings_respot_follows_the_tasks(box):
    own = {
        "name": "task",
        "resources": {"limits": {"cpu": 2}},
        "env": [{"name": "N", "value": "1"}],
    }
    patch = of_pod(containers=[own], nodeSelector={"pool": "a"}, hostIPC=True)
    patch["spec"]["backoffLimit"] = None
    block = {"provider": "gke", "runtime_image": "r", "patch": patch}
    job = render(box, block, task={"resources": {"memory": "1Gi"}})

    pod = pod_of(job)
    assert "backoffLimit" not in job["spec"] and pod["hostIPC"] is True
    assert pod["nodeSelector"] == {SPOT: "true", "pool": "a"}
    for container in (*pod["initContainers"], *pod["containers"]):
        assert container["resources"]["limits"] == {"cpu": 2, "memory": "1Gi"}
        assert [one["name"] for one in container["env"]] == ["N", "RESPOT_JOB_UID"]


def test_a_patchs_words_and_numbers_mean_what_they_do_to_kubectl(box):
    pod = "{hostIPC: yes, hostname: 'no', volumes: [{name: c, secret: {defaultMode: 0440}}]}"
    patch = f"{{spec: {{template: {{spec: {pod}}}}}}}"
    box.pipeline(f"name: p\nkubernetes: {{patch: {patch}}}\ntasks: {{t: {{image: i, run: x}}}}")

    pod = pod_of(yaml.safe_load(box.respot("render", "--to=kubernetes").stdout))
    assert (pod["hostIPC"], pod["hostname"]) == (True, "no")
    assert pod["volumes"][0]["secret"] == {"defaultMode": 0o440}


def test_the_driver_has_its_own_patch_and_the_queue_and_runs_in_the_runtimes_image(box):
    patch = of_pod(containers=[{"name": "task", "resources": {"limits": {"memory": "256Mi"}}}])
    block = {"queue": "q", "runtime_image": "r", "patch": of_pod(hostIPC=True)}
    job = render(box, block | {"driver": {"patch": patch}}, "--driver")

    [container] = pod_of(job)["containers"]
    assert (container["image"], container["resources"]["limits"]["memory"]) == ("r", "256Mi")
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "q"
    assert not {"hostIPC", "initContainers"} & pod_of(job).keys()


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (of_pod(containers=[{"image": "x"}]), 'each item of "containers" needs a "name"'),
        (of_pod(containers=[{"name": "main"}]), 'adds the container "main", which has no image'),
        (of_pod(containers=[{"name": "task", "$patch": "delete"}]), 'the container "task" from'),
        ({"metadata": {"name": "mine"}}, "finds its Jobs by their names"),
        ({"metadata": {"labels": {"respot/scope": None}}}, "finds its Jobs by their names"),
        ({"spec": "x"}, "removes the labels, the Pod"),
        ({"nodeSelector": {"a": "b"}}, 'begins with "metadata" or "spec"'),
    ],
)
def test_a_patch_that_cannot_work_is_refused_at_its_task(box, patch, cause):
    said = render(box, {"patch": patch}, code=2)
    assert "respot.yaml:" in said and cause in said


def test_a_patch_that_replaces_the_spot_toleration_as_kubectl_does_is_warned_of(box):
    render(box, {"provider": "gke", "patch": of_pod(tolerations=[{"key": "mine"}])})
    assert "replaces respot's tolerations" in box.respot("render", "--to=kubernetes").stderr


def test_a_templates_block_adds_to_each_field_that_it_repeats(box):
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}}
    box.write(
        "job.j2",
        f"""
        {{% extends "kubernetes/job.yaml.j2" %}}
        {{% block job %}}backoffLimit: 3{{% endblock %}}
        {{% block pod %}}
        affinity: {json.dumps(affinity)}
        securityContext: {{runAsUser: 7}}
        tolerations: [{{key: mine, operator: Exists}}]
        volumes: [{{name: shm, hostPath: {{path: /dev/shm}}}}]
        {{% endblock %}}
        {{% block container %}}
        securityContext: {{capabilities: {{add: [NET_BIND_SERVICE]}}}}
        env: [{{name: USER, value: me}}]
        {{% endblock %}}
        """,
    )
    block = {"provider": "gke", "restricted": True, "template": "job.j2"}
    job = render(box, block, task={"spot": "never"})

    pod, [container] = pod_of(job), pod_of(job)["containers"]
    [term] = pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert [one["key"] for one in term["matchExpressions"]] == [SPOT, "zone"]
    assert (job["spec"]["backoffLimit"], len(pod["tolerations"])) == (3, 3)
    assert (pod["securityContext"]["runAsUser"], pod["securityContext"]["runAsNonRoot"]) == (
        7,
        True,
    )
    assert pod["volumes"][-1] == {"name": "shm", "hostPath": {"path": "/dev/shm"}}
    assert container["securityContext"]["capabilities"].keys() == {"drop", "add"}
    assert [one.get("value") for one in container["env"]] == ["/respot/home", "me", None]


def test_a_list_of_labels_means_any_and_no_autoscaler_evicts_a_task_that_shuns_spot(box):
    block = {"provider": "karpenter", "node_selector": {"gpu": ["l4", "a100"], "pool": "a"}}
    job = render(box, block | {"restricted": True, "user": None}, task={"spot": "never"})

    pod, nodes = pod_of(job), pod_of(job)["affinity"]["nodeAffinity"]
    [[gpu, capacity]] = (term["matchExpressions"] for term in nodes[REQUIRED]["nodeSelectorTerms"])
    [first] = nodes["preferredDuringSchedulingIgnoredDuringExecution"]
    assert (pod["nodeSelector"], gpu["values"], capacity["operator"]) == (
        {"pool": "a"},
        ["l4", "a100"],
        "NotIn",
    )
    assert first["preference"]["matchExpressions"] == [gpu | {"values": ["l4"]}]
    assert pod["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
    assert (
        job["spec"]["template"]["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    )


@pytest.mark.parametrize(
    ("install", "arguments"),
    [
        ("--no-index -f '/my wheels' respot", ["--no-index", "-f", "/my wheels", "respot"]),
        ("respot[notify] @ https://x/r.whl", ["respot[notify] @ https://x/r.whl"]),
        ("respot >= 0.4, < 1 apprise", ["respot >= 0.4, < 1", "apprise"]),
        ('respot; os_name == "posix"', ['respot; os_name == "posix"']),
        (["/my wheels/r.whl"], ["/my wheels/r.whl"]),
    ],
)
def test_install_takes_several_arguments_in_one_string(box, install, arguments):
    assert pod_of(render(box, {"install": install}))["initContainers"][0]["args"] == arguments


@pytest.mark.parametrize("flags", [[], ["--driver"], ["--cron=0 3 * * *"]])
def test_an_edit_that_keeps_the_key_renames_a_job_and_no_cron_job(box, flags):
    tasks = [{}, {}, {"resources": {"cpu": 2}}]
    same, again, edited = (render(box, {}, *flags, task=task) for task in tasks)

    assert same == again != edited
    assert (same["metadata"]["name"] == edited["metadata"]["name"]) == (same["kind"] == "CronJob")


def random_patch(chance):
    def some(*items):
        return chance.sample(items, chance.randint(1, len(items)))

    def named(name, **fields):
        return {"name": name, **chance.choice([fields, fields, {"$patch": "delete"}])}

    env = some(*(named(name, value="x") for name in ("A", "HOME", "USER", "B")))
    mounts = some({"mountPath": "/dev/shm", "readOnly": True}, {"mountPath": "/x", "name": "x"})
    own = dict(some(("env", env), ("volumeMounts", mounts), ("args", ["a"]), ("resources", None)))
    volumes = some(
        {"name": "shm", "emptyDir": None, "hostPath": {"path": "/s"}},
        named("home", emptyDir={}),
        {"name": "new", "emptyDir": {}},
    )
    fields = some(
        ("containers", some({"name": "task", **own}, {"name": "side", "image": "s"})),
        (
            "volumes",
            volumes
            + [{"$patch": "replace"}]
            * (chance.random() < 0.2 and all(v.get("emptyDir") == {} for v in volumes)),
        ),
        ("tolerations", [{"key": "k"}]),
        (
            "nodeSelector",
            chance.choice([{SPOT: None}, {"a": "b"}, {"$patch": "replace", "c": "d"}]),
        ),
        ("securityContext", chance.choice([None, {"runAsUser": 5}, {"$patch": "delete"}])),
    )
    return of_pod(**dict(fields))


@pytest.mark.e2e
def test_generated_patches_give_what_kubectl_gives(box, plane):
    job = render(box, {"provider": "gke", "restricted": True})
    for seed in range(60):
        patch = random_patch(random.Random(seed))
        words = ["patch", "--local", "-f-", "-ojson", "-p", json.dumps(patch)]
        theirs = json.loads(plane.kubectl(*words, stdin=json.dumps(job)))
        assert patched(job, patch) == theirs, patch
