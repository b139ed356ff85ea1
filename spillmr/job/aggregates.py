"""Declared reducers, such as `reducer = spillmr.Sum()`, and `By` for `sort_values`.

These only describe the work; `spillmr.operators.folds` does it, on whole columns.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from spillmr.errors import UsageError

Selector = int | str | Callable[[Any], Any] | None
"""Picks from a value: an index, a dict key or attribute name, or a function. None is all of it."""


@dataclass(frozen=True)
class By:
    """The order in which a key's values reach the reducer. Ties keep their input order."""

    field: Selector = None
    descending: bool = False


@dataclass(frozen=True)
class Aggregate:
    """Reduces a key's values, or the part of each that `of` picks, to one value."""

    _: KW_ONLY
    of: Selector = None


class Sum(Aggregate):
    """The sum, exact for ints and Decimals. None is skipped."""


class Count(Aggregate):
    """The number of values."""


class Mean(Aggregate):
    """The arithmetic mean. None is skipped."""


class First(Aggregate):
    """The first value in input order."""


class Last(Aggregate):
    """The last value in input order."""


@dataclass(frozen=True)
class Min(Aggregate):
    """The value whose `by` is least; the earlier one on a tie. None is skipped."""

    by: Selector = None


@dataclass(frozen=True)
class Max(Aggregate):
    """The value whose `by` is greatest; the earlier one on a tie. None is skipped."""

    by: Selector = None


@dataclass(frozen=True)
class Top(Aggregate):
    """A list of the `n` values whose `by` is greatest, greatest first. None is skipped."""

    n: int
    by: Selector = None

    def __post_init__(self) -> None:
        if not isinstance(self.n, int) or self.n < 1:
            raise UsageError(f"Top needs a whole number of at least 1, not {self.n!r}")


def is_declared(member: object) -> bool:
    """Whether a job's `reducer` or `combiner` is an aggregate or a tuple of them."""
    members = member if isinstance(member, tuple) and member else (member,)
    return all(isinstance(one, Aggregate) for one in members)
