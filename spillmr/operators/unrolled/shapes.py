"""What a batch's keys, or its values, have in common, and the loop's lines that take them apart.

A shape is a tree. Each leaf has a list, which gets one entry for each pair.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import iadd
from typing import Any

import msgspec
import numpy as np

from spillmr.codec.buffers import Numbers
from spillmr.codec.columns import (
    Values,
    column_of_type,
    constant_column,
    dict_column,
    make_dicts,
    pickled_column,
    to_column,
    tuple_column,
)
from spillmr.codec.columns.classes import make_records, record_of
from spillmr.codec.columns.from_python import lists_of
from spillmr.codec.columns.layout import Tag, from_parts, parts_of, tagged
from spillmr.codec.frozen import thaw
from spillmr.operators.unrolled.snapshots import TEXT
from spillmr.system import tuning

Lists = Iterator[list[Any]]
"""The leaves' lists. `column` also takes a column in place of a `Scalar`'s."""
DEEPEST = 3


class Body(msgspec.Struct):
    """A loop's body as it is written. No name or value from a job is pasted into it."""

    lines: list[str] = []
    kept: list[str] = []
    """The variables that are appended to lists."""
    constants: list[Any] = []
    measures: bool = True
    """Whether text adds to the size. A key's does not."""

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"constant{len(self.constants) - 1}"

    def misfit_if(self, condition: str, indent: str = "") -> None:
        self.lines.append(f"{indent}if {condition}: return again(pair, key, value)")

    def misfit_on(self, errors: str, statement: str) -> None:
        """Quicker than a test beforehand, since `try` costs nothing."""
        self.lines += [f"try: {statement}", f"except {errors}: return again(pair, key, value)"]


def _check_pair(name: str, body: Body, indent: str = "") -> None:
    """Where the value is text, the pair must not be one such as "ab", which also unpacks."""
    if name == "value":
        body.misfit_if("type(pair) is not tuple and type(pair) is not list", indent)


class Shape(msgspec.Struct, frozen=True):
    """Any value at all."""

    def write(self, name: str, body: Body) -> None:
        """Add the lines for the value in the variable `name`."""
        kept = f"{name}_kept"
        body.kept.append(kept)
        body.lines += [f"{kept} = {name}", f"if type({name}) is str:", f" size += len({name})"]
        _check_pair(name, body, " ")
        taken = f"{kept}, more = snapshot({name}); size += more"
        body.lines += [
            f"elif type({name}) is tuple:",  # A flat one is worth sparing the call.
            f" for item in {name}:",
            "  if type(item) is str: size += len(item)",
            f"  elif type(item) not in small: {taken}; break",
            f" else: size += 8 * len({name})",
            f"elif type({name}) not in small: {taken}",
        ]

    def objects(self, lists: Lists, count: int) -> Iterable[Any]:
        return thaw(next(lists))

    def column(self, lists: Lists, count: int) -> Values:
        return next(lists)

    def leaves(self) -> int:
        return 1

    def kinds(self) -> list[type]:
        """The exact type of each leaf's entries, or `object` if they have none."""
        return [object] * self.leaves()


class Scalars(Shape, frozen=True):
    """Scalars of several types."""

    def write(self, name: str, body: Body) -> None:
        body.kept.append(name)
        body.lines += [f"if type({name}) in text:", f" size += len({name})"]
        _check_pair(name, body, " ")
        body.lines.append("else:")
        body.misfit_if(f"type({name}) not in small", " ")


ANYTHING, SCALARS = Shape(), Scalars()


class Unchecked(Shape, frozen=True):
    """A key, or an item of one. Nothing that could change may be a key."""

    def write(self, name: str, body: Body) -> None:
        body.kept.append(name)

    def objects(self, lists: Lists, count: int) -> Iterable[Any]:
        return next(lists)


