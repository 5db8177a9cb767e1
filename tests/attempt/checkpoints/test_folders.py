"""A checkpoint is the state of the task's folders, on a new machine and on a disk that lasts."""

import json
import shutil
import signal

import pytest

from tests.attempt.checkpoints.test_watched_folder import trainer

FOLDERS = ["--checkpoint-dir", "out", "--output", "result"]
LOOP = """
import json, sys, respot
task = respot.current()
start = int((task.resume_from / "step").read_text()) if task.resume_from else 0
print("from", task.resume_from and task.resume_from.name)
for step in range(start + 1, 31):
    if step == 3:
        (task.output / "best.bin").write_text("of step 3")
    for file in (task.output / "history.csv", task.output / "../out/seen.txt"):
        with open(file, "a") as history:
            print(step, file=history)
    if step % 10 == 0:
        with task.checkpoint(step) as folder:
            (folder / "step").write_text(str(step))
    if step == 17 and not start:
        (task.output / "half.bin").touch()
        sys.exit(1)
"""


def files_in(folder):
    found = (
        p for p in folder.rglob("*") if p.is_file() and ".respot" not in str(p.relative_to(folder))
    )
    return {str(path.relative_to(folder)): path.read_text() for path in found}


@pytest.mark.parametrize("disk", ["new", "lasting"])
def test_an_own_loops_other_files_come_back_as_they_stood_at_its_save(box, disk):
    box.exec(*FOLDERS, "python", "-c", LOOP, code=1)
    for folder in ("out", "result") if disk == "new" else ():
        shutil.rmtree(box.dir / folder)
    done = box.exec(*FOLDERS, "python", "-c", LOOP)

    steps = "".join(f"{step}\n" for step in range(1, 31))
    assert done.stdout == "from step-10\n"
    assert files_in(box.dir / "result") == {"best.bin": "of step 3", "history.csv": steps}
    assert (box.dir / "out/seen.txt").read_text() == steps
    assert len(list(box.dir.glob(".respot-leftovers/result-*/half.bin"))) == (disk == "lasting")


def test_without_takes_nothing_out_of_an_own_loops_folder(box):
    script = LOOP.replace("str(step))\n", "str(step))\n            (folder / 'seen.txt').touch()\n")
    box.exec(*FOLDERS, "--checkpoint-without=**/*.txt", "python", "-c", script, code=1)
    box.respot("checkpoints", "get", "--key=job", "--to=got")

    assert sorted(files_in(box.dir / "got")) == ["step-10/seen.txt", "step-10/step"]


def test_a_file_beside_an_own_loop_is_never_what_it_resumes_from(box):
    script = """
import respot
print(respot.current().resume_from, respot.current().should_save())
put("model.pt", "best so far")
"""
    box.exec(*trainer(script + "exit(75)"), code=1)

    assert box.exec(*trainer(script)).stdout == "None False\n"


def test_an_own_loop_that_starts_over_is_told_and_pushes_nothing_out(box):
    box.add("saver.py")
    box.exec("--keep=1", "python", "saver.py", 900, code=1)
    done = box.exec("--keep=1", "python", "saver.py", 1, 2, code=1)

    assert "saving from before step 900" in done.stderr
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [900]


@pytest.mark.e2e
@pytest.mark.parametrize(("first", "is_told"), [(1, True), (899, False), (901, False)])
def test_the_first_step_is_compared_with_the_restored_one(box, first, is_told):
    box.add("saver.py")
    box.exec("python", "saver.py", 900, code=1)
    script = f"import respot\nfor step in ({first}, 0): respot.current().log({{'loss': 1}}, step)"
    said = box.exec("python", "-c", script).stderr

    assert ("was to resume from step 900, but its first step" in said) == is_told


