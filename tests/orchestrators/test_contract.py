"""What every orchestrator promises, through the real program."""

import re
import subprocess
import sys

import pytest
import yaml

from respot.base.registry import ORCHESTRATORS
from tests.orchestrators.conftest import HARNESSES
from tests.sandbox import until

pytestmark = pytest.mark.timeout(300)
NOTE = 'echo "${RESPOT_KEY%-*}" >> "$PROBE/ran"'
AFTER = {"run": "true", "needs": "train"}
ANOTHER_RELEASE = """
import respot.base.version
respot.base.version.VERSION = "99.0"
from respot.cli.main import main
raise SystemExit(main())
"""


def outcomes(task):
    return [attempt["outcome"] for attempt in task["attempts"]]


def test_every_registered_orchestrator_has_a_harness():
    assert set(HARNESSES) == set(ORCHESTRATORS.names)


def test_tasks_run_once_in_the_order_of_their_needs_and_are_then_cached(harness, box):
    first = {"run": f"{NOTE}; echo corpus > {{{{ output }}}}/text"}
    second = {"run": f"{NOTE}; cat {{{{ inputs.first }}}}/text", "needs": "first"}
    harness.pipeline({"second": second, "first": first})
    rendered = box.respot("render", "--to", harness.orchestrator).stdout
    assert all(f"--key={key}" in rendered for key in box.keys().values())
    assert "problem" not in box.respot("check", "--on", harness.orchestrator).stdout
    assert not harness.made()

    assert "2 done" in harness.submit("--wait").stdout
    assert box.lines("ran") == ["first", "second"]
    assert [task["state"] for task in box.status().values()] == ["done", "done"]
    assert "corpus" in box.respot("logs", "second").stdout
    assert "Nothing to do" in harness.submit().stdout

    harness.pipeline({"second": second | {"env": {"A": "b"}}, "first": first})
    said = harness.submit("--wait").stdout
    assert "env A changed" in said
    assert "1 done, 1 cached" in said
    [before] = box.status()["first"]["attempts"]
    harness.submit("--wait", "--only=first", "--if-exists=override")
    [after] = box.status()["first"]["attempts"]
    assert (after["number"], after["wandb_id"] != before["wandb_id"]) == (1, True)
    assert box.lines("ran") == ["first", "second", "second", "first"]


def test_a_second_submit_of_any_release_starts_no_attempt_and_an_interruption_is_free(harness, box):
    train = {"run": "python stepper.py", "retries": 0, "checkpoint": {"every": "1s"}}
    harness.pipeline({"train": train, "later": {"run": NOTE, "needs": "train"}})
    harness.submit()
    attempt, made = harness.saying("train", "step 1 is in the store"), harness.made()

    waiting = harness.start_waiting("--if-exists=override")
    waiting.expect("Attached")
    assert harness.made() == made
    assert [task["state"] for task in box.status().values()] == ["running", "waiting"]
    other = [sys.executable, "-c", ANOTHER_RELEASE, "submit", "--only=train"]
    subprocess.run([*other, "--to", harness.orchestrator], cwd=box.dir, env=box.env, check=True)
    assert len(box.status()["train"]["attempts"]) == 1

    harness.interrupt(attempt)
    harness.saying("train", "idle at step 2")
    (box.probe / "go").touch()
    assert waiting.wait() == 0, waiting.output
    assert outcomes(box.status()["train"]) in (["interrupted", "done"], ["killed", "done"])
    assert box.lines("ran") == ["later"]


def test_a_branch_starts_from_its_source_and_a_rollback_holds(harness, box):
    box.add("valley.py")
    (box.probe / "rate").write_text("1")
    run = 'python valley.py --steps 20 --rate "$(cat "$PROBE/rate")"'
    base = {"run": run, "checkpoint": {"keep": {"every": 10}}}
    tune = {"run": "python valley.py --steps 30", "checkpoint": {"from": "base@10", "keep": 5}}
    harness.pipeline({"tune": tune, "base": base})
    harness.submit()
    assert "tune: done" in box.respot("status", "--watch").stdout
    until(lambda: not harness.unfinished(), "all to end")
    [first] = box.status()["tune"]["attempts"]
    refusal = box.respot("checkpoints", "rollback", "tune", "--step=20", code=None).stderr
    assert bool(refusal) == (harness.orchestrator == "taskcluster")  # on its artifacts

    said = harness.submit("--wait", *["--continue=tune@20"] * bool(refusal)).stdout
    assert "1 done, 1 cached" in said
    last = box.status()["tune"]["attempts"][-1]
    assert (first["resumed_from"], last["resumed_from"]) == (10, 20)
    assert first["wandb_id"] != last["wandb_id"]

    (box.probe / "rate").write_text("2")
    harness.pipeline({"tune": tune, "base": base | {"if_exists": "override"}})
    assert "2 done" in harness.submit("--wait").stdout
    assert box.curve("tune")[0]["metrics"]["rate"] == 2


