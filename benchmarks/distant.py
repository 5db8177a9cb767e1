"""Checkpoints of three shapes over a distant link, beside tuned s5cmd, rclone and AWS's CRT.

The files are ready, and at the notice the trainer only moves them into its checkpoint, so respot
gains nothing by uploading during a save. A restore is the whole of `checkpoints get`.
"""

import argparse
import os
import shutil
import statistics
import time

from benchmarks import s3
from benchmarks.measuring import medians, notice_to_store, report, timed
from benchmarks.proxy import distant
from tests.sandbox import RESPOT

SHAPES = {
    "one": ("one file of 512 MiB", 1, 512 << 20),
    "eight": ("8 files of 64 MiB", 8, 64 << 20),
    "many": ("2,000 files of 4 KiB", 2000, 4096),
}
LINKS = {"distant": [], "rough": ["--total=100", "--tail=0.02"]}
RCLONE = (
    "copy --transfers=128 --checkers=128 --s3-chunk-size=5M --s3-upload-cutoff=5M "
    "--s3-upload-concurrency={parts} --multi-thread-cutoff=5M --multi-thread-streams={parts} "
    "--multi-thread-chunk-size=5M --s3-disable-checksum --ignore-checksum --s3-no-check-bucket "
    "--no-check-dest --use-server-modtime --fast-list"
)
PEERS = {
    "s5cmd -c 64 -p 8": "s5cmd cp -c 64 -p 8",
    "s5cmd -c 128 -p 5": "s5cmd cp -c 128 -p 5",
    "rclone": f"rclone {RCLONE}",
    "the CRT": "crt",
}
TRAINER = """
import os, time, respot
task = respot.current()
print("ready", flush=True)
while not (task.resume_from or task.should_save()):
    time.sleep(0.001)
if not task.resume_from:
    with task.checkpoint(1) as folder:
        os.rename("ready", folder / "model")
raise SystemExit(1)
"""
TRAINING = 4  # seconds before the notice
EXEC = ["--grace=5m", "--checkpoint-dir=out", "python", "-c", TRAINER]


def peer(name, way, folder, count):
    program, *words = PEERS[name].format(parts=max(1, 128 // count)).split()
    prefix = f"{s3.BUCKETS['peer']}/model"
    if program == "crt":
        return s3.crt(way, folder, prefix)
    if program == "rclone":
        ends = [folder, f":s3:{prefix}"][:: 1 if way == "up" else -1]
    else:
        ends = [f"{folder}/*", f"s3://{prefix}/"]
        ends = ends if way == "up" else [f"{ends[1]}*", f"{folder}/"]
    return [s3.PEERS / program, *words, *ends]


def measure(box, port, link, shape, rounds):
    what, count, size = SHAPES[shape]
    source, copy = box.top / "source", box.top / "copy"
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    for number in range(count):
        (source / f"{number}.bin").write_bytes(os.urandom(size))

    def upload(name):
        s3.renew(port, "peer")
        time.sleep(TRAINING)  # A server that has been idle is slower, so all find it so.
        return timed(peer(name, "up", source, count), box)

    def at_a_notice():
        s3.renew(port, "store")
        shutil.rmtree(box.dir / "out", ignore_errors=True)
        shutil.copytree(source, box.dir / "ready")
        attempt = box.start_exec(s3.store(), *EXEC)
        attempt.expect("ready")
        time.sleep(TRAINING)
        return notice_to_store(attempt, 1)

    def download(command):
        shutil.rmtree(copy, ignore_errors=True)
        took = timed(command, box)
        assert sum(path.stat().st_size for path in copy.rglob("*.bin")) == count * size
        return took

    def resume(is_cold):
        """The seconds from the start of `exec` to the trainer's, and those of the restore alone."""
        if is_cold:
            shutil.rmtree(box.dir / "out")
        began, attempt = (
            time.monotonic(),
            box.start_exec(s3.store(), *EXEC, env={"RESPOT_DEBUG": "1"}),
        )
        restores[is_cold].append(float(attempt.expect("the restore took").split()[-2]))
        assert attempt.expect("resumes from").endswith("here already\n") != is_cold
        attempt.expect("ready")
        took = time.monotonic() - began
        attempt.wait()
        return took

    contenders = {name: lambda _, name=name: upload(name) for name in PEERS}
    up = medians(contenders | {"respot": lambda _: at_a_notice()}, rounds)
    contenders = {n: lambda _, n=n: download(peer(n, "down", copy, count)) for n in PEERS}
    get = [*RESPOT, "checkpoints", "get", s3.store(), "--key=job", f"--to={copy}"]
    down = medians(contenders | {"respot": lambda _: download(get)}, rounds)
    for doing, found in (("notice to store", up), ("restore", down)):
        best = min(PEERS, key=found.get)
        report(f"{link}: {what}, {doing}", found["respot"], best, found[best], 1)
    if link == "distant":
        restores = {True: [], False: []}
        found = medians({"cold": lambda _: resume(True), "warm": lambda _: resume(False)}, rounds)
        cold, warm = map(statistics.median, restores.values())
        report(f"{what}, restore on a disk that has it", warm, "a cold one", cold, 0.15)
        report("The same, with all of the start", found["warm"], "a cold one", found["cold"], 0.15)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--links", nargs="+", choices=LINKS, default=LINKS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with s3.in_memory(6) as (box, port):
        for link in options.links:
            with distant(port, *LINKS[link]) as far:
                s3.point_at(box, far)
                box.env["FAR"] = "1"
                for shape in options.shapes:
                    measure(box, port, link, shape, options.rounds)


if __name__ == "__main__":
    main()
