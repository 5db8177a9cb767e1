import json
import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from respot.base.registry import ORCHESTRATORS
from respot.orchestrators.kubernetes.manifests import driver
from respot.pipeline.load import load_pipeline
from respot.planning.submission import Submission
from respot.planning.submitted import Submitted
from tests.outside_data import required, schema_errors
from tests.sandbox import ROOT
from tests.standins.proxy import Server

PIPELINE = """
name: En→De
store: ../store
kubernetes: {namespace: training, service_account: respot-task, secret: keys}
taskcluster: {queue: proj-mt/cpu, secret: project/mt/keys}
skypilot: {resources: {accelerators: L4}}
defaults: {image: "registry.example/train:1.4"}
tasks:
  prepare:
    run: echo corpus > {{ output }}/corpus
  train:
    needs: [prepare]
    matrix: {lr: [1e-3, 3e-4]}
    run: cat {{ inputs.prepare }}/corpus
    secrets: [TOKEN]
    grace: 2m
    resources: {cpu: 0.5, memory: 32Gi, disk: 100G, shm: 8Gi, gpu: 2}
    taskcluster: {queue: proj-mt/gpu-spot, max_run_time: 12h}
"""
AWKWARD = ["a b", "$(id)", "$$", "it's", "opus_Books/v1", "opus_books/v1", "1e-3", "3.10", "no"]
AWKWARD += ["-é😀" + "x" * 300]
AWKWARD_PIPELINE = f"""
name: p
store: ../store
vars: {{word: plain}}
taskcluster: {{queue: a/b}}
defaults: {{image: x}}
tasks:
  2nd.try_:
    matrix: {{v: [{", ".join(AWKWARD)}]}}
    env: {{VALUE: "{{{{ v }}}}"}}
    run: python echo.py {{{{ v }}}} "{{{{ v }}}}" '{{{{ v }}}}' {{{{ word }}}}
  as_list:
    needs: [2nd.try_]
    run: [python, echo.py, 007, null, "{{{{ word }}}}", "{{{{ inputs['2nd.try_'] | each }}}}"]
"""
WORD = '{{ 7*7 }} \u2028\x85"\\'
SAMPLES = {  # with the schema of each one's payload
    "docker-worker": "docker-worker-payload",
    "generic-worker": "generic-worker-multiuser-posix",
}


def sample(worker):
    return json.loads((ROOT / f"tests/orchestrators/taskcluster/samples/{worker}.json").read_text())


def jobs(box, *arguments, **options):
    return list(
        yaml.safe_load_all(box.respot("render", "--to", "kubernetes", *arguments, **options).stdout)
    )


def tasks(box, *arguments):
    return json.loads(box.respot("render", "--to", "taskcluster", *arguments).stdout)


def as_the_kubelet_runs(job):
    """The command line, after the expansion of $$ and $(NAME) in a Pod."""
    [container] = job["spec"]["template"]["spec"]["containers"]
    words = container["command"] + container["args"]
    return [re.sub(r"\$\$|\$\(\w+\)", lambda m: "$" if m[0] == "$$" else "?", w) for w in words]


def run_rendered(box, command):
    """Run a rendered command far from the project, with its working folder moved to one of ours."""
    workdir = next(word for word in command if word.startswith("--workdir=")).partition("=")[2]
    moved = [re.sub(rf"(?<![\w/-]){workdir}\b", str(box.top / "work"), word) for word in command]
    return subprocess.run(moved, cwd=box.probe, env=box.env, capture_output=True, text=True)


@pytest.mark.parametrize("version", ["1.31", "1.34"])
def test_jobs_follow_kubernetes_schema(box, version):
    box.pipeline(PIPELINE)
    rendered = jobs(box)
    for manifest in [*rendered, yaml.safe_load((ROOT / "k8s/task-account.yaml").read_text())]:
        kubernetes_validate.validate(manifest, version, strict=True)

    rendered[0]["spec"]["backofLimit"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(rendered[0], version, strict=True)


def test_a_secrets_entry_may_have_another_name_than_its_variable(box):
    box.pipeline(PIPELINE.replace("secret: keys", "secret: keys, secret_fields: {TOKEN: a.b}"))
    [job] = jobs(box, "--only", "train[lr=1e-3]")

    variable = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "a.b"}}}
    assert variable in job["spec"]["template"]["spec"]["containers"][0]["env"]


