"""MapReduce the slow and obvious way. It shares no code with the package."""

from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import groupby, zip_longest


def map_reduce(pairs, reducer=None):
    """The result for a mapper's pairs. A group is spelt as its first key in input order."""
    result = []
    in_order = sorted(pairs, key=lambda pair: rank(pair[0]))
    for _, group in groupby(in_order, lambda pair: rank(pair[0])):
        members = list(group)
        values = iter([value for _, value in members])
        result += reducer(members[0][0], values) if reducer else members
    return result


def rank(key):
    """Python values that compare as keys do, and are equal when keys are one group."""
    match key:
        case str():
            return 0, key
        case bytes():
            return 1, key
        case int() | float() | Decimal():
            number = Decimal.from_float(key) if isinstance(key, float) else Decimal(key)
            return (2, 1) if number.is_nan() else (2, 0, number)
        case datetime(tzinfo=None):
            return 4, key
        case datetime():
            return 5, key - datetime(1970, 1, 1, tzinfo=UTC)
        case date():
            return 3, key
        case tuple():
            return 6, tuple(map(rank, key))
        case None:
            return (7,)
    raise TypeError(key)


def exact(value):
    """Text that is equal only for equal values of the same types, and for NaNs."""
    kind = type(value).__name__
    match value:
        case dict():
            return f"{kind}({exact(list(value.items()))})"
        case list() | tuple():
            return f"{kind}({', '.join(map(exact, value))})"
        case set() | frozenset():
            return f"{kind}({', '.join(sorted(map(exact, value)))})"
        case int() | Decimal():
            return f"{kind}({Decimal(value)})"
        case datetime():
            return f"{kind}({value.isoformat()})"
    return f"{kind}({value!r})"


def assert_same(found, expected):
    both = zip_longest(map(exact, found), map(exact, expected))
    for position, (one, other) in enumerate(both):
        assert one == other, f"item {position} is\n{one}\nand should be\n{other}"
