"""What tracking keeps in the store, when another release has written it."""

import json

import pytest

LATER = {"later": {"deep": [1]}}


def extend(file, change):
    record = json.loads(file.read_text())
    file.write_text(json.dumps(change(record)))
    return record


def test_sync_ignores_settings_that_it_does_not_know_and_names_a_damaged_file(box):
    box.exec("--wandb-mode=disabled", "true")
    [file] = box.dir.glob(".respot/store/**/tracking.json")
    stored = extend(file, lambda record: record | LATER | {"wandb": record["wandb"] | LATER})

    assert set(stored) == {"wandb", "tensorboard_dir", "mlflow_uri", "mlflow_experiment"}
    assert set(stored["wandb"]) == {
        *("project", "entity", "group", "tags", "mode", "send", "attempts", "ranks", "artifact")
    }
    assert box.respot("sync", "--key=job").stdout == "job: nothing to send\n"
    file.write_text("[]")
    assert "tracking.json" in box.respot("sync", "--key=job", code=1).stderr


@pytest.mark.e2e
def test_a_run_that_is_opened_again_keeps_the_fields_of_a_newer_release(box, wandb):
    box.exec("python", "curve.py")
    [file] = box.dir.glob(".respot/store/runs/*/*.json")
    stored = extend(file, lambda record: {"id": record["id"]} | LATER)
    box.respot("sync", "--key=job")

    assert json.loads(file.read_text()) == stored | LATER