def test_a_job_carries_its_tasks_settings_and_no_secret(box):
    box.pipeline(PIPELINE)
    [job] = jobs(box, "--only", "train[lr=1e-3]", env={"TOKEN": "hunter2"})

    pod = job["spec"]["template"]["spec"]
    assert job["metadata"]["annotations"]["respot/label"] == "train[lr=1e-3]"
    assert (pod["terminationGracePeriodSeconds"], pod["serviceAccountName"]) == (120, "respot-task")
    assert pod["containers"][0]["resources"] == {
        "requests": {"cpu": "0.5", "memory": "32Gi", "ephemeral-storage": "100G"},
        "limits": {"memory": "32Gi", "nvidia.com/gpu": 2},
    }
    reference = {"secretKeyRef": {"name": "keys", "key": "TOKEN"}}
    assert {"name": "TOKEN", "valueFrom": reference} in pod["containers"][0]["env"]
    assert "hunter2" not in json.dumps(job)
    evicted, again, _ = job["spec"]["podFailurePolicy"]["rules"]
    assert (evicted["action"], evicted["onPodConditions"][0]["type"]) == (
        "Ignore",
        "DisruptionTarget",
    )
    assert (again["action"], again["onExitCodes"]["values"]) == ("Ignore", [75])


@pytest.mark.parametrize(
    ("text", "payload"),
    [
        (PIPELINE, "docker-worker-payload"),
        (AWKWARD_PIPELINE, "docker-worker-payload"),
        (PIPELINE.replace("defaults:", "#"), "generic-worker-multiuser-posix"),
        (PIPELINE.replace("defaults:", "#"), "generic-worker-insecure-posix"),
    ],
    ids=["docker", "awkward", "multiuser", "insecure"],
)
def test_tasks_follow_taskclusters_schemas(box, text, payload):
    request = "create-task-request"
    required("taskcluster-schemas", f"{request}.json")
    box.pipeline(text)
    for task_id, task in tasks(box).items():
        assert not schema_errors(request, task)
        # The same pattern checks a task's id.
        assert not schema_errors(request, task | {"taskGroupId": task_id})
        assert not schema_errors(payload, task["payload"])
        assert ("image" in task["payload"]) == payload.startswith("docker")
    assert schema_errors(request, task | {"created": "today"})


@pytest.mark.parametrize("worker", SAMPLES)
def test_a_task_has_the_shape_of_our_sample(box, worker):
    """This needs no schema. The next test holds the samples to Taskcluster's."""

    def shape(value):
        if isinstance(value, dict):
            return {name: shape(item) for name, item in value.items()}
        return shape(value[0]) if isinstance(value, list) and value else type(value)

    box.pipeline(PIPELINE if worker == "docker-worker" else PIPELINE.replace("defaults:", "#"))
    _, train, _ = tasks(box).values()

    assert shape(train) == shape(sample(worker))


@pytest.mark.parametrize("worker", SAMPLES)
def test_our_samples_follow_taskclusters_schemas(worker):
    assert not schema_errors("create-task-request", sample(worker))
    assert not schema_errors(SAMPLES[worker], sample(worker)["payload"])


def test_tasks_depend_on_their_needs_and_rerun_on_our_exit_codes(box):
    box.pipeline(PIPELINE)
    rendered = tasks(box)
    prepare, train, _ = rendered

    task = rendered[train]
    assert list(tasks(box)) == list(rendered)
    assert (task["dependencies"], task["taskQueueId"]) == ([prepare], "proj-mt/gpu-spot")
    assert (task["retries"], task["payload"]["onExitStatus"]) == (49, {"retry": [69, 75]})
    assert task["payload"]["maxRunTime"] == 43200
    assert "--time-limit=43080" in task["payload"]["command"]


