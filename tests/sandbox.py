"""Driving the real `respot` program in a scratch folder."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests import warm

ROOT = Path(__file__).parent.parent
SCRIPTS = Path(__file__).parent / "scripts"
BUNDLE = ROOT / "dist/respot"
BIN = Path(sys.executable).parent
RESPOT = [str(BIN / "respot")]
OUR_TRACEBACK = re.compile(r'File ".*/respot/[\w/]+\.py", line')


def until(condition, what, seconds=60, pause=0.01):
    """Wait for something that gives no signal of its own, such as a file or an exit."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(max(pause, min(0.1, waited / 50)))  # Asking takes from what is waited for.
    return result


def numbers_in(spans):
    """As an option gives seeds: 7,20-29."""
    ends = (span.partition("-") for span in spans.split(","))
    return [number for low, _, high in ends for number in range(int(low), int(high or low) + 1)]


class Running:
    """A process whose merged output is read line by line."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            stdin=subprocess.DEVNULL,
            errors="replace",
            start_new_session=True,
            **options,
        )
        self.pid = self.process.pid
        self.output = ""

    def expect(self, text):
        for line in self.process.stdout:
            self.output += line
            if text in line:
                return line
        raise AssertionError(f"it ended without printing {text!r}:\n{self.output}")

    def expect_all(self, *texts):
        """Wait for lines that may come in any order."""
        while not all(text in self.output for text in texts):
            self.expect("")

    def signal(self, number):
        self.process.send_signal(number)

    def signal_all(self, number):
        """As Slurm and systemd do. Its own turn comes last."""
        top = psutil.Process(self.pid)
        for process in [*top.children(recursive=True)[::-1], top]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def wait(self):
        with self.process.stdout as stream:
            self.output += stream.read()
        assert not OUR_TRACEBACK.search(self.output), self.output
        return self.process.wait()


class Sandbox:
    """A project folder, and an environment that reaches no real service."""

    def __init__(self, top):
        self.top = top
        self.dir = top / "project"
        self.probe = top / "probe"  # Scripts leave evidence here, outside the project.
        self.temporary = top / "t"  # A socket's path in it may have 107 bytes.
        for folder in (self.dir, self.probe, top / "home", self.temporary):
            folder.mkdir()
        self.store = []  # the flag that names the store, where that is not the default
        # What a stand-in for another machine needs too. BLAS settings decide a result's last bits.
        self.machine_env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(top / "home"),
            "TMPDIR": str(self.temporary),
            "LANG": "C.UTF-8",
            "PROBE": str(self.probe),
            "AWS_EC2_METADATA_DISABLED": "true",
            **{k: v for k, v in os.environ.items() if k.startswith(("OPENBLAS_", "LD_"))},
            # On a busy machine, further threads only spin.
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
        }
        self.env = dict(self.machine_env)

    def write(self, path, text):
        file = self.dir / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def pipeline(self, text):
        self.write("respot.yaml", text)

    def add(self, *scripts):
        for script in scripts:
            shutil.copy(SCRIPTS / script, self.dir)

    def respot(self, *arguments, code=0, env=None, text=True, is_warm=True, **options):
        """Run it to its end, and check its exit code unless `code` is None."""
        command, env = [*RESPOT, *map(str, arguments)], self.env | (env or {})
        if options or not is_warm or warm.at_start(env) != warm.at_start(self.machine_env):
            done = subprocess.run(
                command, cwd=self.dir, env=env, capture_output=True, text=text, **options
            )
        else:
            done = warm.run(command, self.dir, {k: os.fspath(v) for k, v in env.items()})
            for stream in ("stdout", "stderr") if text else ():
                setattr(done, stream, io.TextIOWrapper(io.BytesIO(getattr(done, stream))).read())
        said = f"{done.stdout}\n{done.stderr}"
        assert code is None or done.returncode == code, f"exit {done.returncode}:\n{said}"
        assert not OUR_TRACEBACK.search(said), said
        return done

    def start(self, *arguments, env=None):
        return Running([*RESPOT, *map(str, arguments)], cwd=self.dir, env=self.env | (env or {}))

    def exec(self, *arguments, key="job", **options):
        return self.respot("exec", *self.store, "--key", key, *arguments, **options)

    def start_exec(self, *arguments, key="job", **options):
        return self.start("exec", *self.store, "--key", key, *arguments, **options)

    def status(self, *arguments):
        tasks = json.loads(self.respot("status", *self.store, "--json", *arguments).stdout)["tasks"]
        return {task["label"]: task for task in tasks}

    def submissions(self, *arguments):
        """By id, newest first."""
        listed = json.loads(self.respot("submissions", "--json", *arguments).stdout)
        return {one["id"]: one for one in listed["submissions"]}

    def attempts(self, key="job"):
        [task] = self.status("--key", key).values()
        return task["attempts"]

    def outcomes(self, key="job"):
        return [attempt["outcome"] for attempt in self.attempts(key)]

    def checkpoints(self, key="job"):
        listed = self.respot("checkpoints", "ls", *self.store, "--key", key, "--json")
        return json.loads(listed.stdout)["checkpoints"]

    def curve(self, *arguments):
        lines = self.respot("logs", *self.store, "--curve", *arguments).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def keys(self, *arguments):
        tasks = json.loads(self.respot("graph", "--format", "json", *arguments).stdout)["tasks"]
        return {task["label"]: task["key"] for task in tasks}

    def lines(self, name):
        file = self.probe / name
        return file.read_text().splitlines() if file.exists() else []

    def entrypoint(self, label):
        [process] = self.processes(lambda words: f"--name={label}" in words)
        return process

    def wait_until_idle(self, seconds=60):
        until(lambda: not self.processes(), "every process to end", seconds)

    def processes(self, is_wanted=lambda words: True):
        """What this sandbox started and is alive, chosen by the words of its command line."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("PROBE") == str(self.probe)
                if is_ours and is_wanted(process.cmdline()):
                    found.append(process)
        return found
