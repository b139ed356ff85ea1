import random
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from spillmr.codec.columns import to_column, to_python
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.sort import sort_rows
from spillmr.system import tuning
from tests.shuffle.test_sort import SHAPES

VALUES = {
    "ones": lambda rng: 1,
    "edges": lambda rng: rng.choice([-128, 127, 0]),
    "past_a_byte": lambda rng: rng.choice([-1, 128]),
    "below_a_byte": lambda rng: rng.choice([-129, 1]),
    "extremes": lambda rng: rng.choice([-(2**63), 2**63 - 1]),
    "floats": lambda rng: rng.choice([0.0, -0.0, 5e-324, float("inf"), 1.5]),
    "flags": lambda rng: rng.choice([True, False, None]),
    "gaps": lambda rng: rng.choice([7, None, 70_000]),
    "nones": lambda rng: None,
    "empty_tuples": lambda rng: (),
    "days": lambda rng: date.fromordinal(rng.randrange(1, 800_000)),
    "times": lambda rng: datetime(2026, 1, 1, microsecond=rng.randrange(10**6)),
    "texts": lambda rng: rng.choice(["", "é", "abc\0", None]),
    "even_texts": lambda rng: f"{rng.randrange(10**5):05}",
    "decimals": lambda rng: Decimal(rng.randrange(-999, 999)).scaleb(-2),
    "nested": lambda rng: (rng.randrange(9), (rng.randbytes(rng.randrange(5)), 2.5), None),
}


def rows_of(values, rng, shortest=0, longest=9):
    keys = [rng.randbytes(rng.randint(shortest, longest)) for _ in range(len(values))]
    return Rows.of(pa.array(keys, pa.binary()), values)


def listed(*pieces):
    return [
        (key, repr(value))
        for rows in pieces
        for key, value in zip(rows.keys.to_pylist(), to_python(rows.values), strict=True)
    ]


@pytest.mark.parametrize("kind", VALUES)
def test_packed_rows_are_the_same_rows(kind, monkeypatch):
    monkeypatch.setattr(tuning, "ROWS_PACKED_APART", 1)
    rng = random.Random(1)
    plain = rows_of(to_column([VALUES[kind](rng) for _ in range(200)]), rng)
    rows = Rows.packed([plain.slice(3, 4), plain.slice(4, 90), plain.slice(90, 200)])
    expected, some = listed(plain)[3:], np.array([150, 0, 196, 7, 7])
    assert rows.is_packed
    assert rows.unpacked().batch.schema == plain.batch.schema
    rows.unpacked().batch.validate(full=True)
    assert listed(rows) == listed(*rows.blocks(300)) == expected
    taken = [expected[row] for row in some]
    assert listed(rows.take(some)) == listed(rows.take(some, rows.column("value", some))) == taken
    assert list(map(rows.slice(5, 9).reader(), range(4))) == [key for key, _ in expected[5:9]]
    assert listed(rows.slice(5, 5)) == []


@pytest.mark.parametrize(
    "column",
    [
        pa.array([0, 255], pa.uint8()),
        pa.array([2**64 - 1, 1], pa.uint64()),
        pa.array([2**32 - 1, 2**31], pa.uint32()),
        pa.array([-0.0, 1e-45], pa.float32()),
        pa.array([Decimal(-1), Decimal(200)], pa.decimal128(38)),
        pa.array([Decimal(2**64 - 1), Decimal(-(10**37))], pa.decimal128(38)),
        pa.array([Decimal(-1), Decimal(10**70)], pa.decimal256(76)),
    ],
    ids=lambda column: str(column.type),
)
def test_narrowing_keeps_every_bit(column):
    rows = Rows.packed([rows_of(column, random.Random(1))])
    assert rows.is_packed
    assert rows.values.equals(column)


@pytest.mark.parametrize(
    "values", [[[1], [2]], [(1, 2), None], ["a" * 300, "b" * 300], ["a" * 200, *[""] * 9]]
)
def test_what_has_no_fair_width_is_left_alone(values):
    plain = rows_of(to_column(values), random.Random(1))
    assert Rows.packed([plain]) is plain


def test_differently_packed_rows_are_joined():
    rng = random.Random(1)
    ones, large, gaps = ([1] * 9, [2**40] * 9, [None, -5] * 4)
    shapes = [(ones, 4, 4), (large, 5, 5), (gaps, 1, 7), (ones, 4, 4)]
    others = [(["text"] * 3, 4, 4), (ones, 300, 300), ([1], 200, 200)]
    for more, stays_packed in (([], True), *(([each], False) for each in others)):
        plain = [rows_of(to_column(values), rng, *sizes) for values, *sizes in shapes + more]
        joined = Rows.concat([Rows.packed([rows]) for rows in plain])
        assert joined.is_packed == stays_packed
        assert listed(joined) == listed(*plain)


@pytest.mark.parametrize("shape", SHAPES)
def test_padding_has_no_say_in_the_order(shape):
    rng = random.Random(1)
    pairs = [(SHAPES[shape](rng)[:12], SHAPES[shape](rng)[-12:] + b"x") for _ in range(1500)]
    keys, order = (pa.array(each, pa.binary()) for each in zip(*pairs, strict=True))
    rows = Rows.packed([Rows.of(keys, pa.array(range(len(pairs))), order=order)])
    assert rows.is_packed or shape == "all_empty"
    found = [row for piece in sort_rows(rows).slices() for row in piece.values().to_pylist()]
    assert found == sorted(range(len(pairs)), key=pairs.__getitem__)


def test_blocks_are_no_heavier_than_the_budget_planned():
    for width, size in [(4, 1 << 18), (100, 1 << 18), (100, 1 << 16)]:
        rows = Rows.packed([rows_of(pa.nulls(20_000), random.Random(1), width, width)])
        one = rows.slice(0, 1)
        assert max(block.weight for block in rows.blocks(size)) <= 2.5 * size + one.weight
    assert max(block.size for block in rows.blocks(size)) <= size + one.size
