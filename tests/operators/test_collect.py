"""Pairs come out of the collector as they were yielded, whichever loop took them."""

import enum
import random
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pytest

from spillmr.codec.columns import holds_pickles, to_column, to_python
from spillmr.errors import JobError
from spillmr.operators.collect import Collector
from spillmr.system import tuning

Point = namedtuple("Point", "x y")


class Level(enum.IntEnum):
    LOW = 1


class Text(str):
    pass


@dataclass
class Order:
    units: Any
    notes: Any


@dataclass(frozen=True, slots=True)
class Price:
    amount: Any


def with_note(order):
    order.note = "more than its fields"
    return order


USUAL = {
    "ones": ("k", 1),
    "floats": ("k", 0.5),
    "text": ("k", "text"),
    "bytes": ("k", b"\xff"),
    "tuples": (("k", 7), (3, "page", True)),
    "one_tuples": (("k",), (3,)),
    "dicts": ("k", {"a": 1, 'b"): exit(': "x"}),
    "records": (Point("k", 7), Order(Point(3, 4), ["a"])),
    "slots": ("k", Price(Decimal("1.0"))),
    "rows": ("k", [3, "page"]),
}
ODD_VALUES = [
    *(2, True, 1.0, None, 2**70, Level.LOW, Text("text"), "\0", "\ud800", [1], ()),
    *((3, "page"), (3, "page", 1), (2**70, "page", True), (3, ["page"], True), Point(3, 4)),
    {'b"): exit(': "x", "a": 1},
    {"a": 1, "c": "x"},
    {"a": 1.0, 'b"): exit(': "x"},
    {Text("a"): 1, 'b"): exit(': "x"},
    OrderedDict({"a": 1, 'b"): exit(': "x"}),
    *(Order(None, []), Order(Point(3, {4}), [1]), with_note(Order(Point(3, 4), ["a"]))),
    *(Price(Decimal("1.00")), Price([1]), [3, ["page"]], [3, "page", 1]),
]
ODD_KEYS = ["other", ("k", 7.0), ("k", 7, 8), ("k", 2**70), Point("k", 7), (Text("k"),), None]


def collected(pairs, limit=1 << 20):
    collector = Collector("mapper", limit, 50, key_columns=True)
    return [
        list(zip(to_python(keys), to_python(values), strict=True))
        for batches in (collector.drain(iter(pairs)), collector.rest())
        for keys, values in batches
    ]


def spelt(value):
    if isinstance(value, Order | Price | Decimal):
        return repr(value), spelt(getattr(value, "__dict__", None))
    if isinstance(value, dict):
        return type(value), list(map(spelt, value.items()))
    return type(value), list(map(spelt, value)) if isinstance(value, tuple | list) else value


@pytest.mark.parametrize("shape", USUAL)
def test_an_odd_pair_among_usual_ones_changes_nothing(shape):
    rng, (key, value) = random.Random(shape), USUAL[shape]
    for odd in [*((key, v) for v in ODD_VALUES), *((k, value) for k in ODD_KEYS)]:
        pairs = [(key, value)] * 150
        pairs[rng.randrange(16, 150)] = odd
        found = [pair for batch in collected(pairs) for pair in batch]
        assert spelt(found) == spelt(pairs), odd


SEALABLE = [
    ("k", 1),
    (7, 0.5),
    (("", "é\ud800"), (3, "page")),
    (-0.0, {"a": "x"}),
    ("k", Point(1, "")),
]


@pytest.mark.parametrize("usual", SEALABLE, ids=ascii)
def test_sealed_pairs_come_back_in_order_around_any_that_cannot_be_sealed(usual, monkeypatch):
    monkeypatch.setattr(tuning, "SEALED_AT_ONCE", 10)
    monkeypatch.setattr(tuning, "SEALED_BATCHES", 8)
    rng, (key, value) = random.Random(1), usual
    odd = [("\0", value), (2**70, value), (None, value), (Text("k"), 1), (key, (3, "a\0"))]
    for pair in [usual, *odd, (key, (2**70, "")), (key, [1]), (key, True), (key, "x" * 9000)]:
        pairs = [usual] * 700
        pairs[rng.randrange(100, 700)] = pair
        collector, batches = Collector("mapper", 8000, 20, key_columns=True, seals=True), []
        for start in range(0, len(pairs), 33):
            batches += collector.drain(iter(pairs[start : start + 33]))
            assert sum(len(keys) for keys, _ in batches) + len(collector) == min(start + 33, 700)
        batches += collector.rest()
        found = [each for batch in batches for each in zip(*map(to_python, batch), strict=True)]
        assert ascii(spelt(found)) == ascii(spelt(pairs)), pair
        assert 20 < max(len(keys) for keys, _ in batches) <= 180


