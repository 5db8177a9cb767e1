"""A folder that outlives an attempt belongs to one line of one task, and the user's files stay."""

import json
import os
import shutil
import signal
import subprocess
import zipfile
from contextlib import suppress

import pytest

from tests.sandbox import RESPOT, until

# It saves the steps that it is given, and waits until each is stored. `30!` is left half written.
TRAINER = """
import glob, json, os, sys, time
print("finds", *sorted(os.listdir("out")))
for word in sys.argv[1:]:
    if word == "idle":
        print("idle", flush=True)
        time.sleep(1000)
    os.mkdir(folder := "out/step_" + word.rstrip("!"))
    for name in ("model.pt", "DONE")[: 1 if "!" in word else 2]:
        open(f"{folder}/{name}", "w").write(word)
        os.utime(f"{folder}/{name}", eval(os.environ.get("TIMES", "None")) if "!" in word else None)
    journal = f"{os.environ['STORE']}/tasks/{os.environ['RESPOT_KEY']}/journal/0*"
    while "!" not in word and folder[4:] not in open(max(glob.glob(journal))).read():
        time.sleep(0.01)
sys.exit(3)
"""
FLAGS = ("--checkpoint-dir=out", "--checkpoint-format=marker:DONE", "--keep=9")


@pytest.fixture(autouse=True)
def store(box):
    box.env["STORE"] = str(box.top / "store")
    box.store = ["--store", box.env["STORE"]]


def finds(box, *steps, flags=(), disk="project", **options):
    (folder := box.top / disk).mkdir(exist_ok=True)
    box.dir, home = folder, box.dir
    said = box.exec(*FLAGS, *flags, "python", "-c", TRAINER, *steps, code=3, **options).stdout
    box.dir = home
    return said.split()[1:]


def aside(box):
    home = box.dir / ".respot-leftovers"
    return {str(path).split("/", len(home.parts) + 1)[-1] for path in home.glob("*/**/*.*")}


def test_another_key_finds_only_the_users_files_and_the_first_gets_its_own_back(box):
    box.write("out/pretrained.pt", "mine")
    box.write("out/vocabulary.txt", "mine")
    script = "cd out; mkdir cache; echo a | tee cache/a.pt last.pt vocabulary.txt; exit 3"
    box.exec(*FLAGS, "--checkpoint-without=cache", "sh", "-c", script, key="first", code=3)
    finds(box, 10, key="first", flags=["--checkpoint-without=cache"])
    box.write("out/added later.pt", "mine")

    assert finds(box, key="second") == ["added", "later.pt", "pretrained.pt"]
    assert aside(box) == {"cache/a.pt", "last.pt", "vocabulary.txt", "step_10/model.pt"}
    assert "step_10" in finds(box, key="first")


@pytest.mark.e2e
@pytest.mark.parametrize("times", ["(1, 1)", "(4e9, 4e9)"])
def test_abandoned_and_half_written_saves_go_whatever_their_times_and_earlier_ones_stay(box, times):
    finds(box, 10, 20, 30, "40!", env={"TIMES": times})
    box.respot("checkpoints", "rollback", *box.store, "--key=job", "--step=20")
    assert finds(box, 25, disk="other") == ["step_10", "step_20"]
    for path in (box.dir / "out").rglob("*"):
        os.utime(path, eval(times))

    assert finds(box) == ["step_10", "step_20", "step_25"]
    # The checkpoint's own copies come in place of the files that were touched.
    assert aside(box) == {f"step_{step}/model.pt" for step in (10, 20, 30, 40)}


@pytest.mark.e2e
@pytest.mark.parametrize("kill", ["signal", "signal_all"])
def test_after_a_kill_the_attempts_files_go(box, kill):
    attempt = box.start_exec(*FLAGS, "python", "-c", TRAINER, 10, "20!", "idle")
    attempt.expect("idle")
    everything = box.processes()
    for process in everything if kill == "signal_all" else ():  # The machine has gone.
        process.suspend()
    getattr(attempt, kill)(signal.SIGKILL)
    attempt.wait()
    box.wait_until_idle()
    box.write("out/notes.txt", "mine")

    # Where nothing was left to close the ledger, a file of the next minutes may be the trainer's.
    assert finds(box) == ["notes.txt"] * (kill == "signal") + ["step_10"]


