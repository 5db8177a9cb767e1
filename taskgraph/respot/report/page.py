"""One HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from respot.base.parallel import in_parallel
from respot.base.units import duration_text
from respot.rendering.templates import render_template
from respot.report import cost, drawing, sweep
from respot.report.cost import Cost
from respot.report.series import Series, read_series
from respot.report.status import TaskStatus
from respot.report.timeline import KINDS, Span, spans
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
    matrix: Mapping[str, str]
    prices: cost.Prices | None


@dataclass(frozen=True)
class _Section:
    status: TaskStatus
    spans: Sequence[Span]
    series: Mapping[str, Series]
    charts: Sequence[drawing.Chart]
    cost: Cost | None


def render_page(title: str, entries: Sequence[Entry]) -> str:
    sections = in_parallel(_section, entries)
    everything = [span for section in sections for span in section.spans]
    totals = {kind: sum(s.end - s.start for s in everything if s.kind == kind) for kind in KINDS}
    start = min((span.start for span in everything), default=0)
    needs, boxes = _graph(entries)
    return render_template(
        "report/page.html",
        title=title,
        sections=sections,
        sweeps=list(_sweeps(entries, sections)),
        colours=sweep.COLOURS,
        cost=cost.total(section.cost for section in sections),
        money=cost.money_text,
        is_crowded=len(entries) > _MOST_BOXES,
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
    shared = {name: f"{name} ({n})" for name, n in counts.items() if is_crowded and n > 1}
    box_of = {e.status.label: shared.get(e.name, e.status.label) for e in entries}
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


def _section(entry: Entry) -> _Section:
    attempts, marks = entry.status.attempts, []
    series, firsts = read_series(entry.journal, [attempt.started for attempt in attempts])
    own = list(spans(attempts))
    for place, (before, after) in enumerate(itertools.pairwise(attempts), 1):
        step = after.resumed_from
        if (step := step if isinstance(step, int) else firsts.get(place)) is not None:
            marks.append((step, before.outcome))
    charts = [
        drawing.chart(name, series[name].outline, marks) for name in list(series)[:_MOST_CHARTS]
    ]
    return _Section(
        entry.status, own, series, charts, entry.prices and cost.cost_of(own, entry.prices)
    )


def _sweeps(entries: Sequence[Entry], sections: Sequence[_Section]) -> Iterator[sweep.Sweep]:
    families: dict[str, list[sweep.Instance]] = {}
    for number, (entry, own) in enumerate(zip(entries, sections, strict=True)):
        label, state = own.status.label, own.status.state
        instance = sweep.Instance(number, label, state, entry.matrix, own.series, own.cost)
        families.setdefault(entry.name, []).append(instance)
    for name, instances in families.items():
        if len(instances) > 1 and any(one.series for one in instances):
            keeps = (entries[one.section].journal.state().keep for one in instances)
            yield sweep.compare(name, instances, next((k for k in keeps if k and k.metric), None))
