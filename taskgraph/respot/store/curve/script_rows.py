"""What the store's rows say of a script's own W&B run.

Its steps may count anything, so a resume goes by time: rows from before the checkpoint are kept.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from respot.base.run_names import RunName
from respot.journal.records import Attempt
from respot.store import json_records
from respot.store.api import Store
from respot.store.curve.segments import StoredRow
from respot.store.paths import rows_of
from respot.store.streams import StreamReader
from respot.trainer.wandb.lines import STATED, Logged, Past, tally
from respot.trainer.wandb.sameness import plain_values

_OPENING, _STEPLESS, _RECENT = 20, 100, 1000  # rows


def rows_by_attempt(
    store: Store, lineage: Sequence[tuple[str, Attempt]], name: RunName, until: float
) -> Iterator[tuple[float, Iterator[Logged]]]:
    """Each attempt's rows, after the time up to which they are kept. The last one's is `until`."""
    resumes = [*(a.resumed.written if a.resumed else 0 for _, a in lineage[1:]), until]
    for place, (key, attempt) in enumerate(lineage):
        kept_until, rows = min(resumes[place:]), _rows(store, key, attempt, name.curve)
        if attempt.wandb_id != name.base:  # It wrote to another run, so this one has no void rows.
            rows = filter(partial(_is_kept, kept_until), rows)
        yield kept_until, rows


def _is_kept(until: float, row: Logged) -> bool:
    return row.time <= until


def past_of(
    attempts: Iterable[tuple[float, Iterable[Logged]]],
    *,
    next_line: int | None,
    first_line: int | None,
    saved_step: int | None = None,
    is_over: bool = False,
) -> Past:
    """`next_line` is the first that W&B lacks. With None, it is taken to have the kept rows.

    Once the task `is_over`, nothing will redo the last rows, so W&B is to get them too.
    """
    past, highest, newest = Past(), -1, -1
    recent = deque[Logged](maxlen=_RECENT)
    lacking: dict[int, Logged] = {}
    doubtful: dict[int, tuple[int, Logged]] = {}
    for place, (kept_until, rows) in enumerate(attempts):
        for row in rows:
            highest, newest = max(highest, row.line), place
            by, earlier = doubtful.pop(row.line, (None, row))
            if row.time > kept_until:
                doubtful[row.line] = (place, earlier.joined(row) if by == place else row)
                continue
            past.top = max(past.top, row.line)
            tally(past.totals, row.values)
            recent.append(row)
            past.opening += [row][: _OPENING - len(past.opening)]
            if next_line is not None and row.line >= next_line:
                lacking[row.line] = lacking.get(row.line, row).joined(row)
    after = recent[-1].line + (recent[-1].axis != STATED) if recent else 0
    past.doubtful = [row for line, (_, row) in sorted(doubtful.items()) if line >= after]
    if is_over and next_line is not None:
        last = (row for place, row in doubtful.values() if place == newest)
        lacking |= {r.line: lacking.get(r.line, r).joined(r) for r in last if r.line >= next_line}
    past.lacking = [row for _, row in sorted(lacking.items())]
    saved = math.inf if saved_step is None else saved_step
    past.recent = [
        row
        for age, row in enumerate(reversed(recent))
        if (row.step >= min(saved, recent[-1].step) if row.axis else age < _STEPLESS)
    ][::-1]
    past.next_line = past.top + 1 if next_line is None else next_line
    past.first_line = (next_line or 0) if first_line is None else first_line
    if next_line is not None:
        past.unknown = max(0, next_line - max(past.first_line, highest + 1))
    return past


def _rows(store: Store, key: str, attempt: Attempt, curve: str) -> Iterator[Logged]:
    for node in range(attempt.nodes):
        reader = StreamReader(store, key, attempt.number, rows_of(node))
        for line in (line for segment in reader.read() for line in segment.splitlines()):
            row = json_records.decode(StoredRow, line) if b'"script"' in line else None
            if row and (own := row.script) and row.role == curve and not own.is_repeat:
                nested = dict(plain_values(own.rest))
                values = {n: value for n, value in row.metrics.items() if n not in nested}
                yield Logged(own.line, row.step, own.axis, row.time, values | own.rest, own.is_open)
