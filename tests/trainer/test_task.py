"""`respot.current()`, outside respot and in."""

import math
import subprocess
import sys


def python(box, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=box.dir, env=box.env, capture_output=True, text=True, check=True
    )


def test_importing_respot_loads_the_standard_library_only(box):
    script = """
import sys
before = set(sys.modules)
import respot
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert python(box, "-c", script).stdout == "respot\n"


def test_a_trainer_needs_no_respot_of_its_own(box):
    script = "import respot; respot.current().log({'x': 1}, step=1)"
    box.exec(sys.executable, "-S", "-c", script)

    assert box.curve("--key", "job") == [{"step": 1, "metrics": {"x": 1}}]


def test_arrays_and_odd_values_can_be_logged(box):
    script = """
import numpy, pathlib, respot
metrics = {"a": numpy.float32(0.5), "b": numpy.arange(2), "c": float("nan"), "d": pathlib.Path("x")}
respot.current().log(metrics, step=numpy.int64(3))
"""
    box.exec("python", "-c", script)

    [row] = box.curve("--key", "job")
    assert math.isnan(row["metrics"].pop("c"))
    assert row == {"step": 3, "metrics": {"a": 0.5, "b": [0, 1], "d": "x"}}


def test_should_save_comes_true_every_so_often(box):
    script = """
import respot
task = respot.current()
while not task.should_save():
    pass
with task.checkpoint(1):
    pass
print(task.should_save())
"""
    assert box.exec("--every", 1, "python", "-c", script).stdout == "False\n"


def test_each_roles_log_is_kept_apart_and_masked(box):
    script = """
import logging, os, sys, respot
logging.basicConfig(format="%(message)s")
respot.current(*sys.argv[1:])
print("out of", sys.argv[1:], os.environ["TOKEN"])
logging.error("err")
"""
    both = 'python -c "$0" actor; RANK=1 WORLD_SIZE=2 python -c "$0"'
    box.exec("--secret=TOKEN", "sh", "-c", both, script, env={"TOKEN": "hunter2"})

    def log(*flags):
        return box.respot("logs", "--key", "job", *flags).stdout

    assert log("--role", "actor") == "out of ['actor'] ***\nerr\n"
    assert log("--role", "rank-1") == "out of [] ***\nerr\n"
    assert log().count("out of") == 2


def test_a_users_own_sitecustomize_still_runs(box):
    box.write("site/sitecustomize.py", "MINE = True")
    script = "import sitecustomize; print(sitecustomize.MINE)"

    assert box.exec("python", "-c", script, env={"PYTHONPATH": "site"}).stdout == "True\n"


def test_a_task_can_be_passed_to_another_process(box):
    script = """
import multiprocessing, respot
arguments = (respot.current(), {"a": 1}, 5)
multiprocessing.get_context("spawn").Process(target=respot.Task.log, args=arguments).start()
"""
    box.exec("python", "-c", script)

    assert box.curve("--key", "job") == [{"step": 5, "metrics": {"a": 1}}]


def test_rows_that_have_been_read_take_no_room_on_the_machine(box):
    script = """
import os, time, respot
for step in range(40):
    respot.current().log({"text": "x" * 100_000}, step=step)
while os.stat(os.environ["RESPOT_CHANNEL"] + "/events.jsonl").st_blocks * 512 > 1_200_000:
    time.sleep(0.01)
respot.current().log({"text": "last"}, step=40)
"""
    box.exec("python", "-c", script)

    assert [len(row["metrics"]["text"]) for row in box.curve("--key", "job")] == [100_000] * 40 + [
        4
    ]


def test_a_task_has_ten_public_members_and_leaves_logging_to_the_trainer(box):
    script = """
import pickle, sys, respot
task = respot.current()
print(*(name for name in dir(task) if name[0] != "_"))
print("logging" in sys.modules, b"respot.task" in pickle.dumps(task))
"""
    assert box.exec(sys.executable, "-S", "-c", script).stdout.splitlines() == [
        "checkpoint each enumerate heartbeat log output resume_from should_save state step",
        "False True",
    ]