def test_a_failure_for_good_is_told_once_and_stops_its_dependants_alone(harness, box, inbox):
    harness.add_secret("HOOK", inbox.address)
    box.env["HOOK"] = inbox.address
    harness.pipeline(
        {
            "bad": {"run": 'cat "$PROBE/mended"', "retries": 1, "notify": "HOOK"},
            "after": {"run": NOTE, "needs": "bad"},
            "other": {"run": NOTE},
            "lacking": {"run": NOTE, "notify": "HOOK", **harness.without_respot},
        }
    )
    said = harness.submit("--wait", code=1).stdout

    assert "bad: failed (the command exited with 1; no retries left)" in said
    assert re.search(r"  \| cat: .*/mended: No such file", said)
    assert "1 done, 2 failed, 1 skipped" in said
    assert outcomes(box.status()["bad"]) == ["failed", "failed"]
    assert "respot" in box.respot("logs", "lacking").stdout
    until(lambda: not harness.unfinished(), "all to end")
    assert sorted(inbox.titles) == ["p: bad has failed", "p: lacking has failed"]
    (box.probe / "mended").touch()
    assert "2 done" in harness.submit("--wait", "--only=after").stdout
    assert box.lines("ran") == ["other", "after"]
    assert [one["state"] for one in box.submissions().values()] == ["done", "failed"]


def test_cancel_saves_first_and_leaves_nothing_and_submit_goes_on_from_there(harness, box):
    harness.pipeline(
        {
            "one": {"run": "python stepper.py"},
            "wide": {"run": "python stepper.py", "nodes": harness.most_nodes},
            "after": {"run": "true", "needs": "one"},
        }
    )
    waiting = harness.start_waiting()
    until(lambda: len(box.lines("starts")) == 1 + harness.most_nodes, "the tasks")

    assert "one: cancelled; step 1 is in the store" in box.respot("cancel", "one").stdout
    waiting.expect("after: skipped")
    assert box.status()["wide"]["state"] == "running"
    assert "wide: cancelled; step 1 is in the store" in box.respot("cancel").stdout
    assert not harness.left_by_cancel()
    assert waiting.wait() == 1
    assert "stays" not in box.respot("gc", "--older-than=0", "--dry-run", code=None).stdout
    assert [task["state"] for task in box.status("one", "wide").values()] == ["cancelled"] * 2

    (box.probe / "go").touch()
    assert "3 done" in harness.submit("--wait").stdout
    assert "idle at step 2" in box.respot("logs", "one").stdout


def test_cancel_stops_only_the_keys_that_it_is_given_and_says_how_to_stop_the_others(harness, box):
    def submit(rate):
        harness.pipeline({"train": {"run": f"python stepper.py {rate}"}, "after": AFTER})
        harness.submit()
        until(lambda: len(box.lines("starts")) == rate, "its start")
        return box.keys()["train"]

    def running():
        return [k for k in keys if box.status("--key", k, *store)["train"]["state"] == "running"]

    keys = [submit(rate) for rate in (1, 2, 3)]
    store = ["--store", yaml.safe_load((box.dir / "respot.yaml").read_text())["store"]]
    said = box.respot("cancel").stdout
    assert running() == keys[:2]
    assert f"respot cancel --key {keys[0]}" in said

    command = re.search(rf"respot (cancel .*{keys[1]})", box.respot("cancel", code=1).stdout)[1]
    box.respot(*command.split())
    assert running() == keys[:1]
    assert "left running" not in box.respot("cancel", "--all").stdout
    assert running() == []
    until(lambda: not harness.unfinished(), "all to end")


