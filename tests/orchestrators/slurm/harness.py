"""A real Slurm on loopback. As root, its jobs run as the user `slurm`."""

import getpass
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from tests.orchestrators.harness import SECRETS, Harness
from tests.sandbox import BIN, ROOT, until

SCRIPT = ROOT / "tests/lab/slurm-cluster.sh"
PARTITIONS = """
PartitionName=cancelling Nodes=n1,n2 PriorityTier=1 GraceTime=20 PreemptMode=CANCEL
PartitionName=abrupt Nodes=n1,n2 PriorityTier=1 GraceTime=0 PreemptMode=CANCEL
"""
_UNUSED = (
    "jax* transformers* mlflow* kubernetes* pyarrow* pandas* mypy* tensorboard* keras* nvidia*"
)


class Slurm:
    def __init__(self, folder, programs):
        self.folder, self.path = folder, f"{programs}:{folder}/bin:/usr/bin:/bin"
        self.user = getpass.getuser() if os.geteuid() else "slurm"

    def script(self, action, *more, **env):
        subprocess.run(
            [SCRIPT, action, self.folder, *more], env={"PATH": os.defpath} | env, check=True
        )

    def call(self, *words, **options):
        options = {"env": {"PATH": self.path}, "cwd": "/", "check": True} | options
        words = [self.folder / "bin" / words[0], *map(str, words[1:])]
        return subprocess.run(words, stdout=subprocess.PIPE, text=True, **options).stdout.strip()

    def jobs(self, *flags):
        """By id, each state and partition."""
        rows = map(str.split, self.call("squeue", "-h", "-o", "%i %T %P", *flags).splitlines())
        return {number: tuple(rest) for number, *rest in rows}

    def state(self, job):
        return self.jobs("-t", "all", "-j", job)[job][0]

    def preempt(self, job):
        node = self.call("scontrol", "show", "hostnames", self.call("squeue", "-ho%N", "-j", job))
        flags = ["-p", "urgent", "-w", node.split()[-1], "--exclusive", "-o", "/dev/null"]
        self.call("sbatch", *flags, "--wrap=true")


@contextmanager
def running_slurm(programs, **env):
    assert Path("/usr/sbin/slurmctld").exists(), "Slurm is missing: see CONTRIBUTING.md"
    with tempfile.TemporaryDirectory(prefix="slurm-") as top:
        os.chmod(top, 0o755)
        slurm = Slurm(Path(top, "lab"), programs)
        try:
            slurm.script("start", **{"LAB_CONF": PARTITIONS, "LAB_GRACE": "20"} | env)
            yield slurm
        finally:
            slurm.script("stop")


@pytest.fixture(scope="session")
def nodes_programs():
    """Root's Python and checkout may lie where no other user can read them."""
    if os.geteuid():
        yield BIN
        return

    with tempfile.TemporaryDirectory(prefix="nodes-python-") as top:
        os.chmod(top, 0o755)
        name = f"python{sys.version_info[0]}.{sys.version_info[1]}"
        subprocess.run([f"/usr/bin/{name}", "-m", "venv", "--without-pip", top], check=True)
        packages = f"{top}/lib/{name}/site-packages"
        own = sysconfig.get_path("purelib")
        unused = shutil.ignore_patterns(*_UNUSED.split(), "*respot*")
        fleeting = shutil.ignore_patterns("*.pyc.*")  # which another worker is writing
        shutil.copytree(
            own,
            packages,
            ignore=lambda folder, names: (unused if folder == own else fleeting)(folder, names),
            copy_function=os.link if os.stat(own).st_dev == os.stat(top).st_dev else shutil.copy,
            dirs_exist_ok=True,
        )
        shutil.copytree(ROOT / "taskgraph/respot", f"{packages}/respot")
        subprocess.run(
            [f"{top}/bin/python", "-m", "compileall", "-q", f"{packages}/respot"], check=True
        )
        body = (BIN / "respot").read_text().partition("\n")[2]
        Path(top, "bin/respot").write_text(f"#!{top}/bin/python\n{body}")
        Path(top, "bin/respot").chmod(0o755)
        yield Path(top, "bin")


@pytest.fixture(scope="session")
def slurm(nodes_programs):
    with running_slurm(nodes_programs) as slurm:
        yield slurm


class Site(Harness):
    """A project on a login node, whose store is on the S3 server."""

    orchestrator, most_nodes = "slurm", 2
    without_respot = {"slurm": {"setup": "PATH=/usr/bin:/bin"}}  # noqa: RUF012

    def __init__(self, slurm, box, store):
        self.slurm, self.box, self.store = slurm, box, store
        box.env["PATH"], box.store = slurm.path, []
        for folder in (box.top, *box.top.iterdir()):
            folder.chmod(0o777)
        for folder in box.top.parents:
            if Path(tempfile.gettempdir()) in folder.parents:  # pytest's own
                folder.chmod(folder.stat().st_mode | 0o011)
        box.add("trainer.py", "stepper.py")

    def pipeline(self, tasks, **block):
        given = yaml.safe_load(tasks) if isinstance(tasks, str) else tasks
        whole = {"name": "p", "store": str(self.store), "slurm": block}
        whole |= {"defaults": {"secrets": SECRETS}, "tasks": given}
        self.box.pipeline(yaml.safe_dump(whole, sort_keys=False))

    def sbatch(self, script, *flags):
        """A user's own script. Gives its job's id."""
        self.box.write("job.sh", f"#!/bin/bash\n{script}\n")
        words = ["sbatch", "--parsable", "--open-mode=append", *flags, "job.sh"]
        return self.slurm.call(*words, env=self.box.env, cwd=self.box.dir)

    def output(self, job):
        file = self.box.dir / f"slurm-{job}.out"
        return file.read_text() if file.exists() else ""

    def await_output(self, job, text, count=1):
        until(lambda: self.output(job).count(text) >= count, f"job {job} to say {text!r}", 120)

    def await_end(self, job):
        until(lambda: job not in self.slurm.jobs(), f"job {job} to end", 120, pause=0.3)
        return self.slurm.state(job)

    def add_machines(self):
        """The cluster has its two."""

    def saying(self, label, text, count=1):
        def found():
            logs = self.box.dir.glob(f".respot/slurm/{label}-*.log")
            return next((log.stem for log in logs if log.read_text().count(text) >= count), None)

        key = until(found, f"{label} to say {text!r}", 120)
        rows = map(str.split, self.slurm.call("squeue", "-h", "-o", "%i %j").splitlines())
        return next(number for number, name in rows if name.startswith(key))

    def interrupt(self, attempt):
        self.slurm.preempt(attempt)

    def made(self):
        return set(self.slurm.jobs())

    unfinished = left_by_cancel = made

    def close(self):
        if jobs := self.made():
            self.slurm.call("scancel", *jobs)
        until(lambda: not self.made(), "the jobs to end", pause=0.3)
        for log in [*self.box.dir.glob("slurm-*.out"), *self.box.dir.glob(".respot/slurm/*.log")]:
            with suppress(OSError):
                print(f"--- {log.name}\n{log.read_text()[-2500:]}")


@contextmanager
def site_on(slurm, box, store):
    """Its jobs' user shares the project with ours."""
    mask, site = os.umask(0), Site(slurm, box, store)
    try:
        yield site
    finally:
        os.umask(mask)
        site.close()


@pytest.fixture
def site(slurm, box, s3):
    with site_on(slurm, box, s3.url) as site:
        yield site