@pytest.mark.parametrize("to", ORCHESTRATORS.names)
def test_without_upload_nothing_is_asked_and_no_client_is_imported(box, to):
    box.pipeline(PIPELINE.replace("../store", "s3://bucket/p"))
    asked = []
    with Server(asked.append) as server:
        env = dict.fromkeys(("AWS_ENDPOINT_URL", "TASKCLUSTER_ROOT_URL"), server.url)
        done = box.respot("render", "--to", to, env=env | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert "jinja2" in imported
    assert not imported & {*ORCHESTRATORS.names, "obstore", "requests", "urllib3", "http.client"}
    assert not asked


def test_without_upload_a_rendered_task_exits_78_and_says_so(box):
    box.pipeline(PIPELINE)
    [job] = jobs(box, "--only", "prepare")
    assert not (box.top / "store").exists()

    done = run_rendered(box, as_the_kubelet_runs(job))
    assert done.returncode == 78
    assert "respot render --upload" in done.stderr


@pytest.mark.e2e
def test_a_task_that_starts_before_its_needs_says_so(box):
    box.pipeline(PIPELINE)
    done = run_rendered(box, as_the_kubelet_runs(jobs(box, "--upload")[1]))

    assert done.returncode == 78
    assert "which has not finished" in done.stderr


@pytest.mark.parametrize(("to", "missing"), [("kubernetes", "image"), ("taskcluster", "queue")])
def test_a_setting_that_an_orchestrator_needs_is_asked_for(box, to, missing):
    box.pipeline("name: p\ntasks:\n  t: {run: x}\n")
    message = box.respot("render", "--to", to, code=2).stderr

    assert message.startswith("respot.yaml:3: ")
    assert missing in message


@pytest.mark.parametrize(
    "orchestrator",
    [
        "local",
        pytest.param("kubernetes", marks=pytest.mark.e2e),
        pytest.param("taskcluster", marks=pytest.mark.e2e),
    ],
)
def test_awkward_values_reach_the_command_as_typed_under_distinct_names(box, orchestrator):
    box.add("echo.py")
    box.pipeline(AWKWARD_PIPELINE)
    word = ("--set", f"word={WORD}")
    commands = []
    if orchestrator == "local":
        box.respot("run", *word)
    elif orchestrator == "kubernetes":
        rendered = jobs(box, "--upload", *word)
        names = {job["metadata"]["name"] for job in rendered}
        labels = {job["metadata"]["labels"]["respot/key"] for job in rendered}
        assert len(names) == len(AWKWARD) + 1
        assert all(re.fullmatch("[a-z]([a-z0-9-]{0,56}[a-z0-9])?", name) for name in names | labels)
        commands = map(as_the_kubelet_runs, rendered)
    else:
        commands = [task["payload"]["command"] for task in tasks(box, "--upload", *word).values()]
    for command in commands:
        done = run_rendered(box, command)
        assert done.returncode == 0, done.stderr

    box.respot("get", "*", "--to", box.top / "got", *word)
    seen = {
        label: json.loads((box.top / "got" / key / "seen.json").read_text())
        for label, key in box.keys(*word).items()
    }
    for value in AWKWARD:
        assert seen[f"2nd.try_[v={value}]"] == {"argv": [value, value, value, WORD], "env": value}
    argv = seen["as_list"]["argv"]
    assert argv[:3] == ["007", "null", WORD]
    assert len(set(argv[3:])) == len(AWKWARD)


def test_a_template_that_only_extends_ours_changes_no_job(box):
    """Ours is rendered once for a matrix, and a user's for each task."""
    box.write("job.j2", '{% extends "kubernetes/job.yaml.j2" %}')
    box.add("echo.py")
    box.write(".respotignore", "respot.yaml")
    text = AWKWARD_PIPELINE + "    nodes: 2\nkubernetes: {provider: gke, install: respot, OWN}"
    rendered = []
    for own in ("", "template: job.j2"):
        box.pipeline(text.replace("OWN", own))
        text_of_jobs = box.respot("render", "--to=kubernetes", "--set", f"word={WORD}").stdout
        nameless = re.sub(r"(-[0-9a-f]{16})-[0-9a-f]{4}\b", r"\1", text_of_jobs)
        rendered.append(list(yaml.safe_load_all(nameless)))

    assert rendered[0] == rendered[1]


def test_the_driver_mounts_only_the_claims_that_it_reads(box):
    volumes = "volumes: {/data: data, /tools: tools, /too: too}, install: /tools/respot.whl"
    task = f"{{run: x, image: i, kubernetes: {{{volumes}}}}}"
    box.pipeline(f"name: p\nstore: s3://b/p\ntasks: {{t: {task}}}")
    graph = load_pipeline(box.dir / "respot.yaml", {})
    made = driver(Submission(graph, print), [graph.tasks["t"]], Submitted("kubernetes", [], {}))

    assert re.findall(r'"claimName": "(\w+)"', json.dumps(made)) == ["tools"]
