"""A script that is not what it was at the save, and saves that fail."""

import json
import shlex

import pytest

from tests.servers import free_ports
from tests.trainer.frameworks.generated.options import plain

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]


def case(name, *values, is_in_ci=False):
    mark = pytest.mark.xdist_group(name) if is_in_ci else pytest.mark.thorough
    return pytest.param(name, *values, marks=mark)


@pytest.mark.parametrize(
    ("name", "old", "new", "what"),
    [
        case("huggingface", {}, {"rate": 0.1, "decay": 0.3}, "weight decay", is_in_ci=True),
        case("huggingface", {}, {"schedule": "constant"}, "schedule's function"),
        case("huggingface", {}, {"warm-up": 5}, "schedule's num warmup steps"),
        case("huggingface", {"schedule": "reduce_lr_on_plateau"}, {"rate": 0.1}, "learning rate"),
        case("huggingface", {}, {"optimizer": "sgd"}, "optimizer"),
        case("lightning", {"schedule": "by step"}, {"rate": 0.1}, "learning rate", is_in_ci=True),
        case("lightning", {}, {"rate": 0.1, "decay": 0.3}, "weight decay"),
        case("lightning", {"schedule": "by step"}, {"schedule": "none"}, "number of schedules"),
        case("lightning", {}, {"schedule": "by epoch"}, "number of schedules"),
        case("lightning", {"schedule": "by epoch"}, {"groups": 2}, "grouping of the parameters"),
        case("lightning", {"strategy": "fsdp2", "ranks": 2}, {"rate": 0.1}, "learning rate"),
    ],
)
def test_a_branch_keeps_its_place_and_takes_the_new_settings(box, script, name, old, new, what):
    source, branch = script(name, plain(name) | old), script(name, plain(name) | old | new)
    before, straight = source.alone(), branch.alone()
    source.attempt(key="source", notices=list(before)[3])
    source.trail()
    assert branch.attempt("--checkpoint-from=source", notices=list(before)[5]) == 75
    assert branch.attempt("--checkpoint-from=source") == 0

    found, [first, second] = branch.trail(), box.attempts()
    assert list(found) == list(straight)[4:]
    assert (start := next(iter(found.values())))["weights"] == before[start["step"]]["weights"]
    assert [row["groups"] for row in found.values()] == [straight[s]["groups"] for s in found]
    assert start["moments"] == before[start["step"]]["moments"] or "optimizer" in new
    assert (first["resume"], second["resume"]) == ("differs", "same")
    assert f"the script has changed the {what} from" in branch.said
    assert "respot: warning" not in branch.said


@pytest.mark.parametrize(
    ("name", "steps"),
    [case("huggingface", 3), case("lightning", 3), case("lightning", 4, is_in_ci=True)],
)
def test_a_finished_task_that_is_continued_goes_on_in_its_data(box, script, name, steps):
    options = plain(name) | {
        "end": "steps",
        "schedule": {"lightning": "none"}.get(name, "constant"),
    }
    longer = script(name, options)
    straight = longer.alone()
    script(name, options | {"steps": steps}).attempt(key="source")
    longer.trail()

    assert longer.attempt("--checkpoint-from=source") == 0
    assert longer.trail()["end"]["weights"] == straight["end"]["weights"]


@pytest.mark.parametrize("name", [case("huggingface", is_in_ci=True)])
def test_a_branch_that_waits_for_its_step_is_checked_too(box, script, name):
    run = shlex.join(script(name, plain(name)).command)
    tasks = {"a": {"run": run}, "b": {"run": run, "checkpoint": {"from": "a@8"}}}
    box.pipeline(json.dumps({"name": "p", "tasks": tasks}))
    box.respot("run")

    assert [attempt["resume"] for attempt in box.status()["b"]["attempts"]] == ["same"]


@pytest.mark.parametrize("name", [case("huggingface"), case("lightning")])
def test_data_that_is_drawn_anew_shows_in_the_next_batch(box, script, name):
    own = script(name, plain(name) | {"seed": None})
    assert (own.attempt(notices="*"), own.attempt()) == (75, 0)

    assert [one["what"] for one in box.attempts()[1]["differences"]] == ["next batch"]
    assert "warning: on this resume, the next batch differs" in own.said


@pytest.mark.parametrize(
    "name", [case("huggingface", is_in_ci=True), case("lightning", is_in_ci=True)]
)
def test_after_a_failed_save_all_ranks_train_on_and_save_again(box, script, name):
    own = script(name, plain(name) | {"strategy": "ddp", "ranks": 2})
    expected = own.alone()
    assert own.attempt("--every=0.001", notices=list(expected)[3], FAILING="1") == 75
    assert own.attempt() == 0

    assert "warning: a save has failed (OSError: [Errno 28] No space" in own.said
    assert box.attempts()[1]["resumed_from"] == 4
    assert own.trail()["end"]["weights"] == expected["end"]["weights"]


@pytest.mark.parametrize("name", [case("huggingface"), case("lightning", is_in_ci=True)])
def test_a_redrawn_trial_trains_anew_and_a_seeded_search_resumes(box, script, name):
    own = script(name, plain(name) | {"trials": 2})
    expected = own.alone(SAMPLER="2")
    for key, seed in (("redrawn", "1"), ("seeded", "2")):
        assert own.attempt(key=key, notices=list(expected)[2], SAMPLER=seed) == 75
        before = own.trail()
        assert own.attempt(key=key, SAMPLER="2") == 0
        found = (before if key == "seeded" else {}) | own.trail()
        assert [r["weights"] for r in found.values()] == [r["weights"] for r in expected.values()]

    assert [box.attempts(key)[1]["resume"] for key in ("redrawn", "seeded")] == ["differs", "same"]
    assert own.said.count("so it is another trial") == 1


@pytest.mark.thorough
def test_no_node_keeps_more_than_the_last_of_respots_saves(box, script):
    own = script("huggingface", plain("huggingface") | {"strategy": "ddp"})
    env, nodes = {"MASTER_PORT": str(free_ports(1)[0]), "WORLD_SIZE": "2"}, []
    for node in "01":
        flags = ["--nodes=2", f"--node-rank={node}", f"--checkpoint-dir={node}", "--every=0.001"]
        nodes.append(box.start_exec(*flags, "--", *own.command, env=env | {"RANK": node}))

    assert [node.wait() for node in nodes] == [0, 0]
    assert [[f.name for f in box.dir.glob(f"{node}/checkpoint-*")] for node in "01"] == [
        ["checkpoint-4"]
    ] * 2


@pytest.mark.thorough
def test_a_search_of_the_trainers_own_says_that_it_will_not_resume(script):
    own = script("huggingface", plain("huggingface") | {"model_init": True, "searches": True})

    assert own.attempt() == 0
    assert "warning: `hyperparameter_search` does not resume" in own.said
