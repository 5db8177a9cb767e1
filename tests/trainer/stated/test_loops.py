"""`task.state` and `task.each`, in scripts that need no framework."""

import gzip
import subprocess
import sys
import textwrap

import pytest

HEAD = """
import os, random, signal, sys, time, respot
task = respot.current()

def at(point):
    os.write(1, f"at {point}\\n".encode())
    if str(point) in os.environ.get("NOTICES", "").split():
        flag = open(os.environ["RESPOT_CHANNEL"] + "/notice", "rb", buffering=0)
        os.kill(int(os.environ["ENTRYPOINT"]), signal.SIGTERM)
        while os.pread(flag.fileno(), 1, 0) == b"\\0":
            time.sleep(0.005)
"""
NESTED = """
import numpy

class Counter:
    def __init__(self): self.count = 0
    def state_dict(self): return {"count": self.count}
    def load_state_dict(self, state): self.count = state["count"]

random.seed(0)
rng, counters, history, grid = numpy.random.default_rng(0), [Counter()], [], numpy.zeros(3)
state = task.state(rng=rng, counters=counters, history=history, grid=grid, best=9.0, total=0)
for warm in task.each("ab"):
    at(warm)
    state.best -= random.random()
for epoch in task.each(range(2)):
    order, state.total = random.sample(range(3), 3), 0
    counters[0].count += 1
    task.log({"begun": epoch})
    for i, x in task.enumerate(order, 1):
        at(f"{epoch}.{i}")
        state.total += x * rng.random() + random.random()
        grid[x] += state.total
        task.log({"loss": state.total})
    noise = random.random()
    for x in task.each(iter([1, 2, 3])):
        at(f"{epoch}:{x}")
        history.append(x + noise + random.random())
        if x == 2:
            break
    state.best = min(state.best, state.total)
at("export")
result = task.step, state.best, counters[0].count, history, grid, random.random()
os.write(1, f"result {result}\\n".encode())  # whole, as respot's own lines may come at any time
"""


def write(box, text):
    box.write("job.py", HEAD + textwrap.dedent(text))


def attempt(box, *flags, notices="", code=None, key="job"):
    line = ["sh", "-c", 'ENTRYPOINT=$$ exec "$@" 2>&1', "-", "respot", "exec", f"--key={key}"]
    line += [*flags, "--", "python", "job.py"]
    env = box.env | {"NOTICES": notices}
    done = subprocess.run(line, cwd=box.dir, env=env, stdout=subprocess.PIPE, text=True)
    assert done.returncode == ((75 if notices else 0) if code is None else code), done.stdout
    return done.stdout


def said(text, word):
    return [line for line in text.splitlines() if line.startswith(word)]


@pytest.mark.parametrize("notices", ["a 0.1 0:1 1.2", "b 0.3 0:2 1:2"])
def test_loops_that_nest_and_follow_one_another_leave_no_trace(box, notices):
    write(box, NESTED)
    alone = subprocess.check_output([sys.executable, "job.py"], cwd=box.dir, env=box.env, text=True)
    text = "".join(attempt(box, notices=point) for point in [*notices.split(), ""])
    attempt(box, key="whole")

    assert said(text, ("at", "result")) == alone.splitlines()
    assert {one["resume"] for one in box.attempts()[1:]} == {"same"}
    assert "warning" not in text
    curves = (box.respot("logs", "--curve", f"--key={key}").stdout for key in ("job", "whole"))
    assert next(curves) == next(curves) != ""


def test_a_job_that_appends_has_each_line_once_after_a_notice_and_a_crash(box):
    box.write("in.txt", "".join(f"{n}\n" for n in range(2000)))
    write(
        box,
        """
        import gzip
        with open(task.output / "out.txt", "a") as out, gzip.open(task.output / "gz", "at") as gz:
            print("header", file=out), print("header", file=gz)
            for line in task.each(open("in.txt")):
                out.write(line), gz.write(line)
                if line == "700\\n":
                    at(700)
                if line == "1500\\n" and os.environ["RESPOT_ATTEMPT"] == "1":
                    out.flush(), os._exit(1)
        """,
    )
    assert "warning" not in attempt(box, notices="700")
    attempt(box, "--every=0.001", code=1)
    attempt(box)
    box.respot("get", "--key=job", "--to=got")

    assert (box.dir / "got/out.txt").read_text() == "header\n" + (box.dir / "in.txt").read_text()
    assert (
        gzip.decompress((box.dir / "got/gz").read_bytes()) == (box.dir / "got/out.txt").read_bytes()
    )


