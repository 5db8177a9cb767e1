"""The CPU time that each GiB costs the client, beside AWS's CRT, with and without TLS.

It is that of whole processes, so respot's has its start, its trainer and its checksums in it. The
same with one small file tells what the start alone costs.
"""

import os
import resource
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict

from benchmarks import s3
from benchmarks.measuring import report, sandbox, timed
from tests import servers
from tests.sandbox import RESPOT

GIB, ROUNDS = 2, 5
SOURCES = {"small": [6 << 20], "large": [GIB << 27] * 8}
TRAINER = """
import os, respot
with respot.current().checkpoint(1) as folder:
    os.rename("ready", folder / "model")
raise SystemExit(1)
"""


def cpu(command, box, codes=(0,)):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    timed(command, box, codes)
    return used() - before


def both_ways(box, contender, size):
    source, copy, prefix = box.top / size, box.top / f"{size} copy", f"{servers.BUCKET}/{size}"
    if contender == "crt":
        up, down = cpu(s3.crt("up", source, prefix), box), s3.crt("down", copy, prefix)
    else:
        shutil.rmtree(box.dir / "out", ignore_errors=True)
        shutil.copytree(source, box.dir / "ready", copy_function=os.link)
        where = [f"--store=s3://{prefix}", "--key=job"]
        words = ["--checkpoint-dir=out", "--retries=0", sys.executable, "-c", TRAINER]
        up = cpu([*RESPOT, "exec", *where, *words], box, (1,))
        down = [*RESPOT, "checkpoints", "get", *where, f"--to={copy}"]
    # Only now, as a virtual machine is slow to touch memory that has long been free.
    shutil.rmtree(copy, ignore_errors=True)
    found = {"up": up, "down": cpu(down, box)}
    assert sum(path.stat().st_size for path in copy.rglob("*.bin")) == sum(SOURCES[size])
    return found


def measure(box, link):
    """Each turn has a new server, as MinIO takes minutes to free what is deleted."""
    found, names = defaultdict(list), ("respot", "crt")
    for name in (names[(turn + 1) // 2 % 2] for turn in range(2 * ROUNDS)):
        with servers.minio(box.top if link == "https" else None) as port:
            s3.point_at(box, port)
            box.env["AWS_ENDPOINT_URL"] = f"{link}://127.0.0.1:{port}"
            for size in SOURCES:
                for way, took in both_ways(box, name, size).items():
                    found[way, size, name].append(took)
    for way in ("up", "down"):
        small, large = ([statistics.median(found[way, s, n]) for n in names] for s in SOURCES)
        for name in names:
            print(f"  {name}:", *(f"{s:.2f}" for s in found[way, "large", name]), file=sys.stderr)
        report(f"{way}, {link}", large[0] / GIB, "the CRT", large[1] / GIB, 1.2, "s/GiB")
        ours, theirs = ((whole - start) / GIB for whole, start in zip(large, small, strict=True))
        report("The same, less the start", ours, "the CRT", theirs, 1.2, "s/GiB")


def main():
    tempfile.tempdir = os.environ.get("BENCH_MEMORY", "/dev/shm")
    with sandbox() as box:
        for name, sizes in SOURCES.items():
            (box.top / name).mkdir()
            for number, size in enumerate(sizes):
                (box.top / name / f"{number}.bin").write_bytes(os.urandom(size))
        servers.write_certificates(box.top)
        box.env["SSL_CERT_FILE"] = str(box.top / "ca.pem")
        for link in sys.argv[1:] or ("http", "https"):
            measure(box, link)


if __name__ == "__main__":
    main()
