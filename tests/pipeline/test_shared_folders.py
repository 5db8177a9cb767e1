"""Two tasks that may run together cannot have one checkpoint folder."""

import json

import pytest

from respot.base.errors import UsageError
from respot.pipeline.load import load_pipeline
from respot.pipeline.shared_folders import check_folders


def saving(folder, **more):
    return {"run": "true", "checkpoint": {"dir": folder, **more.pop("also", {})}, **more}


def check(box, tasks):
    box.pipeline(json.dumps({"name": "p", "tasks": tasks}))
    check_folders(load_pipeline(box.dir / "respot.yaml", {}))


@pytest.mark.parametrize(
    "tasks",
    [
        {"a": saving("/saves/a", matrix={"lr": [1, 2]})},
        {"a": saving("/saves/a/"), "a-b": saving("/saves/a-b"), "b": saving("/saves/x/../a/b")},
        {"a": saving("/saves"), "b": saving("/saves", also={"from": "a@5"})},
        {
            "a": saving("/saves"),
            "b": saving("/saves/b", needs="a"),
            "c": saving("/saves", needs="a"),
        },
    ],
)
def test_it_is_an_error_at_the_line(box, tasks):
    with pytest.raises(UsageError, match=r"respot\.yaml:1: .* both save to /saves"):
        check(box, tasks)


@pytest.mark.parametrize(
    "tasks",
    [
        {"a": saving("out", matrix={"lr": [1, 2]}), "b": saving("{{ output }}")},
        {"a": saving("/saves/{{ lr }}", matrix={"lr": [1, 10]})},
        {"a": saving("/saves"), "b": {"run": "x", "needs": "a"}, "c": saving("/saves", needs="b")},
        {n: saving("/saves/run", kubernetes={"volumes": {"/saves": n}}) for n in "ab"},
    ],
)
def test_folders_of_their_own_and_turns_are_fine(box, tasks):
    check(box, tasks)


def test_it_stops_what_starts_tasks_and_not_what_looks_at_them(box):
    box.pipeline(json.dumps({"name": "p", "tasks": {n: saving("/saves") for n in "ab"}}))

    assert "both save to" in box.respot("check", code=2).stderr
    box.respot("status")
