import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.trainer.frameworks.exactness import older

FORKS = str(Path(__file__).with_name("forks.py"))


@pytest.fixture(scope="package")
def device(pytestconfig):
    return "cuda" if pytestconfig.getoption("--gpu") else "cpu"


@pytest.fixture(scope="package")
def servers(device):
    @functools.cache
    def start(name, path):
        folder = undo.enter_context(tempfile.TemporaryDirectory())
        env = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HOME": folder, "PATH": ""}
        env |= {n: v for n, v in os.environ.items() if n.startswith("LD_")}
        env |= {"DEVICE": device, "PYTHONPATH": path}
        env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Any other check spoils CUDA for a fork.
        command = [sys.executable, FORKS, "serve", f"{folder}/socket", f"{name}_runs"]
        server = undo.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        undo.callback(server.kill)
        assert b"ready\n" in server.stdout
        return f"{folder}/socket"

    with ExitStack() as undo:
        yield start


class Script:
    def __init__(self, box, address, options):
        self.box, self.said = box, ""
        self.command = [sys.executable, "-S", FORKS, "run", address, str(options["ranks"])]
        self.command.append(json.dumps(options))
        box.env |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

    def alone(self, **env):
        """Its trail with no respot, or None if it fails."""
        done = subprocess.run(self.command, cwd=self.box.dir, env=self.box.env | env, check=False)
        return self.trail() if done.returncode == 0 else (self.trail() and None)

    def attempt(self, *flags, key="job", notices="", **env):
        """On a new machine. It gets a notice at those steps, or with "*" at any."""
        shutil.rmtree(self.box.dir / "out", ignore_errors=True)
        line = ["sh", "-c", 'ENTRYPOINT=$$ exec "$@" 2>&1', "-", "respot", "exec", f"--key={key}"]
        line += ["--checkpoint-dir=out", *flags, "--", *self.command]
        env = self.box.env | env | {"NOTICES": notices}
        done = subprocess.run(line, cwd=self.box.dir, env=env, stdout=subprocess.PIPE, text=True)
        print(done.stdout)
        self.said += done.stdout
        return done.returncode

    def interrupt_each_step(self):
        assert next(code for _ in range(30) if (code := self.attempt(notices="*")) != 75) == 0
        return self.trail()

    def trail(self):
        """By step, the attempt, the weights and the settings that it began with."""
        (file := self.box.dir / "trail.log").touch()
        rows = list(map(json.loads, file.read_text().splitlines()))
        file.unlink()
        assert len({row["step"] for row in rows}) == len(rows), "a step was computed twice"
        return {row["step"]: row for row in rows}


@pytest.fixture
def script(box, servers, device):
    def make(name, options):
        path = ""
        if options.get("strategy", "").startswith("deepspeed"):
            path = older("deepspeed")["PYTHONPATH"]
            box.env["PATH"] += f":{path}/bin"
            box.env["TORCH_EXTENSIONS_DIR"] = f"{path}/built"
        # NCCL takes one rank on each GPU.
        return Script(box, servers(name, path), options | ({} if device == "cpu" else {"ranks": 1}))

    return make
