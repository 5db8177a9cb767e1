"""Decoding stored records."""

import subprocess
import sys

FIRST_READS = """
import sys, threading
from dataclasses import make_dataclass
from respot.base.parallel import in_parallel
from respot.store.json_records import decode

def read(kind):
    together.wait()
    return decode(kind, b'{"inner": {}}').inner.step19

sys.setswitchinterval(1e-6)
together = threading.Barrier(8)
for _ in range(50):
    inner = make_dataclass("Inner", [(f"step{n}", "int", n) for n in range(20)])
    assert in_parallel(read, [make_dataclass("Outer", [("inner", inner)])] * 8, 8) == [19] * 8
"""


def test_several_threads_can_be_the_first_to_read_a_kind_of_record():
    """The fault is a crash, and only `make test-oldest` has a msgspec that can show it."""
    command = [sys.executable, "-X", "faulthandler", "-c", FIRST_READS]
    ran = subprocess.run(command, capture_output=True, text=True)

    assert (ran.returncode, ran.stderr) == (0, "")
