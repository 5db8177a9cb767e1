"""The hook in Orbax's `CheckpointManager`.

The script owns the loop and the resume. It asks its managers at each step whether to save, and at
a notice they say yes. The calls that belong to one step are a round.
"""

from __future__ import annotations

import functools
import operator
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

from respot.trainer import channel
from respot.trainer.channel import warn
from respot.trainer.frameworks.client import CallbackClient, guarded, is_main_thread
from respot.trainer.frameworks.private_names import require_names
from respot.trainer.frameworks.table import WATCHING

_EXTRA = "respot-extra"  # a file in the folder of a step that only respot wanted
_OTHER_MANAGERS = 2.0  # seconds that a save waits for theirs, which may never come
_SELDOM = 30.0  # seconds between two rounds


def hook(module: Any) -> None:
    require_names("orbax.checkpoint")
    kind, loop = module.CheckpointManager, _Loop()
    make, should_save, save, close = kind.__init__, kind.should_save, kind.save, kind.close
    finalize, sort = kind._finalize, kind._sort_checkpoints_by_metrics

    def make_and_note(self: Any, *arguments: Any, **named: Any) -> None:
        make(self, *arguments, **named)
        loop.opened(self)

    def should_save_or_must(self: Any, step: int) -> Any:
        loop.asked(self, step)
        return should_save(self, step)

    def save_and_tell(self: Any, step: int, *arguments: Any, **named: Any) -> Any:
        loop.asked(self, step)
        loop.saving(self, step, is_forced=named.get("force") or any(arguments[3:4]))
        try:
            has_saved = save(self, step, *arguments, **named)
        except Exception:
            loop.served(self, step, False)
            raise
        loop.served(self, step, has_saved)
        return has_saved

    def finalize_and_tell(self: Any, step: int, *arguments: Any, **named: Any) -> None:
        try:
            finalize(self, step, *arguments, **named)
        finally:
            loop.finalized(self, step)

    def sort_own(self: Any, checkpoints: Any) -> Any:
        policy = loop.policies.get(self)
        return sort(self, policy.without_extras(checkpoints) if policy else checkpoints)

    def close_and_tell(self: Any) -> None:
        close(self)
        loop.closed(self)

    wrappers: dict[Callable[..., Any], Callable[..., Any]] = {
        make: make_and_note,
        should_save: should_save_or_must,
        save: save_and_tell,
        finalize: finalize_and_tell,
        sort: sort_own,
        close: close_and_tell,
    }
    for method, wrapper in wrappers.items():
        setattr(kind, method.__name__, functools.wraps(method)(wrapper))


class _Policy:
    """A manager's two policies, from which respot's extra saves are hidden.

    So an extra is never the best and displaces no other save. It lasts until the next one.
    """

    def __init__(self, manager: Any, is_due: Callable[[], bool]) -> None:
        self.extras = {s for s in manager.all_steps() if (_folder(manager, s) / _EXTRA).exists()}
        self.first_round = self.last_round = 0
        self._deciding, self._keeping = manager._save_decision_policy, manager._preservation_policy
        self._is_due, self._offered = is_due, None

    def without_extras(self, checkpoints: Sequence[Any]) -> Sequence[Any]:
        return [c for c in checkpoints if c.step not in self.extras] if self.extras else checkpoints

    def should_save(self, step: Any, previous_steps: Sequence[Any], **named: Any) -> bool:
        if self._deciding.should_save(step, self.without_extras(previous_steps), **named):
            return True
        self._offered = step.step if self._is_due() else None
        return self._is_due()

    def should_preserve(self, checkpoints: Sequence[Any], **named: Any) -> list[bool]:
        newest = checkpoints[-1].step
        own = [c for c in self.without_extras(checkpoints) if c.step != self._offered]
        verdicts = self._keeping.should_preserve(own, **named) if own else ()
        kept = {c.step for c, is_kept in zip(own, verdicts, strict=True) if is_kept}
        # With `best_fn`, Orbax deletes even the newest at once if it is not among the best.
        self.extras, self._offered = {newest} - kept if self._is_due() else set(), None
        return [c.step in kept or c.step in self.extras for c in checkpoints]


