"""A task is done only when its command has really done its work."""

import gzip

import pytest

pytestmark = pytest.mark.e2e


def output(box):
    box.respot("get", "--key", "job", "--to", "got")
    return {path.name: path.read_bytes() for path in (box.dir / "got").iterdir()}


@pytest.mark.parametrize("folder", ["RESPOT_OUTPUT_DIR", "RESPOT_CHECKPOINT_DIR"])
def test_a_process_that_still_writes_the_output_is_waited_for(box, folder):
    box.exec("bash", "-c", f'echo text > >(exec > "${folder}/t.gz"; sleep 3; gzip)')

    assert gzip.decompress(output(box)["t.gz"]) == b"text\n"


def test_so_is_one_that_writes_file_after_file(box):
    box.exec("sh", "-c", 'for n in $(seq 30); do : > "$RESPOT_OUTPUT_DIR/$n"; sleep .1; done &')

    assert len(output(box)) == 30


def test_one_that_outlasts_the_grace_fails_the_task(box):
    script = 'exec > "$RESPOT_OUTPUT_DIR/gpu.log"; sleep 1000 &'
    done = box.exec("--grace", "1s", "sh", "-c", script, code=1)

    assert "sleep still writes gpu.log (in the output)" in done.stderr


def test_one_that_writes_nothing_is_named_as_it_is_killed(box):
    done = box.exec("--grace", "1h", "sh", "-c", "sleep 1000 &")

    assert "has left sleep running, which is now killed" in done.stderr


def test_a_crash_in_front_of_tee_fails_the_task(box):
    box.write("train.py", "import os\nprint('step 1')\nos.kill(os.getpid(), 9)")
    box.exec("sh", "-ec", 'python train.py 2>&1 | tee log; touch "$PROBE/published"', code=137)

    assert (box.dir / "log").read_text().startswith("step 1\n")
    assert not (box.probe / "published").exists()


def test_a_finished_key_says_when_it_is_met_with_another_command(box):
    box.exec("echo", "train")

    assert "warning" not in box.exec("echo", "train").stderr
    assert "another command that finished job" in box.exec("echo", "evaluate").stderr


@pytest.mark.parametrize("name", ["answer", "listing.jsonl"])
def test_a_finished_key_whose_output_has_gone_runs_again(box, name):
    command = ["sh", "-c", 'echo run >> "$PROBE/runs"; echo 42 > "$RESPOT_OUTPUT_DIR/answer"']
    box.exec(*command)
    [file] = (box.dir / ".respot/store").rglob(name)
    file.unlink()

    assert "has gone from the store" in box.exec(*command).stderr
    assert box.lines("runs") == ["run", "run"]
    assert output(box) == {"answer": b"42\n"}
