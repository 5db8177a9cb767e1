"""What grows in a month: a report's rows, milestones, attempts, and the nodes' requests."""

import os
import subprocess
import sys
import time
from collections import Counter

from benchmarks import s3
from benchmarks.measuring import medians, report, sandbox, timed
from benchmarks.proxy import distant
from tests import servers
from tests.sandbox import RESPOT
from tests.standins.proxy import Proxy

ROWS = """
import sys, respot
task, names = respot.current(), [f"norm/{layer}" for layer in range(50)]
for step in range(1, int(sys.argv[1]) + 1):
    task.log(dict.fromkeys(names, step % 97), step=step)
"""
MILESTONES = """
import sys, respot
for step in range(1, int(sys.argv[1]) + 1):
    respot.current().log({"loss": 1 / step}, step=step)
    with respot.current().checkpoint(step) as folder:
        (folder / "model").write_text(str(step))
"""
ATTEMPT = """
import os, respot
task = respot.current()
start = int((task.resume_from / "step").read_text()) if task.resume_from else 0
for step in range(start + 1, start + 101):
    task.log({"loss": 1 / step}, step=step)
print("resumed", flush=True)
with task.checkpoint(step) as folder:
    (folder / "step").write_text(str(step))
raise SystemExit(1)
"""
NODE = """
import itertools, os, time, respot
for step in itertools.count(1):
    print("step", step, flush=True)
    respot.current().log({"loss": 1 / step}, step=step)
    time.sleep(1)
"""
DOLLARS = {"write": 0.005 / 1000, "read": 0.0004 / 1000}  # on S3, where a listing is a write
MONTH, WINDOW = 30 * 86400, 180


def rows():
    found = {}
    for count in (20_000, 200_000):
        with sandbox() as box:
            box.exec(sys.executable, "-c", ROWS, count)
            command = [*RESPOT, "report", *box.store, "--key=job", "--to=report.html"]
            child = subprocess.Popen(command, cwd=box.dir, env=box.env, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            assert status == 0
            found[count] = used.ru_maxrss * 1024 / 1e6
    report(
        "200,000 rows of 50 metrics, `report`", found[200_000], "20,000", found[20_000], 1.1, "MB"
    )


def milestones():
    found = {}
    for count in (40, 400):
        with sandbox() as box:
            box.exec("--keep-every=1", sys.executable, "-c", MILESTONES, count)
            assert len(box.checkpoints()) == count
            files = box.top.glob("**/tasks/job/journal/**/*.json")
            found[count] = sum(path.stat().st_size for path in files) / 1e6
    report("400 milestones, the journal", found[400], "40", found[40], 12, "MB")


def attempts():
    def resume(key):
        began, attempt = time.monotonic(), box.start_exec(*words, key=key)
        attempt.expect("resumed")
        took = time.monotonic() - began
        attempt.wait()
        return took

    with s3.in_memory(1) as (box, port):
        box.store = [f"--store=s3://{servers.BUCKET}"]
        words = ["--retries=1000", sys.executable, "-c", ATTEMPT]
        for count in (20, 200):
            for _ in range(count):
                box.exec(*words, key=f"k{count}", code=75)
        with distant(port) as far:
            s3.point_at(box, far)
            commands = {
                "`status`": lambda key: timed([*RESPOT, "status", *box.store, "--key", key], box),
                "`logs --curve`": lambda key: timed(
                    [*RESPOT, "logs", "--curve", *box.store, "--key", key], box
                ),
                "a resume": resume,
            }
            for name, run in commands.items():
                found = medians({n: lambda _, n=n, run=run: run(f"k{n}") for n in (20, 200)}, 3)
                report(f"200 attempts, {name}", found[200], "20", found[20], 12)


def nodes():
    """Both tasks run at once. Every node prints and logs each second."""
    asked, [master] = Counter(), servers.free_ports(1)

    def count(request, forward):
        is_read = request.method in ("GET", "HEAD") and "list-type" not in request.path
        asked[request.path.split("/")[2][:2], "read" if is_read else "write"] += 1
        return forward(request)

    with s3.in_memory(1) as (box, port), Proxy(port) as proxy:
        s3.point_at(box, proxy.server_port)
        env, started = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(master)}, {}
        for size in (2, 8):
            box.store = [f"--store=s3://{servers.BUCKET}/n{size}"]
            words = [f"--nodes={size}", sys.executable, "-c", NODE]
            started[size] = [
                box.start_exec(f"--node-rank={n}", *words, env=env) for n in range(size)
            ]
        for attempt in (*started[2], *started[8]):
            attempt.expect("step 10")
        proxy.fault = count
        time.sleep(WINDOW)
        proxy.heal()
        began = time.monotonic()
        for own in started.values():
            own[-1].process.terminate()
        started[8][1].expect("another node has a notice")
        print(f"| a notice reaches a third node | {time.monotonic() - began:.2f} s |")
        for attempt in (*started[2], *started[8]):
            attempt.wait()
    print({name: round(n * 60 / WINDOW) for name, n in asked.items()}, "a minute", file=sys.stderr)
    bill = {
        size: sum(asked[f"n{size}", kind] * price for kind, price in DOLLARS.items())
        * MONTH
        / WINDOW
        for size in started
    }
    report("8 nodes, a month of requests", bill[8], "2", bill[2], 4, "$")


def main():
    for name in sys.argv[1:] or ("rows", "milestones", "attempts", "nodes"):
        globals()[name]()


if __name__ == "__main__":
    main()
