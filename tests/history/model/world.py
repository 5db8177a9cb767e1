"""A project, a store among a stranger's files and two lasting disks, held to the plain model."""

import json
import os
import random
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from respot.pipeline.load import load_pipeline
from respot.store.ancestry import set_aside
from respot.store.journal import Journal
from respot.store.opening import open_store
from respot.store.transfers.listings import read_listing
from tests.history.model.plain import EVERY, LAST, Key, Line

PIPELINE = """
name: p
store: {top}/store
vars: {{rate: 0, disk: one}}
defaults: {{retries: 0, data: {{text: corpus.txt}}}}
tasks:
  base:
    run: python trainer.py {style} {{{{ inputs.text }}}} {{{{ rate }}}} 2
    checkpoint: {{dir: "{top}/{{{{ disk }}}}/base", {how}}}
  tune:
    run: python trainer.py {style} {{{{ inputs.text }}}} {{{{ rate }}}} 4
    checkpoint: {{dir: "{top}/{{{{ disk }}}}/tune", from: {source}, {how}}}
"""
DIGEST = "0123456789abcdef" * 2
STRANGERS = [
    *("store/README", "store/data/corpus/train.txt", f"store/data/{DIGEST}/files/a"),
    *(f"store/code/{DIGEST}.zip", "store/code/.notes", "store/inputs/prompts.json"),
    *(f"store/runs/{DIGEST[:16]}/config.json", "store/tasks/ner/labels.txt", "store/gc/content"),
    *("store/index/base.json", f"store/labels/{DIGEST}.json", "elsewhere/files/only copy"),
    *("one/base/pretrained.pt", "two/tune/vocabulary.txt"),
]


