"""Makes the pins of this release: see "Cut a release" in CONTRIBUTING.md."""

import functools
import hashlib
import json
import re
import shutil
import signal
import sys
import threading
import time
from contextlib import contextmanager
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from respot.base.version import VERSION
from respot.journal.records import About
from respot.store.catalog.last_submission import LastTarget
from respot.store.catalog.submissions import Sent, SentTask, end_sent, write_sent
from respot.store.opening import open_store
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

  stated:
    run: python stated_loop.py

  shelved:
    run: python own_loop.py --steps 80
    checkpoint: {keep: {every: 2}}

  reused:
    run: python own_loop.py --steps {{ steps }}

  downloads:
    shared: true
    data: {seed: {at: "http://127.0.0.1:1/seed.txt", sha256: SHA256}}
    run: python own_loop.py --seed {{ inputs.seed }}

  sweep:
    matrix: {rate: [1, 2]}
    retries: 0
    run: python own_loop.py && test "$FAILING" != {{ rate }}

  pick:
    needs: {sweep: {optional: true}}
    run: ls {{ inputs.sweep }} > {{ output }}/rates && python own_loop.py
"""
STATED_LOOP = """\
import random
import time

import respot
from model import HOLD_AT, advance

random.seed(1)
task = respot.current()
state = task.state(value=1, draws=[])
for step in task.each(range(1, 9)):
    state.value = advance(state.value, step)
    state.draws.append(random.randrange(100))
    task.log({"value-0": state.value})
    if step == HOLD_AT:
        print("holding")
        while not task.should_save():
            time.sleep(0.01)

(task.output / "result-0").write_text(f"{state.value} {state.draws}")
"""
UNDISTURBED = ["stated", "shelved", "pick"]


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


def hold(box, label, *flags, saved, at=5):
    """Start a task, and wait until it idles at that step with its last save in the store."""
    run = box.start("run", "--only", label, *flags, env={"HOLD_AT": str(at)})
    run.expect_all("holding", *["[node 1] holding"] * (label == "two_nodes"))
    until(lambda: box.status()[label]["checkpoint"] == saved, f"{label}'s checkpoint")
    until(lambda: [row["step"] for row in box.curve(label)][-1:] == [at], f"{label}'s rows")
    return run


def interrupt(run):
    run.signal(signal.SIGINT)
    assert run.wait() == 130, run.output


def put_download(box):
    """The pipeline's own address leads nowhere, so a later release must find the file stored."""
    files = functools.partial(SimpleHTTPRequestHandler, directory=box.dir)
    with HTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.handle_request).start()
        text = (box.dir / "respot.yaml").read_text()
        box.write("served.yaml", text.replace(":1/", f":{server.server_port}/"))
        box.respot("run", "served.yaml", "--only=downloads")
        (box.dir / "served.yaml").unlink()


def put_submission(box):
    """No orchestrator that runs here takes a store in a folder."""
    tasks = (SentTask("finished", box.status()["finished"]["key"], ()),)
    sent = Sent("0123abcd", "pinned", "trainer", time.time(), About(), LastTarget("slurm"), tasks)
    write_sent(store := open_store(str(box.top / "store")), sent)
    end_sent(store, sent, "done")


def pin_undisturbed():
    with sandbox() as box, StandIn() as wandb:
        pins.copy("project", box.dir, NEW)
        box.respot("run", *(f"--only={label}" for label in UNDISTURBED), env=environment_for(wandb))
        outputs = {label: {"output": pins.download(box, "get", label)} for label in UNDISTURBED}
        write("printed/undisturbed.json", outputs)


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

            interrupt(hold(box, "stated", saved=None))
            interrupt(hold(box, "shelved", saved=74, at=75))
            box.respot("run", "--only=reused", "--set=steps=2")
            box.respot("run", "--only=reused", "--reuse=reused")
            box.respot("run", "--only=pick", env={"FAILING": "2"}, code=1)
            put_download(box)
            put_submission(box)
        with Taskcluster() as queue:
            box.env |= queue.environment
            box.respot("render", "submitted.yaml", "--to=taskcluster", "--upload")

        store = box.top / "store"
        for file in filter(Path.is_file, store.rglob("*")):  # Git keeps no empty folder.
            target = NEW / "store" / file.relative_to(store)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)

        shutil.rmtree(box.dir / ".respot")  # `graph` would know from it what is reused.
        write("printed/graph.json", box.respot("graph", "--format=json").stdout)
        write("printed/submissions.json", box.respot("submissions", "--json").stdout)
        write("printed/status.json", box.respot("status", "--json").stdout)
        write("printed/checkpoints.json", box.respot("checkpoints", "ls", "--json").stdout)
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
        seed = hashlib.sha256((NEW / "project/seed.txt").read_bytes())
        pipeline.write(LATER_TASKS.replace("SHA256", seed.hexdigest()))
    write("project/stated_loop.py", STATED_LOOP)
    shutil.copy(pins.PINS / "ruff.toml", NEW)
    pin_store()
    pin_undisturbed()
    pin_commands()
