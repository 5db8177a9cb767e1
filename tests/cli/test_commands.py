import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from respot.cli.main import COMMANDS, parse_command
from tests.cli.required import REQUIRED
from tests.sandbox import RESPOT

PIPELINE = """
name: p
vars: {word: first}
tasks:
  say:
    matrix: {n: [1, 2]}
    run: |
      echo {{ word }} {{ n }} try $RESPOT_ATTEMPT | tee {{ output }}/said
      test $RESPOT_ATTEMPT = 1
"""


@pytest.fixture
def finished(box):
    box.pipeline(PIPELINE)
    box.respot("run")


def test_init_writes_a_pipeline_that_runs_and_overwrites_nothing(box):
    box.respot("init")
    assert "is valid: 3 tasks" in box.respot("check").stdout
    assert "lr 0.03: weight" in box.respot("run", "--set", "steps=2").stdout

    box.pipeline("mine")
    box.respot("init", code=2)
    assert (box.dir / "respot.yaml").read_text() == "mine"


def test_status_shows_each_attempt(box, finished):
    lines = box.respot("status", "say[n=1]").stdout.splitlines()

    assert lines[0].startswith("say[n=1]: done")
    assert re.match(r"\s+0\s+failed .* the command exited with 1; retry 1 of 2", lines[2])
    assert re.match(r"\s+1\s+done ", lines[3])


def test_logs_has_every_attempt_or_one(box, finished):
    def said(*arguments):
        return re.findall("first .*", box.respot("logs", *arguments).stdout)

    assert said("respot.yaml", "say[n=2]") == ["first 2 try 0", "first 2 try 1"]
    assert said("--only", "say", "--attempt", 0) == ["first 1 try 0", "first 2 try 0"]
    assert "no attempt 5" in box.respot("logs", "--attempt", 5, code=1).stderr


@pytest.mark.e2e
def test_logs_follows_a_running_task_to_its_end(box):
    script = 'echo early; while [ ! -e "$PROBE/go" ]; do sleep 0.01; done; echo late'
    attempt = box.start_exec("sh", "-c", script)
    attempt.expect("early")
    logs = box.start("logs", "--key", "job", "--follow")
    logs.expect("early")
    (box.probe / "go").touch()

    assert (attempt.wait(), logs.wait()) == (0, 0)
    assert (logs.output.count("early"), logs.output.count("late")) == (1, 1)


def test_get_downloads_outputs_and_overwrites_nothing(box, finished):
    box.respot("get", "say")
    said = sorted(file.read_text() for file in box.dir.glob("respot-output/*/said"))
    assert said == ["first 1 try 1\n", "first 2 try 1\n"]

    assert "is not empty" in box.respot("get", "say", code=2).stderr
    assert "note" not in box.respot("run").stdout


def test_what_an_older_key_left_is_never_taken_for_the_current_one(box, finished):
    changed = ("say[n=1]", "--set", "word=second")
    old_key = box.keys()["say[n=1]"]

    assert box.status(*changed)["say[n=1]"]["state"] == "new"
    assert f"--key {old_key}" in box.respot("get", *changed, code=1).stderr
    assert "word changed from first to second" in box.respot("logs", *changed).stderr
    box.respot("get", "--key", old_key, "--to", "old")
    assert (box.dir / "old/said").read_text() == "first 1 try 1\n"


def test_on_a_terminal_run_shows_a_live_table_and_text_stays_text(box):
    box.pipeline("""
        name: p
        tasks:
          t:
            matrix: {style: ["[/red]"]}
            run: printf '10%%\\r55%% [bold]'; while [ ! -e "$PROBE/go" ]; do sleep 0.01; done
    """)
    screen, terminal = pty.openpty()
    env = box.env | {"TERM": "xterm", "COLUMNS": "100"}
    run = subprocess.Popen([*RESPOT, "run"], cwd=box.dir, env=env, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # The terminal's other end has closed.
        while chunk := os.read(screen, 4096):
            shown += chunk
            if b"55% [bold]" in shown:
                (box.probe / "go").touch()
    os.close(screen)

    assert run.wait() == 0
    assert b"\x1b[2K" in shown
    plain = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode())
    assert re.search(r"running +t\[style=\[/red\]\] .* 55% \[bold\]", plain)
    assert re.search(r"done +t\[style=\[/red\]\]", plain)


def test_logs_follow_waits_for_a_task_to_start(box):
    box.pipeline("name: p\ntasks: {t: {run: echo hello}}")
    logs = box.start("logs", "t", "-f")
    logs.expect("waiting for t to start")
    box.respot("run")

    assert logs.wait() == 0
    assert "hello" in logs.output


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_debug(name):
    needed = ["ls"] if name == "checkpoints" else REQUIRED.get(name, [])
    words = [*needed, "--debug"] if name == "checkpoints" else ["--debug", *needed]

    assert parse_command(name, words).debug


def test_debug_may_come_before_the_action_of_checkpoints():
    before = parse_command("checkpoints", ["--debug", "get", "train", "--step=2"])

    assert before == parse_command("checkpoints", ["get", "train", "--step=2", "--debug"])
