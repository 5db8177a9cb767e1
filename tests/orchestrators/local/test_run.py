"""`respot run`."""

import os
import signal

import pytest

RAN = 'echo "$WANDB_NAME" >> "$PROBE/ran"'
WAIT = 'while [ ! -e "$PROBE/{}" ]; do sleep 0.01; done'


def ran(box):
    """The tasks that have started since the last call."""
    labels = sorted(box.lines("ran"))
    (box.probe / "ran").unlink(missing_ok=True)
    return labels


def plan(output):
    """What `run` first says of each task: its kind of plan, and why."""
    rows = (line.split(None, 2) for line in output.splitlines())
    standings = ("new", "cached", "resumed", "running")
    return {row[1]: " ".join([row[0], *row[2:]]) for row in rows if row[0] in standings}


@pytest.fixture
def chain(box):
    box.write("train.py", "import layers")
    box.write("layers.py", "")
    box.write("evaluate.py", "")
    box.pipeline(f"""
        name: p
        vars: {{steps: 10}}
        tasks:
          prepare:
            run: {RAN}
          train:
            needs: [prepare]
            run: {RAN}; python train.py {{{{ steps }}}}
          evaluate:
            needs: [train]
            run: {RAN}; python evaluate.py
    """)
    box.respot("run")
    assert ran(box) == ["evaluate", "prepare", "train"]


def test_a_second_run_starts_nothing_even_after_a_move_and_new_resources(box, chain):
    assert set(plan(box.respot("run").stdout).values()) == {"cached"}

    keys = box.keys()
    box.dir = box.dir.rename(box.top / "it's moved $HOME")
    with (box.dir / "respot.yaml").open("a") as file:
        file.write("defaults: {resources: {gpu: 4}}\n")
    output = box.respot("run").stdout

    assert box.keys() == keys
    assert ran(box) == []
    assert "note" not in output


def test_a_variable_reruns_just_the_tasks_that_it_reaches_and_says_why(box, chain):
    output = box.respot("run", "--set", "steps=20").stdout

    assert ran(box) == ["evaluate", "train"]
    assert plan(output) == {
        "prepare": "cached",
        "train": "new steps changed from 10 to 20",
        "evaluate": "new it needs train, which changed",
    }
    box.respot("run")
    assert ran(box) == []


@pytest.mark.e2e
def test_editing_evaluate_does_not_retrain_and_editing_an_imported_module_does(box, chain):
    box.write("evaluate.py", "pass")
    output = box.respot("run").stdout
    assert ran(box) == ["evaluate"]
    assert "note: evaluate.py changed since prepare, train began" in output

    box.write("layers.py", "pass")
    assert plan(box.respot("run").stdout)["train"] == "new layers.py changed"
    assert ran(box) == ["evaluate", "train"]


def test_only_runs_a_task_with_its_needs(box, chain):
    box.respot("run", "--only", "train", "--store", "../other")

    assert ran(box) == ["prepare", "train"]


@pytest.mark.e2e
def test_new_data_starts_a_task_afresh_and_a_dependant_only_if_it_gets_other_files(box):
    box.pipeline(f"""
        name: p
        tasks:
          count:
            data: {{corpus: corpus.txt}}
            run: {RAN}; wc -l < {{{{ inputs.corpus }}}} > {{{{ output }}}}/lines
          report:
            needs: [count]
            run: {RAN}
    """)
    for text, expected in [
        ("a\n", ["count", "report"]),
        ("a\n", []),
        ("b\n", ["count"]),
        ("b\nc\n", ["count", "report"]),
    ]:
        box.write("corpus.txt", text)
        assert (plan(box.respot("run").stdout)["report"] == "cached") == (not expected)
        assert ran(box) == expected


def test_each_attempt_gets_fresh_private_copies_at_the_same_paths(box):
    box.write("notes.txt", "original\n")
    box.pipeline("""
        name: p
        tasks:
          make:
            run: cd {{ output }}; echo made > a.txt; echo big > b.bin
          spoil:
            needs: {make: "*.txt"}
            run: |
              made={{ inputs.make }}
              echo $PWD $(ls $made) $(cat notes.txt $made/a.txt) >> $PROBE/saw
              echo spoiled | tee notes.txt {{ inputs.make }}/a.txt
              test $RESPOT_ATTEMPT = 1
    """)
    box.respot("run")

    first, second = box.lines("saw")
    assert first == second
    assert first.endswith("/code a.txt original made")
    assert (box.dir / "notes.txt").read_text() == "original\n"


def test_independent_tasks_run_at_the_same_time(box):
    box.pipeline(f"""
        name: p
        tasks:
          a:
            run: touch "$PROBE/a"; {WAIT.format("b")}
          b:
            run: touch "$PROBE/b"; {WAIT.format("a")}
    """)
    assert "2 done" in box.respot("run").stdout


@pytest.mark.parametrize(("flags", "resources"), [(["--jobs", 1], "{}"), ([], "{gpu: 1}")])
def test_a_job_limit_or_a_gpu_makes_tasks_take_turns(box, flags, resources):
    box.pipeline(f"""
        name: p
        tasks:
          t: {{matrix: {{n: [1, 2]}}, resources: {resources}, run: "true"}}
    """)
    lines = box.respot("run", *flags).stdout.splitlines()

    assert lines.index("t[n=1]: done") < lines.index("t[n=2]: running")


