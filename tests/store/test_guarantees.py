"""What the store promises a running task, on a folder and on S3."""

import signal
import subprocess
import threading

import pytest

from tests.sandbox import RESPOT, until


@pytest.fixture(autouse=True)
def saver(box):
    box.add("saver.py")


def save(box, *steps, flags=(), code=1, **options):
    return box.exec(*flags, "python", "saver.py", *steps, code=code, **options)


def models(place):
    return [place.objects.read(path).decode() for path in place.find("/model")]


def gc(box, *flags):
    return box.respot("checkpoints", "gc", *box.store, "--key", "job", *flags).stdout


def test_a_pipeline_runs_and_resumes_on_every_kind_of_store(box, anywhere):
    box.write("corpus/a b.txt", "words")
    box.pipeline(f"""
        name: p
        store: {anywhere.url}
        tasks:
          train:
            data: {{corpus: corpus}}
            run: python saver.py $([ $RESPOT_ATTEMPT = 0 ] && echo 1 || echo 2 done)
          copy:
            needs: [train]
            run: cp {{{{ inputs.train }}}}/*/model {{{{ output }}}}
    """)
    assert "resumed model-1" in box.respot("run").stdout
    assert "2 cached" in box.respot("run").stdout
    box.respot("get", "copy", "--to", "got")

    assert (box.dir / "got/model").read_text() == "model-2"
    assert [row["step"] for row in box.curve("train")] == [1, 2]


def test_keep_frees_old_files_but_not_one_that_a_kept_checkpoint_shares(box, place):
    for step in (1, 2, 3):
        save(box, step, flags=["--keep", 2], env={"FROZEN": "the same each time"})

    assert models(place) == ["model-2", "model-3"]
    [frozen] = place.find("/frozen")
    assert "/step-1/" in frozen
    gc(box)
    box.respot("checkpoints", "get", *box.store, "--key", "job", "--step", 2, "--to", "got")
    assert (box.dir / "got/step-2/frozen").read_text() == "the same each time"


def test_a_half_written_checkpoint_is_never_resumed_from(box, place):
    save(box, 1)
    dies = """
import os, respot
with respot.current().checkpoint(2) as folder:
    (folder / "model").touch()
    os._exit(1)
"""
    box.exec("python", "-c", dies, code=1)

    assert save(box).stdout == "resumed model-1\n"


@pytest.mark.parametrize(
    ("file", "content"),
    [("/model", b"Model-2"), ("/model", b"mod"), ("/model", None), ("/listing.jsonl", b"")],
    ids=["flipped", "truncated", "missing", "listing"],
)
@pytest.mark.e2e
def test_a_damaged_checkpoint_falls_back_and_with_none_sound_it_stops(box, place, file, content):
    def damage(path):
        place.objects.delete([path]) if content is None else place.objects.write(path, content)

    save(box, 1)
    save(box, 2)
    older, newer = place.find(file)
    damage(newer)
    done = save(box)
    assert done.stdout == "resumed model-1\n"
    assert "warning: cannot resume from step 2" in done.stderr
    assert [row["step"] for row in box.curve("--key", "job")] == [1]

    damage(older)
    done = save(box, code=78)
    assert done.stdout == ""
    assert "will not train from nothing" in done.stderr


def test_a_frozen_attempt_that_wakes_after_its_successor_commits_nothing(box, place):
    zombie = box.start_exec("--keep", 1, "python", "saver.py", 1, "wait:thaw", 2, "wait:never")
    zombie.expect("step 1 is in the store")
    zombie.signal(signal.SIGSTOP)
    save(box, 100)
    (box.probe / "thaw").touch()
    until(lambda: list(box.dir.glob(".respot/work/job/checkpoints/step-2")), "the zombie's save")
    zombie.signal(signal.SIGCONT)

    assert zombie.wait() == 78
    assert "a newer attempt holds the key" in zombie.output
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [1, 100]
    box.respot("checkpoints", "get", *box.store, "--key", "job", "--back", 1)
    assert save(box).stdout == "resumed model-100\n"


def test_ten_attempts_that_start_at_once_get_ten_numbers(box, place):
    attempts = [box.start_exec("python", "saver.py", "wait:go", "done") for _ in range(10)]
    until(lambda: len(place.objects.names("tasks/job/journal")) >= 10, "ten claims", seconds=100)
    (box.probe / "go").touch()

    assert sorted(attempt.wait() for attempt in attempts) == [0] + [78] * 9
    made = box.attempts()
    assert [attempt["number"] for attempt in made] == list(range(10))
    assert {int(a["orchestrator_id"].split(":")[1]) for a in made} == {a.pid for a in attempts}


def test_an_outage_does_not_stop_training_and_uploads_catch_up(box, place):
    steps = [1, "wait:outage", 2, 3, "wait:end"]
    attempt = box.start_exec("python", "saver.py", *steps)
    attempt.expect("step 1 is in the store")
    with place.outage():
        (box.probe / "outage").touch()
        attempt.expect_all("waiting for end", "is not stored yet")
    attempt.expect("step 3 is in the store")
    (box.probe / "end").touch()

    assert attempt.wait() == 1
    assert [row["step"] for row in box.curve("--key", "job")] == [1, 2, 3]
    assert save(box).stdout == "resumed model-3\n"


