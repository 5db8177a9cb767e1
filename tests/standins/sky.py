"""A stand-in for SkyPilot 0.14's `sky`, whose machines are local processes.

It follows `sky/client/cli/command.py`, `sky/jobs/controller.py` and `sky/skylet/`. Its state is
in the folder that is its first argument. There `server` holds a remote API server's address, and
`N/preempt` takes the machines of job N away.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import yaml

TOP, WORDS = Path(sys.argv[1]), sys.argv[2:]


def read(job):
    return json.loads((job / "job.json").read_text())


def write(job, **changes):
    row = (read(job) if (job / "job.json").exists() else {}) | changes
    (job / "new.json").write_text(json.dumps(row))
    (job / "new.json").replace(job / "job.json")


def launch(flags, file):
    task = yaml.safe_load(Path(file).read_text())
    names = [flag.removeprefix("--secret=") for flag in flags if flag.startswith("--secret=")]
    assert set(names) == set(task.get("secrets", {})) and "--yes" in flags
    if task["resources"].get("infra") == "nowhere":
        sys.exit("\x1b[31mValueError: Cloud 'nowhere' is not a valid cloud\x1b[0m")
    task["secrets"] = {name: os.environ[name] for name in names}
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (job := TOP / str(number)).mkdir()
            break
    (job / "task.json").write_text(json.dumps(task))
    write(job, job_id=number, job_name=task["name"], status="PENDING", recovery_count=0)
    with (job / "log").open("ab") as log:
        command = [sys.executable, __file__, TOP, "control", str(number)]
        subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    print(number)


def start(job, task, script, rank):
    """Each start has a machine of its own, and nothing of the launcher's environment."""
    machine, nodes = job / f"machine-{read(job)['recovery_count']}-{rank}", task.get("num_nodes", 1)
    machine.mkdir(exist_ok=True)
    own = {
        "TASK_ID": f"sky-managed-2026-01-01-00-00-00-000000_{task['name']}_{job.name}-0",
        "MANAGED_JOB_ID": job.name,
        "NUM_NODES": str(nodes),
        "NODE_RANK": str(rank),
        "NODE_IPS": "\n".join(["127.0.0.1"] * nodes),
        "CLUSTER_INFO": json.dumps({"cloud": "Lambda"}),  # It has no metadata service to poll.
    }
    env = json.loads((TOP / "machine.json").read_text()) | task.get("envs", {}) | task["secrets"]
    env |= {f"SKYPILOT_{name}": value for name, value in own.items()}
    command = ["/bin/bash", "-c", script.replace("/tmp/respot-", f"{machine}/respot-")]
    return subprocess.Popen(command, cwd=machine, env=env, start_new_session=True)


def run(job, task, script):
    """The nodes' exit codes, or None if the machines were taken away."""
    nodes = [start(job, task, script, rank) for rank in range(task.get("num_nodes", 1))]
    while None in (codes := [node.poll() for node in nodes]) and not any(codes):
        if (job / "preempt").exists() or (job / "cancel").exists():
            codes = None
            break
        time.sleep(0.02)
    for node in nodes:  # With one node's failure the others are killed.
        with suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)
        node.wait()
    (job / "preempt").unlink(missing_ok=True)
    return codes and [137 if code is None else code for code in codes]


def control(job):
    task, errors = json.loads((job / "task.json").read_text()), 0
    recovery = task["resources"].get("job_recovery", {})
    while not (job / "cancel").exists():
        write(job, status="STARTING")
        if any(run(job, task, task.get("setup", "")) or ()):
            return "FAILED_SETUP"
        write(job, status="RUNNING")
        if (codes := run(job, task, task["run"])) and not any(codes):
            return "SUCCEEDED"
        if codes and not set(codes) & set(recovery.get("recover_on_exit_codes", ())):
            errors += 1
            if errors > recovery.get("max_restarts_on_errors", 0):
                return "FAILED"
        write(job, status="RECOVERING", recovery_count=read(job)["recovery_count"] + 1)
    return "CANCELLED"


def main():
    rows = [read(file.parent) for file in TOP.glob("*/job.json")]
    match WORDS:
        case ["--version"]:
            print("skypilot, version 0.14.1")
        case ["api", "info", "--output=json"] if (TOP / "server").exists():
            print(json.dumps({"server": {"url": (TOP / "server").read_text()}}, indent=2))
        case ["api", "info", "--output=json"]:
            print("No SkyPilot API server is connected")
        case ["jobs", "queue", "--all", "--verbose", "--output=json"] if rows:
            print("\x1b[2mStarting a local server.\x1b[0m\n" + json.dumps(rows, indent=2))
        case ["jobs", "queue", "--all", "--verbose", "--output=json"]:
            sys.exit("sky.exceptions.ClusterNotUpError: No in-progress managed jobs.")
        case ["jobs", "launch", *flags, file]:
            launch(flags, file)
        case ["jobs", "cancel", "--yes", *numbers]:
            for number in numbers:
                (TOP / number / "cancel").touch()
        case ["jobs", "logs", "--no-follow", _, number]:
            print((TOP / number / "log").read_text())
            sys.exit(100 * read(TOP / number)["status"].startswith("FAILED"))
        case ["control", number]:
            write(TOP / number, status=control(TOP / number))
        case _:
            sys.exit(f"Error: the stand-in does not know {WORDS}")


if __name__ == "__main__":
    if WORDS[0] != "control":
        with (TOP / "calls").open("a") as calls:
            print(json.dumps(WORDS), file=calls)
    main()
