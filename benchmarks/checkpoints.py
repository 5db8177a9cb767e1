"""From a notice to a checkpoint in the store, and back, beside rclone, s5cmd and boto3.

The checkpoint is 1 GiB in 8 files. The files and the S3 server's data are in memory, as on a disk
the same runs vary twofold. The trainer writes prepared bytes, at once or paced to take as long as
the fastest upload. "The save alone" is that trainer outside respot. Where 7 files are unchanged,
an earlier checkpoint is on the machine and in the store, for respot and for its peer.
"""

import shutil
import signal
import sys

from benchmarks import s3
from benchmarks.measuring import medians, notice_to_store, report, timed
from tests.sandbox import RESPOT, Running

ROUNDS = 5
TRAINER = """
import os, signal, sys, time, respot
seconds, changed = float(sys.argv[1]), int(sys.argv[2])
task, block = respot.current(), os.urandom(128 << 20)

def save(step, seconds):
    began = time.monotonic()
    with task.checkpoint(step) as folder:
        for number in range(8):
            with open(folder / f"{number}.bin", "wb") as file:
                file.write(b"%8d%8d" % (number, step * (number < changed)))
                for piece in range(32):
                    file.write(memoryview(block)[max(16, piece << 22) : piece + 1 << 22])
                    due = began + seconds * (32 * number + piece + 1) / 256
                    time.sleep(max(0, due - time.monotonic()))
    print("saved in", time.monotonic() - began, flush=True)

if changed < 8:
    save(1, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready", flush=True)
if "RESPOT_KEY" not in os.environ:
    signal.sigwait([signal.SIGUSR1])
while "RESPOT_KEY" in os.environ and not task.should_save():
    time.sleep(0.001)
save(2, seconds)
"""
BOTO3 = """
import os, sys, boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
way, folder, bucket, prefix = sys.argv[1:]
config = TransferConfig(max_concurrency=16, multipart_chunksize=16 << 20)
os.makedirs(folder, exist_ok=True)
with create_transfer_manager(boto3.client("s3"), config) as manager:
    pairs = [(f"{folder}/{n}.bin", f"{prefix}/{n}.bin") for n in range(8)]
    if way == "up":
        futures = [manager.upload(path, bucket, key) for path, key in pairs]
    else:
        futures = [manager.download(bucket, key, path) for path, key in pairs]
    for future in futures:
        future.result()
"""


def peer(name, way, folder, prefix="step-2"):
    bucket = s3.BUCKETS["peer"]
    if name == "rclone":
        ends = [folder, f":s3:{bucket}/{prefix}"]
        tuning = (
            "--transfers=8 --s3-upload-concurrency=4 --s3-chunk-size=16M --s3-upload-cutoff=16M"
        )
        tuning += " --s3-disable-checksum --ignore-checksum --s3-no-check-bucket --no-check-dest"
        return [s3.PEERS / name, "copy", *tuning.split(), *ends[:: 1 if way == "up" else -1]]
    if name == "s5cmd":
        ends = [f"{folder}/*", f"s3://{bucket}/{prefix}/"]
        ends = ends if way == "up" else [f"{ends[1]}*", f"{folder}/"]
        return [s3.PEERS / name, "cp", "--concurrency=4", "--part-size=16", *ends]
    return [sys.executable, "-c", BOTO3, way, folder, bucket, prefix]


def measure(box, port):
    source, copy = box.dir / ".respot/alone/train/checkpoints/step-2", box.top / "copy"
    box.write("train.py", TRAINER)

    def save_alone(seconds, changed=8, when_ready=lambda: None):
        shutil.rmtree(box.dir / ".respot/alone", ignore_errors=True)
        command = ["python", "train.py", str(seconds), str(changed)]
        trainer = Running(command, cwd=box.dir, env=box.env)
        trainer.expect("ready")
        when_ready()
        trainer.signal(signal.SIGUSR1)
        took = float(trainer.expect("saved in").split()[-1])
        trainer.wait()
        return took

    def upload(name):
        s3.renew(port, "peer")
        return timed(peer(name, "up", source), box)

    def save_then_upload(name):
        s3.renew(port, "peer")
        first = peer(name, "up", source.with_name("step-1"), "step-1")
        return save_alone(0, 1, lambda: timed(first, box)) + timed(peer(name, "up", source), box)

    def at_a_notice(seconds, changed):
        s3.renew(port, "store")
        shutil.rmtree(box.dir / ".respot/work", ignore_errors=True)
        attempt = box.start_exec(s3.store(), "--grace=5m", "python", "train.py", seconds, changed)
        attempt.expect_all("ready", *["step 1 is in the store"] * (changed < 8))
        return notice_to_store(attempt, 2)

    def download(command):
        shutil.rmtree(copy, ignore_errors=True)
        took = timed(command, box)
        assert sum(path.stat().st_size for path in copy.rglob("*.bin")) == 1 << 30
        return took

    tools = ("rclone", "s5cmd", "boto3")
    save_alone(0)
    contenders = {name: lambda _, name=name: upload(name) for name in tools}
    contenders |= {"save": lambda _: save_alone(0), "all": lambda _: at_a_notice(0, 8)}
    up = medians(contenders, ROUNDS)
    best = min(tools, key=up.get)
    contenders = {best: lambda _: upload(best), "respot": lambda _: at_a_notice(up[best], 8)}
    slow = medians(contenders, ROUNDS)
    limit = max(slow[best], save_alone(up[best]))
    contenders = {best: lambda _: save_then_upload(best), "respot": lambda _: at_a_notice(0, 1)}
    one = medians(contenders, ROUNDS)
    contenders = {name: lambda _, name=name: download(peer(name, "down", copy)) for name in tools}
    get = [*RESPOT, "checkpoints", "get", s3.store(), "--key=job", f"--to={copy}"]
    down = medians(contenders | {"respot": lambda _: download(get)}, 2 * ROUNDS + 1)
    quickest = min(tools, key=down.get)

    report(
        "Notice to store, instant save", up["all"], f"{best} alone", max(up[best], up["save"]), 1.1
    )
    report("Notice to store, slow save", slow["respot"], f"the longer of it and {best}", limit, 1.1)
    report("7 of 8 files unchanged", one["respot"], f"saving, then {best}", one[best], 1 / 3)
    report("Restore, verified", down["respot"], quickest, down[quickest], 1)


def main():
    with s3.in_memory(12) as (box, port):
        measure(box, port)


if __name__ == "__main__":
    main()
