"""Checkpoints of many small files, of several large ones and of one huge one, there and back.

Each goes through `respot exec`, on a folder and on the S3 server. Times are given as ratios to
`cp -r` and `sync` of the same files in the same run. It exits 1 if a byte differs, or if the
entrypoint's memory passes the limit. It needs free disk for three copies of the huge file.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import servers

MEMORY_LIMIT = 512 << 20


def make_files(folder, count, size):
    folder.mkdir(parents=True)
    for number in range(count):
        with open(folder / f"{number}.bin", "wb") as file:
            for start in range(0, size, 1 << 24):
                file.write(os.urandom(min(1 << 24, size - start)))


def fingerprint(folder):
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.bin")):
        digest.update(path.name.encode())
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


def measure(command, cwd, env=None):
    """Seconds, and the peak memory of its largest process."""
    os.sync()
    began = time.monotonic()
    process = subprocess.Popen(command, cwd=cwd, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 75):
        sys.exit(f"{command} exited with {process.returncode}")
    return time.monotonic() - began, usage.ru_maxrss * 1024


def round_trip(scratch, store, env, count, size):
    make_files(scratch / "new", count, size)
    expected = fingerprint(scratch / "new")
    copy, _ = measure(["sh", "-c", "cp -r new copy && sync"], scratch)
    shutil.rmtree(scratch / "copy")

    attempt = [sys.executable, "-m", "respot", "exec", f"--store={store}", f"--key=files-{count}"]
    attempt += ["--checkpoint-dir=out", "--checkpoint-format=marker:DONE", "--retries=2", "--"]
    save = "touch new/DONE; mv new out/step-1; exit 1"
    up, up_memory = measure([*attempt, "sh", "-c", save], scratch, env)
    shutil.rmtree(scratch / "out")
    down, down_memory = measure([*attempt, "false"], scratch, env)
    is_same = fingerprint(scratch / "out/step-1") == expected
    shutil.rmtree(scratch / "out")

    memory = max(up_memory, down_memory)
    row = f"{copy:.1f} s | {up / copy:.1f}x | {down / copy:.1f}x | {memory >> 20} MiB"
    return f"{row} | {'yes' if is_same else 'NO'}", is_same and memory < MEMORY_LIMIT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--gib", type=int, default=8)
    args = parser.parse_args()
    cases = {
        f"{args.files:,} files of 4 KiB": (args.files, 4096),
        "16 files of 128 MiB": (16, 128 << 20),
        f"one file of {args.gib} GiB": (1, args.gib << 30),
    }
    rows, passed = [], True
    with servers.seaweedfs() as port:
        env = {
            "PATH": os.environ["PATH"],
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": servers.S3_KEY,
            "AWS_SECRET_ACCESS_KEY": servers.S3_SECRET,
            "AWS_CONFIG_FILE": "/nonexistent",
        }
        for name, store in {"folder": "store", "S3": f"s3://{servers.BUCKET}/bench"}.items():
            for case, (count, size) in cases.items():
                with tempfile.TemporaryDirectory(prefix="respot-bench-") as scratch:
                    row, ok = round_trip(Path(scratch), store, env, count, size)
                rows.append(f"| {name} | {case} | {row} |")
                passed = passed and ok
    print("| store | checkpoint | cp and sync | store it | restore it | peak memory | identical |")
    print("|---|---|---|---|---|---|---|", *rows, sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
