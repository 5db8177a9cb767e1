"""One declaration gives a setting its flag, its place in the file and its rendered word."""
# ruff: noqa: RUF009

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from respot.base.errors import UsageError
from respot.base.registry import TRACKERS
from respot.pipeline.document import parse_document
from respot.pipeline.load import load_pipeline
from respot.pipeline.templating import value_of
from respot.pipeline.validate import validate
from respot.planning.submission import Submission
from respot.settings import flags
from respot.settings.exec import CHECKPOINTS, ExecSettings
from respot.settings.fields import keys_of, setting, values_for, with_keys_of
from respot.settings.task import Keep, Notify
from respot.settings.tracking import TrackingSettings
from respot.settings.values import Line, Listed
from tests.settings.parsing import settings_from


def rendered(folder, text):
    (folder / "respot.yaml").write_text(f"name: p\n{text}")
    graph = load_pipeline(folder / "respot.yaml", {})
    words = Submission(graph, print).exec_arguments(graph.tasks["t"], "/w")
    own = ("--store=", "--key=", "--name=", "--workdir=", "--code=", "--env=RESPOT_")
    return {word for word in words[1 : words.index("--")] if not word.startswith(own)}


def test_one_field_makes_a_new_setting():
    @dataclass(frozen=True)
    class Later(ExecSettings):
        without: Listed[Line] = setting((), group=CHECKPOINTS, key="checkpoint.without", help="h")

    @dataclass
    @with_keys_of(Later, "checkpoint")
    class Checkpoint:
        keep: Keep = setting(Keep)

    @dataclass
    @with_keys_of(Later)
    class Task:
        checkpoint: Checkpoint = setting(Checkpoint)
        notify: Notify = setting(Notify)

    node = parse_document(b"checkpoint: {without: '*.tmp'}", "respot.yaml")
    values = values_for(Later, validate(Task, value_of(node, {}), node))
    words = flags.to_words(Later, {"without": values["without"]})
    flags.add_flags(parser := flags.Parser(), Later)

    assert words == ["--without=*.tmp"]
    assert flags.from_values(Later, vars(parser.parse_args(words))).without == ["*.tmp"]


def test_a_plain_task_is_rendered_with_the_defaults_that_an_image_may_not_share(tmp_path):
    assert rendered(tmp_path, "tasks: {t: {run: x}}") == {
        *("--keep=3", "--retries=2", "--give-up-after=20", "--grace=30"),
        *("--every=auto", "--wandb-group=p"),
    }


def test_a_relative_folder_is_no_tracker_away_from_the_project(tmp_path):
    text = "tasks: {t: {run: x}}\ntracking: {tensorboard: {dir: %s}}"

    assert rendered(tmp_path, text % "/b") - rendered(tmp_path, text % "b") == {
        "--tensorboard-dir=/b"
    }
    tracking = load_pipeline(tmp_path / "respot.yaml", {}).tracking
    assert tracking.placed(Path("/p")).folders == {"tensorboard": "/p/b"}


def test_a_bare_exec_has_its_own_defaults():
    settings = settings_from(["--cloud-notices=aws", "true"])

    assert (settings.policy, settings.grace, settings.node) == ((0, None, None, ()), 120, 0)
    assert (settings.format.name, settings.command) == ("auto", ["true"])


def test_a_refused_address_does_not_show_its_password():
    with pytest.raises(UsageError, match="no password") as refusal:
        settings_from(["--mlflow-uri=http://me:hunter2@127.0.0.1", "true"])

    assert "hunter2" not in str(refusal.value)


def test_every_tracker_has_a_block_and_a_row():
    assert set(keys_of(TrackingSettings)) == set(TRACKERS.names)


def test_exec_loads_no_yaml_and_no_jinja():
    script = "import sys, respot.cli.commands.exec, respot.attempt.entrypoint; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"yaml", "jinja2"} & set(loaded)
