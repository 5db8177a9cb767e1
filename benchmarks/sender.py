"""What `respot sync` reads and holds, for a curve of five million rows and a real TensorBoard."""

import argparse
import json
import os
import subprocess
import time
from contextlib import suppress

import psutil

from benchmarks import s3
from benchmarks.measuring import report, sandbox
from respot.store.curve.segments import RowWriter
from respot.store.opening import open_store
from respot.tracking.tensorboard import _step_after
from tests import servers
from tests.sandbox import RESPOT
from tests.standins.proxy import Proxy

STORE = f"s3://{servers.BUCKET}/sender"
MORE = 1000


def log(writer, steps):
    """As an attempt would store them."""
    for step in steps:
        row = {"step": step, "time": time.time(), "metrics": {"loss": 1 / (step + 1)}}
        writer.append(json.dumps(row).encode() + b"\n")
        if step % 10_000 == 0:
            writer.flush()
    writer.flush()


def sync(box, proxy, key):
    """The peak memory of the sender in MiB, and the bytes that it reads from the store."""
    read, peak = [], 0

    def count(request, forward):
        read.append(len((reply := forward(request))[2]))
        return reply

    proxy.fault = count
    command = [*RESPOT, "sync", f"--store={STORE}", f"--key={key}"]
    with subprocess.Popen(command, env=box.env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                children = psutil.Process(process.pid).children()
                peak = max([peak, *(child.memory_info().rss for child in children)])
            time.sleep(0.02)
    assert process.returncode == 0
    return peak / 2**20, sum(read)


def measure(box, proxy, rows):
    key, board = f"rows-{rows}", box.top / f"board-{rows}"
    flags = [f"--store={STORE}", f"--tensorboard-dir={board}", "--wandb-mode=disabled"]
    box.exec(*flags, "true", key=key)
    log(writer := RowWriter(open_store(STORE), key, 0, 0, box.top), range(rows))
    whole = sync(box, proxy, key)
    log(writer, range(rows, rows + MORE))
    rest = sync(box, proxy, key)
    assert sorted(map(_step_after, board.glob("*/*tfevents*"))) == [rows, rows + MORE]
    return whole, rest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    with servers.seaweedfs() as port, Proxy(port) as proxy, sandbox() as box:
        s3.point_at(box, proxy.server_port)
        os.environ.update({name: value for name, value in box.env.items() if "AWS" in name})
        (few, _), _ = measure(box, proxy, rows // 10)
        (memory, read), (_, read_again) = measure(box, proxy, rows)
    report(f"Memory, sending {rows:,} rows", memory, "a tenth of them", few, 1.1, "MiB")
    what = f"Read from the store, to send {MORE:,} more"
    report(what, read_again / 1e6, "to send them all", read / 1e6, unit="MB")


if __name__ == "__main__":
    main()