@dataclass
class _Round:
    number: int = 0
    is_due: bool = False
    is_noticed: bool = False
    began: float = field(default_factory=time.monotonic)
    steps: dict[_Policy, int] = field(default_factory=dict)
    served: set[_Policy] = field(default_factory=set)  # `save` has returned
    has_saved: bool = False

    def ends_before(self, policy: _Policy, step: int) -> bool:
        """A manager may count something else, such as epochs."""
        return self.steps.get(policy, step) != step or step > max(self.steps.values())


class _Loop:
    def __init__(self) -> None:
        self.policies: WeakKeyDictionary[Any, _Policy] = WeakKeyDictionary()  # of open managers
        self._round, self._is_off = _Round(), False
        self._warn_once = functools.cache(warn)
        self._lock = threading.Condition()  # An asynchronous save ends on another thread.
        self._writing: dict[tuple[_Policy, int], float] = {}  # with when each began
        self._written: list[tuple[Path, int, float]] = []  # and not yet announced
        self._awaited: _Round | None = None  # in which more managers may yet save

    @functools.cached_property
    def _client(self) -> CallbackClient:
        return CallbackClient("orbax", "", False)

    @guarded
    def opened(self, manager: Any) -> None:
        if not self._is_off and self._is_inside(manager) and not manager._options.read_only:
            if manager._options.multiprocessing_options.active_processes:
                raise ValueError("only some processes take part in its saves")
            policy = _Policy(manager, lambda: self._round.is_due)
            manager._save_decision_policy = manager._preservation_policy = policy
            self.policies[manager] = policy

    @guarded
    def asked(self, manager: Any, step: int) -> None:
        if self._is_off or not is_main_thread():
            return
        if self._client.has_rival:
            self._stop()
            return
        if not (policy := self.policies.get(manager)):
            if not (self.policies or self._round.number or self._is_inside(manager)):
                folder = channel.checkpoint_address() or self._client.folder
                outside = f"{manager.directory} are not kept: it is outside {folder}"
                self._warn_once(f"checkpoints in {outside}")
            return
        step = operator.index(step)
        if self._client.has_begun and self._round.steps.get(policy) == step:
            return  # `save` itself asks again.
        if not policy.first_round:
            self._check_resume(manager, step)
        if not self._client.has_begun:
            self._begin(step)
        elif self._round.ends_before(policy, step):
            is_long = time.monotonic() - self._round.began > _SELDOM
            if is_long and step > self._round.steps.get(policy, step) + 1:
                self._warn_once(
                    "the script seldom calls its CheckpointManager, so a notice may lose steps. "
                    "Call `save` at every step, and set `save_interval_steps`"
                )
            self._next_round(step)
        self._round.steps[policy], policy.last_round = step, self._round.number
        policy.first_round = policy.first_round or self._round.number

    @guarded
    def saving(self, manager: Any, step: int, is_forced: bool) -> None:
        policy = self.policies.get(manager)
        if policy and is_forced and step in policy.extras:  # Orbax refuses a step that exists.
            manager.wait_until_finished()
            manager.delete(step)
            policy.extras.discard(step)
        if policy and self._client.has_begun and step != manager.latest_step():
            with self._lock:
                self._writing[policy, int(step)] = time.monotonic()

    @guarded
    def served(self, manager: Any, step: int, has_saved: bool) -> None:
        if not self._client.has_begun or not (policy := self.policies.get(manager)):
            return
        with self._lock:
            self._round.served.add(policy)
            if has_saved:
                self._awaited = self._round
            elif step != manager.latest_step():
                self._writing.pop((policy, int(step)), None)
            if self._awaited or self._written:
                self._announce()
        if has_saved and step in policy.extras and not channel.checkpoint_address():
            folder = _folder(manager, step)
            self._client.declare_own(int(step), folder, Path(f"{folder}.orbax-checkpoint-tmp"))
        if has_saved and step in manager.all_steps():
            self._round.has_saved = True
            self._client.restart_clock()
        if self._round.is_noticed and self._is_round_over() and is_main_thread():
            self._leave_if_saved()

    @guarded
    def finalized(self, manager: Any, step: int) -> None:
        if not (policy := self.policies.get(manager)):
            return
        folder = _folder(manager, step)
        with self._lock:
            began = self._writing.pop((policy, int(step)), None)
            self._lock.notify_all()
            if step in policy.extras and folder.exists():
                (folder / _EXTRA).touch()
            if began is not None and folder.exists():
                self._written.append((folder, int(step), began))
                if began >= self._round.began:
                    self._awaited = self._round
            if self._written:
                patience = threading.Timer(_OTHER_MANAGERS, self._announce, [self._round])
                patience.daemon = True
                patience.start()
            self._announce()

    @guarded
    def closed(self, manager: Any) -> None:
        if self.policies.pop(manager, None) and self._client.has_begun and is_main_thread():
            self._announce()
            is_unwinding = sys.exc_info()[1] is not None  # The other ranks may not come to vote.
            if not (is_unwinding or any(p.first_round for p in self.policies.values())):
                self._announce(self._round)
                self._client.end()

    def _begin(self, step: int) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        if callable(handler) and not getattr(handler, "__module__", "").startswith("respot."):
            warn(f"the script has its own SIGTERM handler, {WATCHING}, unless that saves")
            self._stop()
            return
        self._client.begin(step, has_own_logger=False)
        self._round = _Round(self._round.number)
        self._next_round(step)

    def _next_round(self, step: int) -> None:
        last = self._round
        if last.is_noticed:  # A manager has had no call at that step.
            self._leave_if_saved()
        if self._written and self._writing:  # Managers that save in turn would never all be idle.
            self._wait_for_saves()
        if self._awaited or self._written:
            self._announce(last)
        self._client.stepped(step)
        is_due = self._client.should_save()
        self._round = _Round(last.number + 1, is_due, is_due and self._client.is_noticed())

    def _is_round_over(self) -> bool:
        """A manager that was last asked before this round's began is of an earlier training."""
        now = self._round
        start = min((policy.first_round for policy in now.served), default=0)
        waiting = (policy for policy in list(self.policies.values()) if policy not in now.served)
        return all(0 < policy.last_round <= min(start, now.number - 2) for policy in waiting)

    @guarded
    def _announce(self, ended: _Round | None = None) -> None:
        """The managers' saves of one step are one checkpoint, as a script needs all of them."""
        with self._lock:
            if self._awaited and (self._awaited is ended or self._is_round_over()):
                self._awaited = None
            if self._written and not (self._writing or self._awaited):
                newest = max(self._written, key=lambda save: save[1])
                steps = ((m, m.best_step()) for m in list(self.policies))
                named = [_folder(m, step) for m, step in steps if step is not None]
                self._client.announce(*newest, named=named)
                self._written.clear()

    def _wait_for_saves(self) -> None:
        """A manager's own way to wait would take an error away from the script."""
        with self._lock:
            self._lock.wait_for(lambda: not self._writing)

    def _leave_if_saved(self) -> None:
        if self._round.has_saved:
            self._wait_for_saves()
            self._announce(self._round)
            self._client.leave_if_noticed()

    def _check_resume(self, manager: Any, step: int) -> None:
        latest = manager.latest_step()
        if self._client.is_resumed and latest is not None and step < latest:
            warn(
                f"{manager.directory} has step {latest}, but the script begins at step {step}, and "
                "Orbax saves nothing until it is past that. Restore `latest_step()`"
            )

    def _is_inside(self, manager: Any) -> bool:
        is_local = "://" not in str(manager.directory)
        is_alike = is_local != bool(channel.checkpoint_address())
        return is_alike and self._client.name_of(manager.directory) is not None

    def _stop(self) -> None:
        self._is_off, self._round = True, _Round()
        if self._client.has_begun:
            self._client.end()

    def _step_back(self, error: Exception) -> None:
        if not self._is_off:
            self._is_off, self._round = True, _Round()
            self._client.step_back(error)


def _folder(manager: Any, step: int) -> Path:
    """It is one of etils' paths, which may be in a bucket."""
    return cast(Path, manager._get_write_step_directory(step, manager.directory))