class World:
    def __init__(self, box, seed):
        self.box, self.random, self.told = box, random.Random(seed), []
        self.keys, self.strangers = defaultdict(Key), {}
        self.rate = self.corpus = self.conf = 0
        self.source = self.random.choice(["base", "base@2"])
        style = self.random.choice(["own", "own", "watched"])
        how = f"keep: {{last: {LAST}, every: {EVERY}}}" + ", format: marker:DONE" * (style != "own")
        box.pipeline(PIPELINE.format(top=box.top, style=style, source=self.source, how=how))
        shutil.copy(Path(__file__).with_name("trainer.py"), box.dir)
        for path in STRANGERS:
            self.plant(box.top / path)
        (box.top / f"store/data/{DIGEST[::-1]}").symlink_to(box.top / "elsewhere")
        self.edit(None)
        self.store = open_store(str(box.top / "store"))

    def play(self, count):
        weights = {self.run: 5, self.change: 4, self.override: 1, self.go_on: 2, self.rollback: 3}
        weights |= {self.undo: 2, self.checkpoints_gc: 1, self.gc: 1}
        self.operate(self.run)
        for _ in range(count):
            self.operate(*self.random.choices(list(weights), list(weights.values())))
        self.operate(lambda: self.run(may_stop=False))

    def operate(self, operation):
        (self.box.probe / "operation").write_text(str(len(self.told)))
        operation()
        self.check()
        self.plant_somewhere()

    def respot(self, *words, disk="one"):
        words = [*words, f"--set=rate={self.rate}", f"--set=disk={disk}"]
        done = self.box.respot(*words, code=None)
        said = done.stdout + done.stderr
        self.told.append(f"$ respot {' '.join(words)}  # exit {done.returncode}\n{said}")
        return done.returncode, said

    def edit(self, name):
        if name:
            setattr(self, name, 1 - getattr(self, name))
            self.told.append(f"# {name} is now {getattr(self, name)}")
        self.box.write("corpus.txt", str(self.corpus))
        self.box.write("conf.txt", str(self.conf))
        tasks = load_pipeline(self.box.dir / "respot.yaml", {"rate": str(self.rate)}).tasks
        self.names = {label: task.key for label, task in tasks.items()}

    def change(self):
        self.edit(self.random.choice(["rate", "corpus", "corpus", "conf"]))
        self.run()

    def override(self):
        self.run("--only=base", "--if-exists=override")

    def go_on(self):
        self.edit(self.random.choice(["rate", "corpus"]))
        self.run("--only=base", "--continue=base")

    def rollback(self):
        label = self.random.choice(["base", "base", "tune"])
        if (key := self.keys[self.names[label]]).line:
            step = self.random.choice(key.line.kept)
            assert self.respot("checkpoints", "rollback", label, f"--step={step}")[0] == 0
            key.roll_back(step)

    def undo(self):
        labels = [label for label, name in self.names.items() if self.keys[name].can_undo()]
        for label in labels[:1]:
            assert self.respot("checkpoints", "rollback", label, "--undo")[0] == 0
            key = self.keys[self.names[label]]
            key.switch_to(key.line.before)

    def checkpoints_gc(self):
        assert self.respot("checkpoints", "gc")[0] == 0
        for name in self.names.values():
            self.keys[name].aside = []

    def gc(self):
        known = sorted(name for name, key in self.keys.items() if key.line)
        named = self.random.sample(known, min(len(known), self.random.randrange(3)))
        deleted = json.loads(self.respot("gc", *named, "--yes", "--json")[1])["keys"]
        assert {one["key"] for one in deleted} <= set(named)
        for one in deleted:
            del self.keys[one["key"]]

    def run(self, *flags, may_stop=True):
        """Running the whole pipeline runs the branch."""
        if not flags and may_stop and self.random.random() < 0.3:
            flags = ["--only=base"]
        stops = ["base crash", "base kill", "tune crash", "tune kill", *[""] * 4]
        stop = self.random.choice(stops) if may_stop else ""
        (self.box.probe / "stop").write_text(stop)
        (self.box.probe / "events").write_text("")
        code, said = self.respot("run", *flags, disk=self.random.choice(["one", "two"]))
        base, events = (
            self.keys[self.names["base"]],
            list(map(json.loads, self.box.lines("events"))),
        )
        if "no earlier key has a checkpoint" in said and not base.line:
            return
        self.follow("base", [e for e in events if e["key"] == self.names["base"]], flags)
        own = [event for event in events if event["key"] == self.names["tune"]]
        if own or not (flags or "tune: skipped" in said):
            self.follow("tune", own, ())
        elif not flags:
            self.keys[self.names["tune"]].submit(self.conf)
        is_crashed = stop.endswith("crash") and not (self.box.probe / "stop").read_text()
        assert code == is_crashed
        for label in () if code else ["base", "tune"][: 1 if flags else 2]:
            self.assert_fresh(label)

    def follow(self, label, events, flags):
        """A task goes on from a line that still counts, and begins anew only if it has none."""
        key = self.keys[self.names[label]]
        began = tuple(events[0]["began"]) if events else self.output_of(self.names[label])
        line = self.line_for(label, key, began, bool(events), flags)
        if line is not key.line:
            key.switch_to(line)
        for event in events:
            if "began" in event:
                assert tuple(event["began"]) == line.history
                assert set(event["beside"]) <= set(line.history), "it found another line's files"
                line = replace(
                    line, conf=self.conf, is_mixed=line.is_mixed or line.conf != self.conf
                )
            elif "reached" in event:
                line = line.reach(tuple(event["reached"]))
            else:
                line = replace(line, is_finished=True)
        key.line = line

    def line_for(self, label, key, began, has_run, flags):
        source = self.keys[self.names["base"]].line.history if label == "tune" else ()

        def counts(line):
            is_outdated = line.is_finished and line.conf != self.conf
            is_astray = line.start is not None and source[: len(line.start)] != line.start
            return line.corpus == self.corpus and not (is_outdated or is_astray)

        def fits(line):
            return (line.history, line.is_finished) == (began, not has_run)

        if "--if-exists=override" in flags:
            assert began == ()
            return Line(self.corpus, self.conf, before=key.line)
        found = next((line for line in key.aside if counts(line) and fits(line)), None)
        if key.line and counts(key.line):
            if found and found.is_finished and key.line.conf != self.conf:  # An edit was undone.
                return found
            assert fits(key.line), "it did not go on from where it was"
            return key.line
        if found:
            return found
        assert has_run, "it passed for finished"
        if "--continue=base" in flags:
            assert began in (other.line.history for other in self.keys.values() if other.line)
            return Line(self.corpus, self.conf, began, (len(began),), is_mixed=True)
        assert not any(line.is_finished and counts(line) for line in key.aside), "it trains again"
        if label == "base":
            assert began == ()
            return Line(self.corpus, self.conf)
        assert began == source[: 2 if "@" in self.source else len(began)] != ()
        return Line(self.corpus, self.conf, began, (len(began),), start=began)

    def assert_fresh(self, label):
        """Its output is what a first run in an empty store would give."""
        line = self.keys[self.names[label]].line
        assert (line.is_finished, self.output_of(self.names[label])) == (True, line.history)
        if not line.is_mixed:
            steps = {"base": 2, "tune": 4}[label] + 2 * self.corpus + self.rate
            fresh = [f"{label} {self.corpus} {self.rate} {self.conf}"] * steps
            start = len(line.start or ())
            assert [step.partition(" #")[0] for step in line.history[start:]] == fresh[start:]

    def check(self):
        for path, text in self.strangers.items():
            assert path.read_text() == text
        for name, key in self.keys.items():
            journal, stored = Journal(self.store, name), set()
            for state in [journal.state(), *(s.state for s in set_aside(journal, journal.state()))]:
                stored |= {("checkpoint", self.read(c.files, c.name)) for c in state.checkpoints}
                stored |= {("output", self.read(state.output))} if state.output else set()
            assert key.restorable() <= stored

    def output_of(self, name):
        return self.read(Journal(self.store, name).state().output)

    def read(self, files, save=""):
        """The history in a checkpoint or an output, all of whose files must be there."""
        listing = {entry.path: entry for entry in read_listing(self.store, files)}
        for entry in (entry for entry in listing.values() if entry.object):
            assert self.store.locate(entry.object).stat().st_size == entry.size
        return tuple(json.loads(self.store.read(listing[os.path.join(save, "history")].object)))

    def plant(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.strangers[path] = json.dumps({"id": "mine", "steps": [], "name": path.name})
        path.write_text(self.strangers[path])
        os.utime(path, self.random.choice([None, (0, 0)]))

    def plant_somewhere(self):
        """Among respot's own files: in the store, and on a disk."""
        top, name = self.box.top, f"stranger {chr(ord('a') + len(self.strangers) % 26)}.txt"
        listed = (path.parent / "files" for path in (top / "store").rglob("listing.jsonl"))
        stored = [*top.glob("store/tasks/*"), *top.glob("store/tasks/*/attempts/*"), *listed]
        for folders in (stored, [*top.glob("one/[bt]*"), *top.glob("two/[bt]*")]):
            self.plant(self.random.choice(sorted(folders)) / name)
