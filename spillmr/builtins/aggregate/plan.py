"""What `aggregate` was asked, as columns to read and *partials* that the declared aggregates fold.

A mean is a sum and a count. A figure of numerals also needs the most *places* that any of its
group's cells had after the point.
"""

from collections import Counter
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import pyarrow as pa

from spillmr import InputError, InputInfo, Job, Quantile, UsageError
from spillmr.builtins.cells import key_names, listed
from spillmr.columns import WALL_CLOCK, Key, Names, distinct_names, key_types, shuffled_type

_OPERATIONS = ("count", "sum", "min", "max", "mean", "median", "quantile", "count_distinct")
_ON_NUMBERS = ("sum", "min", "max", "mean", "median", "quantile")
PERIODS = {"year": "M8[Y]", "month": "M8[M]", "day": "M8[D]", "hour": "M8[h]"}


class Of(NamedTuple):
    """An aggregate that was asked for, or a partial of one."""

    operation: str
    column: str = ""
    q: Decimal | None = None
    """Of a median or a quantile."""

    @property
    def label(self) -> str:
        name = self.operation.removesuffix("_text")
        if name == "quantile" and self.q is not None:
            name = Quantile(self.q).name
        return f"{name}_{self.column}" if self.column else name


class By(NamedTuple):
    column: str
    period: str | None
    """One of `PERIODS`."""


class OrderBy(NamedTuple):
    position: int
    """Among the result's columns."""
    descending: bool


class Plan:
    def __init__(self, job: Any, files: list[InputInfo]) -> None:
        given = key_names(job.by, "--by") if job.by not in ([], (), None) else []
        self.keys, self.asked = [By(*_cut(name, PERIODS)) for name in given], _asked(job)
        if not (self.keys or self.asked):
            raise UsageError("aggregate needs --by, or an aggregate such as --count")
        self.where, self.limit = listed(job.where), _checked_limit(job.limit)
        self.distinct = self._columns("count_distinct")
        self.texts = self._columns("min_text", "max_text")
        self.numeric = self._columns(*_ON_NUMBERS)
        self.empty_is_missing = any(file.format not in ("jsonl", "parquet") for file in files)
        self.stored: dict[str, pa.DataType] = {}
        """The columns that are folded in their own type. The others are read as numerals."""
        kinds = [
            self._kind_of_numbers(name, files, found) for name, found in _types(files, self.numeric)
        ]
        self._check_numbers(files)
        names = [key.column for key in self.keys if not key.period] + self.distinct
        compared = dict(zip(names, key_types((files, names)), strict=True))
        self.distinct_texts = [n for n in self.distinct if compared[n].type == pa.string()]
        """Their short cells are counted apart, as integers."""
        self.partials = list(dict.fromkeys(p for of in self.asked for p in self.partials_of(of)))
        self.read: list[tuple[str, Any]] = [
            *(
                (name, _clock(files, name) if period else compared[name])
                for name, period in self.keys
            ),
            *((name, compared[name]) for name in self.distinct),
            *((name, None) for name in self.texts),
            *zip(self.numeric, kinds, strict=True),
        ]
        """A batch's columns: the keys, and then `distinct`, `texts` and `numeric`."""
        labels = [*map(self._label, self.keys), *(each.label for each in self.asked)]
        types = [pa.string() if period else compared[name].type for name, period in self.keys]
        types += map(self._type, self.asked)
        self.columns = dict(zip(distinct_names(labels, "_"), types, strict=True))
        self.order = [
            self._order_by(name, given)
            for name in (key_names(job.order_by, "--order-by") if job.order_by else ())
        ]

    def _columns(self, *operations: str) -> list[str]:
        return list(dict.fromkeys(of.column for of in self.asked if of.operation in operations))

    def _label(self, key: By) -> str:
        is_repeated = sum(other.column == key.column for other in self.keys) > 1
        return f"{key.column}_{key.period}" if key.period and is_repeated else key.column

    def _order_by(self, given: str, keys: list[str]) -> OrderBy:
        name, direction = _cut(given, ("asc", "desc"))
        position = Names(list(self.columns), "the result").find(name)
        if position is None and name not in keys:
            raise UsageError(
                f"--order-by takes COL[:desc], and the result has no column {name!r}; "
                f"its columns are: {', '.join(self.columns)}"
            )
        return OrderBy(keys.index(name) if position is None else position, direction == "desc")

    def _kind_of_numbers(self, name: str, files: list[InputInfo], found: list[Any]) -> Key | None:
        """Beside text, which is added exactly, a float is the decimal that it prints as."""
        if found and all(isinstance(kind, pa.JsonType) for kind in found):
            return Key(pa.json_())  # In which NaN is missing.
        has_own_order = any(pa.types.is_temporal(kind) or kind == pa.bool_() for kind in found)
        if not found or not (has_own_order or all(map(is_number, found))):
            return None
        is_exact = not (has_own_order or any(map(pa.types.is_floating, found)))
        if is_exact and len({getattr(kind, "scale", 0) for kind in found}) > 1:
            return None  # So that a group has the scale of its own cells.
        (key,) = key_types((files, [name]))
        if key.type == pa.string():  # Booleans beside numbers.
            return None
        self.stored[name] = key.type
        return key if len(found) > 1 else None

    def partials_of(self, asked: Of) -> list[Of]:
        if asked.operation == "mean":
            return [Of("sum", asked.column), Of("present", asked.column)]
        if asked.operation == "count_distinct" and asked.column in self.distinct_texts:
            return [asked, Of("count_short", asked.column)]
        is_of_numerals = asked.operation in _ON_NUMBERS and asked.column not in self.stored
        return [asked, Of("places", asked.column)] if is_of_numerals else [asked]

    def _check_numbers(self, files: list[InputInfo]) -> None:
        for operations in (("sum", "mean"), ("median", "quantile")):
            for name in self._columns(*operations):
                if name in self.stored and not is_number(kind := self.stored[name]):
                    lacking = " or ".join(operations)
                    raise InputError(
                        f"{files[0].name}: column {name} is {kind}, which has no {lacking}"
                    )

    def _type(self, asked: Of) -> Any:
        """A Python type is only a hint, for a figure that may need a wider one."""
        operation, stored = asked.operation, self.stored.get(asked.column)
        if operation not in _ON_NUMBERS:
            return pa.string() if operation.endswith("_text") else pa.int64()
        if operation == "mean":
            return pa.float64()
        if stored is None or operation in ("min", "max"):
            return int if stored is None else stored
        if pa.types.is_floating(stored):
            return pa.float64()
        if pa.types.is_integer(stored):
            return int if operation == "sum" else float
        return Decimal


