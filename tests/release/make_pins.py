"""Made the pins in `v0_1`. It is run with the respot of commit 23870a4, and with no later one.

From the repository's root, with the Python of an environment that has that respot and Lightning:

    unshare --uts sh -c 'hostname trainer && python -m tests.release.make_pins'

Its inputs are `project`, `forgetful.py` and `examples`. Those are that commit's examples, each
with a `cluster.yaml` that adds what a cluster needs.
"""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.release import pins
from tests.release.pins import PINS
from tests.sandbox import Sandbox, until
from tests.standins.taskcluster_server import Taskcluster
from tests.standins.wandb_server import StandIn, environment_for

PICKLED = {
    "task": "import respot; it = respot.current()",
    "lightning-Callback": "import respot.lightning as m; it = m.Callback()",
    "lightning-ForLightning": "import respot.lightning as m; it = m._ForLightning()",
    "lightning-ForPytorchLightning": "import respot.lightning as m; it = m._ForPytorchLightning()",
}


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
    (PINS / name).parent.mkdir(exist_ok=True)
    (PINS / name).write_text(text if isinstance(text, str) else json.dumps(text, indent=1) + "\n")


def pin_undisturbed_results():
    with sandbox() as box:
        pins.copy("project", box.dir)
        box.respot("run")
        results = {
            label: {"output": pins.download(box, "get", label), "curve": box.curve(label)}
            for label in box.status()
        }
        write("printed/undisturbed.json", results)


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
        pins.copy("project", box.dir)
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
            write("printed/status-running.json", box.respot("status", "killed", "--json").stdout)
            run.signal(signal.SIGSTOP)  # It would start the task again.
            box.entrypoint("killed").kill()
            run.signal(signal.SIGKILL)
            run.wait()
            box.wait_until_idle()
        with Taskcluster() as queue:
            box.env |= queue.environment
            box.respot("render", "submitted.yaml", "--to=taskcluster", "--upload")

        store = box.top / "store"
        shutil.rmtree(PINS / "store", ignore_errors=True)
        for file in filter(Path.is_file, store.rglob("*")):  # Git keeps no empty folder.
            target = PINS / "store" / file.relative_to(store)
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


def pin_examples():
    for example, orchestrator in pins.RENDERED:
        with sandbox() as box:
            pins.copy(f"examples/{example}", box.dir)
            text = box.respot("render", "cluster.yaml", "--to", orchestrator).stdout
            write(pins.rendered_file(example, orchestrator).relative_to(PINS), text)
            write(f"rendered/{example}.graph.json", box.respot("graph", "--format=json").stdout)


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


def pin_drill():
    with sandbox() as box:
        shutil.copy(PINS / "forgetful.py", box.dir)
        write("printed/drill.json", box.respot(*pins.DRILL, code=1).stdout)


def pin_pickles():
    (PINS / "pickles").mkdir(exist_ok=True)
    with sandbox() as box:
        for name, making in PICKLED.items():
            script = f"{making}; import pickle, sys; sys.stdout.buffer.write(pickle.dumps(it))"
            data = subprocess.check_output([sys.executable, "-c", script], cwd=box.dir, env=box.env)
            (PINS / "pickles" / f"{name}.pickle").write_bytes(data)


if __name__ == "__main__":
    pin_store()
    pin_undisturbed_results()
    pin_examples()
    pin_commands()
    pin_drill()
    pin_pickles()
