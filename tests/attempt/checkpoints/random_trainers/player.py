"""The trainer that plays a plan. It needs only the standard library, and PyTorch for steps.

It keeps a record of what its folders held in $PROBE/moments. Where it needs the test it prints a
line that begins with `player:`, and reads the answer from the pipe $PROBE/answers.
"""

import json
import os
import re
import signal
import sys
import time
import zlib

ZIP_SUFFIXES = (".pt", ".npz")


def content(path, label):
    """Bytes of the kind that the name promises, which say what they are of."""
    text = f"<{label}> {os.path.basename(path)} ".encode()
    if path.endswith(".json"):
        return json.dumps({"of": text.decode() * (1 if "step" in label else 200)}).encode()
    if path.endswith(ZIP_SUFFIXES):
        import io
        import zipfile

        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(zipfile.ZipInfo("archive/data.pkl"), text * 200)
        return buffer.getvalue()
    if path.endswith(".safetensors"):
        size = len(text) * 200
        header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
        return len(header).to_bytes(8, "little") + header.encode() + text * 200
    if path.endswith((".bin", ".pkl")):
        return b"\x80\x04\x00\xff" + text * (1 if "step" in label else 200)
    return text + b"\n"


def describe(data):
    labels = re.findall(rb"<((?:attempt|the user)[\w ,]*)>", data) or [b"no label"]
    return f"{len(data)} bytes of {labels[-1].decode()} ({zlib.crc32(data):08x})"


def survey(folders):
    """Describe each file and link, less what respot has set aside and an own loop's other saves."""
    found = {}
    for name, top in folders.items():
        for folder, subfolders, files in os.walk(top):
            subfolders[:] = [
                subfolder
                for subfolder in subfolders
                if not re.match(r"\.respot-|\.?step-\d", subfolder)
                and os.path.join(folder, subfolder) not in folders.values()
            ]
            for entry in subfolders + files:
                real = os.path.join(folder, entry)
                path = f"{name}/{os.path.relpath(real, top)}"
                if os.path.islink(real):
                    found[path] = f"-> {os.readlink(real)}"
                elif entry in files and not entry.startswith(".respot-"):
                    with open(real, "rb") as file:
                        found[path] = describe(file.read())
    return found