@pytest.mark.e2e
def test_a_file_that_the_user_has_put_in_the_place_of_a_save_is_the_users(box):
    box.exec("--checkpoint-dir=out", "sh", "-c", "echo weights > out/last.pt", key="first")
    shutil.rmtree(box.dir / "out")
    box.write("out/last.pt", "another\n")

    assert finds(box, key="second") == ["last.pt"]


@pytest.mark.e2e
def test_what_a_link_leads_to_is_not_moved(box):
    words = box.write("corpus/words.txt", "mine")
    box.exec("--checkpoint-dir=out", "ln", "-s", words.parent, "out/data", key="first")
    box.write("corpus/more.txt", "mine")

    assert finds(box, key="second") == []
    assert sorted(os.listdir(words.parent)) == ["more.txt", "words.txt"]


@pytest.mark.e2e
def test_a_folder_that_a_running_task_uses_is_refused(box):
    first = box.start_exec(*FLAGS, "python", "-c", TRAINER, 10, "idle", key="first")
    first.expect("idle")

    assert "first is running, and writes to" in box.exec(*FLAGS, "true", code=78).stderr
    assert os.listdir(box.dir / "out") == ["step_10"]
    first.signal(signal.SIGTERM)
    first.wait()


@pytest.mark.e2e
def test_one_on_another_machine_is_known_by_its_ledger(box):
    attempt = box.start_exec(*FLAGS, "python", "-c", TRAINER, 10, "idle", key="first")
    attempt.expect("idle")
    ledger = box.dir / ".respot-ledger-out/files.jsonl"
    text = ledger.read_text().replace('"machine": "', '"machine": "another ')
    ledger.write_text(text)
    assert "first is running" in box.exec(*FLAGS, "true", code=78).stderr

    attempt.signal_all(signal.SIGKILL)
    attempt.wait()
    box.wait_until_idle()
    ledger.write_text(text)
    os.utime(ledger, (silent := ledger.stat().st_mtime - 60, silent))
    assert finds(box) == []


def as_an_earlier_release_left_it(box):
    shutil.rmtree(box.dir / ".respot-ledger-out")
    for record in box.top.glob("store/tasks/*/journal/*"):
        fields = json.loads(record.read_text())
        fields["state"]["attempt"]["version"] = "0.3.0"
        record.write_text(json.dumps(fields))


@pytest.mark.e2e
def test_a_folder_that_an_earlier_release_used_is_judged_by_time(box):
    box.write("out/pretrained.pt", "mine")
    finds(box, 10, 20, "30!")
    as_an_earlier_release_left_it(box)

    assert finds(box) == ["pretrained.pt", "step_10", "step_20"]


@pytest.mark.e2e
def test_so_are_the_saves_of_a_changed_tasks_previous_key(box):
    run = "ls {{ checkpoint_dir }}; touch {{ checkpoint_dir }}/of-{{ rate }}.pt"
    task = {"run": run, "checkpoint": {"dir": str(box.write("out/mine.pt", "").parent)}}
    box.pipeline(json.dumps({"name": "p", "tasks": {"t": task}}))
    box.respot("run", *box.store, "--set=rate=1")
    as_an_earlier_release_left_it(box)
    said = box.respot("run", *box.store, "--set=rate=2").stdout

    assert ("t | mine.pt" in said, "t | of-1.pt" in said) == (True, False)


@pytest.mark.e2e
@pytest.mark.parametrize("folder", ["public", "public/deep/saves"])
def test_leftovers_lie_outside_all_that_is_published(box, folder):
    flags = ("--output=public", f"--checkpoint-dir={folder}", "--checkpoint-format=marker:DONE")
    box.exec(*flags, "sh", "-c", f"echo half > {folder}/model.pt; exit 3", code=3)
    box.exec(*flags, "touch", "public/result")
    box.respot("get", *box.store, "--key=job", "--to=got")

    assert aside(box) == {"model.pt"}
    assert [*box.dir.glob("public/**/model.pt"), *box.dir.glob("[pg]*/**/.respot*")] == []

    box.exec(*flags, "sh", "-c", f"echo half > {folder}/model.pt; exit 3", key="second", code=3)
    assert box.exec(flags[1], "ls", folder, key="with-no-output").stdout == ""