def test_a_failure_is_retried_stops_its_dependants_alone_and_gets_new_retries_next_time(box):
    box.pipeline(f"""
        name: p
        defaults: {{run: '{RAN}'}}
        tasks:
          bad: {{retries: 1, run: '{RAN}; false; echo unreachable'}}
          child: {{needs: [bad]}}
          grandchild: {{needs: [child]}}
          bystander:
    """)
    output = box.respot("run", code=1).stdout
    assert ran(box) == ["bad", "bad", "bystander"]
    assert "1 done, 1 failed, 2 skipped" in output
    assert "unreachable" not in output

    box.respot("run", code=1)
    assert ran(box) == ["bad", "bad"]


def test_a_glob_that_matches_nothing_is_named(box):
    box.pipeline("""
        name: p
        tasks:
          a: {run: "touch {{ output }}/model.pt"}
          b: {needs: {a: model.bin}, run: "true"}
    """)
    assert '"model.bin" matches nothing' in box.respot("run", code=1).stdout


def test_a_missing_secret_is_named_before_anything_runs(box):
    box.pipeline(f"name: p\ntasks:\n  a: {{run: '{RAN}'}}\n  b: {{run: x, secrets: [TOKEN]}}\n")

    assert "needs the secret TOKEN" in box.respot("run", code=2).stderr
    assert ran(box) == []


@pytest.fixture
def held(box):
    """A `run` whose trainer idles at step 7 until it gets a notice."""
    box.add("trainer.py")
    box.pipeline(f"""
        name: p
        tasks:
          train: {{run: python trainer.py --steps 20 --hold-at 7, retries: 0}}
          publish: {{needs: [train], run: '{RAN}'}}
    """)
    run = box.start("run")
    run.expect("holding")
    return run


def test_ctrl_c_saves_and_stops_and_the_same_command_goes_on(box, held):
    os.killpg(held.pid, signal.SIGINT)
    assert held.wait() == 130
    assert ran(box) == []

    assert plan(box.respot("run").stdout)["train"] == "resumed from step 7"
    assert len(box.lines("steps")) == 20
    assert ran(box) == ["publish"]


def test_debug_shows_each_decision_and_each_signal_with_its_receiver(box):
    box.add("stepper.py")
    box.pipeline("name: p\ntasks: {train: {run: python stepper.py}}")
    run = box.start("run", "--debug")
    run.expect("idle at step 1")
    entrypoint = box.entrypoint("train")
    run.signal(signal.SIGTERM)

    assert run.wait() == 143
    assert f"sent SIGTERM to process {entrypoint.pid}, an entrypoint of train" in run.output
    assert "train is now stopped" in run.output


def test_tasks_save_and_stop_when_run_itself_is_killed(box, held):
    held.signal(signal.SIGKILL)
    held.wait()
    box.wait_until_idle()

    assert box.status()["train"]["checkpoint"] == 7


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_task_runs_again_at_no_cost_in_retries(box, held, number):
    box.entrypoint("train").send_signal(number)

    assert held.wait() == 0, held.output
    assert len(box.status()["train"]["attempts"]) == 2


def test_dependants_of_a_task_that_exits_0_after_a_notice_do_not_start(box):
    box.add("polite.py")
    box.pipeline(f"""
        name: p
        tasks:
          train: {{run: 'python polite.py && {RAN}'}}
          publish: {{needs: [train], run: '{RAN}'}}
    """)
    run = box.start("run")
    run.expect("ready")
    box.entrypoint("train").terminate()
    run.expect("(exit 75)")
    run.expect("ready")
    run.signal(signal.SIGTERM)

    assert run.wait() == 143
    assert len(box.lines("saved")) == 2
    assert ran(box) == []


@pytest.mark.parametrize(("end", "code", "labels"), [("true", 0, ["a", "b"]), ("false", 1, ["a"])])
def test_two_runs_at_once_do_not_both_run_a_task(box, end, code, labels):
    box.pipeline(f"""
        name: p
        tasks:
          a:
            retries: 0
            run: {RAN}; {WAIT.format("go")}; {end}
          b:
            needs: [a]
            run: {RAN}
    """)
    runs = [box.start("run"), box.start("run")]
    phases = sorted(run.expect("a: ").split()[1] for run in runs)
    (box.probe / "go").touch()

    assert phases == ["attached", "running"]
    assert [run.wait() for run in runs] == [code, code]
    assert ran(box) == labels


def test_run_attaches_to_an_attempt_that_another_orchestrator_started(box):
    box.pipeline(f"name: p\ntasks:\n  a: {{run: '{RAN}'}}\n")
    other = box.start_exec("sh", "-c", f"echo ready; {WAIT.format('go')}", key=box.keys()["a"])
    other.expect("ready")
    run = box.start("run")
    run.expect("a: attached")
    (box.probe / "go").touch()

    assert (other.wait(), run.wait()) == (0, 0)
    assert ran(box) == []
