"""Plain text for people."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from respot.base.units import number_text
from respot.journal.records import Metrics


def note(message: str) -> None:
    print(f"respot: {message}", file=sys.stderr)


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb"


def table(rows: Sequence[Sequence[str]], indent: str = "", *, without_empty: bool = False) -> str:
    """`without_empty` leaves out each column that has nothing below its heading."""
    if without_empty:
        rows = list(zip(*(c for c in zip(*rows, strict=True) if any(c[1:])), strict=True))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = indent + "  ".join(f"%-{width}s" for width in widths)
    return "\n".join([(line % tuple(row)).rstrip() for row in rows])


def pairs(values: Mapping[str, str]) -> str:
    """On one line, whatever they hold."""
    return " ".join(f"{one_line(name)}={one_line(value)}" for name, value in values.items())


def metrics_text(metrics: Metrics, most: int = 3) -> str:
    return pairs({name: number_text(metrics[name]) for name in list(metrics)[:most]})


def or_dash(value: object) -> str:
    return "-" if value is None else str(value)


def one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)