def test_the_rest_of_a_checkpoint_is_as_it_stood_at_the_copy(box):
    write(
        box,
        """
        import numpy, pathlib, threading
        plain, has_gone_on = pathlib.Path.write_bytes, threading.Event()
        pathlib.Path.write_bytes = lambda *given: has_gone_on.wait() and plain(*given)
        state = task.state(weights=numpy.zeros(4))
        for turn in task.each(range(1, 4)):
            state.weights += 1
            (task.output / "turn").write_text(str(turn))
            time.sleep(0.01)
            if turn == 3:
                has_gone_on.set()
                time.sleep(600)
        """,
    )
    running = box.start_exec("--every=0.001", "python", "job.py")
    running.expect("step 1 is in the store")
    running.signal_all(9)
    running.wait()
    write(
        box,
        """
        import numpy
        state = task.state(weights=numpy.zeros(4))
        print("found", state.weights, (task.output / "turn").read_text())
        """,
    )

    assert said(attempt(box), "found") == ["found [1. 1. 1. 1.] 1"]


def test_each_fold_has_its_own_state_and_an_exception_saves_no_half_turn(box):
    write(
        box,
        """
        results = task.state(sums=[]).sums
        for fold in task.each(range(3)):
            own = task.state(total=100 * fold)
            for x in task.each(range(3)):
                own.total += x
                at(f"{fold}.{x}")
                assert (fold, x, os.environ["RESPOT_ATTEMPT"]) != (2, 1, "1")
            results.append(own.total)
        print("result", results)
        """,
    )
    attempt(box, notices="1.1")
    attempt(box, code=1)

    assert said(attempt(box), ("at 1", "result")) == ["at 1.2", "result [3, 103, 203]"]


def test_mistakes_are_named_in_the_first_turns(box):
    write(
        box,
        """
        step, best, losses, began, fine = 0, 9, [], time.time(), 0
        rest, chance = iter("abc"), __import__("random").Random(0)
        seen, text = __import__("collections").Counter(), bytearray()
        state = task.state(best=best, seen=seen, text=text)
        out = open(task.output / "out.txt", "w")
        packed = __import__("bz2").open(task.output / "z", "a")
        for i, x in enumerate(task.each(range(3))):
            step += 1
            best, fine = min(best, x), x
            losses.append(fine), seen.update(next(rest)), text.append(chance.randrange(9))
            took, began = time.time() - began, time.time()
            print(took, file=out)
        print(took)
        """,
    )
    warnings = said(attempt(box), "respot: warning")

    parts = ['open with "w"', "compressed output/z", "`took`", "`task.enumerate`", "`best`"]
    parts += ["`chance`", "`losses`", "items from `rest`", "`step`", "replaces `state.text`"]
    assert [part in line for part, line in zip(parts, warnings, strict=True)] == [True] * 10


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("task.state(fine=1, file=open(__file__))", "TypeError: `task.state` cannot save file"),
        ("task.state(best=1).bets", "`task.state` was given no bets. It has: best"),
        ("task.log({'loss': 1})", "`task.log` needs a step"),
        ("list(zip(task.each('ab'), task.each('cd')))", "two `task.each` go on side by side"),
    ],
)
def test_what_cannot_work_fails_at_once(box, line, error):
    write(box, line)

    assert error in attempt(box, code=1)


def test_a_file_that_is_changed_in_place_is_not_cut_on_a_resume(box):
    write(
        box,
        """
        import sqlite3
        table = sqlite3.connect(task.output / "rows.db", isolation_level=None)
        table.execute("create table if not exists starts (text)")
        table.execute("insert into starts values (?)", ["x" * 20_000])
        for turn in task.each(range(3)):
            at(turn)
        print("result", *sqlite3.connect(task.output / "rows.db").execute("pragma integrity_check"))
        """,
    )
    attempt(box, notices="0")

    assert said(attempt(box), "result") == ["result ('ok',)"]
