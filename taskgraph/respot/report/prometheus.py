"""Tasks' statuses in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from respot.report.status import TaskStatus

_ABOUT = {
    "state": "1 for the state that the task is in.",
    "failed": "1 if the task has failed for good.",
    "done": "1 if the task has finished.",
    "stuck": "1 if the task cannot start, stores nothing, or has a loss that is not finite.",
    "attempts": "Attempts since the task last started from nothing, by outcome.",
    "step": "The step that the running attempt last reported.",
    "checkpoint_step": "The step of the checkpoint that the task would resume from.",
    "unsaved_seconds": "How long the task has run since that checkpoint.",
    "lost_seconds": "Running time that came after an attempt's last checkpoint.",
    "heartbeat_timestamp_seconds": "When the running attempt last gave a sign of life.",
    "on_demand": "1 if the task has moved to on-demand machines.",
}
_Sample = tuple[str, Mapping[str, str], float]


def exposition(pipeline: str, statuses: Sequence[TaskStatus]) -> str:
    lines = {name: list[str]() for name in _ABOUT}
    for status in statuses:
        own = {"pipeline": pipeline, "task": status.label, "key": status.key}
        for name, more, value in _samples(status):
            labels = ",".join(
                f'{label}="{_escaped(text)}"' for label, text in {**own, **more}.items()
            )
            lines[name].append(f"respot_task_{name}{{{labels}}} {round(value, 3)}\n")
    return "".join(
        f"# HELP respot_task_{name} {_ABOUT[name]}\n# TYPE respot_task_{name} gauge\n{''.join(own)}"
        for name, own in lines.items()
        if own
    )


def _samples(status: TaskStatus) -> Iterator[_Sample]:
    yield "state", {"state": status.state}, 1
    yield "failed", {}, int(status.state == "failed")
    yield "done", {}, int(status.state == "done")
    yield "stuck", {}, int(bool(status.stuck))
    outcomes = [attempt.outcome for attempt in status.attempts]
    yield from (("attempts", {"outcome": one}, outcomes.count(one)) for one in sorted({*outcomes}))
    if beat := status.heartbeat:
        yield "heartbeat_timestamp_seconds", {}, beat.time
        if beat.step is not None:
            yield "step", {}, beat.step
    if isinstance(status.checkpoint, int):
        yield "checkpoint_step", {}, status.checkpoint
    if status.unsaved_seconds is not None:
        yield "unsaved_seconds", {}, status.unsaved_seconds
    yield "lost_seconds", {}, sum(attempt.lost_seconds for attempt in status.attempts)
    yield "on_demand", {}, int(status.on_demand)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
