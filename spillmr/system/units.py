"""Sizes and durations as people type and read them. K, M, G and T are powers of 1024."""

import datetime
import re

from spillmr.errors import UsageError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
_PREFIXES = "KMGT"
_SECONDS_IN = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def parse_size(size: int | str, option: str) -> int:
    """Bytes from `1024`, `"512M"`, `"1.5 GiB"` or `"64kb"`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not match:
        raise UsageError(f"{option} takes a size such as 512M or 2G, not {size!r}")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * 1024**power)


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{size / 1024**power:.1f} {_PREFIXES[power - 1]}iB" if power else f"{size:.0f} B"


def parse_duration(duration: float | str | datetime.timedelta, option: str) -> float:
    """Seconds from `90`, `"90s"`, `"20m"`, `"1.5h"` or `"1h 30m"`."""
    seconds = 0.0
    if isinstance(duration, datetime.timedelta):
        seconds = duration.total_seconds()
    else:
        text, term = str(duration).strip().lower(), r"(\d+(?:\.\d+)?) ?([dhms]|$) ?"
        if re.fullmatch(f"(?:{term})+", text):
            seconds = sum(float(n) * _SECONDS_IN[unit or "s"] for n, unit in re.findall(term, text))
    if not 0 < seconds <= 3650 * _SECONDS_IN["d"]:
        raise UsageError(f"{option} takes a duration such as 90s, 20m or 2h, not {duration!r}")
    return seconds


def format_duration(seconds: float) -> str:
    """In the form that `parse_duration` reads, to the nearest second from a minute on."""
    if seconds < 60:
        return f"{round(seconds, 1) or seconds:g}s"
    terms, left = [], round(seconds)
    for unit, length in _SECONDS_IN.items():
        count, left = divmod(left, length)
        terms += [f"{count}{unit}"] if count else []
    return " ".join(terms)


def clamp(value: int, low: int, high: int) -> int:
    """`value` within bounds; `high` wins if they cross."""
    return min(max(value, low), high)
