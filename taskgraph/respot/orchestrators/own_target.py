"""Where this user last submitted a pipeline from this project. A store has everybody's."""

import os
from pathlib import Path

from respot.base import folders
from respot.base.debug import best_effort
from respot.files.checksums import digest
from respot.planning.submission import Submission
from respot.store import json_records
from respot.store.catalog.last_submission import LastTarget


def remember(submission: Submission, target: LastTarget) -> None:
    with best_effort("remembering where it was submitted", OSError):
        folders.make_folder((path := _path(submission)).parent)
        path.write_bytes(json_records.encode(target))


def recall(submission: Submission) -> LastTarget | None:
    with best_effort("recalling where it was submitted", OSError, ValueError):
        return json_records.decode(LastTarget, _path(submission).read_bytes())
    return None


def _path(submission: Submission) -> Path:
    """People may share a checkout, and even an account, but not their credentials."""
    who = [os.getuid(), os.environ.get("KUBECONFIG") or os.path.expanduser("~")]
    name = digest([submission.scope, who])
    return submission.graph.project.root / folders.HOME / "submitted" / f"{name}.json"