class Player:
    def __init__(self, plan, attempt):
        self.plan, self.attempt = plan, attempt
        self.probe = os.environ["PROBE"]
        self.folders = {name: os.path.abspath(plan[name]) for name in ("checkpoints", "output")}
        self.open_files, self.whole = {}, []
        self.task = None
        if plan["shape"] == "own loop":
            import respot

            self.task = respot.current()
        self.step = bool
        if plan["has_steps"]:
            import torch

            self.step = torch.optim.SGD([torch.zeros(1000, requires_grad=True)], lr=1).step

    def ask(self, *question):
        os.write(1, f"player: {json.dumps(question)}\n".encode())  # At once, as respot prints too.
        with open(f"{self.probe}/answers") as answers:
            return json.loads(answers.readline())

    def record(self, save, is_complete, is_saving=False):
        moment = {"attempt": self.attempt, "save": save, "is_complete": is_complete}
        moment |= {"is_saving": is_saving, "files": survey(self.folders), "whole": self.whole}
        with open(f"{self.probe}/moments", "a") as moments:
            print(json.dumps(moment), file=moments)

    def real(self, path):
        top, _, rest = path.partition("/")
        return os.path.join(self.folders[top], rest)

    def act(self, action, label, halfway=None):
        kind, path, *rest = action
        real = self.real(path)
        os.makedirs(os.path.dirname(real), exist_ok=True)
        if kind == "write":
            data = content(path, label)
            draft = self.real(rest[0] or path)
            with open(draft, "wb", buffering=0) as file:
                file.write(data[: len(data) // 2])
                if halfway:
                    halfway()
                file.write(data[len(data) // 2 :])
            if draft != real:
                os.replace(draft, real)
            self.whole.append(describe(data))
        elif kind == "append":
            file = self.open_files.pop(path, None) or open(real, "ab", buffering=0)  # noqa: SIM115
            file.write(f"<{label}>\n".encode())
            if rest[0]:
                self.open_files[path] = file
            else:
                file.close()
        elif kind == "link":
            os.symlink(rest[0], f"{real}.new")
            os.replace(f"{real}.new", real)
        elif kind == "rename":
            self.act(["remove", rest[0]], label)
            os.rename(real, self.real(rest[0]))
        elif os.path.isdir(real):
            for folder, _, files in os.walk(real, topdown=False):
                for name in files:
                    os.remove(os.path.join(folder, name))
                os.rmdir(folder)
        elif os.path.exists(real):
            os.remove(real)

    def chatter(self):
        while True:
            self.act(["append", self.plan["chatter"], True], f"attempt {self.attempt}")
            time.sleep(0.1)

    def train(self, number):
        for step in range(3):
            self.step()
            for action in self.plan["saves"][number - 1]["step"]:
                self.act(action, f"attempt {self.attempt}, step {step} before save {number}")
            self.record(number, False)
            time.sleep(0.03)

    def save(self, number, interruption=None):
        save = self.plan["saves"][number - 1]
        if self.task:
            with self.task.checkpoint(number) as folder:
                self.folders["save"] = str(folder)
                self.write(save, number, interruption)
                self.record(number, True)  # After a notice, the block's end is the process's.
            del self.folders["save"]
        else:
            self.write(save, number, interruption)
            links = [action for action in save["afterwards"] if action[0] == "link"]
            for action in links:
                self.act(action, "")
            self.record(number, True)
            for action in save["afterwards"][len(links) :]:
                self.act(action, "")
            self.step()

    def write(self, save, number, interruption):
        actions, before, inside = save["actions"], None, None
        if interruption and interruption["where"] == "between files" and len(actions) > 1:
            before = 1 + int(interruption["fraction"] * 0.99 * (len(actions) - 1))
        elif interruption:
            writes = [index for index, action in enumerate(actions) if action[0] == "write"]
            inside = writes[int(interruption["fraction"] * 0.99 * len(writes))]
        for index, action in enumerate(actions):
            if index == before:
                self.stop(number, interruption, True)
            halfway = (lambda: self.stop(number, interruption, True)) if index == inside else None
            self.act(action, f"attempt {self.attempt}, save {number}", halfway)
            time.sleep(0.005 * (index + 1 < len(actions)))

    def stop(self, number, interruption, is_saving=False):
        time.sleep(interruption["pause"])
        self.record(number, False, is_saving)
        self.ask("interrupt me")

    def await_notice(self):
        if not self.task:
            signal.sigwait([signal.SIGTERM])
        while self.task and not self.task.should_save():
            time.sleep(0.02)

    def play(self, path):
        if self.task:
            path = self.task.resume_from and str(self.task.resume_from)
        resumed = {"save": path} if self.task and path else {}
        number = self.ask("restored", survey(self.folders | resumed), path)
        if self.attempt == len(self.plan["interruptions"]):
            return
        interruption = self.plan["interruptions"][self.attempt]
        where = interruption["where"]
        if interruption["saves_at_notice"] and not self.task:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if self.plan["chatter"]:
            import threading

            threading.Thread(target=self.chatter, daemon=True).start()

        for left in reversed(range(interruption["saves"])):
            number += 1
            self.train(number)
            if self.task:
                self.task.should_save()
            self.save(number)
            waits = self.plan["saves"][number - 1]["waits"]
            if not left and where == "after a save":
                waits = interruption["waits"]
            if waits or (not left and interruption["waits"]):
                self.ask("is it stored", number)

        number += 1
        if where != "after a save":
            self.train(number)
        if where in ("after a save", "between saves"):
            self.stop(number, interruption)
        else:
            self.save(number, interruption)
            if not self.task:
                self.await_notice()
                return
            number += 1
        self.await_notice()
        self.train(number)
        self.save(number)


if __name__ == "__main__":
    with open(f"{os.environ['PROBE']}/plan.json") as source:
        player = Player(json.load(source), int(os.environ["RESPOT_ATTEMPT"]))
    player.play(sys.argv[1] if sys.argv[1:] else None)
