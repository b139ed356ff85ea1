"""The shape that fits a sample of keys or values."""

from collections.abc import Hashable, Iterable
from functools import reduce
from types import NoneType
from typing import Any

from msgspec.structs import replace

from spillmr.codec.columns import are_field_names
from spillmr.codec.columns.classes import record_of
from spillmr.operators.unrolled.sealed import SEALABLE
from spillmr.operators.unrolled.shapes import (
    ANYTHING,
    DEEPEST,
    SCALARS,
    Constant,
    Either,
    Fields,
    ListOf,
    Scalar,
    Shape,
    Unchecked,
)
from spillmr.operators.unrolled.snapshots import TEXT, fixed_size, is_small
from spillmr.system import tuning


def shape_of_all(values: Iterable[Any]) -> Shape:
    return reduce(merged, map(_shape_of, values))


def as_key(shape: Shape) -> Shape:
    """Keys are taken apart only if they are tuples, and only once."""
    if isinstance(shape, Scalar) and shape.kind in SEALABLE:
        return shape
    if not isinstance(shape, Fields) or not issubclass(shape.kind, tuple):
        return Unchecked()
    return replace(
        shape,
        items=tuple(each if isinstance(each, Scalar) else Unchecked() for each in shape.items),
    )


def _shape_of(value: Any, depth: int = 0) -> Shape:
    kind = type(value)
    if kind in TEXT or is_small(kind):
        return Scalar(kind)
    if kind is list:
        return _shape_of_list(value)
    names, items = _fields_of(value) if depth < DEEPEST else ((), ())
    if not items:
        return ANYTHING
    shape = Fields(kind, tuple(_shape_of(item, depth + 1) for item in items), names)
    return shape if shape.leaves() <= tuning.MOST_UNROLLED_ITEMS else ANYTHING


def _shape_of_list(items: list[Any]) -> Shape:
    if len(items) > tuning.LONGEST_UNROLLED_LIST or fixed_size(items) < 0:
        return ANYTHING
    kinds = set(map(type, items))
    if len(kinds - {NoneType}) > 1 and len(items) <= tuning.LONGEST_UNROLLED_ROW:
        return Fields(list, tuple(_shape_of(item, DEEPEST) for item in items))
    if len(kinds) == 1 and isinstance(item := _shape_of(items[0], DEEPEST), Scalar):
        return ListOf(item)
    return ListOf(ANYTHING if items else None)


def _fields_of(value: Any) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """The names and the values, or none if it is not to be taken apart."""
    kind: Any = type(value)
    most = tuning.MOST_UNROLLED_ITEMS
    if kind is tuple and len(value) <= most:
        return (), value
    if kind is dict and len(value) <= most and are_field_names(value):
        return tuple(value), tuple(value.values())
    if (record := record_of(kind)) is None or len(record.names) > most:
        return (), ()
    if record.has_dict and vars(value).keys() != set(() if record.is_tuple else record.names):
        return (), ()
    if record.is_tuple:
        return record.names, tuple(value) if len(value) == len(record.names) else ()
    return record.names, tuple(getattr(value, name, None) for name in record.names)


def merged(first: Shape, second: Shape) -> Shape:
    """A shape that both fit."""
    first, second = (
        Scalar(int) if isinstance(each, Constant) else each for each in (first, second)
    )
    if first == second:
        return first
    if ANYTHING in (first, second):
        return ANYTHING
    options: dict[Hashable, Any] = {}
    for option in (*_containers(first), *_containers(second)):
        earlier = options.get(trait := _trait(option))
        options[trait] = option if earlier is None else _merged_alike(earlier, option)
    if ANYTHING in options.values() or len(options) > tuning.MOST_UNROLLED_ALTERNATIVES:
        return ANYTHING
    if len(options) == 1 and all(isinstance(each, Fields | ListOf) for each in (first, second)):
        return options.popitem()[1]
    # In an order that is the same in every task, so that like batches get one Arrow type.
    return (
        Either(tuple(options[trait] for trait in sorted(options, key=str))) if options else SCALARS
    )


def _containers(shape: Shape) -> tuple[Fields | ListOf, ...]:
    if isinstance(shape, Either):
        return shape.options
    return (shape,) if isinstance(shape, Fields | ListOf) else ()


def _trait(shape: Fields | ListOf) -> Hashable:
    """What the loop tells options apart by."""
    if isinstance(shape, ListOf):
        return list
    return (tuple, len(shape.items)) if shape.kind is tuple else shape.kind


def _merged_alike(first: Fields | ListOf, second: Fields | ListOf) -> Shape:
    if isinstance(first, Fields) and isinstance(second, Fields):
        if (first.names, len(first.items)) == (second.names, len(second.items)):
            return replace(first, items=tuple(map(merged, first.items, second.items)))
        return ListOf(ANYTHING) if first.kind is list else ANYTHING
    both = {first, second} - {ListOf(None)} or {first}
    return one if isinstance(one := both.pop(), ListOf) and not both else ListOf(ANYTHING)
