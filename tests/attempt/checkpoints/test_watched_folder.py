"""Trainers that know nothing of respot, and save into a folder of their own."""

import re
import signal
import time

import pytest

NANO = ["--checkpoint-dir", "out", "--resume-args=--init_from=resume", "python", "nano.py"]
PRELUDE = """
import json, os, pathlib, signal, sys, time
os.chdir(os.environ["RESPOT_CHECKPOINT_DIR"])
def put(path, text="x"):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_text(text)
def wait(name):
    while not os.path.exists(os.environ["PROBE"] + "/" + name):
        time.sleep(0.01)
"""


def trainer(script):
    return ["python", "-c", PRELUDE + script]


def restored(box, *flags):
    """What the next attempt finds in its checkpoint folder, with each file's content."""
    script = "[print(p, p.read_text()) for p in sorted(pathlib.Path().rglob('*')) if p.is_file()]"
    return box.exec(*flags, *trainer(f"{script}; exit(1)"), code=1).stdout.splitlines()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 75), (signal.SIGKILL, -9)])
def test_a_trainer_that_overwrites_one_file_resumes_on_another_machine(box, place, number, code):
    box.add("nano.py")
    attempt = box.start_exec(*NANO)
    attempt.expect_all("idle", *["is in the store"] * (number == signal.SIGKILL))
    attempt.signal(number)
    assert attempt.wait() == code
    (box.dir / "out/ckpt.pt").unlink()
    resumed = box.exec(*NANO).stdout
    undisturbed = box.exec(*NANO, key="undisturbed").stdout

    assert ("from step 20" in resumed, "from step 0" in undisturbed) == (True, True)
    assert resumed.splitlines()[-1] == undisturbed.splitlines()[-1]


def test_a_notice_lets_a_save_that_is_going_on_finish(box):
    box.add("nano.py")
    attempt = box.start_exec(*NANO, env={"SAVE_SECONDS": "1.5"})
    attempt.expect("saving 20")
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75
    assert "from step 20" in box.exec(*NANO).stdout


@pytest.mark.parametrize(
    "wrapper",
    ['exec "$@"', pytest.param('"$@" || sleep 2; exit 1', marks=pytest.mark.e2e)],
    ids=["bare", "lingering"],
)
@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "file.close(); exit(1)"])
def test_what_a_trainer_was_writing_when_it_died_is_not_stored(box, wrapper, death):
    script = f"""
put("ckpt.pt", "whole")
wait("go")
file = open("ckpt.pt", "w")
file.write("half")
file.flush()
{death}
"""
    attempt = box.start_exec("sh", "-c", wrapper, "sh", *trainer(script))
    attempt.expect("is in the store")
    (box.probe / "go").touch()

    assert attempt.wait() in (1, 137)
    assert restored(box) == ["ckpt.pt whole"]


@pytest.mark.parametrize(
    "shell",
    [[], pytest.param(["sh", "-c", '"$@"; echo next', "sh"], marks=pytest.mark.e2e)],
    ids=["bare", "sh"],
)
@pytest.mark.parametrize(
    ("ending", "kept"), [("exit(0)", "last"), ("exit(143)", "last"), ("1/0", "timed")]
)
def test_a_last_save_counts_only_if_the_trainer_left_of_its_own_will(box, shell, ending, kept):
    script = f"""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
put("ckpt.pt", "timed")
print("ready")
signal.sigwait([signal.SIGTERM])
put("ckpt.pt", "last")
{ending}
"""
    attempt = box.start_exec(*shell, *trainer(script))
    attempt.expect("ready")
    attempt.signal(signal.SIGTERM)

    assert attempt.wait() == 75
    assert restored(box) == [f"ckpt.pt {kept}"]


@pytest.mark.parametrize("second", ["state", "state-2"], ids=["in place", "a new folder"])
@pytest.mark.e2e
def test_a_long_pause_between_a_folders_files_does_not_make_half_a_checkpoint(box, second):
    script = f"""
put("state/model", "1"); time.sleep(0.02); put("state/optimizer", "1")
wait("go")
put("{second}/model", "2")
time.sleep(3)
exit(1)
"""
    attempt = box.start_exec(*trainer(script))
    attempt.expect("is in the store")
    (box.probe / "go").touch()

    assert attempt.wait() == 1
    assert restored(box) == ["state/model 1", "state/optimizer 1"]


HUGGINGFACE = """
for step in map(int, sys.argv[1:]):
    put(f"checkpoint-{step}/optimizer.pt", str(step))
    put(f"checkpoint-{step}/trainer_state.json", "{}")
"""


def test_earlier_saves_go_up_once_survive_keep_and_come_back_in_their_order(box, place):
    for step in (1, 2, 3):
        box.exec("--keep", 1, *trainer(HUGGINGFACE + "exit(1)"), step, code=1)
    script = "print(*sorted(os.listdir(), key=os.path.getmtime), sys.argv[1:]); exit(1)"
    done = box.exec("--resume-args=--resume {path}", *trainer(script), code=1)

    assert re.fullmatch(
        r"checkpoint-1 checkpoint-2 checkpoint-3 \['--resume', '/.*/checkpoint-3'\]\n", done.stdout
    )
    assert len(place.find("/optimizer.pt")) == 3


