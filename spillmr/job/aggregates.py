"""Folds, such as `reducer = spillmr.Sum()`, and `By` for `sort_values`.

The declared aggregates only describe their work; `spillmr.operators.folds` does it, on columns.
"""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from spillmr.errors import UsageError

_ARGUMENTS = {
    "start": [],
    "add": ["state", "value"],
    "merge": ["earlier", "later"],
    "finish": ["state"],
}

Selector = int | str | Callable[[Any], Any] | None
"""Picks from a value: an index, a dict key or attribute name, or a function. None is all of it."""


@dataclass(frozen=True)
class By:
    """The order in which a key's values reach the reducer. Ties keep their input order."""

    field: Selector = None
    descending: bool = False


class Fold:
    """Reduces a key's values, or the part of each that `of` picks, to one value.

    A subclass defines `start`, `add`, `merge` and perhaps `finish`. As a job's `reducer` it
    combines by itself: stretches of a key's values become states, which are merged in input order.
    A state is anything picklable. `add` and `merge` may change the first that they are given.
    """

    of: Selector = None

    def __new__(cls, *_: Any, **__: Any) -> Self:
        fold = super().__new__(cls)
        for name in _ARGUMENTS:
            _check_method(fold, name)
        return fold

    def __init__(self, *, of: Selector = None) -> None:
        self.of = of

    def start(self) -> Any:
        """A new state, of no values."""
        raise NotImplementedError

    def add(self, state: Any, value: Any) -> Any:
        """The state after one more value."""
        raise NotImplementedError

    def merge(self, earlier: Any, later: Any) -> Any:
        """The state that adding the values of `later` to `earlier` would give."""
        raise NotImplementedError

    def finish(self, state: Any) -> Any:
        """The result for a key, from the state of all its values."""
        return state


def _check_method(fold: Fold, name: str) -> None:
    owner, method = type(fold).__name__, getattr(fold, name)
    is_inherited = getattr(type(fold), name) is getattr(Fold, name)
    if isinstance(fold, _Declared):
        if not is_inherited:
            raise UsageError(f"{owner}.{name} would never be called; subclass spillmr.Fold")
        return
    wanted = f"def {name}({', '.join(['self', *_ARGUMENTS[name]])})"
    if is_inherited and name != "finish":
        raise UsageError(f"the fold {owner} needs a method: {wanted}")
    if inspect.isgeneratorfunction(method) or inspect.iscoroutinefunction(method):
        raise UsageError(f"{owner}.{name} must return its result, and cannot yield or be async")
    try:
        inspect.signature(method).bind(*_ARGUMENTS[name])
    except TypeError:
        raise UsageError(f"{owner}.{name} must be a method like this: {wanted}") from None
    except ValueError:
        pass  # Code that is not Python's may have no signature to check.


@dataclass(frozen=True)
class _Declared(Fold):
    """A fold that the engine knows, and computes without these methods."""

    _: KW_ONLY
    of: Selector = None


class Sum(_Declared):
    """The sum, exact for ints and Decimals. None is skipped."""


class Count(_Declared):
    """The number of values."""


class Mean(_Declared):
    """The arithmetic mean. None is skipped."""


class First(_Declared):
    """The first value in input order."""


class Last(_Declared):
    """The last value in input order."""


@dataclass(frozen=True)
class Min(_Declared):
    """The value whose `by` is least; the earlier one on a tie. None is skipped."""

    by: Selector = None


@dataclass(frozen=True)
class Max(_Declared):
    """The value whose `by` is greatest; the earlier one on a tie. None is skipped."""

    by: Selector = None


@dataclass(frozen=True)
class Top(_Declared):
    """A list of the `n` values whose `by` is greatest, greatest first. None is skipped."""

    n: int
    by: Selector = None

    def __post_init__(self) -> None:
        if not isinstance(self.n, int) or self.n < 1:
            raise UsageError(f"Top needs a whole number of at least 1, not {self.n!r}")


def is_declared(member: object) -> bool:
    """Whether a job's `reducer` or `combiner` is a fold or a tuple of them."""
    members = member if isinstance(member, tuple) and member else (member,)
    return all(isinstance(one, Fold) for one in members)
