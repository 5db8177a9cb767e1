"""What ten times the tasks, files, journal records, log lines and steps cost."""

import statistics
import subprocess
import time
from dataclasses import replace

import psutil

from benchmarks import month
from benchmarks.graphs import PIPELINE
from benchmarks.measuring import medians, report, sandbox, timed
from respot.store.journal import Journal
from respot.store.opening import open_store
from tests.sandbox import RESPOT

ROUNDS = 3
FILES = """
import sys, respot
with respot.current().checkpoint(1) as folder:
    for number in range(int(sys.argv[1])):
        (folder / str(number)).write_text(str(number))
"""
LINES = 'import sys\nfor n in range(int(sys.argv[1])): print(\'{"step": %d, "loss": 1.5}\' % n)'
EMPTY_TASKS = "name: e\ntasks: {t: {matrix: {n: '{{ range(count) | list }}'}, run: 'true'}}"
LONG_RUN = """
import sys, respot
task = respot.current()
for step in range(int(sys.argv[1])):
    task.log({"loss": 1.5}, step=step)
    print("step", step)
    if step % 1000 == 0:
        with task.checkpoint(step) as folder:
            (folder / "model").write_text(str(step))
"""


def main():
    with sandbox() as box:
        box.pipeline(PIPELINE)

        def execute(count, number, script, *flags):
            key = f"--key=k{time.monotonic_ns()}"
            return [*RESPOT, "exec", key, *flags, "--", "python", "-c", script, str(count)]

        def records(count, number):
            began, key = time.monotonic(), f"journal-{count}-{number}"
            journal = Journal(open_store(str(box.top / "store"), write=True), key)
            for _ in range(count):
                journal.append("note", lambda state, _: replace(state, failures=state.failures + 1))
            assert Journal(journal.store, key).state().failures == count
            return time.monotonic() - began

        def memory(count, number):
            command = execute(count, number, LONG_RUN)
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            entrypoint, sizes = psutil.Popen(command, cwd=box.dir, env=box.env, **quiet), []
            while entrypoint.poll() is None:
                sizes.append(entrypoint.memory_info().rss)
                time.sleep(0.02)
            return statistics.median(sizes[-len(sizes) // 4 :]) / 2**20  # near its end

        def on_tasks(*command):
            store = f"--store={box.top}/store"
            return lambda count, _: timed(
                [*RESPOT, *command, store, f"--set=count={count // 2}"], box
            )

        def running(count, number):
            flags = [f"--store={box.top}/run-{count}-{number}", f"--set=count={count}"]
            return timed([*RESPOT, "run", "empty.yaml", *flags], box)

        box.write("empty.yaml", EMPTY_TASKS)
        cases = {
            "tasks, `graph`": (10_000, on_tasks("graph")),
            "tasks, `run`": (30, running),
            "tasks, `render`": (2000, on_tasks("render", "--to=taskcluster")),
            "tasks, `status`": (1000, on_tasks("status")),
            "files in a checkpoint": (500, lambda c, n: timed(execute(c, n, FILES), box)),
            "journal records": (300, records),
            "log lines with metrics": (
                20_000,
                lambda c, n: timed(execute(c, n, LINES, "--metrics=json"), box),
            ),
            "steps, the entrypoint's memory": (200_000, memory),
        }
        for name, (count, measure) in cases.items():
            found = medians(
                {c: lambda n, c=c, m=measure: m(c, n) for c in (count, 10 * count)}, ROUNDS
            )
            limit, unit = (1.1, "MiB") if measure is memory else (12, "s")
            report(
                f"{10 * count:,} {name}", found[10 * count], f"{count:,}", found[count], limit, unit
            )


if __name__ == "__main__":
    main()
    month.main()
