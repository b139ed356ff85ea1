"""The table against plain Python, on batches that change in type, in range and in their nulls."""

import datetime as dt
import random
from collections import defaultdict
from decimal import Decimal, localcontext

import numpy as np
import pyarrow as pa
import pytest

from spillmr import Count, First, Last, Max, Mean, Min, Sum, Top
from spillmr.codec.columns import to_python
from spillmr.codec.concat import concat
from spillmr.codec.user_columns import from_job
from spillmr.codec.words import every_other
from spillmr.operators.folds import FoldTable, fold_of, keys_from_job
from spillmr.shuffle.rows import Groups
from spillmr.system.budget import Budget

BUDGET = Budget(1 << 30, 1)
TEXTS = ["", "a", "a\0", "\0", "é", "12345678", "123456789", "x" * 33, "x" * 128, "x" * 129]


def picked(rng, size, choices, kind=None):
    nulls = rng.choice([0, 0, 0.2, 1])
    return pa.array(
        [None if rng.random() < nulls else rng.choice(choices) for _ in range(size)], kind
    )


def views(rng, size):
    cells = rng.choices(TEXTS[: rng.randint(1, len(TEXTS))], k=size)
    return every_other(pa.array([text for cell in cells for text in (cell, ",gap,")][:-1]))


KEYS = {
    "text": lambda rng, size: picked(rng, size, TEXTS[: rng.randint(1, 10)], pa.string()),
    "many texts": lambda rng, size: pa.array([f"k{rng.randrange(900)}" for _ in range(size)]),
    "bytes": lambda rng, size: picked(rng, size, [b"", b"\0\xff", b"\xff", b"\0\xfe"], pa.binary()),
    "views": views,
    "categories": lambda rng, size: picked(rng, size, TEXTS, pa.string()).dictionary_encode(),
    "few categories": lambda rng, size: pa.array(
        rng.choices(["", "a", "x" * 129, None], k=size), pa.string()
    ).dictionary_encode(null_encoding="encode"),
    "close ints": lambda rng, size: picked(rng, size, range(at := rng.randint(-99, 99), at + 9)),
    "far ints": lambda rng, size: picked(rng, size, [0, -1, rng.choice([5, -(2**63), 2**63 - 1])]),
    "uint64": lambda rng, size: picked(rng, size, [1, rng.choice([2, 2**64 - 1])], pa.uint64()),
    "int8": lambda rng, size: picked(rng, size, [-128, 0, 127], pa.int8()),
    "dates": lambda rng, size: picked(
        rng, size, [dt.date(2026, 3, d) for d in (1, 9)], pa.date32()
    ),
    "flags": lambda rng, size: picked(rng, size, [True, False], pa.bool_()),
    "floats": lambda rng, size: picked(rng, size, [0.0, -0.0, 1.5], pa.float32()),
    "decimals": lambda rng, size: picked(rng, size, [1, -(10**30)], pa.decimal128(38, 2)),
    "json": lambda rng, size: pa.json_().wrap_array(
        picked(rng, size, ["1", "1.0", "1e0", '"a"', '"\\u0061"'], pa.string())
    ),
    "lists": lambda rng, size: rng.choices(["a", 1], k=size),
}
NUMBERS = [
    ([1], pa.int64()),
    ([2], pa.int8()),
    (range(-5, 5), pa.int32()),
    ([2**62, -3, 2**63 - 1], pa.int64()),
    ([2**64 - 1, 4], pa.uint64()),
    ([Decimal("1.50"), Decimal("-0.25")], pa.decimal64(9, 2)),
    ([Decimal("0.125"), Decimal(10**30)], pa.decimal128(38, 3)),
    ([Decimal("9" * 38), Decimal(-1)], pa.decimal128(38, 0)),
    ([None], pa.null()),
]
VALUES = {
    "constant": lambda rng, size: pa.array([3] * size),
    "ints": lambda rng, size: picked(rng, size, *rng.choice(NUMBERS[:5])),
    "exact": lambda rng, size: picked(rng, size, *rng.choice(NUMBERS)),
    "floats": lambda rng, size: picked(
        rng, size, [0.5, -2.0, rng.choice([8.0, -0.0])], pa.float32()
    ),
}