def test_a_sealed_batch_ends_at_about_its_limit():
    collector = Collector("mapper", 1 << 17, 16_384, key_columns=True, seals=True)
    batches = list(collector.drain((f"{n:20}", n) for n in range(50_000)))
    assert 1 << 17 < max(29 * len(keys) for keys, _ in batches) < 1 << 18


SHAPED = {
    "dict": lambda n, inner: {"n": n, "inner": inner},
    "list": lambda n, inner: inner,
    "lists of tuples": lambda n, inner: [Point(n, None)] * (n % 3),
    "row": lambda n, inner: [n, "a", n % 2 or None],
    "dataclass": lambda n, inner: Order(Decimal(n).scaleb(-(n % 3)), inner),
    "nested": lambda n, inner: (Price(np.float32(n)), Point(Level.LOW, inner)),
    "rare None": lambda n, inner: Order(n % 97 or None, inner if n % 89 else None),
    "optional": lambda n, inner: Order(n, inner) if n % 3 else None,
    "either": lambda n, inner: (("a", n), ("b", n, inner), Price(n))[n % 3],
    "zoned": lambda n, inner: datetime.fromtimestamp(n, UTC),
}


@pytest.mark.parametrize("shape", SHAPED)
def test_values_are_taken_as_they_were_at_the_yield_and_not_pickled(shape):
    expected = []

    def pairs():
        for number in range(2080):
            inner = [number] * (number % 4)
            value = SHAPED[shape](number, inner)
            expected.append(repr(value))
            yield "k", value
            for changed in (inner, value, getattr(value, "__dict__", None)):
                if isinstance(changed, list | dict):
                    changed.clear()

    collector = Collector("mapper", 1 << 20, 200)
    columns = [to_column(values) for _, values in chain(collector.drain(pairs()), collector.rest())]
    assert [repr(value) for column in columns for value in to_python(column)] == expected
    assert not any(holds_pickles(column.type) for column in columns[5:])


@pytest.mark.parametrize("before", [3, 100])
def test_a_list_that_repeats_a_long_text_stays_small(before):
    values = [*[["a"]] * before, ["x" * 10_000] * 1000, *[["a"]] * 100]
    collector = Collector("mapper", 100_000, 200)
    batches = chain(collector.drain(("k", value) for value in values), collector.rest())
    columns = [to_column(each) for _, each in batches]
    assert [value for column in columns for value in to_python(column)] == values
    assert sum(column.nbytes for column in columns) < 100_000


def test_pairs_of_any_shapes_can_be_forgotten():
    values = [SHAPED["either"](number, [number]) for number in range(40)]
    collector = Collector("mapper", 1 << 20, 200)
    batches = list(collector.drain(("k", value) for value in values))
    collector.truncate(len(collector) - 5)
    assert [v for _, each in [*batches, *collector.rest()] for v in to_python(each)] == values[:-5]


@pytest.mark.parametrize(
    "wrap",
    [
        str,
        lambda text: (1, text),
        lambda text: {"a": text},
        lambda text: [text],
        lambda text: Order(1, text),
    ],
)
def test_values_that_turn_large_end_their_batch(wrap):
    pairs = [("k", wrap("x" * (1 if number < 70 else 6000))) for number in range(100)]
    large = [sum(v == pairs[-1][1] for _, v in batch) for batch in collected(pairs, 10_000)]
    assert sum(large) == 30
    assert max(large) <= 2


@pytest.mark.parametrize("wrong", ["ab", ("a", "b", "c"), 7, {"a": 1, "b": 2}])
def test_what_is_not_a_pair_is_refused_after_many_that_were(wrong):
    with pytest.raises(JobError, match="must yield"):
        collected([("a", "b")] * 100 + [wrong])


def test_a_pair_that_is_an_iterator_is_unpacked_once():
    pairs = [(number, number) for number in range(100)] + [(100, 0.5)]
    assert [pair for batch in collected(map(iter, pairs)) for pair in batch] == pairs
    with pytest.raises(JobError, match="must yield"):
        collected(map(iter, [*pairs[:-1], range(5)]))


@pytest.mark.parametrize("wrap", [str, lambda text: (1, text)])
@pytest.mark.parametrize("every", [1, 2, 5])
@pytest.mark.parametrize("value", [1, [1]])
def test_keys_that_turn_large_end_their_batch(wrap, every, value):
    large, made = wrap("x" * 20_000), []
    keys = [large if n >= 5000 and n % every == 0 else wrap("x") for n in range(9000)]
    collector, taken = Collector("mapper", 50_000, 16_384, key_columns=True), []
    pairs = (made.append(key) or (key, value) for key in keys)
    for batch, _ in chain(collector.drain(pairs), collector.rest()):
        assert made[len(taken) :].count(large) < 100
        taken += to_python(batch)
    assert taken == keys
