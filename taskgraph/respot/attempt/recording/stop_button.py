"""What a press of W&B's Stop button does, whoever writes the run."""

from __future__ import annotations

from respot.attempt.context import Context
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.store.journal import Journal

_CAUSE = "it was stopped from W&B"


def obey_stop(context: Context, *, was_set: bool) -> None:
    """`was_set`: the run had its flag when it was opened. W&B may keep one for good."""
    claim = context.claim
    with best_effort("finding whether W&B's stop flag is an old one", RespotError, OSError):
        lineage = Journal(claim.store, claim.key).lineage() if was_set else ()
        ends = (attempt.end for _, attempt in lineage if attempt.wandb_id == claim.state.wandb_id)
        if any(end and _CAUSE in end.reason for end in ends):
            context.console.say_once(
                "warning: W&B still has the run marked as stopped, so its Stop button does "
                "nothing now. Use `respot cancel`"
            )
        else:
            context.notices.stop(_CAUSE)