def test_the_users_files_stay_though_the_command_rewrites_them_or_they_are_edited(box):
    box.write("out/config.yaml", "first")
    box.write("out/tokenizer.json", "{}")
    flags = ["--checkpoint-dir=out", "--checkpoint-format=marker:DONE"]
    box.exec(*flags, *trainer("put('tokenizer.json', '{ }'); put('1/half'); exit(1)"), code=1)
    box.exec(*flags, *trainer("put('2/model'); put('2/DONE'); exit(1)"), code=1)
    box.write("out/config.yaml", "edited")
    box.exec(*flags, "false", code=1)

    assert files_in(box.dir / "out") == {
        "config.yaml": "edited",
        "tokenizer.json": "{ }",
        "2/model": "x",
        "2/DONE": "x",
    }


def test_a_start_from_nothing_leaves_the_trainer_no_old_checkpoint(box):
    run = "echo has $(ls {{ checkpoint_dir }}) only; echo 1 > {{ checkpoint_dir }}/a.pt"
    task = {"run": run, "checkpoint": {"dir": str(box.top / "disk")}}
    box.pipeline(json.dumps({"name": "p", "tasks": {"t": task}}))
    box.respot("run")

    assert "has only" in box.respot("run", "--if-exists=override").stdout


@pytest.mark.parametrize("newest_of", [[], ["--checkpoint-newest-of=step_*"]], ids=bool)
def test_a_finished_task_passes_on_its_whole_folder(box, newest_of):
    names = ["model_0.pt", "model_1.pt", "2019/a.pt", "2020/a.pt", "a.tmp", "train.log"]
    names += ["respot-stage-1/a", ".step-a", "step_1.pt", "step_2.pt"]
    script = trainer(f"for name in {names}: put(name)")
    box.exec("--checkpoint-without=*.log", *newest_of, *script)
    box.respot("get", "--key=job", "--to=got")

    assert set(files_in(box.dir / "got")) == set(names) - ({"step_1.pt"} if newest_of else set())


def test_an_own_loop_passes_on_its_last_save_and_a_users_folder_of_a_like_name(box):
    box.write("out/step-1/model", "the user's")
    box.add("saver.py")
    box.exec("--checkpoint-dir=out", "python", "saver.py", 2, 3, code=1)
    box.exec("--checkpoint-dir=out", "python", "saver.py", "done")
    box.respot("get", "--key=job", "--to=got")

    assert sorted(files_in(box.dir / "got")) == ["step-1/model", "step-3/frozen", "step-3/model"]


def test_a_save_whose_name_goes_back_is_stored_with_a_warning(box):
    box.exec(*trainer("put('step_900.json', '{}'); exit(1)"), code=1)
    done = box.exec(*trainer("put('step_5.json', '{}'); exit(1)"), code=1)

    assert "saving from before step 900" in done.stderr
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [900, 5]


@pytest.mark.e2e
def test_unchanged_files_are_sent_once_and_a_large_rest_is_pointed_out(box, place):
    (box.dir / "out").mkdir()
    with open(box.dir / "out/corpus.dat", "wb") as file:
        file.truncate(101_000_000)
    box.add("saver.py")
    said = [
        box.exec("--checkpoint-dir=out", "python", "saver.py", n, code=1).stderr for n in (1, 2)
    ]

    assert len(place.find("/corpus.dat")) == 1
    assert "most of all corpus.dat" in said[0]
    assert "checkpoint.without" in said[0]


@pytest.mark.parametrize(("name", "step"), [("t50_step", 100), ("step50_t", 50)])
def test_a_step_from_a_name_voids_no_rows_unless_they_agree(box, name, step):
    script = f"""
first = 1 + 100 * int(os.environ["RESPOT_ATTEMPT"])
for step in range(first, first + 100):
    print(json.dumps({{"step": step, "loss": 1}}))
time.sleep(0.1)
put(f"{name}{{step}}.json", "{{}}")
exit(first == 1)
"""
    box.exec("--metrics=json", *trainer(script), code=1)
    assert box.checkpoints()[0]["step"] == step
    box.exec("--metrics=json", *trainer(script))

    assert [row["step"] for row in box.curve("--key=job")] == list(range(1, 201))


