import re
import signal

import pytest

from respot.base.secrets import Masker
from tests.sandbox import until


def test_output_passes_through_unchanged_and_respot_speaks_on_stderr(box):
    script = r"printf 'a\rb\033[31m\377\n'; printf 'oops\n' >&2"
    done = box.exec("sh", "-c", script, text=False)

    assert done.stdout == b"a\rb\033[31m\377\n"
    assert [line for line in done.stderr.splitlines() if not line.startswith(b"respot: ")] == [
        b"oops"
    ]
    assert b"a\rb\033[31m\377\n" in box.respot("logs", "--key", "job", text=False).stdout


def test_input_reaches_the_command(box):
    assert box.exec("cat", input="typed").stdout == "typed"


def test_a_long_log_comes_back_whole(box):
    box.exec("seq", 300_000)

    lines = box.respot("logs", "--key", "job").stdout.splitlines()
    assert lines[1:-1] == [str(number) for number in range(1, 300_001)]


def test_training_goes_on_when_nobody_reads_its_output(box):
    attempt = box.start_exec("seq", 300_000)
    attempt.process.stdout.close()

    assert attempt.process.wait() == 0
    assert "\n300000\n" in box.respot("logs", "--key", "job").stdout


def test_secrets_are_in_no_stored_file(box):
    env = {"TOKEN": "hunter2-hunter2", "WANDB_API_KEY": "k" * 40}
    done = box.exec("--secret", "TOKEN", "sh", "-c", 'echo "$TOKEN, $WANDB_API_KEY."', env=env)

    assert env["TOKEN"] in done.stdout
    assert "***, ***." in box.respot("logs", "--key", "job").stdout
    stored = b"".join(f.read_bytes() for f in (box.dir / ".respot").rglob("*") if f.is_file())
    assert not any(value.encode() in stored for value in env.values())


@pytest.mark.parametrize("size", range(1, 12))
def test_a_secret_is_masked_however_the_output_is_cut(size):
    text = b"abab abcabc-long abca ababcab"
    masker = Masker([b"abca", b"abcabc-long", b""])
    masked = b"".join(masker.feed(text[at : at + size]) for at in range(0, len(text), size))

    assert masked + masker.finish() == b"abab *** *** ab***b"


def test_an_empty_output_passes_on_the_newest_checkpoint(box):
    script = """
import os, pathlib, respot
pathlib.Path(os.environ["RESPOT_CHECKPOINT_DIR"], "vocab.txt").write_text("a b c")
for step in (9, 10):
    with respot.current().checkpoint(step) as folder:
        (folder / "model").write_text(str(step))
"""
    box.exec("python", "-c", script)
    box.respot("get", "--key", "job", "--to", "got")

    got = sorted(str(path.relative_to(box.dir / "got")) for path in (box.dir / "got").rglob("*"))
    assert got == ["step-10", "step-10/model", "vocab.txt"]


@pytest.mark.e2e
def test_no_secret_reaches_the_store_by_any_road_declared_or_not(box):
    env = {
        "TOKEN": 'decl"ared-sécret',
        "AWS_SECRET_ACCESS_KEY": "the-stores-own-key",
        "MLFLOW_TRACKING_PASSWORD": "the-trackers-own",
        "DATABASE": "postgres://me:in-an-address@127.0.0.1/db",
    }
    script = f"""
import os, respot, time
task, text = respot.current(), " ".join(os.environ[name] for name in {list(env)})
print(text)
task.log({{"loss": 1.5, "config": {{text: [text]}}}}, step=1)
task.heartbeat("loader", source=text)
time.sleep(1000)
"""
    attempt = box.start_exec("--secret", "TOKEN", "python", "-c", script, env=env)
    until(lambda: "source=" in box.respot("status", "--key", "job", code=None).stdout, "a beat")
    attempt.signal(signal.SIGTERM)
    attempt.wait()

    text = "*** *** *** postgres://me:***@127.0.0.1/db"
    assert box.curve("--key", "job")[0]["metrics"] == {"loss": 1.5, "config": {text: [text]}}
    stored = b"".join(f.read_bytes() for f in (box.dir / ".respot").rglob("*") if f.is_file())
    assert not re.search(rb"ared-s|-own|in-an-address", stored)