def through_a_table(declared, batches, limit=1 << 20, widens=False):
    """Each key's result, and how many rows the table sent on."""
    fold, keys, states = fold_of(declared, BUDGET), [], []

    def send(some, own):
        keys.extend(to_python(some))
        states.append(own)

    table = FoldTable(fold, widens, limit, send, lambda k, v: send(k, fold.start(v)))
    for some, values in batches:
        table.add(keys_from_job(some), from_job(values))
    table.empty()
    assert len(keys) + table.merged == sum(len(from_job(values)) for _, values in batches)
    numbers = {}
    ids = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    merged = fold.merge(concat(states, widens), Groups(ids, len(numbers)))
    results = [row for piece in fold.results(merged) for row in to_python(piece)]
    return dict(zip(numbers, results, strict=True)), len(keys)


def grouped(batches):
    groups = defaultdict(list)
    for keys, values in batches:
        for key, value in zip(to_python(from_job(keys)), values.to_pylist(), strict=True):
            groups[key].append(value)
    return groups


@pytest.mark.parametrize("limit", [20_000, 1 << 20])
@pytest.mark.parametrize(
    "kinds",
    [
        *KEYS,
        "views,close ints",
        "dates,int8",
        "categories,flags,text",
        "few categories,few categories",
    ],
)
def test_keys_of_any_type_keep_their_first_spelling_and_their_order(kinds, limit):
    rng, batches = random.Random(kinds), []
    for size in rng.choices([1, 40, 200], k=12):
        fields = tuple(KEYS[kind](rng, size) for kind in kinds.split(","))
        batches.append(
            (fields if "," in kinds else fields[0], pa.array(rng.sample(range(999), size)))
        )
    found, _ = through_a_table((Count(), Sum(), First(), Last()), batches, limit)
    expected = {key: (len(v), sum(v), v[0], v[-1]) for key, v in grouped(batches).items()}
    assert sorted(map(repr, found.items())) == sorted(map(repr, expected.items()))
    sums, _ = through_a_table(Sum(), batches, limit)
    assert sorted(map(repr, sums.items())) == sorted(repr((k, v[1])) for k, v in expected.items())


@pytest.mark.parametrize("widens", [False, True])
@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("seed", range(4))
def test_numbers_are_exact_whatever_their_types(kind, widens, seed):
    rng = random.Random(seed)
    sizes = rng.choices([1, 5, 60], k=10)
    batches = [(KEYS["text"](rng, size), VALUES[kind](rng, size)) for size in sizes]
    found, _ = through_a_table((Sum(), Min(), Max(), Mean()), batches, widens=widens)
    for key, values in grouped(batches).items():
        if not (numbers := [value for value in values if value is not None]):
            assert found[key] == (None,) * 4
            continue
        with localcontext(prec=99):
            assert found[key][:3] == (total := sum(numbers), min(numbers), max(numbers))
        assert float(found[key][3]) == pytest.approx(float(total) / len(numbers))


@pytest.mark.parametrize("longest", [3, 20, 60])
def test_the_least_and_greatest_texts(longest):
    rng = random.Random(longest)
    texts = [
        "x" * (longest - 3) + "".join(rng.choices("a\0é", k=rng.randrange(4))) for _ in range(30)
    ]
    batches = [
        (KEYS["many texts"](rng, 999), picked(rng, 999, texts, pa.string())) for _ in range(5)
    ]
    found, _ = through_a_table((Min(), Max()), batches)
    for key, values in grouped(batches).items():
        filled = [value for value in values if value is not None]
        assert found[key] == (min(filled, default=None), max(filled, default=None))


@pytest.mark.parametrize(
    "make", [np.asarray, lambda keys: keys << 40, lambda keys: pa.array(keys).cast("string")]
)
def test_each_key_is_sent_once_while_all_fit(make):
    rng = np.random.default_rng(0)
    batches = [(make(rng.integers(0, 9000, 20_000)), np.ones(20_000, int)) for _ in range(5)]
    found, sent = through_a_table(Sum(), batches, 1 << 22)
    assert (sent, sum(found.values())) == (len(found), 100_000)


def test_a_fold_whose_states_grow_has_no_table():
    assert fold_of((Sum(), Top(3)), BUDGET).simple_folds() is None
