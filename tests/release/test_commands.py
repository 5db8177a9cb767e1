"""The commands, flags, settings and drill results of every release are all still there."""

import json
import re
import shutil

import pytest

from respot.cli.main import parse_command
from tests.cli.required import REQUIRED
from tests.release import pins
from tests.release.pins import PINS, RELEASES, cut_to, pinned

COMMANDS = {
    f"{release.name} {command}": flags
    for release in RELEASES
    for command, flags in pinned("printed/commands.json", release=release).items()
}
# By flag, or else by what `--help` calls the value. Any other is 1.
VALUES = {
    "--checkpoint-format": "marian",
    "--cloud-endpoint": "http://127.0.0.1:1",
    "--mlflow-uri": "http://127.0.0.1:1",
    "DIGEST": "0" * 32,
    "HOW": "json",
    "NAME=VALUE": "a=b",
    "RATE": "200MB/s",
    "TIME": "1h30m",
    "--cache": "/cache",
    "--cron": "@daily",
    "--notify": "HOOK",
}
NEEDED = REQUIRED | {"drill": ["--", "true"]}  # Most of its flags are for a command.


def uses(flag, value):
    if not value:
        return [flag]
    choices = value.strip("{}").split(",") if value.startswith("{") else None
    if choices:
        return [word for choice in choices for word in (flag, choice)]
    return [flag, *(VALUES.get(flag) or VALUES.get(one, "1") for one in value.split())]


def types_in(value):
    if isinstance(value, dict):
        return {name: types_in(item) for name, item in value.items()}
    return list(map(types_in, value)) if isinstance(value, list) else type(value)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_accepts_every_flag_and_choice_that_it_had(command):
    _, name, *action = command.split()
    needed = NEEDED.get(" ".join([name, *action]), [])
    for flag, value in COMMANDS[command].items():
        is_for_a_file = name == "drill" and flag in ("--set", "--only")
        parse_command(name, [*action, *uses(flag, value), *([] if is_for_a_file else needed)])


def test_the_program_tells_its_version(box):
    assert re.fullmatch(r"respot \d\S*\n", box.respot("--version").stdout)


def test_the_schema_keeps_every_setting_and_choice(box):
    present = pins.settings_in(json.loads(box.respot("schema").stdout))

    for release in RELEASES:
        assert set(pinned("printed/settings.json", release=release)) - present == set()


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
