"""A script's own `wandb.init()`: the right run for its rank, and never the end of the training."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from respot.base.run_names import RunName
from respot.trainer import channel, ranks, wandb_api
from respot.trainer.channel import Message
from respot.trainer.process import declared_role

_OUTAGES = ("CommError", "AuthenticationError", "TimeoutError")


def wrap_init(wandb: ModuleType) -> None:
    if not (init := getattr(wandb, "init", None)):  # A script's own module has this name.
        return

    @functools.wraps(init)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        plan = json.loads(os.environ.get(channel.WANDB_VARIABLE, "null"))
        if not plan or (kwargs.get("mode") or os.environ.get("WANDB_MODE")) == "disabled":
            return init(*args, **kwargs)
        each, role = plan["ranks"] == "each", declared_role()
        if not each and (role or not ranks.is_lead(os.environ, plan["ranks"])):
            return init(*args, **{**kwargs, "mode": "disabled"})
        role = (role or ranks.rank_name(os.environ)) if each else ""
        return _start(init, args, kwargs, plan, role)

    wandb.init = wrapped  # type: ignore[attr-defined]


def _start(
    init: Callable[..., Any], args: Any, kwargs: dict[str, Any], plan: dict[str, Any], role: str
) -> Any:
    name = RunName(plan["base"], role, plan["attempt"], from_sender=False)
    is_ours = kwargs.get("id") in (None, os.environ.get("WANDB_RUN_ID"))
    known = plan["opened"].get(name.slot)
    if is_ours:
        kwargs["id"] = known or name.first_id
    if role:
        kwargs["name"] = f"{kwargs.get('name') or os.environ.get('WANDB_NAME')}-{role}"
    if (kwargs.get("mode") or os.environ.get("WANDB_MODE") or "online") == "online":
        try:
            project = kwargs.get("project") or os.environ.get("WANDB_PROJECT", "")
            entity = kwargs.get("entity") or os.environ.get("WANDB_ENTITY")
            exists = wandb_api.run_exists(os.environ, entity, project, kwargs["id"])
            if is_ours and known and not exists:
                kwargs["id"] = name.new_id()
            if is_ours:
                _send(Message.WANDB_OPENED, slot=name.slot, id=kwargs["id"])
            return _watched(init(*args, **kwargs))
        except Exception as error:
            if not isinstance(error, ConnectionError) and type(error).__name__ not in _OUTAGES:
                raise
            _send(Message.WARNING, text=f"{error}; the script's run is offline until `respot sync`")
        kwargs |= {"mode": "offline", "resume": None}
    run = init(*args, **kwargs)
    if run.offline:
        _send(Message.WANDB_OFFLINE, folder=os.path.dirname(os.path.abspath(run.dir)))
    return _watched(run)


def _watched(run: Any) -> Any:
    """Tell the entrypoint when the script is only waiting for W&B, which is no stall."""
    kind = type(run)
    if os.environ.get(channel.ATTEMPT_VARIABLE) != "0" or run.resumed:
        _allow_changes(type(run.config))
    if not hasattr(kind, "_respot_watched"):
        kind._respot_watched = True
        kind.finish, kind.__exit__ = _announced(kind.finish), _announced(kind.__exit__)
        # After wandb's own exit handler was registered, and so it runs before that one.
        atexit.register(lambda: _send(Message.WANDB_WAIT, crashed=hasattr(sys, "last_value")))
    return run


def _allow_changes(config: Any) -> None:
    """A resumed run has its old config, and the SDK raises on the added resume arguments."""
    if (check := getattr(config, "_sanitize", None)) and not hasattr(check, "__wrapped__"):

        @functools.wraps(check)
        def lenient(self: Any, key: str, value: Any, allow_val_change: Any = None) -> Any:
            return check(self, key, value, True)

        config._sanitize = lenient


def _announced(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def announced(*args: Any, **kwargs: Any) -> Any:
        _send(Message.WANDB_WAIT, crashed=False)
        try:
            return method(*args, **kwargs)
        finally:
            _send(Message.WANDB_DONE)

    return announced


def _send(event: str, **fields: object) -> None:
    channel.send(event, **fields, pid=os.getpid())
