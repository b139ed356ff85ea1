"""The matches that `wordcount --pattern` counts."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from spillmr.columns import Column, bytes_of, cut_by_size, split_lines, to_list


def matches(pattern: re.Pattern[str], text: Column, by_line: bool) -> Iterator[Iterator[str]]:
    """The matches that are not empty, a batch at a time."""
    if by_line:
        text = split_lines(bytes_of(text)).view(pa.string())
    for start, stop in cut_by_size(text, 1 << 16, 1 << 12):
        lines = to_list(text[start:stop])
        if pattern.groups:  # `findall` would give the groups, not the matches.
            found: Any = map(re.Match.group, chain.from_iterable(map(pattern.finditer, lines)))
        else:
            found = chain.from_iterable(map(pattern.findall, lines))
        yield filter(None, found)