class Constant(Shape, frozen=True):
    value: int

    def write(self, name: str, body: Body) -> None:
        body.misfit_if(f"{name} is not {body.constant(self.value)}")

    def objects(self, lists: Lists, count: int) -> Iterable[Any]:
        return [self.value] * count

    def column(self, lists: Lists, count: int) -> Values:
        return constant_column(self.value, count)

    def leaves(self) -> int:
        return 0


class Scalar(Shape, frozen=True):
    kind: type

    def write(self, name: str, body: Body) -> None:
        body.kept.append(name)
        if self.kind in TEXT:
            _check_pair(name, body)
        self.check(name, body, "", tuning.LONGEST_UNMEASURED_TEXT)

    def check(self, name: str, body: Body, indent: str, unmeasured: int) -> None:
        body.misfit_if(f"type({name}) is not {body.constant(self.kind)}", indent)
        if self.kind in TEXT and body.measures:
            body.lines.append(f"{indent}if len({name}) > {unmeasured}: size += len({name})")

    def objects(self, lists: Lists, count: int) -> Iterable[Any]:
        return next(lists)

    def column(self, lists: Lists, count: int) -> Values:
        values = next(lists)
        if isinstance(values, list) and self.kind in (int, float, bool, str, bytes):
            return column_of_type(values, self.kind)
        return values  # Whoever writes results would only make the others objects again.

    def kinds(self) -> list[type]:
        return [self.kind]


class ListOf(Shape, frozen=True):
    item: Shape | None
    """A `Scalar`; `ANYTHING`, for whatever cannot change; or None while all have been empty."""

    def write(self, name: str, body: Body) -> None:
        body.kept.append(f"{name}_copy")
        longest = tuning.LONGEST_UNROLLED_LIST if self.item else 0
        body.misfit_if(f"type({name}) is not list or len({name}) > {longest}")
        if isinstance(self.item, Scalar):
            body.lines.append(f"for item in {name}:")
            self.item.check("item", body, " ", 8)  # Each counts as 8 anyway.
            body.lines.append(f"size += 8 * len({name})")
        else:
            body.misfit_if(f"(more := fixed_size({name})) < 0")
            body.lines.append("size += more")
        body.lines.append(f"{name}_copy = {name}.copy()")

    def objects(self, lists: Lists, count: int) -> Iterable[Any]:
        return next(lists)

    def column(self, lists: Lists, count: int) -> Values:
        values = next(lists)
        flat: list[Any] = reduce(iadd, values, [])
        items = (
            column_of_type(flat, self.item.kind)
            if isinstance(self.item, Scalar)
            else to_column(flat, DEEPEST)
        )
        column = lists_of(items, np.fromiter(map(len, values), np.int32, count))
        return pickled_column(values) if column is None else column


