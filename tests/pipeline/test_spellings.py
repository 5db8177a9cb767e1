"""One pipeline, as people really save and type it."""

import json
from dataclasses import asdict

import jsonschema
import pytest
import yaml

from respot.pipeline.load import load_pipeline
from respot.settings.json_schema import pipeline_schema
from respot.settings.task import PIPELINE_KEYS, TASK_KEYS
from tests.sandbox import ROOT

CLEAN = """name: café
tasks:
  prepare:
    run: |
      echo one
      echo two
    grace: 90
  train:
    run: echo train
    needs: [prepare]
    grace: 90
    timeout: 5400
    resources: {memory: 32Gi}
"""
ANCHORED = CLEAN.replace("    grace: 90\n", "    <<: &own {grace: 90}\n", 1).replace(
    "grace: 90\n", "<<: *own\n"
)
TYPED = (
    CLEAN.replace("[prepare]", "prepare")
    .replace("90", "90s")
    .replace("5400", "1h30m")
    .replace("32Gi", "32 GiB")
)
SPELLINGS = {
    "marked.yaml": CLEAN.encode("utf-8-sig"),
    "crlf.yml": CLEAN.replace("\n", "\r\n").encode(),
    "notepad.yaml": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "big-endian.yaml": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "anchored.yaml": ANCHORED.encode(),
    "typed.yaml": TYPED.encode(),
    "spaces.json": json.dumps(yaml.safe_load(CLEAN)).encode(),
    "tabs.json": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
}


def loaded(file, content):
    file.write_bytes(content)
    tasks = load_pipeline(file, {}).tasks.values()
    return [(task.label, task.key, task.needs, asdict(task.settings)) for task in tasks]


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_gives_the_same_graph_and_keys(tmp_path, name):
    assert loaded(tmp_path / name, SPELLINGS[name]) == loaded(
        tmp_path / "clean.yaml", CLEAN.encode()
    )


def test_json_with_an_escaped_emoji_is_read(tmp_path):
    text = CLEAN.replace("echo train", "echo 😀")
    as_json = json.dumps(yaml.safe_load(text)).encode()

    assert loaded(tmp_path / "a.json", as_json) == loaded(tmp_path / "a.yaml", text.encode())


def test_the_json_schema_has_every_key_takes_the_examples_and_refuses_a_typo():
    made = pipeline_schema()
    validator = jsonschema.Draft7Validator(made)
    validator.check_schema(made)
    for text in (TYPED, *(file.read_text() for file in ROOT.glob("examples/*/respot.yaml"))):
        validator.validate(yaml.safe_load(text))

    assert set(made["properties"]) == set(PIPELINE_KEYS)
    assert set(made["definitions"]["task"]["properties"]) == set(TASK_KEYS)
    for wrong in ("memroy: 32Gi}", "memory: 32Gi}\n    spot: often"):
        assert not validator.is_valid(yaml.safe_load(CLEAN.replace("memory: 32Gi}", wrong)))
