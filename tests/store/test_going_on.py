"""A transfer that meets throttling or a full disk goes on from where it was."""

import shutil
import signal
import threading
import time
from collections import Counter

import pytest

from tests.sandbox import RESPOT, Running
from tests.standins.proxy import refusal

pytestmark = pytest.mark.e2e
MANY = "for n in $(seq 60); do echo $n > {}/shard-$n; done"
LARGE = "truncate -s 28000000 {}/model"


class Throttle:
    """It lets a few requests for files through, and then none for a second."""

    def __init__(self, method, burst):
        self.served, self.pauses = Counter(), 0
        self._method, self._burst, self._until, self._lock = method, burst, 0, threading.Lock()

    def __call__(self, request, forward):
        if request.method == self._method and "/files/" in request.path:
            with self._lock:
                if time.monotonic() < self._until:
                    return refusal(503, "SlowDown")
                self.served[
                    request.path.partition("&uploadId")[0], request.headers.get("range")
                ] += 1
                if self.served.total() % self._burst == 0:
                    self._until, self.pauses = time.monotonic() + 1, self.pauses + 1
        return forward(request)


@pytest.mark.parametrize(
    ("files", "burst", "pauses"), [(MANY, 12, 5), (LARGE, 1, 6)], ids=["files", "parts"]
)
def test_an_upload_and_a_download_outlast_the_timeout_while_they_get_on(
    box, s3, files, burst, pauses
):
    patience = ["--store-timeout", 4.5]
    s3.proxy.fault = upload = Throttle("PUT", burst)
    box.exec(*patience, "--output", "made", "sh", "-c", files.format("made"))
    s3.proxy.fault = download = Throttle("GET", burst)
    box.exec(*patience, "--output", "got", "true")

    made, got = ({p.name: p.read_bytes() for p in (box.dir / f).iterdir()} for f in ("made", "got"))
    assert got == made
    assert (upload.pauses, set(upload.served.values())) == (pauses, {1})
    assert download.pauses >= 5
    assert set(download.served.values()) == {1}


def test_a_restore_fetches_no_file_twice(box, s3):
    flags = ["--checkpoint-dir", "out", "--checkpoint-format", "marker:DONE", "sh", "-c"]
    box.exec(*flags, f"mkdir out/a; {MANY.format('out/a')}; touch out/a/DONE; false", code=1)
    shutil.rmtree(box.dir / "out")
    s3.proxy.fault = throttle = Throttle("GET", 25)

    assert box.exec(*flags, "cat out/a/* | wc -l").stdout == "60\n"
    assert (throttle.pauses, set(throttle.served.values())) == (2, {1})


def test_newer_saves_do_not_keep_a_throttled_one_from_being_stored(box, s3):
    script = """
import itertools, time, respot
for step in itertools.count(1):
    with respot.current().checkpoint(step) as folder:
        for n in range(30):
            (folder / f"shard-{n}").write_text(f"{step} {n}")
    time.sleep(0.3)
"""
    s3.proxy.fault = Throttle("PUT", 12)
    attempt = box.start_exec("--timeout", 30, "python", "-c", script)
    attempt.expect("is in the store")
    s3.proxy.heal()
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75


def on_a_small_disk(box, size, before, *arguments):
    (box.dir / "small").mkdir()
    mount = f'mount -t tmpfs -o size={size} tmpfs small && {before} && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", mount, "sh", *RESPOT, "exec", "--key=job", *arguments]
    attempt = Running(command, cwd=box.dir, env=box.env | {"FROZEN": "x" * 120_000})
    return attempt, f"/proc/{attempt.pid}/root{box.dir}/small"


@pytest.mark.parametrize("flag", ["--checkpoint-dir", "--store"])
def test_a_restore_and_a_folder_store_wait_for_room(box, flag):
    box.add("saver.py")
    box.exec("python", "saver.py", 1, env={"FROZEN": "x" * 120_000}, code=1)
    fill = "head -c 900k /dev/zero > small/filler"
    arguments = [flag, "small/ours", "python", "saver.py", "2", "done"]
    attempt, disk = on_a_small_disk(box, "1000k", fill, *arguments)
    attempt.expect("is full")
    with open(f"{disk}/filler", "w"):
        pass

    assert attempt.wait() == 0
    assert "step 2 is in the store" in attempt.output
    assert ("resumed model-1" in attempt.output) == (flag == "--checkpoint-dir")
