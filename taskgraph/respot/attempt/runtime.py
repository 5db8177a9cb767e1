"""An orchestrator, as seen from inside one of its tasks."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from respot.base.registry import RUNTIMES
from respot.journal.retries import Exit


class Identity(NamedTuple):
    """What the orchestrator calls this task and this attempt."""

    orchestrator_id: str
    job: str = ""
    stable_name: str = ""  # the same through the orchestrator's retries
    noun: str = ""  # for what `stable_name` names
    is_retry: bool = False  # as far as the orchestrator tells

    @property
    def key(self) -> str:
        return re.sub(r"[^\w.-]", "-", self.stable_name, flags=re.ASCII)


class Runtime(Protocol):
    """One imports its orchestrator's client only once it is running there."""

    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        """None if this process is not running here."""

    def load_secrets(self, source: str, names: Sequence[str]) -> None:
        """Put secrets into the environment, where the orchestrator does not do that itself."""
        return

    def watch(self, give_notice: Callable[[str], None], grace: float) -> Exit | None:
        """Start any polling for deadlines and cancels. An exit code if it is too late to begin."""
        return None


class _Bare(Runtime):
    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity:
        return Identity(f"{os.uname().nodename}:{os.getpid()}")


def open_runtime(name: str) -> Runtime:
    runtime: Runtime = RUNTIMES.load(name)()
    return runtime


def find_runtime(environment: Mapping[str, str], nodes: int) -> tuple[Runtime, Identity]:
    for runtime in map(open_runtime, RUNTIMES.names):
        if identity := runtime.identity(environment, nodes=nodes):
            return runtime, identity
    return _Bare(), _Bare().identity(environment, nodes=nodes)
