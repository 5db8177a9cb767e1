"""A store that a release wrote opens, and its tasks go on. Most tests use that of 0.1.0."""

import json
import signal

import pytest

from respot.store.gc.inventory import take_inventory
from respot.store.opening import open_store
from tests.release import pins
from tests.release.pins import PINS, RELEASES, cut_to, download, pinned
from tests.sandbox import until
from tests.standins.taskcluster_server import Taskcluster
from tests.standins.wandb_server import Run, StandIn, environment_for

KEYS = {
    "finished": "finished-b60f9a67526e547b",
    "own_loop": "own-loop-050bb6ee88f36d32",
    "killed": "killed-e9dd5eb433431e5f",
    "continued": "continued-8743cbc742fa776b",
    "two_nodes": "two-nodes-6bf9e49c476cb70b",
    "in_place": "in-place-b27166b9ba2c419e",
    "series": "series-10b3e4c4315374f3",
}
WANDB_IDS = {
    "finished": "20bc589cc6d11e51-0a367b",
    "own_loop": "e54f63381bec3f8d-0a367b",
    "killed": "c6f60d2504a1a769-0a367b",
    "continued": "8705598dd4e2fe2b-0a367b",
    "two_nodes": "e7dba837255da5e3-0a367b",
    "in_place": "dbaa7ef14d4dc763-0a367b",
    "series": "2377362e734f6c48-0a367b",
}
SAVED_AT = {"own_loop": 5, "killed": 4, "continued": 5, "two_nodes": 5, "in_place": 4, "series": 4}
LATER_SAVED_AT = {"rolled_back": 4, "branch": 5, "reads_in_place": 5, "stated": 5, "shelved": 75}
LATER_SAVED_AT |= dict.fromkeys(["finished", "reused", "downloads", "sweep[rate=1]"], 8)
LATER_SAVED_AT |= {"sweep[rate=2]": 8, "pick": 0}  # `pick` then has a further input.
PRINTING = ["status --json", "checkpoints ls --json", "graph --format=json", "submissions --json"]
SUBMISSION, SUBMITTED_KEY = "c40afe495eaca295c3c86b4f0b7920ac", "waiting-e5e5649433e270e2"


@pytest.fixture
def release():
    return PINS


@pytest.fixture(autouse=True)
def released_store(box, release):
    pins.copy("project", box.dir, release)
    pins.copy("store", box.top / "store", release)


@pytest.fixture
def wandb(box):
    """It has the released runs, though empty: one that it lacked would count as deleted."""
    with StandIn() as server:
        server.runs |= {f"pins/{name}": Run("pins", name) for name in WANDB_IDS.values()}
        box.env |= environment_for(server)
        yield server


def each(labels, *, fast):
    return [pytest.param(label, marks=[pytest.mark.e2e] * (label not in fast)) for label in labels]


def stored_files(box):
    return {path: path.read_bytes() for path in (box.top / "store").rglob("*") if path.is_file()}


def assert_reads_as_pinned(box, label, pin):
    earlier, own, rest = box.respot("logs", label).stdout.partition(pin["log"])
    assert (own, rest) == (pin["log"], "")
    assert not earlier or (label == "continued" and earlier.endswith("attempt 0 done (exit 0)\n"))
    assert cut_to(pin["curve"], box.curve(label)) == pin["curve"]
    assert download(box, "checkpoints", "get", label) == pin["checkpoint"]


def submitted_command():
    [step] = pinned(f"store/submissions/{SUBMISSION}.json")["steps"]
    [command] = step["definition"]["task"]["payload"]["command"]
    return command


def test_its_tasks_keep_their_keys_and_wandb_run_ids(box):
    status = box.status()

    assert {label: task["key"] for label, task in status.items()} == KEYS
    assert {label: task["attempts"][0]["wandb_id"] for label, task in status.items()} == WANDB_IDS


@pytest.mark.parametrize(
    ("release", "command"),
    [
        pytest.param(release, command, id=f"{release.name}-{command}")
        for release in RELEASES
        for command in PRINTING
        if (release / f"printed/{command.split()[0]}.json").exists()
    ],
)
def test_json_output_keeps_every_field_and_value(box, command, release):
    pin = pinned(f"printed/{command.split()[0]}.json", box, release)

    assert cut_to(pin, json.loads(box.respot(*command.split()).stdout)) == pin


@pytest.mark.e2e
@pytest.mark.timeout(300)
@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda release: release.name)
def test_a_later_releases_store_reads_as_it_did_and_every_task_goes_on(box, release):
    before = {task["label"]: task for task in pinned("printed/status.json", box, release)["tasks"]}
    for label, pin in pinned("printed/stored.json", release=release).items():
        assert_reads_as_pinned(box, label, pin)

    assert take_inventory(open_store(str(box.top / "store"))).foreign == []

    box.respot("run")

    computed = [line.split() for line in box.lines("steps")]
    for label, task in before.items():
        steps = [int(step) for key, node, step in computed if (key, node) == (task["key"], "0")]
        last = 80 if label == "shelved" else 8
        assert steps == list(range((SAVED_AT | LATER_SAVED_AT)[label] + 1, last + 1)), label
    for file in {PINS / "printed/undisturbed.json", *release.glob("printed/undisturbed.json")}:
        for label, pin in json.loads(file.read_text()).items():
            assert download(box, "get", label) == pin["output"]