def test_a_submission_has_a_name_by_which_it_is_superseded_shown_and_cancelled(harness, box):
    def submit(user, rate, *flags):
        train = {"run": f"python stepper.py {rate}"}
        harness.pipeline(
            {"train": train, "kept": {"run": "python stepper.py"}}
            if user == "ann"
            else {"train": train}
        )
        said = harness.submit(*flags, env={"RESPOT_USER": user}).stdout
        until(lambda: len(box.lines("starts")) == rate + 1, "its start")
        return re.search(r"Submission (\w+)\.", said)[1], said

    def states(id):
        return [task["state"] for task in box.status("--submission", id).values()]

    first, _ = submit("ann", 1)
    other, said = submit("bob", 2)
    assert f"{first} (by ann" in said
    second, said = submit("ann", 3, "--supersede")
    assert "train: superseded; step 1 is in the store" in said
    assert f"{other} (by bob" in said and "kept: superseded" not in said
    assert states(first) in (["cancelled", "running"], ["stopped", "running"])
    assert states(other) == ["running"]
    assert list(box.submissions()) == [second, other, first]

    assert "train: cancelled" in box.respot("cancel", "--submission", other[:5]).stdout
    assert states(second) == ["running", "running"]
    assert box.submissions()[other]["state"] == "cancelled"
    box.respot("cancel", env={"RESPOT_USER": "ann"})
    assert box.lines("starts").count("kept") == 1
    assert not {one["state"] for one in box.submissions().values()} & {"running", "waiting"}
    until(lambda: not harness.unfinished(), "all to end")


def test_submit_does_not_attach_to_an_attempt_that_has_read_other_files(harness, box):
    box.write("train.py", "open('conf.txt').read()\nimport stepper")
    box.write("conf.txt", "1")
    harness.pipeline({"train": {"run": "python train.py", "checkpoint": {"every": "1s"}}})
    harness.submit()
    harness.saying("train", "step 1 is in the store")
    box.write("conf.txt", "2")
    made = harness.made()

    assert "conf.txt has changed" in harness.submit(code=1).stderr
    assert harness.made() == made
    box.respot("cancel")


def test_a_sweep_takes_turns_outlives_a_failure_and_is_reused_after_an_edit(harness, box):
    alone = 'mkdir "$PROBE/busy"; sleep 1; rmdir "$PROBE/busy"'
    train = {"matrix": {"lr": [1, 2, 3]}, "max_parallel": 1, "retry_on": [17]}
    train["run"] = f"{NOTE}; {alone}; test {{{{ lr }}}} != 2; touch {{{{ output }}}}/model"
    pick = {"needs": {"train": {"optional": True}}}
    pick["run"] = 'basename -a {{ inputs.train | each }} >> "$PROBE/picked"'
    harness.pipeline({"train": train, "pick": pick})

    assert "3 done, 1 failed" in harness.submit("--wait", code=1).stdout
    assert sorted(box.lines("ran")) == ["train-lr-1", "train-lr-2", "train-lr-3"]
    assert box.lines("picked") == ["lr=1", "lr=3"]
    until(lambda: not harness.unfinished(), "all to end")

    train |= {"matrix": {"lr": [1, 3]}, "env": {"EDITED": 1}}
    harness.pipeline({"train": train, "pick": pick})
    assert "1 done, 2 cached" in harness.submit("--wait", "--reuse=train").stdout
    assert (len(box.lines("ran")), box.lines("picked")[2:]) == (3, ["lr=1", "lr=3"])
    assert "Nothing to do" in harness.submit().stdout


def test_two_pipelines_run_a_shared_task_once_and_a_cancel_leaves_it_to_the_other(harness, box):
    build = {"run": "python stepper.py", "shared": True}
    harness.pipeline({"build": build, "use": {"run": NOTE, "needs": "build"}})
    box.write("other.yaml", "name: other\ninclude: respot.yaml")
    harness.submit()
    harness.saying("build", "idle at step 1")
    waiting = harness.start_waiting("other.yaml")
    waiting.expect("Submission")

    box.respot("cancel")
    (box.probe / "go").touch()
    assert waiting.wait() == 0, waiting.output
    assert (box.lines("starts"), box.lines("ran")) == (["build"], ["use"])
    until(lambda: not harness.unfinished(), "all to end")
