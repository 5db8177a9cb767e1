"""What an attempt is told. It comes from the command line of `respot exec`."""

from __future__ import annotations

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from respot.formats.checkpoints import Format
from respot.formats.metrics import Parser
from respot.journal.retries import Policy
from respot.settings.tracking import TrackingSettings


class ExecSettings(NamedTuple):
    keeper: tuple[subprocess.Popen[bytes], socket.socket]  # started early, as that takes a while
    command: Sequence[str]
    store: str
    key: str | None
    label: str | None
    workdir: Path | None
    code: str | None
    inputs: str | None
    output: Path | None
    env: Mapping[str, str]
    secrets: Sequence[str]
    taskcluster_secret: str | None
    checkpoint_dir: Path | None
    format: Format
    companions: Sequence[str]
    resume_args: str | None
    hook: bool
    keep: int
    every: float
    policy: Policy
    grace: float
    timeout: float | None
    stall_timeout: float | None
    startup_timeout: float | None
    time_limit: float | None
    store_timeout: float
    cloud: str | None
    cloud_endpoint: str | None
    metrics: Sequence[Parser]
    tracking: TrackingSettings
    nodes: int
    node: int

    @property
    def environment(self) -> dict[str, str]:
        """Our own, with the command's variables."""
        return {**os.environ, **self.env}
