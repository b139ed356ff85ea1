import random
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from spillmr.codec.columns import to_column, to_python, tuple_column
from spillmr.shuffle.merge import merge
from spillmr.shuffle.rows import Rows, with_continuations
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.sort import sort_rows
from spillmr.shuffle.spiller import Combining, Layout, Spiller, TableSizes
from spillmr.shuffle.stores import LocalDisk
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


@pytest.mark.parametrize("last", ["dropped", "kept"])
def test_a_combiner_may_leave_nothing_of_a_full_table(last, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "ROWS_PACKED_APART", 1)
    storage = Storage(LocalDisk(), str(tmp_path), 1000)
    combining = Combining(rewrite=lambda batch: batch.heads().slice(0, 0))
    spiller = Spiller(storage, Layout(), combining, TableSizes(1000, 1000, 1000))
    spiller.add(Rows.of(pa.repeat(b"a", 100), pa.nulls(100)))
    kept = [b"b", b"cd"] if last == "kept" else []
    spiller.add(Rows.of(pa.array(kept, pa.binary()), pa.nulls(len(kept))))
    found = [rows for spill in spiller.close() for rows in storage.read(spill)]
    assert listed(*found) == [(key, "None") for key in kept]


@pytest.mark.parametrize("seed", range(12))
def test_runs_of_any_widths_merge_as_a_stable_sort_would(seed, tmp_path, monkeypatch):
    """Each spill has its own widths, integer sizes and nulls. Keys differ by trailing NULs."""
    monkeypatch.setattr(tuning, "SMALLEST_MERGE_BATCH", 1)
    rng = random.Random(seed)
    storage = Storage(LocalDisk(), str(tmp_path), 4000)
    spiller = Spiller(storage, Layout(), Combining(), TableSizes(*[1 << 30] * 3))
    prefix, expected = b"p" * rng.choice([0, 7, 30]), []

    def texts(count, alphabet):
        longest = rng.choice([1, 3, 4, 5, 8, 9, 13])
        shortest = rng.choice([0, longest - 1, longest])
        return [
            bytes(rng.choices(alphabet, k=rng.randint(shortest, longest))) for _ in range(count)
        ]

    for _ in range(rng.choice([3, 15])):
        count, edge = rng.choice([1, 40, 700]), 2 ** rng.choice([7, 15, 31, 62])
        gaps = [None] * rng.randrange(2)
        numbers = rng.choices([-edge, edge - rng.randrange(2), 0, *gaps], k=count)
        cells = [rng.choice([text, *gaps]) for text in texts(count, b"\0x")]
        keys, order = [prefix + key for key in texts(count, b"\0\0\0\1\xff")], texts(count, b"\0\1")
        columns = pa.array(numbers, pa.int64()), pa.array(cells, pa.binary())
        values = tuple_column(
            [pa.array(range(len(expected), len(expected) + count)), *columns], count
        )
        order = order if seed % 2 else [b""] * count
        given = pa.array(order, pa.binary()) if seed % 2 else None
        spiller.add(Rows.of(pa.array(keys, pa.binary()), values, order=given))
        spiller.spill()
        expected += zip(keys, order, to_python(values), strict=True)
    runs = [list(storage.read(spill)) for spill in spiller.spills]
    assert any(rows.is_packed for run in runs for rows in run)
    batches = list(with_continuations(merge(list(map(iter, runs)), rng.choice([20_000, 1 << 24]))))
    expected.sort(key=lambda row: row[:2])
    assert listed(*(b.gathered() for b in batches)) == [(k, repr(v)) for k, _, v in expected]
    groups = sum(len(batch.starts) - batch.continues for batch in batches)
    assert groups == len({key for key, _, _ in expected})


@pytest.mark.parametrize("kind", VALUES)
def test_packed_rows_weigh_at_least_what_they_unpack_to(kind):
    rng = random.Random(1)
    plain = rows_of(to_column([VALUES[kind](rng) for _ in range(200)]), rng)
    rows = Rows.packed([plain])
    bitmaps = 2 * 200 // 8
    assert rows.size + bitmaps >= rows.unpacked().size
    assert rows.batch.nbytes <= rows.weight <= 2 * plain.weight


@pytest.mark.parametrize(("width", "size"), [(2, 4), (9, 10), (13, 16), (28, 32), (62, 63)])
def test_records_are_rounded_up_with_zeros(width, size):
    rows = Rows.packed([Rows.of(pa.repeat(b"k" * width, 50), pa.repeat(1, 50))])
    assert set(rows.batch.column(0).to_pylist()) == {(b"k" * width + b"\1").ljust(size, b"\0")}
    assert listed(rows.take(np.array([49, 0]))) == [(b"k" * width, "1")] * 2
