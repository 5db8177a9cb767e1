"""W&B's Stop button, for a script's own run. Left alone it is a Ctrl-C, and the task is retried."""

from __future__ import annotations

import copy
import sys
from dataclasses import dataclass
from typing import Any

from respot.trainer import channel
from respot.trainer.channel import Message


@dataclass
class StopButton:
    was_set: bool  # The run may have had its flag when it was opened.

    def wired(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `wandb.init`, with a `stop_fn` that tells the entrypoint."""
        wandb = sys.modules["wandb"]
        given = arguments.get("settings") or {}
        given = wandb.Settings(**given) if isinstance(given, dict) else copy.copy(given)
        if not hasattr(given, "stop_fn"):
            return arguments
        both = (given, wandb.setup().settings)
        # These call it too, for a broken upload or a trial that is cut short.
        if any(settings.stop_on_fatal_error or settings.sweep_id for settings in both):
            return arguments
        own = given.stop_fn or both[1].stop_fn

        def stop() -> None:
            channel.send(Message.WANDB_STOPPED, was_set=self.was_set)
            if own and not self.was_set:
                own()

        given.stop_fn = stop
        return {**arguments, "settings": given}
