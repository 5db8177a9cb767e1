"""An orchestrator, as seen from inside one of its tasks."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from respot.attempt.notices import Notices
from respot.base.registry import RUNTIMES
from respot.journal.retries import Exit
from respot.settings.exec import ExecSettings

if TYPE_CHECKING:
    from respot.base.retry import Retry
    from respot.store.journal import Journal

__all__ = [
    "CHILD_VARIABLE",
    "Identity",
    "Notices",
    "Runtime",
    "find_runtime",
    "open_runtime",
    "shell_in",
]

CHILD_VARIABLE = "RESPOT_IS_CHILD"  # Another respot has started this one, and restarts it itself.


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

    is_reconciled: bool = True  # A driver or a follow-up sees a pipeline's job fail there.

    def identity(self, environment: Mapping[str, str], *, nodes: int) -> Identity | None:
        """None if this process is not running here."""

    def load_secrets(self, source: str, names: Sequence[str]) -> None:
        """Put secrets into the environment, where the orchestrator does not do that itself."""
        return

    def defaults(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """What the orchestrator knows of the fields of `ExecSettings` that no flag has given."""
        return {}

    def hand_over(
        self, settings: ExecSettings, notices: Notices, say: Callable[[str], None]
    ) -> int | None:
        """Have another process make the attempt, where this is no place for it. Its exit code."""
        return None

    def watch(self, notices: Notices) -> Exit | None:
        """Start any polling for deadlines and cancels. An exit code if it is too late to begin."""
        return None

    def publish(self, journal: Journal, paths: Sequence[str], retry: Retry) -> None:
        """Give the orchestrator these files of a finished key's output."""
        return

    def way_in(self, folder: Path) -> str:
        """A command that gives the user a shell on this machine, in that folder if it can."""
        return shlex.join(["ssh", "-t", os.uname().nodename, shell_in(folder)])

    def finish(self, code: int, notices: Notices) -> int:
        """Have the task run again, where the orchestrator does not go by exit codes."""
        return code


def shell_in(folder: Path) -> str:
    return f"cd {shlex.quote(str(folder))}; exec $(command -v bash || echo sh)"


class _Bare(Runtime):
    is_reconciled = False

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
