"""Resumes from the highest save in its folder, whatever respot says. Its model is its history.

Each step adds what it was trained on, and the number of the operation. It notes in $PROBE/events
what it began with and how far it got. $PROBE/stop says where it leaves half a save, and how.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path
from string import ascii_lowercase

style, corpus, rate = sys.argv[1], Path(sys.argv[2]).read_text(), sys.argv[3]
probe, folder = Path(os.environ["PROBE"]), Path(os.environ["RESPOT_CHECKPOINT_DIR"])
key, operation = os.environ["RESPOT_KEY"], (probe / "operation").read_text()
ingredients = f"{key[:4]} {corpus} {rate} {Path('conf.txt').read_text()}"


def note(**event):
    with open(probe / "events", "a") as events:
        print(json.dumps({"key": key, **event}), file=events)


def attempt():
    record = max(probe.parent.glob(f"store/tasks/{key}/journal/[0-9]*.json"))
    return json.loads(record.read_text())["state"]["attempt"]


def save(step):
    if style == "own":
        import respot

        with respot.current().checkpoint(step) as new:
            (new / "history").write_text(json.dumps(history))
    else:
        (new := folder / f"step-{step}").mkdir()
        (new / "history").write_text(json.dumps(history))
        (new / "DONE").touch()
    while (attempt()["saved"] or {}).get("name") != f"step-{step}":
        time.sleep(0.005)


saves = sorted(folder.glob("step-*"), key=lambda path: int(path.name[5:]))
history = json.loads((saves[-1] / "history").read_text()) if saves else []
note(began=history, beside=[path.read_text() for path in folder.glob("*.note")])
for step in range(len(history) + 1, int(sys.argv[4]) + 2 * int(corpus) + int(rate) + 1):
    history.append(f"{ingredients} #{operation}")
    (folder / f"{''.join(random.choices(ascii_lowercase, k=9))}.note").write_text(history[-1])
    save(step)
    note(reached=history)
    label, _, how = (probe / "stop").read_text().partition(" ")
    if label == key[:4]:
        (probe / "stop").write_text("")
        (folder / f"step-{step + 1}").mkdir()
        (folder / "abandoned.note").write_text("half")
        if how == "kill":
            os.kill(attempt()["claimant"]["pid"], signal.SIGKILL)
            signal.pause()
        sys.exit(3)
Path(os.environ["RESPOT_OUTPUT_DIR"], "history").write_text(json.dumps(history))
note(finished=True)
