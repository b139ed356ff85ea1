"""Hypothesis strategies for keys and byte strings.

Hypothesis draws only short lists quickly, and the vectorised code has paths that take a thousand
rows. So a *crowd* is a long list from one of the makers in `tests.samples`, by seed and length.
"""

import random
from datetime import timedelta, timezone
from decimal import Decimal
from functools import reduce

from hypothesis import example
from hypothesis import strategies as st

from tests.samples import EDGES, KEYS, LETTERS


class Crowd(list):
    def __init__(self, makers, name, count, seed=None):
        rng = random.Random(name if seed is None else seed)
        super().__init__(makers[name](rng) for _ in range(count))
        self._made_from = name, count, seed

    def _repr_pretty_(self, printer, cycle):
        """How Hypothesis shows it, which it does for every explicit example."""
        printer.text(f"Crowd{self._made_from}")


def crowds(makers, longest):
    names, counts = st.sampled_from(list(makers)), st.integers(1, longest)
    return st.builds(Crowd, st.just(makers), names, counts, st.integers(0, 2**32))


def with_examples(name, values):
    """Have a test always try these as its argument `name`."""
    return lambda test: reduce(lambda so_far, one: example(**{name: one})(so_far), values, test)


def _near(centre):
    whole = st.builds(lambda n, step: centre + n * step, st.integers(-3, 3), _FLOAT_STEPS)
    fractions = st.text("019", min_size=1, max_size=2) | st.text("019", min_size=30, max_size=30)
    exact = st.builds(lambda n, digits: Decimal(f"{n}.{digits}"), whole, fractions)
    return st.one_of(whole, exact, exact.map(float))


_FLOAT_STEPS = st.sampled_from([1, 1024, 2048])
_ZONES = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
_SCALARS = [
    st.text(st.sampled_from(LETTERS) | st.characters() | st.characters(categories=["Cs"])),
    st.binary(),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(),
    st.floats(),
    st.decimals().filter(lambda number: not number.is_snan()),
    st.sampled_from([sign * edge for edge in EDGES for sign in (1, -1)]).flatmap(_near),
    st.booleans(),
    st.dates(),
    st.datetimes(),
    st.datetimes(timezones=_ZONES),
    st.none(),
]
_ANY_KEY = st.recursive(st.one_of(_SCALARS), lambda inner: st.lists(inner).map(tuple), max_leaves=6)
_COLUMNS = st.sampled_from([*_SCALARS, *(scalar | st.none() for scalar in _SCALARS)])
_KINDS = _COLUMNS | st.builds(st.tuples, _COLUMNS, _COLUMNS) | st.just(_ANY_KEY)

key_lists = _KINDS.flatmap(lambda kind: st.lists(kind, min_size=1)) | crowds(KEYS, 1200)
"""Mostly of one type, so that they make a typed column."""


@st.composite
def byte_string_lists(draw):
    """Strings that share prefixes, tie, and differ only in padding or in their last bit."""
    pieces = st.sampled_from([b"\0", b"\1", b"\xff", b"a", b"\0" * 8, b"-" * 31]) | st.binary()
    stems = draw(st.lists(st.lists(pieces, max_size=4).map(b"".join), min_size=1, max_size=4))
    return draw(st.lists(st.builds(bytes.__add__, st.sampled_from(stems), pieces), max_size=60))
