"""Judging saves from a bucket's listing."""

import pytest

from respot.files.listing import Entry
from respot.formats.bucket_scan import saves_in
from respot.formats.checkpoints import AUTO

ORBAX = "5/_CHECKPOINT_METADATA 5/d/0 5/commit_success.txt 10/_CHECKPOINT_METADATA 10/d/0"
PARTS = "step_1/model/a.distcp step_1/model/.metadata step_1/opt/a.distcp step_1/opt/.metadata"


@pytest.mark.parametrize(
    ("paths", "complete", "lack"),
    [
        (ORBAX, "5", "it has no 10/commit_success.txt"),
        (f"{ORBAX} 10/commit_success.txt", "10", None),
        (
            f"{PARTS} step_2/model/a.distcp step_2/model/.metadata",
            "step_1",
            "it has fewer parts than step_1",
        ),
        ("step=9.ckpt step=10.ckpt/a.distcp", "step=9.ckpt", "it has no step=10.ckpt/meta.pt"),
        (
            "iter_1/a.pt latest_checkpointed_iteration.txt iter_2/a.pt",
            "iter_1",
            "latest_checkpointed_iteration.txt does not name it",
        ),
        (
            "checkpoint-9/trainer_state.json checkpoint-10/model.bin",
            "checkpoint-9",
            "it has no checkpoint-10/trainer_state.json",
        ),
        ("model.pt", None, None),
    ],
)
def test_the_newest_complete_save_is_found_though_all_have_one_time(paths, complete, lack):
    listing = [Entry(path, "file", 1, modified=10**9) for path in paths.split()]
    found, unfinished = saves_in(listing, AUTO, (), lambda path: "1", lambda members: True)

    assert (found and found.name, unfinished and unfinished.lack) == (complete, lack)
