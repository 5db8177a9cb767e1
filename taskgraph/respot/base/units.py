"""Times, durations and sizes, as people write and read them."""

from __future__ import annotations

import re

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = rf"({_NUMBER})\s*(ms|s|m|h|d)\s*"


def parse_duration(text: str) -> float:
    """Seconds in `90`, `90s`, `10m` or `1h30m`."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(f"(?:{_SPAN})+", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text))
    raise ValueError(f'"{text}" is not a duration. Write it as 90, 90s, 10m or 1h30m.')


def parse_rate(text: str) -> float:
    """Bytes a second in `200MB/s`, `200Mi` or `10Gbit/s`."""
    found = re.fullmatch(rf"({_NUMBER}) ?([kKMGT])(i?)(?:B|(bits?|bps)|Bps)?(?:/s)?", text.strip())
    if not found or not float(found[1]):
        raise ValueError(f'"{text}" is not a rate. Write bytes as 200MB/s, or bits as 10Gbit/s.')
    unit = float(1024 if found[3] else 1000) ** ("KMGT".index(found[2].upper()) + 1)
    return float(float(found[1]) * unit / (8 if found[4] else 1))


def parse_size(text: str) -> float:
    """Bytes in a size as a pipeline's settings hold it: `512Mi`, `32G` or a number."""
    number = text.rstrip("kKMGTi")
    unit = text[len(number) :].upper()
    power = "KMGT".index(unit[0]) + 1 if unit else 0
    return float(float(number) * (1024 if unit.endswith("I") else 1000) ** power)


def parse_time(text: str) -> float:
    """A moment as Kubernetes and Taskcluster write it."""
    from datetime import datetime

    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def duration_text(seconds: float) -> str:
    if seconds < 0.1:
        return f"{round(seconds * 1000)} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 2:
        return f"{round(seconds)} s"
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60} min"


def age_text(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def number_text(value: float | str) -> str:
    """A metric's value, which is text where it is not finite."""
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def count_text(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if re.search("[^aeiou]y$", noun) else f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"
