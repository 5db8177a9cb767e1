"""What an attempt moves, when, and how fast."""

import os
import shutil
import signal
import subprocess
import textwrap
import threading

import pytest

from respot.base.units import parse_rate
from tests.sandbox import until

SAVER = """
import os, time, respot
task = respot.current()
task.should_save()
with task.checkpoint(1) as folder:
    (folder / "model").write_bytes(os.urandom(12 << 20))
print("saved", flush=True)
while not task.should_save():
    time.sleep(0.01)
"""


def test_a_rate_holds_transfers_back_until_a_notice(box, place):
    attempt = box.start_exec("--transfer-rate=1kB/s", "python", "-c", SAVER)
    attempt.expect("saved")
    until(lambda: list(box.dir.rglob("synced.zip")), "the save to stay unsent")
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75
    assert "step 1 is in the store after" in attempt.output


def test_a_rate_is_in_bytes_or_plainly_in_bits():
    rates = [parse_rate(text) for text in ("200MB/s", "200 M", "1Gi", "8Gbit/s", "8Gbps")]

    assert rates == [200e6, 200e6, 2**30, 1e9, 1e9]
    for text in ("200Mb/s", "200", "0MB/s"):
        with pytest.raises(ValueError, match="not a rate"):
            parse_rate(text)


def test_the_chosen_interval_reaches_the_trainer_and_a_stated_one_is_obeyed(box):
    script = """
import time, respot
task, clock = respot.current(), time.monotonic
task.should_save()
with task.checkpoint(1) as folder:
    (folder / "model").write_text("model")
time.monotonic = lambda: clock() + 200  # less than the first guess
while not task.should_save() and not os.environ["RESPOT_EVERY"].startswith("3600"):
    time.sleep(0.01)
print("due:", task.should_save())
"""
    auto = box.exec("python", "-c", f"import os{script}")
    stated = box.exec("--every=1h", "python", "-c", f"import os{script}", key="stated")

    assert (auto.stdout, stated.stdout) == ("due: True\n", "due: False\n")
    assert "as a save takes" in auto.stderr
    assert "saving every" not in stated.stderr


def test_the_code_the_inputs_and_the_checkpoint_come_side_by_side(box, s3):
    box.add("saver.py")
    box.write("corpus/text", "words")
    box.pipeline("name: p\ntasks: {t: {run: python saver.py 1, data: {d: corpus}, retries: 0}}")
    box.respot("run", *box.store, code=1)
    together, met = threading.Barrier(3, timeout=60), set()

    def fault(request, forward):
        end = request.path.rpartition("/")[2].rpartition(".")[2]
        if request.method == "GET" and end in {"zip", "text", "model"} - met:
            together.wait()
            met.add(end)
        return forward(request)

    s3.proxy.fault = fault
    assert "resumed model-1" in box.respot("run", *box.store, code=1).stdout
    assert met == {"zip", "text", "model"}


def test_a_folder_store_links_an_output_only_if_nothing_can_write_to_it_again(box):
    make = (
        "head -c 2000000 /dev/urandom > $RESPOT_OUTPUT_DIR/big; stat -c %i $RESPOT_OUTPUT_DIR/big"
    )
    box.pipeline(f"name: p\ntasks:\n  t:\n    run: {make} > $PROBE/task")
    box.respot("run")
    box.exec("--output=mine", "sh", "-c", f"{make} > $PROBE/bare")
    stored = {str(path.stat().st_ino) for path in box.dir.glob(".respot/store/**/files/big")}

    assert len(stored) == 2
    assert [box.lines(name)[0] in stored for name in ("task", "bare")] == [True, False]


def test_nodes_that_share_a_folder_fetch_each_file_once(box, s3):
    def run(*steps):
        flags = ["--nodes=2", "--checkpoint-dir=shared", "python", "saver.py"]
        nodes = [box.start_exec(f"--node-rank={node}", *flags, *steps) for node in range(2)]
        return [node.output for node in nodes if node.wait() is not None]

    box.add("saver.py")
    box.exec("--checkpoint-dir=shared", "python", "saver.py", 1, code=1)
    shutil.rmtree(box.dir / "shared")
    asked = []
    s3.proxy.fault = lambda request, forward: asked.append(request.path) or forward(request)

    assert ["resumed model-1" in output for output in run("done")] == [True, True]
    assert sum(path.endswith("/model") for path in asked) == 1


@pytest.mark.e2e
@pytest.mark.skipif(os.geteuid() or not shutil.which("mkfs.xfs"), reason="it mounts an XFS image")
def test_a_folder_store_clones_both_ways_and_a_rewrite_does_not_reach_it(box):
    script = """
    truncate -s 400M image; mkfs.xfs -q image; mkdir xfs; mount -o loop image xfs || exit 77; cd xfs
    run() { respot exec --key=k --checkpoint-dir=out --checkpoint-format=marker:DONE "$@" || :; }
    run sh -c 'mkdir out/a; head -c 50M /dev/urandom > out/a/model; touch out/a/DONE; false'
    md5sum out/a/model > sum
    dd if=/dev/zero of=out/a/model bs=1k count=1 conv=notrunc; rm -r out
    run false
    md5sum -c sum; sync; df --output=used -m . | tail -1
    """
    options = {"cwd": box.dir, "env": box.env, "stdout": subprocess.PIPE, "text": True}
    done = subprocess.run(["unshare", "-m", "sh", "-ec", textwrap.dedent(script)], **options)
    if done.returncode == 77:
        pytest.skip("this machine mounts no images")

    assert done.returncode == 0
    assert 50 < int(done.stdout.split()[-1]) < 100