OWN_LOOP = """
import os, sys, time, respot
task = respot.current()
step = int(task.resume_from.name[5:]) if task.resume_from else 0
for step in range(step + 1, step + 1 + int(sys.argv[1])):
    with task.checkpoint(step) as folder:
        (folder / "weights.bin").write_bytes(os.urandom(400_000))
with task.checkpoint(step + 1) as folder:
    (folder / "weights.bin").write_bytes(b"half")
    print("idle" * len(sys.argv[2:]), flush=True)
    time.sleep(1000 * len(sys.argv[2:]))
"""


@pytest.mark.e2e
@pytest.mark.parametrize("is_noted", [True, False])
def test_respots_own_saves_leave_the_disk_also_those_of_killed_attempts(box, is_noted):
    command = ("--checkpoint-dir=volume/out", "--keep=2", "python", "-c", OWN_LOOP)

    def has_noted_both_saves():
        for path in box.dir.glob("volume/.respot-unsent-out/*.zip"):
            with suppress(FileNotFoundError), zipfile.ZipFile(path) as note:
                if json.loads(note.read("head.json"))["checkpoint"]["step"] % 2 == 0:
                    return True
        return False

    for _ in range(3):
        attempt = box.start_exec("--transfer-rate=200kB/s", *command, 2, "idle")
        attempt.expect("idle")
        until(has_noted_both_saves, "the note of the second save")
        attempt.signal(signal.SIGKILL)
        attempt.wait()
        if not is_noted:
            shutil.rmtree(box.dir / "volume/.respot-unsent-out")
    box.write("volume/out/step-0/weights.bin", "mine")
    said = box.exec(*command, 2).stderr

    left = sorted(path.parent.name for path in (box.dir / "volume").rglob("weights.bin"))
    last = box.checkpoints()[-1]["step"]
    assert left == ["step-0", f"step-{last - 1}", f"step-{last}"]
    assert ("step-2 is not resumed from" in said) != is_noted


@pytest.mark.e2e
def test_a_trainers_own_saves_are_not_respots_to_delete_for_having_its_names(box):
    script = TRAINER.replace("step_", "step-")
    for steps in ((10, 20), (30, 40)):
        box.exec(*FLAGS[:2], "--keep=1", "--keep-every=10", "python", "-c", script, *steps, code=3)

    assert len(os.listdir(box.dir / "out")) == 4


@pytest.mark.e2e
def test_a_finished_key_fills_the_checkpoint_folder_if_that_was_its_result(box):
    line = ("--checkpoint-dir=out", "sh", "-c")
    box.exec(*line, "echo first > out/ckpt.pt")
    box.exec(*line, "echo other | tee out/ckpt.pt out/extra.pt $RESPOT_OUTPUT_DIR/a", key="other")
    box.exec(*line, "false")
    assert {p.name: p.read_text() for p in (box.dir / "out").iterdir()} == {"ckpt.pt": "first\n"}

    for key, files in (("job", ["out/ckpt.pt"]), ("other", [])):
        (new := box.top / f"machine of {key}").mkdir()
        command = [*RESPOT, "exec", *box.store, f"--key={key}", *line, "false"]
        subprocess.run(command, cwd=new, env=box.env, check=True)
        assert [str(path.relative_to(new)) for path in new.glob("out/*")] == files


def test_another_command_resumes_and_says_what_differs(box):
    finds(box, 10)
    script = ("python", "-c", TRAINER)
    said = box.exec(*FLAGS, *script, code=3).stderr
    assert "another command" not in box.exec(*FLAGS, *script, code=3).stderr

    assert "resumes from step 10, which another command saved" in said
    assert "10` is now `" in said
    assert "another command saved" in box.respot("logs", *box.store, "--key=job").stdout
