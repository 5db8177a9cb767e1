"""Keeps which run or folder each of a script's own loggers chose, for the next attempts."""

from __future__ import annotations

import threading

from respot.attempt.context import Context, Fields, Handlers
from respot.base.debug import best_effort
from respot.base.errors import RespotError
from respot.journal import rules
from respot.trainer.channel import Message
from respot.trainer.questions import answer

_MOST = 200  # in one attempt's records


def logger_handlers(context: Context) -> Handlers:
    def reply(question: Fields) -> None:
        found = None
        with best_effort("answering a script's logger", RespotError, OSError):
            if "name" in question:
                _keep(context, question)
            else:
                found = _read(context)
        with best_effort("writing the answer", OSError):
            answer(context.scratch, question["reply"], found)

    def hear(question: Fields) -> None:
        threading.Thread(target=reply, args=(question,), daemon=True).start()

    return {Message.LOGGER: hear}


def _read(context: Context) -> dict[str, object]:
    claim, resumed = context.claim, context.claim.attempt.resumed
    earlier = (attempt.loggers for _, attempt in claim.journal.lineage()[:-1])
    choices = {name: value for own in earlier for name, value in own.items()}
    return {"choices": choices, "base": claim.state.wandb_id, "saved": resumed and resumed.written}


def _keep(context: Context, question: Fields) -> None:
    claim = context.claim
    if not claim.node and len(claim.attempt.loggers) < _MOST:
        claim.append("logger", lambda s: rules.choose(s, question["name"], question["value"]))
