"""What `cancel` and `submit` share: saying which submission is meant, and what was stopped."""

from __future__ import annotations

import time

from respot.base.units import age_text
from respot.cli.text import one_line
from respot.orchestrators.api import Orchestrator
from respot.orchestrators.submissions import Stopped
from respot.store.catalog.submissions import Sent


def describe(sent: Sent) -> str:
    age = age_text(time.time() - sent.time)
    return one_line(f"{sent.id} (by {sent.user}, {age} ago, on {sent.where})")


def show_stopped(orchestrator: Orchestrator, stopped: Stopped, word: str = "cancelled") -> None:
    for key, label in stopped.cancelled.items():
        checkpoint = orchestrator.planner.journal(key).state().checkpoint
        print(f"{label}: {word}" + f"; {checkpoint} is in the store" * bool(checkpoint))
    for label, sent in stopped.spared.values():
        print(f"{label}: goes on for the submission {describe(sent)}")
