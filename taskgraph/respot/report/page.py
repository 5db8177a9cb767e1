"""One HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import itertools
import math
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from respot.base.units import duration_text
from respot.rendering.templates import render_template
from respot.report import drawing
from respot.report.status import TaskStatus
from respot.report.timeline import KINDS, Span, spans
from respot.store.curve import Curves
from respot.store.journal import Journal

_MOST_CHARTS = 12
_MOST_BOXES = 40
_URGENCY = ("failed", "running", "stopped", "cancelled", "new", "done")


@dataclass(frozen=True)
class Entry:
    name: str  # that its instances share
    needs: Sequence[str]  # labels
    status: TaskStatus
    journal: Journal


@dataclass(frozen=True)
class _Section:
    status: TaskStatus
    spans: Sequence[Span]
    charts: Sequence[drawing.Chart]


def render_page(title: str, entries: Sequence[Entry]) -> str:
    sections = [_Section(e.status, list(spans(e.status.attempts)), _charts(e)) for e in entries]
    everything = [span for section in sections for span in section.spans]
    totals = {kind: sum(s.end - s.start for s in everything if s.kind == kind) for kind in KINDS}
    start = min((span.start for span in everything), default=0)
    needs, boxes = _graph(entries)
    return render_template(
        "report/page.html",
        title=title,
        sections=sections,
        totals=totals,
        start=start,
        length=max((span.end for span in everything), default=start) - start,
        interruptions=sum(
            a.outcome in ("interrupted", "killed") for e in entries for a in e.status.attempts
        ),
        layout=drawing.layout(needs),
        boxes=boxes,
        size=drawing,
        duration=duration_text,
        clock=lambda moment: time.strftime("%b %d %H:%M:%S UTC", time.gmtime(moment)),
    )


def _graph(
    entries: Sequence[Entry],
) -> tuple[Mapping[str, Sequence[str]], Mapping[str, tuple[str, int]]]:
    """Each box's needs, and its state with its first section. Many instances share one box."""
    counts, is_crowded = Counter(entry.name for entry in entries), len(entries) > _MOST_BOXES
    box_of = {
        e.status.label: f"{e.name} ({counts[e.name]})"
        if is_crowded and counts[e.name] > 1
        else e.status.label
        for e in entries
    }
    needs: dict[str, dict[str, None]] = {}
    boxes: dict[str, tuple[str, int]] = {}
    for number, entry in enumerate(entries):
        box, state = box_of[entry.status.label], entry.status.state
        needs.setdefault(box, {}).update(
            dict.fromkeys(box_of[n] for n in entry.needs if n in box_of)
        )
        boxes[box] = min(
            boxes.get(box, (state, number)), (state, number), key=lambda b: _URGENCY.index(b[0])
        )
    return {box: list(wanted) for box, wanted in needs.items()}, boxes


def _charts(entry: Entry) -> list[drawing.Chart]:
    curves = Curves(entry.journal.store, entry.journal.lineage())
    curves.read()
    series: dict[str, list[tuple[int, float]]] = {}
    firsts: dict[int, int] = {}  # by attempt, its first step on the curve
    for role in curves.roles:
        if role != curves.roles[0] and not re.fullmatch(r"run-\d+", role):  # of the script's own
            continue
        prefix = "" if role == curves.roles[0] else f"{role}: "
        for row in curves.rows(role):
            firsts.setdefault(row.attempt, row.step)
            for name, value in row.metrics.items():
                if isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value):
                    series.setdefault(prefix + name, []).append((row.step, float(value)))
    marks = []
    for before, after in itertools.pairwise(entry.status.attempts):
        step = after.resumed_from
        if (step := step if isinstance(step, int) else firsts.get(after.number)) is not None:
            marks.append((step, before.outcome))
    return [
        drawing.chart(name, points, marks) for name, points in list(series.items())[:_MOST_CHARTS]
    ]
