"""Fields of JSON lines that differ only in their scalar values, found without a parser.

A program writes its records alike, so most lines are the same *literals* around scalars:

    {"user": "u17", "ts": 1701164176}
    |--------|----|-------|---------||      three literals, which are a *layout*, and two scalars

A cursor for each line steps over a literal, which must be equal, and a scalar, which must be valid.
Lines that have another literal there go on as a group of their own. The parser reads one line of
each layout, so a line that gets to its end is valid JSON. Any other is left to `named_fields`.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

import msgspec
import numpy as np
import pyarrow as pa

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.inputs.formats.json_fields import Fields, named_fields
from spillmr.inputs.formats.json_objects import Lines
from spillmr.inputs.formats.json_scanner import Scanner, Step
from spillmr.system import tuning

_SAMPLED_LINES, _LOOKED_AHEAD, _SAMPLED_FOR_ESCAPES = 7, 512, 1 << 14
_STEP = re.compile(rb'((?:[ \t{}\[\],:]|"(?:[^"\\\n]|\\.)*+"[ \t]*:)*+\n?)("[^"\n]*"?|[-+.\w]*)')
"""A literal, and the start of what follows it."""
_MARKER_DIGITS = 9

Point = tuple[int, int]
"""A literal's number, and an offset from its start."""


class _Layout(msgspec.Struct):
    spans: dict[str, tuple[Point, Point]]
    """Where each wanted field's text starts and ends."""
    found: list[str]


class _Group(msgspec.Struct):
    """Lines that have had the same literals so far."""

    cursors: Numbers
    before: "_Group | None" = None
    chosen: Numbers | None = None
    """Which of the lines of `before` these are, unless all."""
    literal: bytes = b""
    """What they have stepped over since, with any scalar after it. Empty if they have not moved."""
    owed: bytes = b""
    """The end of that scalar, which the cursors are still before."""

    def history(self) -> Iterator[tuple["_Group", "_Group"]]:
        """Each group and the one before it, back to the lines' starts."""
        group = self
        while group.before:
            yield group, group.before
            group = group.before

    def literals(self) -> tuple[bytes, ...]:
        return tuple(group.literal for group, _ in self.history() if group.literal)[::-1]

    def places(self, wanted: set[int]) -> tuple[Numbers | slice, dict[int, Numbers]]:
        """The lines' numbers, and where they have the literals of these numbers."""
        rows: Numbers | slice = slice(None)
        number = len(self.literals())
        found = {number: self.cursors}
        for group, before in self.history():
            if group.chosen is not None:
                rows = group.chosen[rows]
            if group.literal and (number := number - 1) in wanted:
                found[number] = before.cursors[rows] + len(before.owed)
        return rows, found


def fields_by_layout(lines: Lines, names: Sequence[str], where: str, only: bool) -> Fields:
    """What `named_fields` gives, sooner."""
    count = len(lines.ends)
    fits, found = np.zeros(count, bool), list[str]()
    edges: dict[str, Numbers] = {}
    escapes = lines.data.count(b"\\", 0, _SAMPLED_FOR_ESCAPES)
    has_few_escapes = escapes * tuning.BYTES_FOR_A_JSON_ESCAPE < _SAMPLED_FOR_ESCAPES
    for group in _whole_lines(lines) if has_few_escapes else ():
        if layout := _layout_of(group.literals(), tuple(names), where, only):
            rows, places = group.places({n for span in layout.spans.values() for n, _ in span})
            fits[rows] = True
            found += layout.found
            edges = edges or {name: np.empty((count, 2), np.int32) for name in layout.spans}
            for name, span in layout.spans.items():
                for side, (literal, offset) in enumerate(span):
                    edges[name][rows, side] = places[literal] + offset
    if not fits.any():
        return named_fields(lines, names, where, only)
    if fits.all():
        columns = {name: _cut(lines.data, at) for name, at in edges.items()}
        return Fields(columns, count, {}, found)
    fitting, others = np.flatnonzero(fits), np.flatnonzero(~fits)
    rest = named_fields(lines.take(others), names, where, only)
    causes = {int(others[number]): cause for number, cause in rest.causes.items()}
    order = np.append(fitting, np.delete(others, list(rest.causes))).argsort(kind="stable")
    columns = {}
    for name in list(edges):
        column = _cut(lines.data, edges.pop(name).take(fitting, axis=0))
        columns[name] = buffers.take(pa.concat_arrays([column, rest.columns[name]]), order)
    return Fields(columns, len(order), causes, [*found, *rest.found])


