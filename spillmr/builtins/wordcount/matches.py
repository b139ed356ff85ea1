"""The matches that `wordcount --pattern` counts."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from spillmr.codec.buffers import Column, bytes_of, drop_last_byte
from spillmr.codec.columns import cut_by_size, to_python
from spillmr.codec.delimited import split_lines


def matches(pattern: re.Pattern[str], text: Column, by_line: bool) -> Iterator[Iterator[str]]:
    """The matches that are not empty, a batch at a time."""
    if by_line:
        text = drop_last_byte(split_lines(bytes_of(text).tobytes())).view(pa.string())
    for start, stop in cut_by_size(text, 1 << 16, 1 << 12):
        lines = to_python(text[start:stop])
        if pattern.groups:  # `findall` would give the groups, not the matches.
            found: Any = map(re.Match.group, chain.from_iterable(map(pattern.finditer, lines)))
        else:
            found = chain.from_iterable(map(pattern.findall, lines))
        yield filter(None, found)