class Fields(Shape, frozen=True):
    """A tuple, a dict, a named tuple, a dataclass, or a list that is used as a tuple is."""

    kind: type
    items: tuple[Shape, ...]
    names: tuple[str, ...] = ()

    def write(self, name: str, body: Body) -> None:
        variables = [f"{name}_{at}" for at in range(len(self.items))]
        record = record_of(self.kind)
        body.misfit_if(f"type({name}) is not {body.constant(self.kind)}")
        if record and record.is_tuple and record.has_dict:
            body.misfit_if(f"{name}.__dict__")
        if issubclass(self.kind, tuple | list):
            body.misfit_on("ValueError", f"{', '.join(variables)}, = {name}")
        elif record:
            self._write_attributes(name, variables, record.has_dict, body)
        else:
            self._write_entries(name, variables, body)
        for variable, item in zip(variables, self.items, strict=True):
            item.write(variable, body)

    def _write_attributes(self, name: str, variables: list[str], in_dict: bool, body: Body) -> None:
        if in_dict:
            body.lines.append(f"state = {name}.__dict__")
            body.misfit_if(f"len(state) != {len(variables)}")
        names = map(body.constant, self.names)
        found = (f"state[{each}]" if in_dict else f"getattr({name}, {each})" for each in names)
        statement = "; ".join(map("{} = {}".format, variables, found))
        body.misfit_on("(KeyError, AttributeError)", statement)

    def _write_entries(self, name: str, variables: list[str], body: Body) -> None:
        names = ", ".join(f"{each}_name" for each in variables)
        body.misfit_on("ValueError", f"{names}, = {name}")
        for variable, expected in zip(variables, map(body.constant, self.names), strict=True):
            found = f"{variable}_name"
            differs = f"type({found}) is not str or {found} != {expected}"
            body.misfit_if(f"{found} is not {expected} and ({differs})")
            body.lines.append(f"{variable} = {name}[{found}]")

    def objects(self, lists: Lists, count: int) -> Iterable[Any]:
        fields = [list(item.objects(lists, count)) for item in self.items]
        if self.kind is dict:
            return make_dicts(self.names, fields)
        if self.names:
            return make_records(self.kind, fields, count)
        return map(self.kind, zip(*fields, strict=True))

    def column(self, lists: Lists, count: int) -> Values:
        fields = [to_column(item.column(lists, count), DEEPEST) for item in self.items]
        if self.kind is dict:
            return dict_column(fields, self.names)
        rows = tuple_column(fields, count, self.names)
        if self.kind is list:
            return tagged(Tag.ROWS, rows)
        return tagged(Tag.RECORD, rows, self.kind) if self.names else rows

    def leaves(self) -> int:
        return sum(item.leaves() for item in self.items)

    def kinds(self) -> list[type]:
        return [kind for item in self.items for kind in item.kinds()]


class Either(Shape, frozen=True):
    """One of a few containers, or else a scalar. Its lists hold which it is, and its leaves."""

    options: tuple[Fields | ListOf, ...]

    def write(self, name: str, body: Body) -> None:
        for number, option in enumerate((*self.options, SCALARS)):
            branch = Body(constants=body.constants)
            option.write(name, branch)
            branch.lines.append(f"{name}_which = {number}; {name}_row = {', '.join(branch.kept)}")
            body.lines.append(f"{'elif' if number else 'if'} {_test(option, name, body)}:")
            body.lines += [f" {line}" for line in branch.lines]
        body.kept += [f"{name}_which", f"{name}_row"]

    def _split(self, lists: Lists) -> Iterator[tuple[Shape, Numbers, Lists]]:
        which = np.frombuffer(bytes(next(lists)), np.uint8)
        held = np.fromiter(next(lists), object, len(which))
        for number, option in enumerate((*self.options, SCALARS)):
            if len(rows := np.flatnonzero(which == number)):
                own, width = held[rows].tolist(), option.leaves()
                flat: list[Any] = reduce(iadd, own, []) if width > 1 else own
                yield option, rows, iter([flat[at::width] for at in range(width)])

    def objects(self, lists: Lists, count: int) -> Iterable[Any]:
        values = np.full(count, None)
        for option, rows, own in self._split(lists):
            values[rows] = np.fromiter(option.objects(own, len(rows)), object, len(rows))
        return values.tolist()

    def column(self, lists: Lists, count: int) -> Values:
        held, parts = [next(lists), next(lists)], []
        for option, rows, own in self._split(iter(held)):
            column = to_column(option.column(own, len(rows)), DEEPEST)
            parts += [(rows[some], part) for some, part in parts_of(column)]
        whole = from_parts(parts, count)
        return pickled_column(list(self.objects(iter(held), count))) if whole is None else whole

    def leaves(self) -> int:
        return 2


def _test(option: Shape, name: str, body: Body) -> str:
    """What tells an option from the others."""
    if not isinstance(option, Fields):
        return f"type({name}) is list" if isinstance(option, ListOf) else "True"
    length = f" and len({name}) == {len(option.items)}" if option.kind is tuple else ""
    return f"type({name}) is {body.constant(option.kind)}{length}"