def _cut(data: bytes, edges: Numbers) -> Column:
    """The text between each pair of edges. Numpy copies those of one length in half the time."""
    starts, lengths = edges[:, 0], edges[:, 1] - edges[:, 0]
    if not 0 < (length := int(lengths.min())) == lengths.max():
        return buffers.between(data, edges.ravel())
    cells = buffers.records_at(np.frombuffer(data, np.uint8), starts, length)
    return buffers.binary_from_records(cells)


def _whole_lines(lines: Lines) -> Iterator[_Group]:
    """The groups that get to their lines' ends. One that becomes too small is given up."""
    scanner, groups = Scanner(lines.data), [_Group(np.append(0, lines.ends[:-1] + 1))]
    while groups:
        group = groups.pop()
        cursors, count, owed = group.cursors, len(group.cursors), group.owed
        if group.literal.endswith(b"\n"):
            yield group
        elif count >= tuning.LEAST_LINES_FOR_A_LAYOUT and (usual := _usual_step(lines, group)):
            literal, scalars = usual
            if literal.endswith(b"\n"):
                step = Step(cursors + len(owed + literal), scanner.have(cursors, owed + literal))
            else:
                step = scanner.step(cursors, owed + literal, scalars)
            if step.passed.all():
                groups.append(_Group(step.ends, group, None, literal, step.owed))
            elif len(chosen := np.flatnonzero(step.passed)) * _SAMPLED_LINES >= count:
                others = np.flatnonzero(~step.passed)
                groups.append(_Group(cursors.take(others), group, others, b"", owed))
                groups.append(_Group(step.ends.take(chosen), group, chosen, literal, step.owed))


def _usual_step(lines: Lines, group: _Group) -> tuple[bytes, list[bytes]] | None:
    """The literal that most of a few lines have next, and the scalars that follow it there."""
    spacing, scalars = len(group.cursors) // _SAMPLED_LINES + 1, defaultdict(list)
    for at in group.cursors[spacing // 2 :: spacing].tolist():
        if match := _STEP.match(lines.data, at + len(group.owed), at + _LOOKED_AHEAD):
            scalars[match[1]].append(match[2])
    literal, found = max(scalars.items(), key=lambda pair: len(pair[1]))
    # So many bytes are gathered for every line, which a sample of rare long ones must not decide.
    is_usual = len(found) > 1 and 0 < len(literal) * len(group.cursors) <= 2 * len(lines.data)
    return (literal, found) if is_usual else None


@lru_cache(64)
def _layout_of(
    literals: tuple[bytes, ...], names: tuple[str, ...], where: str, only: bool
) -> _Layout | None:
    """The parser reads one line whose scalars are all different, which shows what is where."""
    markers = [b"%d" % (10 ** (_MARKER_DIGITS - 1) + slot) for slot in range(len(literals) - 1)]
    probe = b"".join(map(bytes.__add__, literals, [*markers, b""]))
    fields = named_fields(Lines.of(probe), names, where, only)
    if not fields.rows:
        return None
    starts = [0, *accumulate(len(literal) + _MARKER_DIGITS for literal in literals)]

    def point(offset: int) -> Point:
        literal = bisect_right(starts, offset) - 1
        return literal, offset - starts[literal]

    spans = {}
    for name, column in fields.columns.items():
        if (text := column[0].as_py()) and probe.count(text) > 1:
            return None
        spans[name] = point(at := probe.index(text)), point(at + len(text))
    return _Layout(spans, fields.found)
