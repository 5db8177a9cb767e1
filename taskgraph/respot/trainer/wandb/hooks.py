"""Puts respot between a script and its W&B run. On an SDK that it does not know, it steps back."""

from __future__ import annotations

import atexit
import functools
import operator
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from respot.base import secrets
from respot.trainer import channel
from respot.trainer.channel import Message
from respot.trainer.loop.process import this_process
from respot.trainer.questions import ask
from respot.trainer.wandb.given import interface_of, messages
from respot.trainer.wandb.lines import Past
from respot.trainer.wandb.log import CopiedRun, SentRun, converters, is_lost_service

_LONGEST_READING = 600.0  # seconds, for the rows of weeks
_runs: dict[int, CopiedRun] = {}  # by the id of the SDK's object


def follow(run: Any, slot: str, curve: str, role: str, plan: Mapping[str, Any]) -> None:
    wandb, kind = sys.modules["wandb"], type(run)
    if not _fits(run):
        channel.warn(f"the rows of wandb {wandb.__version__} cannot be copied to the store")
        _lose_track(run.id)
        return
    # Others write these runs too.
    is_shared = run.settings.mode == "shared" or bool(wandb.patched["tensorboard"])
    is_online = not (run.disabled or run.offline)
    sends = is_online and not is_shared and plan["attempt"] is None
    next_line = _next_line(run) if sends else None
    past = ask(
        Message.WANDB_PAST,
        _LONGEST_READING,
        slot=slot,
        next_line=next_line,
        is_shared=is_shared or plan["attempt"] is not None,
    )
    if past is None:
        channel.warn("the store's rows cannot be read, so W&B's curve may have gaps or doubles")
        _lose_track(run.id)
        return
    secrets.declare(os.environ.get(name, "") for name in plan["secrets"])
    secrets.discover_in(os.environ)
    arguments = (run, _original_log(kind), Past(**past), curve, role)
    holds = plan["send"] == "committed"
    _runs[id(run)] = SentRun(*arguments, holds=holds) if sends else CopiedRun(*arguments)


def active(run: Any) -> CopiedRun | None:
    found = _runs.get(id(run))
    return found if found and found.pid == os.getpid() and not found.is_closed else None


def pass_to(followed: CopiedRun, run: Any) -> None:
    """A disabled SDK makes a new object where another would hand back the open run."""
    _runs[id(run)], followed.run = _runs.pop(id(followed.run)), run


def close(run: Any, *, is_whole: bool) -> None:
    if followed := active(run):
        followed.close(is_whole=is_whole)
        del _runs[id(run)]
    if is_whole and run is not None:
        channel.send(Message.WANDB_OPENED, id=run.id, finished=time.time(), pid=os.getpid())


def close_all() -> None:
    is_whole = not (hasattr(sys, "last_value") or sys.exc_info()[0])
    for followed in list(_runs.values()):
        close(followed.run, is_whole=is_whole and not this_process().home.noticed())


def watch(run: Any) -> None:
    """Wrap the run's class. The SDK has bound some of the methods to its module by now."""
    wandb, kind = sys.modules["wandb"], type(run)
    if os.environ.get(channel.ATTEMPT_VARIABLE) != "0" or run.resumed:
        _allow_changes(type(run.config))
    wrap_class(kind)
    if wandb.run is run:
        wandb.log, wandb.define_metric = run.log, run.define_metric  # type: ignore[attr-defined]
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)  # After wandb's own exit handler, and so it runs before that one.


def wrap_class(kind: Any) -> None:
    if "_respot_watched" in vars(kind):
        return
    kind._respot_watched = True
    kind.finish = _finishing(kind.finish, lambda exit_code=None, *_, **__: not exit_code)
    kind.__exit__ = _finishing(kind.__exit__, lambda error, *_, **__: error is None)
    if hasattr(kind, name := _log_name(kind)) and isinstance(getattr(kind, "step", None), property):
        setattr(kind, name, _logging(getattr(kind, name)))
        kind.define_metric = _defining(kind.define_metric)
        kind.step = _stepping(kind.step)


