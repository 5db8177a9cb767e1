"""Files that are not ours to ship. The tests that check against them skip where they are absent."""

import functools
import json
import os
from pathlib import Path

import pytest

from tests.sandbox import ROOT

FOLDER = Path(os.environ.get("OUTSIDE_DATA") or ROOT.parent / "shared" / "data")
SOURCES = {
    "taskcluster-schemas": "take that schema from generated/references.json of "
    "github.com/taskcluster/taskcluster at v106.0.0, and inline its references",
    "marian": "take Marian's own lines of that training log from tests/data of "
    "github.com/mozilla/translations at 4732dc9",
}
missed = set()  # schemas that the running test would have checked against


def skip_without(file, start=""):
    kind = file.parent.name
    pytest.skip(
        f"{start}{kind}/{file.name} is missing. To run this, {SOURCES[kind]}. "
        "Save it under that name in a folder, and set OUTSIDE_DATA to the folder."
    )


def required(kind, name):
    if not (file := FOLDER / kind / name).exists():
        skip_without(file)
    return file


def schema_errors(name, value):
    """By that schema of Taskcluster's. Without it the test goes on, and ends as skipped."""
    if not (file := FOLDER / "taskcluster-schemas" / f"{name}.json").exists():
        missed.add(file)
        return []
    return [error.message for error in _validator(file).iter_errors(value)]


@functools.cache
def _validator(file):
    import jsonschema  # Few tests need it, and every worker imports this module.

    schema = json.loads(file.read_text())
    return jsonschema.Draft6Validator(schema, format_checker=jsonschema.FormatChecker())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    missed.clear()
    result = yield
    if missed:
        skip_without(min(missed), "All else held, but no schema was checked: ")
    return result
