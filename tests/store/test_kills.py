"""Seeded SIGKILLs of the entrypoint aimed at saves, uploads, commits and clean-ups."""

import random
import shutil
import signal
import time
from collections import Counter

import pytest

from respot.store.gc.dropped_files import collect
from respot.store.journal import Journal
from respot.store.transfers import fetching
from respot.store.transfers.listings import read_listing

MANNERS = {
    "own loop": ["python", "restless.py", "own loop", 0],
    "in place": ["python", "restless.py", "in place", 0.3],
    "rotating": ["--checkpoint-format=marker:DONE", "python", "restless.py", "rotating", 0.3],
    "marian": ["python", "restless.py", "marian", 0.3],
}
AIMS = ["an upload", "a commit", "a clean-up", "a save"]


def newest_committed(journal):
    """Its step, read from its own bytes: an overwritten file has none in its name."""
    checkpoint = journal.state().checkpoint
    if not checkpoint:
        return 0
    file = next(e for e in read_listing(journal.store, checkpoint.files) if e.object)
    return int(journal.store.read(file.object).partition(b"batches: ")[2].split()[0])


def what_was_cut_short(journal, seen):
    state = journal.state()
    newest = state.checkpoint.files.path if state.checkpoint else ""
    kept = tuple(file_set.path for file_set in state.file_sets)
    stray = [o.path for o in journal.store.walk("tasks/job/attempts") if "/checkpoints/" in o.path]
    stray = [path for path in stray if not path.startswith(kept) and path not in seen]
    seen.update(stray)
    if any(path < newest for path in stray):
        return "a clean-up"
    if any(path.endswith("listing.jsonl") for path in stray):
        return "a commit"
    return "an upload" if stray else "a save, or a pause"


@pytest.mark.parametrize("manner", MANNERS)
@pytest.mark.e2e
def test_each_next_attempt_resumes_from_the_last_whole_checkpoint(box, place, manner, request):
    box.add("restless.py")
    rng, journal = random.Random(manner), Journal(place.objects, "job")
    committed, cut_short, strays = 0, Counter(), set()
    for kill in range(request.config.getoption("kills") + 1):
        if is_new_disk := rng.random() < 0.5:
            for folder in box.dir.glob("*out"):  # and the note of an unsent save beside it
                shutil.rmtree(folder)
        attempt = box.start_exec("--checkpoint-dir", "out", "--keep", 1, *MANNERS[manner])
        start = int(attempt.expect("started from").split()[-1])
        is_recovered = "stored first" in attempt.output and not is_new_disk
        assert start >= committed if is_recovered else start == committed, attempt.output
        committed, attempt.output = start, ""
        aim = AIMS[kill % len(AIMS)]
        if aim == "a save":
            attempt.expect_all("is in the store")
            attempt.expect("saving")
        elif aim == "a clean-up":
            attempt.expect("is in the store")  # With --keep 1, each commit drops a checkpoint.
        else:
            prefix = f"tasks/job/attempts/{kill:04}/checkpoints"
            sign = "listing.jsonl" if aim == "a commit" else "/files/"
            recovered = f"{prefix}/000000"
            while not any(
                sign in o.path and recovered not in o.path for o in journal.store.walk(prefix)
            ):
                assert attempt.process.poll() is None
        time.sleep(rng.uniform(0, 0.015 if aim == "a save" else 0.001))
        attempt.signal(signal.SIGKILL)
        assert attempt.wait() == -signal.SIGKILL
        box.wait_until_idle()
        if place.proxy:
            place.proxy.drain()

        before, committed = committed, newest_committed(journal)
        assert committed > before if aim in ("a save", "a clean-up") else committed >= before
        cut_short[what_was_cut_short(journal, strays)] += 1
    print(f"{manner}: reached step {committed}; the kills cut short {dict(cut_short)}")

    collect(journal, None, dry_run=False)
    for checkpoint in journal.state().checkpoints:
        fetching.deliver(journal.store, checkpoint.files, box.top / checkpoint.files.checksum)
