"""Reading metrics from what a trainer prints: JSON lines, Marian's log, or a regular expression."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

# The metrics on one line. A step among them is under "step".
Parser = Callable[[str], dict[str, float]]

_LONGEST_LINE = 16 << 10
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)")
_STEP_KEYS = ("step", "global_step", "_step", "iteration", "iter", "update")
_MARIAN = re.compile(r"(\[valid\] )?Ep\. ([\d.]+) : Up\. (\d+) : (.*)")
_MARIAN_FIELDS = {
    "sentences": r"Sen\. ([\d,]+)",
    "cost": r"Cost (\S+)",
    "seconds": r"Time ([\d.]+)s",
    "words_per_second": r"(\S+) words/s",
    "gradient_norm": r"gNorm (\S+)",
    "learning_rate": r"L\.r\. (\S+)",
}


def parse_metrics(how: str) -> Parser:
    """Raises ValueError for what is none of the three."""
    if named := {"json": _json_line, "marian": _marian_line}.get(how):
        return named
    try:
        pattern = re.compile(how)
    except re.error as error:
        raise ValueError(f'"{how}" is not a regular expression: {error}') from None
    if not pattern.groupindex:
        raise ValueError(
            f'"{how}" is not json, marian, or a regular expression with named groups, such as '
            r"step (?P<step>\d+): loss (?P<loss>\S+)"
        )
    return lambda line: _numbers(match.groupdict()) if (match := pattern.search(line)) else {}


class LineReader:
    """Turns a stream's bytes into (step, metrics). A line with no step belongs to the last one."""

    def __init__(self, parsers: Sequence[Parser]) -> None:
        self._parsers = parsers
        self._partial = b""

    def feed(self, chunk: bytes) -> Iterator[tuple[int | None, dict[str, float]]]:
        *lines, rest = re.split(rb"[\r\n]", self._partial + chunk)
        self._partial = rest[: _LONGEST_LINE + 1]
        for line in lines:
            if 0 < len(line) <= _LONGEST_LINE:
                text = _ESCAPES.sub("", line.decode(errors="replace"))
                metrics = {k: v for parser in self._parsers for k, v in parser(text).items()}
                step = metrics.pop("step", None)
                if step is None and metrics:
                    yield None, metrics
                elif step is not None and 0 <= step < 2**53 and step == int(step):
                    yield int(step), metrics


def _json_line(line: str) -> dict[str, float]:
    if (start := line.find("{")) < 0:
        return {}
    try:
        found = dict(_flat(json.JSONDecoder().raw_decode(line, start)[0], ""))
    except (ValueError, RecursionError):
        return {}
    step = next((found.pop(key) for key in _STEP_KEYS if key in found), None)
    return found if step is None else {**found, "step": step}


def _flat(document: Mapping[str, object], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield prefix + key, value


def _marian_line(line: str) -> dict[str, float]:
    if not (match := _MARIAN.search(line)):
        return {}
    is_validation, epoch, step, rest = match.groups()
    fields: dict[str, str | None] = {"step": step, "epoch": epoch}
    if not is_validation:
        for name, pattern in _MARIAN_FIELDS.items():
            fields[name] = found[1] if (found := re.search(pattern, rest)) else None
    elif found := re.match(r"(\S+) : (\S+)(?: : stalled (\d+))?", rest):
        fields |= {f"valid/{found[1]}": found[2], f"valid/{found[1]}/stalled": found[3] or "0"}
    return _numbers(fields)


def _numbers(texts: Mapping[str, str | None]) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for name, text in texts.items():
        text = (text or "").strip(" ,;")
        if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
            text = text.replace(",", "")
        with suppress(ValueError):  # What is no number is no metric.
            numbers[name] = int(text) if text.isdecimal() and len(text) < 16 else float(text)
    return numbers
