"""The `taskcluster` block."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from respot.settings.values import (
    Duration,
    Image,
    Line,
    Listed,
    PipArguments,
    Variable,
    matching,
    server,
)

Queue = Annotated[
    Line, matching(r"[a-zA-Z0-9_-]{1,38}/[a-z]([-a-z0-9]{0,36}[a-z0-9])?", "like proj-x/gpu-spot")
]


@dataclass(frozen=True, eq=False, repr=False)
class Taskcluster:
    queue: Queue | None = None
    on_demand_queue: Queue | None = None
    control_queue: Queue | None = None
    control_image: Image | None = None
    secret: Annotated[Line, matching(r"[ -)+-~]+", "a secret's name")] | None = None
    secret_fields: Mapping[Variable, Line] = field(default_factory=dict)
    scopes: Listed[Annotated[Line, matching(r"[ -~]+", "printable ASCII")]] = ()
    routes: Listed[Annotated[Line, matching(r"[ -~]{1,249}", "at most 249 ASCII characters")]] = ()
    index: (
        Annotated[Line, matching(r"(?a)(?=.{1,180}$)[\w-]+(\.[\w-]+)*", "like project.mt.models")]
        | None
    ) = None
    env: Mapping[Variable, Line] = field(default_factory=dict)
    install: PipArguments = ()
    runtime: Annotated[Line, server] | None = None
    template: Line | None = None
    scheduler_id: Annotated[Line, matching(r"[a-zA-Z0-9_-]{1,38}", "a scheduler id")] = "-"
    owner: Annotated[Line, matching(r".{1,255}", "at most 255 characters")] = "respot"
    source: Annotated[Line, matching(r"(https?://|ssh://|git@).{1,4000}", "a URL")] = (
        "https://respot.invalid/"
    )
    max_run_time: Duration = 86400
