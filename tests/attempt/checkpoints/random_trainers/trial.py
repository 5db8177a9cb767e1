"""Running one plan under `respot exec`, and judging what each attempt finds."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil

from tests.attempt.checkpoints.random_trainers import oracle, player
from tests.sandbox import Running, Sandbox

SECONDS_TO_STORE = 60  # A save unlike those before it takes 45.
SECONDS_FOR_AN_ATTEMPT = 240


class Trial:
    def __init__(self, plan, top, command):
        top.mkdir()
        self.box, self.command = Sandbox(top), command
        users = [path for path, role in plan["roles"].items() if role == "user"]
        self.users_files = {path: player.content(path, "the user") for path in users}
        users = {path: player.describe(data) for path, data in self.users_files.items()}
        self.plan = plan | {"users": users}
        self.attempts, self.faults, self.excused = [], [], []
        self.start = None  # what the latest attempt found, as a moment
        self.stored = {}
        self.longest_wait = 0

    def run(self):
        (self.box.probe / "plan.json").write_text(json.dumps(self.plan))
        os.mkfifo(self.box.probe / "answers")
        self.answers = os.open(self.box.probe / "answers", os.O_RDWR)
        self.put_users_files()
        try:
            for interruption in [*self.plan["interruptions"], None]:
                self.attempt(interruption)
                if interruption:
                    self.change_disk(interruption["disk"])
        except AssertionError as error:
            self.faults.append(str(error).partition("\n")[0])
            for process in self.box.processes():
                with suppress(psutil.Error):
                    process.kill()
            with suppress(AssertionError, ValueError):  # It may have been read to its end.
                self.attempts[-1].wait()
        finally:
            os.close(self.answers)
        if not self.faults:
            shutil.rmtree(self.box.top)
        return self

    def attempt(self, interruption):
        plan = self.plan
        flags = [
            "--checkpoint-dir",
            plan["checkpoints"],
            "--output",
            plan["output"],
            *plan["flags"],
        ]
        if plan["shape"] != "own loop":
            flags.append("--resume-args={path}")
        if interruption and not interruption["saves_at_notice"]:
            flags.append("--grace=12s")  # Half of it goes on a save that will never end.
        trainer = [sys.executable, *["-S"] * (not plan["has_steps"]), player.__file__]
        attempt = Running(
            [*self.command, "--key=job", *flags, "--", *trainer], cwd=self.box.dir, env=self.box.env
        )
        self.attempts.append(attempt)
        watchdog = threading.Timer(SECONDS_FOR_AN_ATTEMPT, attempt.process.kill)
        watchdog.start()
        try:
            self.check_restore(*self.question()[1:])
            self.answer(self.start["save"])
            if interruption:
                while (question := self.question())[0] == "is it stored":
                    self.await_store(question[1])
                    self.answer(None)
                self.interrupt(interruption)
            else:
                assert attempt.wait() == 0, "the last attempt did not finish"
        finally:
            watchdog.cancel()

    def question(self):
        return json.loads(self.attempts[-1].expect("player: ").partition("player: ")[2])

    def answer(self, value):
        os.write(self.answers, f"{json.dumps(value)}\n".encode())

    def interrupt(self, interruption):
        attempt, is_kill = self.attempts[-1], interruption["by"] == "kill"
        attempt.signal(signal.SIGKILL if is_kill else signal.SIGTERM)
        if interruption["saves_at_notice"]:
            self.answer(None)
        code = attempt.wait()
        assert code == (-signal.SIGKILL if is_kill else 75), f"the attempt exited with {code}"
        self.box.wait_until_idle()
        is_cut_short = interruption["where"] in ("between files", "inside a file")
        if interruption["saves_at_notice"] or not (is_kill or is_cut_short):
            last = max(m["save"] for m in self.moments(len(self.attempts) - 1) if m["is_complete"])
            self.stored.setdefault(last, False)

    def moments(self, attempt):
        recorded = map(json.loads, self.box.lines("moments"))
        return [self.start, *(moment for moment in recorded if moment["attempt"] == attempt)]

    def await_store(self, number):
        """Until the journal's newest checkpoint has a file of that save."""
        save = self.plan["saves"][number - 1]
        wanted = self.moments(len(self.attempts) - 1)[-1]["files"][save["files"][-1]]
        store, began, seen = self.box.dir / ".respot/store", time.monotonic(), None
        while (waited := time.monotonic() - began) < SECONDS_TO_STORE:
            assert self.attempts[-1].process.poll() is None, "respot ended by itself"
            record = max((store / "tasks/job/journal").glob("[0-9]*.json"))
            if record != seen and wanted in newest_checkpoint(store, seen := record):
                self.stored[number] = True
                self.longest_wait = max(self.longest_wait, waited)
                return
            time.sleep(0.05)
        raise AssertionError(f"save {number} was not stored in {SECONDS_TO_STORE} s")

    def check_restore(self, found, path):
        number, save = len(self.attempts) - 1, 0
        if number:
            lines = "".join(attempt.output for attempt in self.attempts).splitlines()
            warnings = [line for line in lines if line.startswith("respot: warning:")]
            disk = self.plan["interruptions"][number - 1]["disk"]
            moments = self.moments(number - 1)
            verdict = oracle.judge(self.plan, found, moments, self.stored, disk, warnings)
            self.excused += verdict.excused
            self.faults += verdict.faults
            save = verdict.save
            assert not verdict.faults, f"attempt {number} did not find save {save} as it was"
        else:
            assert found == self.plan["users"], "the first attempt did not find the user's files"
        assert path or not save, f"save {save} is back, but there is no {{path}}"
        assert not path or (self.box.dir / path).exists(), f"{{path}} does not exist: {path}"
        if save and self.plan["shape"] in ("marker", "huggingface"):
            folder = self.real(self.plan["saves"][save - 1]["entries"][0])
            assert folder.samefile(self.box.dir / path), f"{{path}} is not save {save}: {path}"
        self.start = {"save": save, "is_complete": True, "files": found, "whole": []}
        self.stored = {save: True}

    def real(self, path):
        top, _, rest = path.partition("/")
        return self.box.dir / self.plan[top] / rest

    def put_users_files(self):
        for path, data in self.users_files.items():
            self.real(path).parent.mkdir(parents=True, exist_ok=True)
            self.real(path).write_bytes(data)

    def change_disk(self, disk):
        if disk != "lasting":
            for folder in (self.plan["checkpoints"], self.plan["output"], ".respot/work"):
                shutil.rmtree(self.box.dir / folder)
        if disk == "new, with the user's files":
            self.put_users_files()

    def report(self):
        plan = self.plan
        lines = [f"seed {plan['seed']}, in {self.box.top}:", *(f"  {f}" for f in self.faults)]
        lines += [f"{name}: {json.dumps(plan[name], ensure_ascii=False)}" for name in SHOWN]
        lines += [f"save: {json.dumps(save, ensure_ascii=False)}" for save in plan["saves"][:4]]
        for attempt in self.attempts:
            lines += [line[:400] for line in attempt.output.splitlines()]
        return "\n".join(lines)


SHOWN = ("shape", "checkpoints", "output", "flags", "roles", "interruptions")


def newest_checkpoint(store, record):
    """A description of each of its files."""
    for checkpoint in json.loads(record.read_text())["state"]["checkpoints"][-1:]:
        with suppress(FileNotFoundError):  # A newer one has replaced it.
            listing = (store / checkpoint["files"]["path"] / "listing.jsonl").read_text()
            objects = [json.loads(line).get("object") for line in listing.splitlines()]
            return [player.describe((store / name).read_bytes()) for name in objects if name]
    return []
