"""A limit on how deeply JSON nests.

Python's own limits differ by version and by what is done with a value, so without this a record
could be read and then fail to be shuffled, written or read back.
"""

import numpy as np

from spillmr.codec.buffers import Numbers

DEEPEST = 256
TOO_DEEP = f"the JSON is nested too deeply: more than {DEEPEST} levels"
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_BRACKET_TO_BRACE = ord("{") - ord("[")


def any_too_deep(data: bytes, line_ends: Numbers) -> bool:
    """Whether some line is too deep. Those after one that is not valid JSON may be misjudged."""
    if line_ends[0] <= DEEPEST and (line_ends[1:] - line_ends[:-1]).max(initial=0) <= DEEPEST:
        return False
    opens = np.flatnonzero(np.frombuffer(data, np.uint8) | _BRACKET_TO_BRACE == ord("{"))
    return np.diff(opens.searchsorted(line_ends), prepend=0).max() > DEEPEST and _is_deep(data)


def is_too_deep(line: bytes) -> bool:
    return len(line) > DEEPEST and line.count(b"[") + line.count(b"{") > DEEPEST and _is_deep(line)


def _is_deep(data: bytes) -> bool:
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _ALL_BUT_MARKS), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))] | _BRACKET_TO_BRACE
    steps = (brackets == ord("{")).view(np.int8) * 2 - 1
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > DEEPEST)