def test_a_store_that_stays_away_gives_69(box, place):
    attempt = box.start_exec("--store-timeout", 0.2, "python", "saver.py", "wait:go", "done")
    attempt.expect("waiting")
    with place.outage():
        (box.probe / "go").touch()
        assert attempt.wait() == 69
    assert box.status("--key", "job")["job"]["state"] == "stopped"


def test_a_store_that_cannot_be_read_never_means_training_from_nothing(box, place):
    save(box, 1)
    if place.proxy:
        with place.outage():
            done = save(box, flags=["--store-timeout", 0], code=69)
        assert done.stderr.splitlines()[-1].startswith(
            f"respot: cannot reach the store {place.url}"
        )
        assert done.stdout == ""
    else:
        journal = box.top / "store/tasks/job/journal"
        journal.rename(box.top / "journal")
        journal.touch()
        done = save(box, flags=["--store-timeout", 0], code=78)
        assert ("cannot use the store" in done.stderr, done.stdout) == (True, "")


@pytest.mark.parametrize(
    ("env", "url", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, None, "denies access (403 SignatureDoesNotMatch)"),
        ({"AWS_ACCESS_KEY_ID": "reader"}, None, "denies access (403 AccessDenied)"),
        ({}, "s3://no-such-bucket/x", "its bucket does not exist"),
    ],
)
def test_a_store_that_refuses_stops_the_attempt_with_one_line(box, s3, env, url, message):
    done = save(box, flags=["--store", url or s3.url, "--store-timeout", 1], env=env, code=78)

    [line] = done.stderr.splitlines()
    assert (message in line, done.stdout) == (True, "")


def test_a_server_that_ignores_the_condition_is_named(box, s3):
    def ignore(request, forward):
        status, headers, body = forward(request)
        return (200, {"ETag": '"x"'}, b"") if status == 412 else (status, headers, body)

    s3.proxy.fault = ignore
    done = save(box, code=78)

    assert f"the server of {s3.url} ignores the create-if-absent condition" in done.stderr


@pytest.mark.parametrize("losses", [1, 8], ids=["once", "through every resend"])
def test_lost_replies_to_journal_writes_stop_nobody(box, s3, losses):
    seen = []

    def lose(request, forward):
        reply = forward(request)
        if request.method == "PUT" and "/journal/" in request.path:
            seen.append(request.path)
            return reply if seen.count(request.path) > losses else (500, {}, b"")
        return reply

    s3.proxy.fault = lose
    save(box, 1, "done", code=0)

    assert box.outcomes() == ["done"]
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [1]


@pytest.mark.e2e
def test_gc_frees_what_nothing_refers_to_and_spares_a_live_upload(box, place):
    save(box, 1)
    save(box, 2)
    attempt = box.start_exec("python", "saver.py", "wait:go", 3)
    attempt.expect("waiting")
    dead, live = (f"tasks/job/attempts/000{n}/checkpoints/000009/files/part" for n in (0, 2))
    for path in (dead, live):
        place.objects.write(path, b"half an upload")

    assert "would drop 1 checkpoint and delete 4 files" in gc(box, "--keep", 1, "--dry-run")
    assert models(place) == ["model-1", "model-2"]
    assert "dropped 1 checkpoint and deleted 4 files" in gc(box, "--keep", 1)
    assert (models(place), place.find("/part")) == (["model-2"], [live])
    (box.probe / "go").touch()
    assert attempt.wait() == 1
    assert save(box).stdout == "resumed model-3\n"


def test_gc_between_an_upload_and_its_commit_harms_nothing(box, s3):
    shared = {"FROZEN": "shared"}
    save(box, 1, env=shared)
    save(box, 2, env=shared)
    uploaded, collected = threading.Event(), threading.Event()

    def hold(request, forward):
        if request.method == "PUT" and request.path.endswith("listing.jsonl"):
            uploaded.set()
            collected.wait(60)
        return forward(request)

    s3.proxy.fault = hold
    attempt = box.start_exec("python", "saver.py", 3, env=shared)
    assert uploaded.wait(60)
    gc(box, "--keep", 1)
    collected.set()

    assert attempt.wait() == 1
    assert "warning" not in save(box).stderr
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [2, 3]


@pytest.mark.e2e
def test_gc_without_pause_beside_a_trainer_that_saves_without_pause(box, place):
    box.add("restless.py")
    command = ["--keep", 2, "python", "restless.py", "own loop", 0.01]
    attempt = box.start_exec(*command)
    for _ in range(5):
        attempt.expect("is in the store")
        gc(box, "--keep", 1)
    attempt.signal(signal.SIGTERM)
    assert attempt.wait() == 75

    again = box.start_exec(*command)
    again.expect("saved")
    again.signal(signal.SIGTERM)
    assert again.wait() == 75
    assert "cannot resume" not in again.output


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--store", "small/store"], 69, "/small/store is full: No space left on device"),
        (["--checkpoint-dir", "small/out"], 69, "No space left on device"),
    ],
)
def test_a_full_disk_is_a_clear_error(box, flags, code, message):
    big = "x" * 120_000
    save(box, 1, env={"FROZEN": big})
    (box.dir / "small").mkdir()
    mount = 'mount -t tmpfs -o size=100k tmpfs small && exec "$@"'
    attempt = [*RESPOT, "exec", "--key", "job", "--store-timeout", "0", *flags]
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", mount, "sh", *attempt, "python", "saver.py", "2"],
        cwd=box.dir,
        env=box.env | {"FROZEN": big},
        capture_output=True,
        text=True,
    )

    assert done.returncode == code, done.stderr
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
