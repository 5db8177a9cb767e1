"""The user's own `sky`, and what it says of managed jobs."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from respot.orchestrators.programs import ProgramError, call

OLDEST = (0, 14)  # It is the one that respot is tested with.
_LOCAL_HOSTS = ("0.0.0.0", "localhost", "127.0.0.1", "::", "::1")
_NO_CONTROLLER = "No in-progress managed jobs"  # It has never started, or has stopped as idle.
_AWAY = re.compile(r"Could not connect|ConnectionError|timed out|[Tt]emporarily|Unavailable")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    status: str = "PENDING"
    recoveries: int = 0
    detail: str = ""

    @property
    def is_active(self) -> bool:
        return not (self.status in ("SUCCEEDED", "CANCELLED") or self.status.startswith("FAILED"))


def sky(*words: str) -> str:
    try:
        return call(["sky", *words], seconds=1800)  # A first launch waits for a controller's VM.
    except FileNotFoundError:
        raise ProgramError(
            "there is no sky on this machine's PATH. Install SkyPilot, which may have an "
            "environment of its own, and run `sky check`"
        ) from None
    except subprocess.CalledProcessError as error:
        lines = _COLOUR.sub("", error.stderr or error.stdout).strip().splitlines()
        starts = [at for at, line in enumerate(lines) if re.match(r"[\w.]*Error:", line)]
        said = " ".join(lines[starts[-1] if starts else -1 :]) or f"exit {error.returncode}"
        problem = f"sky {' '.join(words[:2])}: {said}"
        raise ProgramError(problem, may_pass=bool(_AWAY.search(said))) from None


def version() -> str:
    text = sky("--version").split()[-1]
    if tuple(map(int, re.findall("[0-9]+", text)[:2])) < OLDEST:
        raise ProgramError(
            f"this is SkyPilot {text}. Upgrade it to {OLDEST[0]}.{OLDEST[1]} or later"
        )
    return text


def remote_server() -> str | None:
    """The API server's host, unless it is on this machine or has yet to be started there."""
    said = sky("api", "info", "--output=json")
    if "Could not connect" in said:
        raise ProgramError(_COLOUR.sub("", said).strip().splitlines()[0], may_pass=True)
    info = _json_in(said)
    host = urlsplit(info["server"]["url"]).hostname if info else None
    return None if host in _LOCAL_HOSTS else host


def jobs() -> list[Job]:
    """Oldest first."""
    try:
        rows = _json_in(sky("jobs", "queue", "--all", "--verbose", "--output=json"))
    except ProgramError as error:
        if _NO_CONTROLLER in str(error):
            return []
        raise
    if rows is None:  # Taken for no jobs, it would launch each again.
        raise ProgramError("sky jobs queue has printed no list of jobs", may_pass=True)
    return [
        Job(
            row["job_id"],
            row["job_name"] or "",
            row["status"],
            row.get("recovery_count") or 0,
            row.get("failure_reason") or row.get("details") or "",
        )
        for row in sorted(rows, key=lambda row: row["job_id"])
    ]


def launch(task: Mapping[str, Any]) -> Job:
    """sky takes each secret's value from our environment, so none is in a file or an argument."""
    import yaml

    secrets = [f"--secret={name}" for name in task.get("secrets", ())]
    with tempfile.NamedTemporaryFile("w", prefix="respot-", suffix=".yaml") as file:
        yaml.safe_dump(dict(task), file)
        file.flush()
        # A job in its launcher's group would be cancelled along with that.
        flags = ("--yes", "--output=id", "--no-job-group", *secrets)
        return Job(int(sky("jobs", "launch", *flags, file.name).split()[-1]), task["name"])


def cancel(ids: Sequence[int]) -> None:
    if ids:
        sky("jobs", "cancel", "--yes", *map(str, ids))


def log(id: int) -> bytes:
    """`sky jobs logs` exits as the job did."""
    try:
        said = call(["sky", "jobs", "logs", "--no-follow", "--tail=200", str(id)], seconds=300)
    except subprocess.CalledProcessError as error:
        said = error.stdout
    return _COLOUR.sub("", said).encode(errors="surrogateescape")


def _json_in(said: str) -> Any:
    """sky logs to stdout too, as when it starts its server. Its JSON comes last, indented."""
    starts = list(re.finditer(r"(?m)^(\[\]?|\{)$", said))
    return json.JSONDecoder().raw_decode(said, starts[-1].start())[0] if starts else None
