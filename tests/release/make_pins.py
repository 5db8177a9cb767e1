"""Makes the pins of this release: see "Cut a release" in CONTRIBUTING.md."""

import json
import re
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

from respot.base.version import VERSION
from tests.release import pins
from tests.sandbox import Sandbox, until
from tests.standins.taskcluster_server import Taskcluster
from tests.standins.wandb_server import StandIn, environment_for

NEW = pins.PINS.with_name("v" + "_".join(VERSION.split(".")[:2]))
# Tasks for what came after the first release, added to its pipeline.
LATER_TASKS = """
  rolled_back:
    run: python own_loop.py
    checkpoint: {keep: {last: 1, every: 4, best: {metric: value-0, mode: max}}}

  branch:
    run: python own_loop.py
    checkpoint: {from: rolled_back@4}

  reads_in_place:
    needs: {finished: {in_place: true}}
    run: python own_loop.py --seed {{ inputs.finished }}/result-0
"""


@contextmanager
def sandbox():
    top = Path(pins.MADE_IN)
    top.mkdir()
    box = Sandbox(top)
    try:
        yield box
        box.wait_until_idle()
    finally:
        for process in box.processes():
            process.kill()
        shutil.rmtree(top)


def write(name, text):
    (NEW / name).parent.mkdir(exist_ok=True)
    (NEW / name).write_text(text if isinstance(text, str) else json.dumps(text, indent=1) + "\n")


def hold(box, label, *flags, saved):
    """Start a task, and wait until it idles at step 5 with its last save in the store."""
    run = box.start("run", "--only", label, *flags, env={"HOLD_AT": "5"})
    run.expect_all("holding", *["[node 1] holding"] * (label == "two_nodes"))
    until(lambda: box.status()[label]["checkpoint"] == saved, f"{label}'s checkpoint")
    until(lambda: [row["step"] for row in box.curve(label)][-1:] == [5], f"{label}'s rows")
    return run


def interrupt(run):
    run.signal(signal.SIGINT)
    assert run.wait() == 130, run.output


def pin_store():
    with sandbox() as box:
        pins.copy("project", box.dir, NEW)
        with StandIn() as wandb:
            box.env |= environment_for(wandb)
            box.respot("run", "--only=finished", "--only=continued", "--set=steps=2")
            interrupt(hold(box, "continued", "--continue=continued", saved=4))
            for label in ("own_loop", "two_nodes", "series"):
                interrupt(hold(box, label, saved=4))
            interrupt(hold(box, "in_place", saved="model.json"))

            run = hold(box, "killed", saved=4)
            until(lambda: box.status()["killed"]["heartbeat"]["step"] == 5, "a heartbeat")
            until(lambda: len(list(box.top.glob("store/runs/*/*.json"))) == 7, "every W&B run")
            run.signal(signal.SIGSTOP)  # It would start the task again.
            box.entrypoint("killed").kill()
            run.signal(signal.SIGKILL)
            run.wait()
            box.wait_until_idle()

            box.respot("run", "--only=rolled_back")
            for label in ("branch", "reads_in_place"):
                interrupt(hold(box, label, saved=4))
            box.respot("checkpoints", "rollback", "rolled_back", "--step=4")
        with Taskcluster() as queue:
            box.env |= queue.environment
            box.respot("render", "submitted.yaml", "--to=taskcluster", "--upload")

        store = box.top / "store"
        for file in filter(Path.is_file, store.rglob("*")):  # Git keeps no empty folder.
            target = NEW / "store" / file.relative_to(store)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)

        write("printed/status.json", box.respot("status", "--json").stdout)
        write("printed/checkpoints.json", box.respot("checkpoints", "ls", "--json").stdout)
        write("printed/graph.json", box.respot("graph", "--format=json").stdout)
        stored = {
            label: {
                "log": box.respot("logs", label).stdout,
                "curve": box.curve(label),
                "checkpoint": pins.download(box, "checkpoints", "get", label),
            }
            for label in box.status()
        }
        write("printed/stored.json", stored)


def pin_commands():
    """Each command's flags, with what `--help` calls their values."""
    with sandbox() as box:
        commands, waiting = {}, [[]]
        for words in waiting:
            text = box.respot(*words, "--help", env={"COLUMNS": "1000"}).stdout
            if names := re.findall(r"(?m)^    ([a-z]+)\b", text):
                waiting += [[*words, name] for name in names]
                continue
            spellings = ", ".join(re.findall(r"(?m)^  (-\S+(?: \S+)*)", text)).split(", ")
            flags = dict(spelling.partition(" ")[::2] for spelling in spellings)
            commands[" ".join(words)] = {
                f: v for f, v in flags.items() if f not in ("-h", "--help")
            }
        write("printed/commands.json", commands)
        schema = json.loads(box.respot("schema").stdout)
        write("printed/settings.json", sorted(pins.settings_in(schema)))


if __name__ == "__main__":
    if NEW.exists():
        sys.exit(f"{NEW} exists, and a release's pins are never made again.")
    pins.copy("project", NEW / "project")
    with (NEW / "project/respot.yaml").open("a") as pipeline:
        pipeline.write(LATER_TASKS)
    shutil.copy(pins.PINS / "ruff.toml", NEW)
    pin_store()
    pin_commands()