def test_a_trainer_that_fails_to_resume_does_not_push_its_checkpoints_out(box):
    box.exec("--keep", 1, *trainer(HUGGINGFACE + "exit(1)"), 500, code=1)
    done = box.exec("--keep", 1, *trainer(HUGGINGFACE + "exit(1)"), 10, code=1)

    assert "Did the command resume?" in done.stderr
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [500]


def test_leftovers_are_moved_aside_and_never_deleted(box):
    flags = ["--checkpoint-dir", "out"]
    box.exec(
        *flags, *trainer(HUGGINGFACE + "put('checkpoint-2/model', 'half'); exit(1)"), 1, code=1
    )
    lines = restored(box, *flags)

    [aside] = box.dir.glob(".respot-leftovers/*/checkpoint-2/model")
    assert aside.read_text() == "half"
    assert sorted(path.name for path in (box.dir / "out").iterdir()) == ["checkpoint-1"]
    assert [line.partition("/")[0] for line in lines] == ["checkpoint-1"] * 2


def test_with_nothing_to_resume_only_what_earlier_attempts_left_is_moved(box):
    box.write("out/pretrained.pt", "mine")
    flags = ["--checkpoint-dir", "out"]
    box.exec(*flags, *trainer("put('model.pt', 'half'); exit(1)"), code=1)
    restored(box, *flags)

    assert sorted(path.name for path in (box.dir / "out").iterdir()) == ["pretrained.pt"]


def test_files_that_are_written_together_come_back_together(box):
    attempt = box.start_exec(
        *trainer("put('model.pt'); put('optim.pt'); put('latest'); signal.pause()")
    )
    attempt.expect("model.pt is in the store")
    attempt.signal(signal.SIGKILL)
    attempt.wait()

    assert "warning" not in attempt.output
    assert restored(box) == ["latest x", "model.pt x", "optim.pt x"]


def test_a_trainer_that_overwrites_faster_than_the_link_still_gets_stored(box, s3):
    def slow(request, forward):
        if request.method == "PUT" and "ckpt.pt" in request.path:
            time.sleep(1)
        return forward(request)

    script = """
import zipfile
for step in range(1000):
    with zipfile.ZipFile("ckpt.pt", "w") as archive:
        archive.writestr("data", bytes([step]) * 120_000_000)
    time.sleep(0.8)
"""
    s3.proxy.fault = slow
    attempt = box.start_exec(*trainer(script))
    attempt.expect("is in the store")
    attempt.signal(signal.SIGKILL)
    attempt.wait()
    s3.proxy.heal()

    check = "import zipfile; print(len(set(zipfile.ZipFile('ckpt.pt').read('data')))); exit(1)"
    assert box.exec(*trainer(check), code=1).stdout == "1\n"


def test_a_pipeline_names_the_format_and_where_the_resume_arguments_go(box):
    box.write(
        "train.py", PRELUDE + "print('got', sys.argv[1:]); put('5/DONE'); exit(len(sys.argv) < 3)"
    )
    box.pipeline("""
        name: p
        vars: {flag: --from}
        tasks:
          train:
            run: python train.py {{ resume }} && echo published
            checkpoint: {dir: out, format: "marker:DONE", resume_args: "{{ flag }} {path}"}
    """)
    output = box.respot("run").stdout

    assert re.findall(r"got (.*)|(published)", re.sub("'/.*/code/", "'", output)) == [
        ("[]", ""),
        ("['--from', 'out/5']", ""),
        ("", "published"),
    ]


def test_a_file_that_is_empty_but_has_its_old_time_is_being_overwritten(box):
    """That is what a busy disk shows in the middle of opening a file for writing."""
    script = """
put("last/model", "whole"); put("last/DONE")
wait("go")
before, me = os.stat("last/model"), open("last/model", "r+")
me.truncate()
os.utime("last/model", ns=(before.st_atime_ns, before.st_mtime_ns))
me.close()
exit(1)
"""
    flags = ["--checkpoint-format=marker:DONE"]
    attempt = box.start_exec(*flags, *trainer(script))
    attempt.expect("is in the store")
    (box.probe / "go").touch()

    assert attempt.wait() == 1
    assert restored(box, *flags) == ["last/DONE x", "last/model whole"]


def test_two_files_of_the_same_instant_are_not_stored_in_turns_for_ever(box):
    script = """
for name in ("a.pt", "b.pt"):
    put(name + ".tmp"); os.utime(name + ".tmp", (9, 9))
for name in ("a.pt", "b.pt"):
    os.rename(name + ".tmp", name)
time.sleep(2.5)
"""
    assert 1 <= box.exec(*trainer(script)).stderr.count("is in the store") <= 2
