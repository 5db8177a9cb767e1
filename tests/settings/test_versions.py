"""A task that one release submitted, in an image that has another."""

import pytest

from respot.base.version import VERSION
from respot.pipeline.load import load_pipeline
from respot.planning.submission import Submission


@pytest.mark.parametrize("word", ["--later=1", "--later=a b", "--checkpoint-format=later"])
def test_a_newer_releases_flag_or_value_says_what_to_upgrade(box, word):
    said = box.exec(word, "--env=RESPOT_SUBMITTED_BY=100.0.0", "--", "true", code=2).stderr

    [line] = said.splitlines()
    assert word.partition("=")[0] in line
    assert f"respot {VERSION}, and respot 100.0.0" in line
    assert "Upgrade respot in the task's image" in line


@pytest.mark.parametrize("told", [[], [f"--env=RESPOT_SUBMITTED_BY={VERSION}"]])
def test_otherwise_it_says_just_its_own_version(box, told):
    said = box.exec("--later=1", *told, "--", "true", code=2).stderr

    assert said.endswith(f"This is respot {VERSION}.\n")


def test_only_a_task_for_an_orchestrator_is_told_the_version(box):
    box.pipeline("name: p\ntasks: {t: {run: x}}")
    graph = load_pipeline(box.dir / "respot.yaml", {})
    submission, task = Submission(graph, print), graph.tasks["t"]

    away, here = submission.exec_arguments(task, "/w"), submission.local_arguments(task, "/w")
    assert set(away) ^ set(here) == {f"--env=RESPOT_SUBMITTED_BY={VERSION}"}
