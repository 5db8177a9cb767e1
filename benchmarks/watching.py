"""What a watched folder costs when it also holds very many untouched files.

The window for the share of a core spans two full scans, which respot makes after pauses of 200
times a scan's cost, unless that is longer than `--seconds`.
"""

import argparse
import signal
import statistics
import sys
import time

import psutil

from benchmarks.measuring import report, sandbox
from benchmarks.overhead import own_seconds
from respot.files.index import _WITH_INOTIFY, FolderIndex

SMALL_SAVES = 3
# It saves at each SIGUSR1, and otherwise appends to its log ten times a second.
TRAINER = """
import os, signal, sys
step, size = map(int, sys.argv[1:])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("trainer", "pid", os.getpid(), flush=True)
with open("run/train.log", "a") as log:
    while True:
        if signal.sigtimedwait([signal.SIGUSR1], 0.1):
            step += 1
            with open(f"run/step-{step}.bin", "wb") as file:
                file.write(os.urandom(size))
        print("training", file=log, flush=True)
"""


class Attempt:
    def __init__(self, box, step, size):
        self._box, self._step = box, step
        flags = [f"--store={box.top}/store", "--checkpoint-dir=run", "--wandb-mode=disabled"]
        self.running = box.start_exec(*flags, "--", "python", "-c", TRAINER, step, size)

    def __enter__(self):
        self._trainer = psutil.Process(int(self.running.expect("trainer pid ").split()[-1]))
        return self

    def __exit__(self, *_):
        self.running.process.kill()
        self.running.wait()
        self._box.wait_until_idle()

    def save(self):
        """Seconds from asking for a save until it is in the store."""
        self._step += 1
        began = time.monotonic()
        self._trainer.send_signal(signal.SIGUSR1)
        self.running.expect(" is in the store")
        return time.monotonic() - began


def pause_between_scans(folder):
    index, began = FolderIndex(folder, lambda *_: False), time.monotonic()
    index.rescan()
    least, factor = _WITH_INOTIFY
    return max(least, factor * (time.monotonic() - began))


def untouched(count, longest):
    with sandbox() as box:
        for number in range(count):
            file = box.dir / f"run/samples/{number // 1000}/{number}.txt"
            if not number % 1000:
                file.parent.mkdir(parents=True)
            file.write_text(str(number))
        pause = pause_between_scans(box.dir / "run")
        window = min(longest, max(10, 2 * pause))
        print(f"  a full scan is due about every {pause:.0f} s", file=sys.stderr)
        with Attempt(box, 0, 4096) as attempt:
            before, began = own_seconds(attempt.running), time.monotonic()
            time.sleep(window)
            used, window = own_seconds(attempt.running) - before, time.monotonic() - began
            report(f"Watching {count:,} untouched files", used, "one core", window, 0.02)
            if window < pause:  # Then the scans' share is known only from their rule.
                print(f"  a scan that it missed adds {1 / _WITH_INOTIFY[1]:.1%}", file=sys.stderr)
            began, first = time.monotonic(), attempt.save()
            attempt.running.expect("the earlier files have joined")
            took = time.monotonic() - began
            print(f"  the first save takes {first:.1f} s, and they {took:.1f} s", file=sys.stderr)
            beside = statistics.median(attempt.save() for _ in range(SMALL_SAVES))
    with sandbox() as box:
        (box.dir / "run").mkdir()
        with Attempt(box, 0, 4096) as attempt:
            attempt.save()
            alone = statistics.median(attempt.save() for _ in range(SMALL_SAVES))
    report("From a small save among them to the store", beside, "without them", alone)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=180, help="the longest window")
    arguments = parser.parse_args()
    untouched(arguments.files, arguments.seconds)


if __name__ == "__main__":
    main()
