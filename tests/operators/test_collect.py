"""Pairs come out of the collector as they were yielded, whichever loop took them."""

import enum
import random
from collections import OrderedDict, namedtuple
from itertools import chain

import pytest

from spillmr.codec.columns import to_python
from spillmr.errors import JobError
from spillmr.operators.collect import Collector

Point = namedtuple("Point", "x y")


class Level(enum.IntEnum):
    LOW = 1


class Text(str):
    pass


USUAL = {
    "ones": ("k", 1),
    "floats": ("k", 0.5),
    "text": ("k", "text"),
    "bytes": ("k", b"\xff"),
    "tuples": (("k", 7), (3, "page", True)),
    "one_tuples": (("k",), (3,)),
    "dicts": ("k", {"a": 1, 'b"): exit(': "x"}),
}
ODD_VALUES = [
    *(2, True, 1.0, None, 2**70, Level.LOW, Text("text"), "\0", "\ud800", [1], ()),
    *((3, "page"), (3, "page", 1), (2**70, "page", True), (3, ["page"], True), Point(3, 4)),
    {'b"): exit(': "x", "a": 1},
    {"a": 1, "c": "x"},
    {"a": 1.0, 'b"): exit(': "x"},
    {Text("a"): 1, 'b"): exit(': "x"},
    OrderedDict({"a": 1, 'b"): exit(': "x"}),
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


def test_a_dict_that_is_reused_is_taken_as_it_was():
    def pairs():
        reused = {}
        for number in range(200):
            reused["n"] = number
            yield "k", reused

    assert [v for batch in collected(pairs()) for _, v in batch] == [{"n": n} for n in range(200)]


@pytest.mark.parametrize("wrap", [str, lambda text: (1, text), lambda text: {"a": text}])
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
