"""Sizes as people type and read them. K, M, G and T are powers of 1024."""

import re

from spillmr.errors import UsageError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
_PREFIXES = "KMGT"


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


def clamp(value: int, low: int, high: int) -> int:
    """`value` within bounds; `high` wins if they cross."""
    return min(max(value, low), high)
