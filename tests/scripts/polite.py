"""A trainer that knows nothing of respot. Like real ones, it exits 0 after SIGTERM.

It has a worker, as a data loader would, and tells whether that lived to see the last save.
"""

import os
import signal
import subprocess
import sys

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
worker = subprocess.Popen(
    [sys.executable, "-c", "print('up')\nwhile True: print(input())"],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    text=True,
    preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []),
)
worker.stdout.readline()
print("ready")
received = [signal.sigwait([signal.SIGTERM, signal.SIGINT])]
print("batch", file=worker.stdin, flush=True)
worker_lives = worker.stdout.readline() == "batch\n"
received += signal.sigpending()
with open(os.path.join(os.environ["PROBE"], "saved"), "a") as file:
    print(*(signal.Signals(n).name for n in received), f"worker={worker_lives}", file=file)
print("last words")
