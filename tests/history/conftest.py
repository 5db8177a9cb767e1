import json

import pytest

from tests.tracking.conftest import wandb  # noqa: F401


@pytest.fixture(autouse=True)
def valley(box):
    box.add("valley.py")


def printed(box, *arguments, **options):
    return json.loads(box.respot(*arguments, *box.store, "--json", **options).stdout)


def kept(box, *arguments):
    listed = printed(box, "checkpoints", "ls", *arguments)
    return {one["step"]: one["why"] for one in listed["checkpoints"] + listed["set_aside"]}


def rates(box, *arguments):
    """By the curve, the rate that made each step."""
    rows = box.curve(*arguments)
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    return [row["metrics"]["rate"] for row in rows]