def _cut(given: str, endings: Any) -> tuple[str, str | None]:
    """A name, and what follows its last colon if that is one of these."""
    name, _, ending = given.rpartition(":")
    return (name, ending.lower()) if name and ending.lower() in endings else (given, None)


def _checked_limit(limit: Any) -> int | None:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise UsageError(f"--limit takes a whole number from 0, not {limit!r}")
    return limit


def _asked(job: Job) -> list[Of]:
    """In the order given. A field's last mention takes all the columns that it has left."""
    left = {name: listed(getattr(job, name)) for name in _OPERATIONS[1:]}
    left["count"] = [""] * bool(job.count)
    turns = [name for name in (*job.given(), *_OPERATIONS) if name in left]
    remaining, asked = Counter(job.given()), []
    for name in turns:
        remaining[name] -= 1
        how_many = 1 if remaining[name] > 0 else len(left[name])
        taken, left[name] = left[name][:how_many], left[name][how_many:]
        asked += [_of(name, column) for column in taken]
    return asked


def _of(operation: str, given: str) -> Of:
    if operation == "median":
        return Of(operation, given, Decimal("0.5"))
    if operation == "quantile":
        column, _, q = given.rpartition(":")
        try:
            if column and 0 <= Decimal(q) <= 1:
                return Of(operation, column, Decimal(q))
        except InvalidOperation:
            pass
        raise UsageError(f"--quantile takes COL:Q, with Q from 0 to 1 as in ms:0.95, not {given!r}")
    column, is_text = _cut(given, ["text"] * (operation in ("min", "max")))
    return Of(f"{operation}_text" if is_text else operation, column)


def _types(files: list[InputInfo], names: list[str]) -> list[tuple[str, list[pa.DataType]]]:
    """Each column's different types. A file whose column has none is left out, unless a step's."""
    found: list[dict[pa.DataType, None]] = [{} for _ in names]
    for file in files if names else ():
        for own, kind in zip(found, file.types_of(names), strict=True):
            if kind != pa.null() or file.kind == "step":
                own[shuffled_type(kind)] = None
    return [(name, list(own)) for name, own in zip(names, found, strict=True)]


def _clock(files: list[InputInfo], name: str) -> Any:
    """Stored dates are days already."""
    are_dates = all(file.types_of([name])[0] == pa.date32() for file in files)
    return pa.date32() if files and are_dates else WALL_CLOCK


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