@pytest.mark.e2e
def test_the_status_of_a_running_task_keeps_every_field(box):
    [pin] = pinned("printed/status-running.json")["tasks"]
    run = box.start("run", "--only=killed", env={"HOLD_AT": "5"})
    run.expect("holding")

    def reported():
        task = box.status()["killed"]
        return "main" in (task["heartbeat"] or {}).get("roles", ()) and task

    present = until(reported, "the trainer's heartbeat")
    run.signal(signal.SIGINT)
    assert run.wait() == 130

    assert present["state"] == present["attempts"][-1]["outcome"] == pin["state"]
    assert present["heartbeat"].keys() >= pin["heartbeat"].keys()
    for name, role in pin["heartbeat"]["roles"].items():
        assert present["heartbeat"]["roles"][name].keys() >= role.keys()
        assert cut_to(role["state"], present["heartbeat"]["roles"][name]["state"]) == role["state"]


@pytest.mark.parametrize("label", each(KEYS, fast=["two_nodes"]))
def test_a_tasks_log_curve_and_checkpoint_read_as_they_did(box, label):
    assert_reads_as_pinned(box, label, pinned("printed/stored.json")[label])


@pytest.mark.e2e
def test_a_further_nodes_log_and_rows_are_found(box):
    assert "holding" in box.respot("logs", "two_nodes", "--role=node-1").stdout
    assert box.curve("two_nodes", "--role=rank-1")[-1]["metrics"] == {"value-1": 3677}


@pytest.mark.e2e
def test_a_continued_task_still_has_the_checkpoint_that_it_took_over(box):
    files = download(box, "checkpoints", "get", "continued", "--step=2")

    assert files["step-2/node-0.json"]["text"] == "[2, 994]"


def test_its_report_shows_every_task(box):
    box.respot("report", "--to", box.top / "report.html")
    page = (box.top / "report.html").read_text()

    assert [label for label in KEYS if label not in page] == []
    assert "value-0" in page


@pytest.mark.parametrize("flags", [["--dry-run"], pytest.param([], marks=pytest.mark.e2e)])
def test_gc_finds_all_of_it_in_use(box, flags):
    before = stored_files(box)
    said = box.respot("checkpoints", "gc", *flags).stdout

    assert said.count(" 0 files") == len(KEYS)
    assert stored_files(box).items() >= before.items()


def test_a_finished_task_is_cached_and_gives_its_output(box):
    said = box.respot("run", "--only=finished").stdout

    assert "1 cached" in said
    assert box.lines("steps") == []
    pin = pinned("printed/undisturbed.json")["finished"]
    assert download(box, "get", "finished") == pin["output"]


@pytest.mark.parametrize("label", each(SAVED_AT, fast=["killed"]))
def test_an_unfinished_task_resumes_to_the_undisturbed_result(box, label):
    box.respot("run", "--only", label)

    nodes, steps = range(2 if label == "two_nodes" else 1), range(SAVED_AT[label] + 1, 9)
    assert sorted(box.lines("steps")) == [f"{KEYS[label]} {n} {s}" for n in nodes for s in steps]
    pin = pinned("printed/undisturbed.json")[label]
    assert download(box, "get", label) == pin["output"]
    assert cut_to(pin["curve"], box.curve(label)) == pin["curve"]
    assert [a["wandb_id"] for a in box.status()[label]["attempts"]] == [WANDB_IDS[label]] * 2


@pytest.mark.e2e
def test_resumed_tasks_send_to_the_wandb_runs_that_they_had(box, wandb):
    box.respot("run")

    last_steps = {run.id: run.history[-1]["_step"] for run in wandb.runs.values() if run.history}
    assert last_steps == {WANDB_IDS[label]: 8 for label in SAVED_AT}


@pytest.mark.e2e
def test_sync_sends_with_the_settings_that_the_task_ran_with(box, wandb):
    (box.dir / "respot.yaml").unlink()
    box.respot("sync", "--store", box.top / "store", "--key", KEYS["finished"])

    [run] = (run for run in wandb.runs.values() if run.history)
    assert (run.project, run.id) == ("pins", WANDB_IDS["finished"])
    assert (run.fields["groupName"], run.fields["tags"]) == ("pinned", ["released"])
    assert [row["value-0"] for row in run.history] == [218, 6760]


@pytest.mark.e2e
def test_a_changed_task_can_continue_a_released_key(box):
    box.respot("run", "--only=continued", "--continue=continued", "--set=steps=7")

    assert [line.split()[-1] for line in box.lines("steps")] == ["6", "7"]
    [attempt] = box.status("--set=steps=7")["continued"]["attempts"]
    assert attempt["wandb_id"] == WANDB_IDS["continued"]


def test_a_submitted_command_runs_from_the_stored_code_and_data(box):
    for source in (PINS / "project").iterdir():
        (box.dir / source.name).unlink()
    _, *words = (
        word.replace(pins.MADE_IN, str(box.top)).replace(
            f"/tmp/respot-{SUBMITTED_KEY}", str(box.top / "attempt")
        )
        for word in submitted_command()
    )
    box.respot(*words)

    output = download(box, "get", "--store", box.top / "store", "--key", SUBMITTED_KEY)
    assert output == pinned("printed/undisturbed.json")["finished"]["output"]


@pytest.mark.e2e
def test_a_submission_is_followed_up_and_cancel_knows_where_it_went(box):
    with Taskcluster() as queue:
        box.env |= queue.environment
        flags = [f"--submission={SUBMISSION}", f"--after={SUBMITTED_KEY}"]
        box.respot("reconcile", "--store", box.top / "store", *flags)
        [task] = queue.named("waiting")
        assert task.definition["payload"]["command"] == [submitted_command()]
        assert task.state == "pending"

        box.respot("cancel", "submitted.yaml")
        assert task.state == "exception"
