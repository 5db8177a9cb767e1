"""`respot runs` on 10,000 keys over the distant link, beside s5cmd fetching as many objects."""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from benchmarks import s3
from benchmarks.measuring import medians, report, timed
from benchmarks.proxy import distant
from tests import servers
from tests.sandbox import RESPOT

TRAINER = "import respot; respot.current().log({'loss': 0.5, 'val_loss': 0.6}, step=1000)"
KEY = "train-0000000000000000"


def fill(box, port, count):
    """One real task's entry and last record, copied under each key."""
    timed([*RESPOT, "exec", "--store=one", f"--key={KEY}", "--", "python", "-c", TRAINER], box)
    files = [max(box.dir.glob("one/tasks/*/journal/*")), *box.dir.glob("one/index/*")]
    objects = {str(file.relative_to(box.dir / "one")): file.read_text() for file in files}
    client = servers.s3_client(port)

    def put(number):
        for pair in objects.items():
            path, text = (part.replace(KEY, f"train-{number:016x}") for part in pair)
            client.put_object(Bucket=s3.BUCKETS["store"], Key=path, Body=text.encode())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(count)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with s3.in_memory(1) as (box, port):
        s3.renew(port, "store")
        fill(box, port, options.keys)
        runs = [*RESPOT, "runs", s3.store()]
        listed = subprocess.check_output([*runs, "--json"], env=box.env)
        assert len(json.loads(listed)["runs"]) == options.keys
        peer = [s3.PEERS / "s5cmd", "cp", f"s3://{s3.BUCKETS['store']}/index/*"]
        with distant(port) as far:
            s3.point_at(box, far)
            contenders = {
                "respot": lambda _: timed(runs, box),
                "s5cmd": lambda number: timed([*peer, f"got-{number}/"], box),
            }
            found = medians(contenders, options.rounds)
    report(f"`runs`, {options.keys:,} keys", found["respot"], "s5cmd", found["s5cmd"])


if __name__ == "__main__":
    main()