@functools.cache
def _lose_track(run_id: str) -> None:
    """W&B gets rows that the store does not, so the next attempt must not count on it."""
    channel.send(Message.WANDB_OPENED, id=run_id, changes={"first_line": None})


def _log_name(kind: type) -> str:
    """`watch` and TensorBoard's sync bypass `log`. A disabled run has nothing beneath it."""
    return "log" if kind.__name__ == "NoopRun" else "_log"


def _original_log(kind: type) -> Callable[..., Any]:
    log: Callable[..., Any] = getattr(kind, _log_name(kind)).__wrapped__
    return log


def _fits(run: Any) -> bool:
    with suppress(AttributeError, ImportError):
        parts = [*converters(), run._serialize_custom_charts]
        if not run.disabled:
            parts += (interface_of(run)._publish_partial_history, interface_of(run)._publish)
            parts.append(run.summary._as_dict)
        return all(map(callable, (*parts, _original_log(type(run)))))
    return False


def _next_line(run: Any) -> int:
    """Newer SDKs give 0 until something is logged. A request with nothing in it makes no row."""
    if run.resumed and not run.step:
        nothing = messages().PartialHistoryRequest(action={"flush": False})
        interface_of(run)._publish_partial_history(nothing)
    return int(run.step)


def _logging(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def log(
        run: Any, data: Any, step: Any = None, commit: Any = None, *more: Any, **rest: Any
    ) -> Any:
        followed = active(run)
        if followed and _is_usual(data, step) and not (more or rest):
            line = step if step is None else operator.index(step)
            return followed.log(data, line, commit if commit is None else bool(commit))
        if getattr(run, "_is_attached", False) or id(run) in _runs:
            _lose_track(run.id)
        return method(run, data, step, commit, *more, **rest)

    return log


def _is_usual(data: object, step: Any) -> bool:
    """The SDK has its own words for the rest."""
    with suppress(TypeError):
        if step is None or operator.index(step) >= 0:
            return isinstance(data, Mapping) and all(isinstance(name, str) for name in data)
    return False


def _defining(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def define_metric(run: Any, *args: Any, **kwargs: Any) -> Any:
        metric = method(run, *args, **kwargs)
        names = ("name", "step_metric", "step_sync", "hidden", "summary")
        given = dict(zip(names, args, strict=False)) | kwargs
        if (followed := active(run)) and isinstance(name := given.get("name"), str):
            followed.define(name, given.get("step_metric"), given.get("summary"))
        return metric

    return define_metric


def _stepping(own: property) -> property:
    def step(run: Any) -> Any:
        """The SDK does not count the rows that it is spared."""
        followed = active(run)
        if followed and (run.disabled or isinstance(followed, SentRun)):
            return followed.lines.cursor
        return own.__get__(run)

    return property(step, doc=own.__doc__)


def _finishing(method: Callable[..., Any], is_clean: Callable[..., bool]) -> Callable[..., Any]:
    @functools.wraps(method)
    def finish(run: Any, *args: Any, **kwargs: Any) -> Any:
        """The script is then only waiting for W&B, which is no stall."""
        channel.send(Message.WANDB_WAIT, crashed=False, pid=os.getpid())
        try:
            close(run, is_whole=is_clean(*args, **kwargs) and not sys.exc_info()[0])
            return method(run, *args, **kwargs)
        except Exception as error:
            if not is_lost_service(error):
                raise
        finally:
            channel.send(Message.WANDB_DONE, pid=os.getpid())

    return finish


def _at_exit() -> None:
    channel.send(Message.WANDB_WAIT, crashed=hasattr(sys, "last_value"), pid=os.getpid())
    close_all()


def _allow_changes(config: Any) -> None:
    """A resumed run has its old config, and the SDK raises on the added resume arguments."""
    if (check := getattr(config, "_sanitize", None)) and not hasattr(check, "__wrapped__"):

        @functools.wraps(check)
        def lenient(self: Any, key: str, value: Any, allow_val_change: Any = None) -> Any:
            return check(self, key, value, True)

        config._sanitize = lenient
