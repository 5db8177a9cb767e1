"""A script's own `wandb.init()`: the right run for its rank, and never the end of the training."""

from __future__ import annotations

import functools
import inspect
import itertools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from respot.base.run_names import RunName
from respot.trainer import channel, ranks
from respot.trainer.channel import Message
from respot.trainer.loop.process import declared_role
from respot.trainer.questions import ask
from respot.trainer.wandb.api import has_credentials, may_be_stopped, run_exists
from respot.trainer.wandb.hooks import active, close, close_all, follow, pass_to, watch, wrap_class
from respot.trainer.wandb.marks import marks_of, place_of
from respot.trainer.wandb.stop import StopButton

Arguments = dict[str, Any]
_OUTAGES = ("CommError", "AuthenticationError", "TimeoutError")
_SHOWN = ("name", "group", "job_type", "notes", "tags")
_ANSWER_SECONDS = 30.0
_numbers = itertools.count(1)


def wrap_init(wandb: Any) -> None:
    if not (init := getattr(wandb, "init", None)):  # A script's own module has this name.
        return

    @functools.wraps(init)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if not (plan := _plan()):
            return init(*args, **kwargs)
        kwargs |= zip(inspect.signature(init).parameters, args, strict=False)
        each, role = plan["ranks"] == "each", declared_role()
        if not each and (role or not ranks.is_lead(os.environ, plan["ranks"])):
            return init(**{**kwargs, "mode": "disabled"})
        return _start(init, kwargs, plan, (role or ranks.rank_name(os.environ)) if each else "")

    wandb.init = wrapped
    if hasattr(wandb, "login") and hasattr(wandb, "teardown"):
        wandb.login, wandb.teardown = _forgiving(wandb.login), _closing(wandb.teardown)
    if kind := getattr(wandb, "Run", None):  # A process that is handed a run calls no `init`.
        wrap_class(kind)


def _plan() -> Any:
    return json.loads(os.environ.get(channel.WANDB_VARIABLE, "null"))


def _start(init: Callable[..., Any], kwargs: Arguments, plan: Arguments, role: str) -> Any:
    wandb = sys.modules["wandb"]
    is_off = (_given(kwargs, "mode") or os.environ.get("WANDB_MODE")) == "disabled"
    # A script may itself disable the runs of all its processes but one.
    if is_off and (_given(kwargs, "mode") or plan["mode"] != "disabled"):
        return init(**kwargs)
    if not is_off and (_setting(kwargs, "sweep_id") or _setting(kwargs, "mode") == "disabled"):
        return init(**kwargs)
    reinit = _given(kwargs, "reinit") if is_off else _setting(kwargs, "reinit")
    if reinit in (True, "finish_previous"):
        close(wandb.run, is_whole=True)
    elif reinit != "create_new" and (followed := active(wandb.run)):
        pass_to(followed, run := init(**{**kwargs, "id": followed.run.id}))
        watch(run)
        return run  # It is the open one.
    name, is_made = _choose(kwargs, plan, role, is_off)
    if role:
        kwargs["name"] = f"{kwargs.get('name') or os.environ.get('WANDB_NAME')}-{role}"
    if name.number > 1 and not kwargs.get("name") and not _given(kwargs, "run_name"):
        kwargs["name"] = f"{os.environ.get('WANDB_NAME')}-{name.number}"
    run = init(**kwargs) if is_off else _open(init, kwargs, plan, name, is_made)
    if not is_off:
        where = {"entity": run.entity or None, "project": run.project}
        shown = {n: value for n in _SHOWN if run.offline and (value := getattr(run, n))}
        where |= {"shown": shown} | ({} if run.offline else {"is_made": True, "url": run.url})
        channel.send(Message.WANDB_OPENED, id=run.id, changes=where)
        folder = os.path.dirname(os.path.abspath(run.dir))
        channel.send(Message.WANDB_FOLDER, id=run.id, folder=folder, is_offline=run.offline)
    watch(run)
    follow(run, name.slot, name.curve, declared_role() or role or "main", plan)
    return run


