"""What the benchmarks share: contenders take turns, and each figure is a ratio of medians."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.sandbox import Sandbox


@contextmanager
def sandbox():
    with tempfile.TemporaryDirectory(prefix="respot-bench-") as folder:
        yield Sandbox(Path(folder))


def timed(command, box, codes=(0,), cwd=None):
    began = time.monotonic()
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd or box.dir,
        env=box.env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if done.returncode not in codes:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stderr}")
    return time.monotonic() - began


def notice_to_store(attempt, step):
    began = time.monotonic()
    attempt.signal(signal.SIGTERM)
    attempt.expect(f"step {step} is in the store")
    took = time.monotonic() - began
    attempt.wait()
    return took


def medians(contenders, rounds):
    """`contenders` has a function of the round's number by name. Each round starts with another."""
    names, found = list(contenders), {name: [] for name in contenders}
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            found[name].append(contenders[name](number))
    for name, figures in found.items():
        print(
            f"  {name}: {' '.join(f'{figure:.3f}' for figure in sorted(figures))}", file=sys.stderr
        )
    return {name: statistics.median(figures) for name, figures in found.items()}


def report(what, ours, beside, theirs, limit=None, unit="s"):
    ratio = ours / theirs
    target = (
        "" if limit is None else f"at most {limit:.3g}: {'met' if ratio <= limit else 'MISSED'}"
    )
    print(
        f"| {what} | {ours:.3g} {unit} | {beside}, {theirs:.3g} {unit} | {ratio:.3f} | {target} |"
    )