def test_explain_says_what_would_be_stored_and_why_not(box):
    for name in ("step_10/model.pt", "step_20/model.pt", "cache/a", "train.log"):
        box.write(f"run/{name}", "x")
    explain = ("checkpoints", "explain", "run", "--checkpoint-without=cache")
    assert "step_10/model.pt" in box.respot(*explain).stdout.partition("Kept with it")[2]
    explain += ("--checkpoint-newest-of=step_*",)
    text = box.respot(*explain, "--resume-args=--from {path}").stdout

    assert "A resume adds: --from run/step_20" in text
    assert json.loads(box.respot(*explain, "--json").stdout) == {
        "path": "run/step_20",
        "step": 20,
        "format": "auto",
        "save": ["step_20/model.pt"],
        "with_it": ["train.log"],
        "left_out": {"cache": "`without` names it", "step_10": "`newest_of` keeps step_20"},
        "problem": "",
    }
    assert (
        "no checkpoint of the format dcp" in box.respot(*explain, "--checkpoint-format=dcp").stdout
    )
    assert "nope is not a folder" in box.respot("checkpoints", "explain", "nope", code=2).stderr


SAVING = """
for step in range(1, 1000):
    put({path!r}.format(step))
    time.sleep(0.3)
"""


@pytest.mark.parametrize(
    ("flags", "path", "why"),
    [
        (
            ["--checkpoint-format=huggingface"],
            "step_{}.pt",
            "no checkpoint of the format huggingface",
        ),
        (["--checkpoint-with=optim.pt"], "step_{}.pt", "there is no optim.pt, which `with` names"),
        ([], "step_{}.tmp/model.pt", "a temporary name does not count as a save"),
        ([], "../exp/step_{}.pt", "set `checkpoint.dir` (--checkpoint-dir) to exp"),
    ],
)
def test_saves_that_are_not_stored_are_named_in_the_log_the_status_and_the_report(
    box, flags, path, why
):
    attempt = box.start_exec(
        "--checkpoint-dir=out", "--grace=1", *flags, *trainer(SAVING.format(path=path))
    )
    assert why in attempt.expect("warning")
    attempt.signal(signal.SIGTERM)
    attempt.wait()

    assert why in box.respot("status", "--key=job").stdout
    box.respot("report", "--key=job", "--to=page.html")
    assert why in (box.dir / "page.html").read_text()


def test_at_the_latest_the_end_of_the_attempt_says_that_nothing_was_stored(box):
    script = "put('state.yaml'); print('written', flush=True); signal.pause()"
    (attempt := box.start_exec("--grace=1", *trainer(script))).expect("written")
    attempt.signal(signal.SIGTERM)

    assert "It has written state.yaml, but none of that is a save" in attempt.expect("warning")
    attempt.wait()
    assert "state.yaml" in box.attempts()[0]["warnings"][0]


def test_no_advice_on_saves_follows_the_error_of_a_command_that_never_saves(box):
    done = box.exec(*trainer("put('state.yaml'); exit('no such corpus')"), code=1)

    assert done.stderr.splitlines()[-2] == "no such corpus"
    assert not box.attempts()[0]["warnings"]


@pytest.mark.parametrize("flags", [[], ["--checkpoint-dir=saves"]])
def test_a_forgotten_checkpoint_dir_is_named_even_if_no_save_looks_like_weights(box, flags):
    script = "mkdir -p saves; echo 1 > saves/iter_1.json; echo idle; sleep 1000"
    attempt = box.start_exec(*flags, "sh", "-c", script)
    attempt.expect("is in the store" if flags else "idle")
    attempt.process.terminate()

    assert attempt.wait() == 75
    status = box.respot("status", "--key=job").stdout
    assert ("name that folder with --checkpoint-dir" in status) == (not flags)
