"""The commands, flags, settings and drill results of release 0.1.0 are all still there."""

import json
import re
import shutil

import pytest

from tests.release import pins
from tests.release.pins import PINS, cut_to, pinned

COMMANDS = pinned("printed/commands.json")
# By flag, or else by what `--help` calls the value. Any other is 1.
VALUES = {
    "--checkpoint-format": "marian",
    "--cloud-endpoint": "http://127.0.0.1:1",
    "--mlflow-uri": "http://127.0.0.1:1",
    "DIGEST": "0" * 32,
    "HOW": "json",
    "NAME=VALUE": "a=b",
    "TIME": "1h30m",
}


def uses(flag, value):
    if not value:
        return [flag]
    choices = value.strip("{}").split(",") if value.startswith("{") else None
    given = choices or [VALUES.get(flag) or VALUES.get(value, "1")]
    return [word for one in given for word in (flag, one)]


def types_in(value):
    if isinstance(value, dict):
        return {name: types_in(item) for name, item in value.items()}
    return list(map(types_in, value)) if isinstance(value, list) else type(value)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_accepts_every_flag_and_choice_that_it_had(box, command):
    """One unknown flag keeps the command from running, and must be all that it objects to."""
    words = [word for flag, value in COMMANDS[command].items() for word in uses(flag, value)]
    done = box.respot(*command.split(), *words, "--no-such-flag", code=None)

    assert done.returncode != 0
    named = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", done.stderr))
    assert named & {"--no-such-flag", *COMMANDS[command]} == {"--no-such-flag"}


def test_the_program_tells_its_version(box):
    assert re.fullmatch(r"respot \d\S*\n", box.respot("--version").stdout)


def test_the_schema_keeps_every_setting_and_choice(box):
    present = pins.settings_in(json.loads(box.respot("schema").stdout))

    assert set(pinned("printed/settings.json")) - present == set()


@pytest.mark.e2e
def test_a_drills_json_keeps_every_field(box):
    shutil.copy(PINS / "forgetful.py", box.dir)
    pin = pinned("printed/drill.json")
    present = cut_to(pin, json.loads(box.respot(*pins.DRILL, code=1).stdout))

    assert types_in(present) == types_in(pin)
    for [task] in (pin["tasks"], present["tasks"]):  # Where the interruptions fall is up to timing.
        task["parting"] = task["parting"]["metric"]
        task["interruptions"] = [interruption["kind"] for interruption in task["interruptions"]]
    assert present == pin
