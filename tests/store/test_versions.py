"""A store that a newer release has written to, with fields that this one does not know."""

import json
import re
import time

import pytest

from respot.base.version import VERSION
from respot.files.checksums import checksum_of
from respot.store import paths

EXTRA = {"from_the_future": [1, "any shape"]}


@pytest.fixture
def store(box):
    box.add("saver.py")
    return box.dir / ".respot/store"


def newest_record(store):
    return max(store.glob("tasks/job/journal/*.json"))


def edit(file, change):
    values = json.loads(file.read_text())
    change(values)
    file.write_text(json.dumps(values))


def extend(store, pattern):
    files = list(store.glob(pattern))
    assert files, pattern
    for file in files:
        text = file.read_text()
        records = text.splitlines() if file.suffix == ".jsonl" else [text]
        file.write_text("".join(json.dumps(json.loads(r) | EXTRA) + "\n" for r in records))


def maps_in(value):
    """Every JSON object in a value, the innermost first. The user's own names are no fields."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from () if name in ("metrics", "values", "loggers", "witness") else maps_in(item)
    if isinstance(value, dict):
        yield value


def test_an_attempt_elsewhere_lives_by_a_heartbeat_with_an_extra_field(box, store):
    def still_running_elsewhere(record):
        attempt = record["state"]["attempt"]
        attempt |= {"end": None, "started": time.time() - 3600}
        attempt["claimant"]["machine"] = "another"

    def state_with_a_heartbeat(age):
        beat = {"time": time.time() - age, "step": 7} | EXTRA
        (store / "tasks/job/attempts/0000/heartbeat.json").write_text(json.dumps(beat))
        [task] = box.status("--key", "job").values()
        return task["state"]

    box.exec("--retries", 1, "false", code=None)
    edit(newest_record(store), still_running_elsewhere)

    assert state_with_a_heartbeat(age=0) == "running"
    assert state_with_a_heartbeat(age=600) == "stopped"


def test_a_further_attempt_carries_on_extra_fields_at_every_depth_of_the_state(box, store):
    box.exec("python", "saver.py", 1, code=1)
    extended = newest_record(store)
    edit(extended, lambda record: [values.update(EXTRA) for values in maps_in(record)])
    [before] = json.loads(extended.read_text())["state"]["checkpoints"]
    assert box.exec("python", "saver.py", 2, code=1).stdout == "resumed model-1\n"

    state = json.loads(newest_record(store).read_text())["state"]
    assert [checkpoint["step"] for checkpoint in state["checkpoints"]] == [1, 2]
    assert state.items() >= EXTRA.items()
    assert state["checkpoints"][0] == state["attempt"]["resumed"] == before
    assert not state["attempt"].keys() & EXTRA.keys()  # The new attempt is this release's own.


def test_a_record_about_the_same_attempt_carries_on_its_extra_fields(box, store):
    box.exec("python", "saver.py", 1, 2, code=1)
    box.exec("python", "saver.py", 3, code=1)
    extended = newest_record(store)
    edit(extended, lambda record: [values.update(EXTRA) for values in maps_in(record)])
    box.respot("checkpoints", "gc", "--key", "job", "--keep", 1)

    assert newest_record(store) != extended
    state = json.loads(newest_record(store).read_text())["state"]
    assert state["attempt"]["end"]
    assert all(values.items() >= EXTRA.items() for values in maps_in(state))


@pytest.mark.e2e
def test_extra_fields_in_listings_and_rows_are_no_error(box, store):
    def pin(record):
        for values in maps_in(record):
            if "checksum" in values:
                listing = store / values["path"] / "listing.jsonl"
                values["checksum"] = checksum_of([listing.read_bytes()])

    box.exec("python", "saver.py", 1, code=1)
    extend(store, "tasks/job/attempts/*/checkpoints/*/listing.jsonl")
    extend(store, "tasks/job/attempts/*/rows/*.jsonl")
    edit(newest_record(store), pin)

    assert box.exec("python", "saver.py", 2, code=1).stdout == "resumed model-1\n"
    assert [row["step"] for row in box.curve("--key", "job")] == [1, 2]


def test_a_label_with_an_extra_field_still_explains_a_change(box, store):
    box.pipeline("{name: p, vars: {word: old}, tasks: {say: {run: 'echo {{ vars.word }}'}}}")
    box.respot("run")
    extend(store, "labels/*.json")
    box.pipeline("{name: p, vars: {word: new}, tasks: {say: {run: 'echo {{ vars.word }}'}}}")

    assert "its command changed" in box.respot("run").stdout


def test_a_pipelines_last_target_with_an_extra_field_is_still_where_cancel_goes(box, store):
    box.pipeline("{name: p, tasks: {say: {run: 'true'}}}")
    assert "has not been submitted" in box.respot("cancel", code=2).stderr
    box.write(store / paths.pipeline_path("p"), json.dumps({"orchestrator": "taskcluster"} | EXTRA))

    assert "Taskcluster" in box.respot("cancel", code=None).stderr  # It has no address here.


def test_a_run_with_an_extra_field_keeps_its_id(box, store):
    box.exec("false", code=1)
    [attempt] = box.attempts()
    file = store / paths.run_path(attempt["wandb_id"], "any")
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"id": "opened-later"} | EXTRA))

    assert box.attempts()[0]["wandb_id"] == "opened-later"


@pytest.mark.e2e
def test_nodes_meet_and_finish_though_joins_and_reports_have_extra_fields(box, s3):
    extended = set()

    def as_a_newer_release(request, forward):
        status, headers, body = forward(request)
        kind = re.search(r"/(joins|nodes)/\d+\.json", request.path)
        if kind and request.method == "GET" and status == 200:
            extended.add(kind[1])
            body = json.dumps(json.loads(body) | EXTRA).encode()
        return status, headers, body

    s3.proxy.fault = as_a_newer_release
    nodes = [box.start_exec("--nodes=2", f"--node-rank={rank}", "true") for rank in (0, 1)]

    assert [node.wait() for node in nodes] == [0, 0]
    assert extended == {"joins", "nodes"}


def test_a_wrong_type_is_an_error_that_names_the_field(box, store):
    box.exec("false", code=1)
    edit(newest_record(store), lambda record: record["state"]["attempt"].update(started="noon"))

    assert "state.attempt.started" in box.exec("true", code=78).stderr


def test_an_attempt_records_its_respot_version(box, store):
    box.exec("true")

    assert json.loads(newest_record(store).read_text())["state"]["attempt"]["version"] == VERSION
