"""Files that are not ours to ship. The tests that check against them skip where they are absent."""

import json
import os
from pathlib import Path

import jsonschema
import pytest

from tests.sandbox import ROOT

FOLDER = Path(os.environ.get("OUTSIDE_DATA") or ROOT.parent / "shared" / "data")
SOURCES = {
    "taskcluster-schemas": "take that schema from generated/references.json of "
    "github.com/taskcluster/taskcluster at v106.0.0, and inline its references",
    "marian": "take Marian's own lines of that training log from tests/data of "
    "github.com/mozilla/translations at 4732dc9",
}


def _skip_without(file):
    kind = file.parent.name
    pytest.skip(
        f"{kind}/{file.name} is missing. To run this, {SOURCES[kind]}. "
        "Save it under that name in a folder, and set OUTSIDE_DATA to the folder."
    )


def required(kind, name):
    if not (file := FOLDER / kind / name).exists():
        _skip_without(file)
    return file


def taskcluster_validator(name, *, or_skip=False):
    """None where that schema is absent."""
    file = FOLDER / "taskcluster-schemas" / f"{name}.json"
    if not file.exists():
        if or_skip:
            _skip_without(file)
        return None
    schema = json.loads(file.read_text())
    return jsonschema.Draft6Validator(schema, format_checker=jsonschema.FormatChecker())