def _choose(kwargs: Arguments, plan: Arguments, role: str, is_off: bool) -> tuple[RunName, bool]:
    """Set the run's id. Gives its name, and whether W&B has had that id from us."""
    is_own = kwargs.get("id") not in (None, os.environ.get("WANDB_RUN_ID"))
    found = ask(
        Message.WANDB_OPENING,
        _ANSWER_SECONDS,
        role=role,
        id=kwargs.get("id"),
        is_own=is_own,
        place=place_of(kwargs),
        marks=marks_of(kwargs),
    )
    counted = next(_numbers)
    name = RunName(
        plan["base"], role, plan["attempt"], False, found["number"] if found else counted
    )
    if found:
        kwargs["id"] = found["id"]
        if found["is_offline"] and not is_off:  # The sender may be writing to it.
            kwargs |= {"mode": "offline", "resume": None}
    elif not is_own:
        kwargs["id"] = plan["opened"].get(name.slot, name.first_id)
    return name, bool(found and found["is_made"] and not is_own)


def _open(
    init: Callable[..., Any], kwargs: Arguments, plan: Arguments, name: RunName, is_made: bool
) -> Any:
    if _setting(kwargs, "mode") not in ("online", "run", None):
        return init(**kwargs)
    # The SDK also knows of `wandb.login` and of its settings files.
    found = {n: _setting(kwargs, n) for n in ("api_key", "base_url", "identity_token_file")}
    environment = {**os.environ, **{f"WANDB_{n.upper()}": str(v) for n, v in found.items() if v}}
    where = (environment, _setting(kwargs, "entity"), _setting(kwargs, "project") or "")
    until = "W&B answers, or `respot sync`"
    try:
        if plan["mode"] == "auto" and not has_credentials(environment):
            until = "`respot sync`"
            raise ConnectionError("there is no W&B API key")
        exists = run_exists(*where, kwargs["id"], _setting(kwargs, "init_timeout") or 90)
        if is_made and not exists:
            old, kwargs["id"] = kwargs["id"], name.new_id()
            anew = {"id": kwargs["id"], "has_output": False, "is_made": False}
            channel.send(Message.WANDB_OPENED, id=old, changes=anew)
        button = StopButton(was_set=exists)
        run = init(**button.wired(kwargs))
        button.was_set = exists and may_be_stopped(*where, kwargs["id"])
        return run
    except Exception as error:
        if not _is_outage(error):
            raise
        channel.warn(f"{error}; the script's run is offline until {until}")
    return init(**{**kwargs, "mode": "offline", "resume": None})


def _given(kwargs: Arguments, name: str) -> Any:
    settings = kwargs.get("settings") or {}
    if not isinstance(settings, dict):
        settings = {n: getattr(settings, n) for n in getattr(settings, "model_fields_set", ())}
    return kwargs[name] if kwargs.get(name) is not None else settings.get(name)


def _setting(kwargs: Arguments, name: str) -> Any:
    """As `init` will see it."""
    given = _given(kwargs, name)
    return getattr(sys.modules["wandb"].setup().settings, name, None) if given is None else given


def _is_outage(error: Exception) -> bool:
    return isinstance(error, ConnectionError) or type(error).__name__ in _OUTAGES


def _forgiving(login: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(login)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        """With no key, or no W&B, `init` will go offline and say so."""
        try:
            return login(*args, **kwargs)
        except Exception as error:
            has_no_key = type(error).__name__ == "UsageError" and not (args or kwargs.get("key"))
            if not (plan := _plan()) or not (
                _is_outage(error) or (has_no_key and plan["mode"] == "auto")
            ):
                raise
            if not has_no_key:
                channel.warn(f"`wandb.login` failed: {error}")
            return False

    return wrapped


def _closing(teardown: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(teardown)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        close_all()
        return teardown(*args, **kwargs)

    return wrapped
