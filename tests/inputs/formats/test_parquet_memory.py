"""Parquet is read in bounded pieces. A tiny share makes small files take every path."""

import os
import random
import struct
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillmr
from spillmr.builtins import Aggregate
from spillmr.codec import thrift
from spillmr.errors import InputError, RecordTooLargeError
from spillmr.inputs.batch import ReadRequest
from spillmr.inputs.formats.parquet import compression, pages, row_groups, weights
from spillmr.inputs.formats.parquet.records import parquet_schema
from spillmr.inputs.paths import Lister
from spillmr.inputs.reading import Reading
from spillmr.inputs.records import read_batches
from spillmr.inputs.splits import Limits, Split
from spillmr.system.units import KIB, MIB
from tests.running import rows_of, run, write

SHARE, BLOCK = 2 * MIB, 32 * KIB


def batches_of(path, share=SHARE, record=SHARE // 8, **reading):
    reading = Reading(directory=os.getcwd(), format="parquet", **reading)
    (file,) = Lister(False, None, []).files(path, reading)
    os.makedirs("scratch", exist_ok=True)
    wanted = ReadRequest(True, Limits(BLOCK, record), None, share=share, scratch="scratch")
    batches = [batch.records for batch, _ in read_batches([Split(file, 0, file.size)], wanted)]
    assert not os.listdir("scratch")
    return batches


def rows_in(batches):
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.fixture
def decoded(monkeypatch):
    """The size and the width of each piece that Arrow was asked to decode."""
    seen, steps = [], row_groups.GroupReader._steps

    def watched(*arguments):
        for piece in steps(*arguments):
            seen.append((piece.nbytes, piece.num_columns))
            yield piece

    monkeypatch.setattr(row_groups.GroupReader, "_steps", watched)
    return seen


def text(n):
    return f"{n:09d} " * 1000


SHAPES = {
    "text": (text, ""),
    "repeated text": (lambda n: text(n % 2), "s"),
    "list of numbers": (lambda n: [0] * 1200, []),
    "list of texts": (lambda n: [str(n % 3) * 100] * 100, None),
    "struct": (lambda n: {"id": n, "parts": [{"body": text(n)}, None]}, {"id": 0, "parts": []}),
}
WRITERS = {
    "default": {},
    "no stored schema": {"store_schema": False},
    "small pages": {"write_batch_size": 8, "data_page_size": 4096, "compression": "zstd"},
    "plain v2": {"use_dictionary": False, "data_page_version": "2.0", "compression": "gzip"},
    "checksums": {"write_page_checksum": True, "compression": "none"},
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_large_rows_among_small_ones_are_decoded_a_few_at_a_time(shape, writer, decoded):
    large, small = SHAPES[shape]
    cells = [large(n) if 3000 <= n < 3300 else small for n in range(4000)]
    table = pa.table({"n": range(4000), "body": cells})
    pq.write_table(table, "t", **WRITERS[writer])
    batches = batches_of("t")
    assert pa.Table.from_batches(batches).equals(table)
    assert max(size for size, _ in decoded) <= SHARE // 4 < table.nbytes // 4
    assert max(batch.nbytes for batch in batches) <= 2 * BLOCK
    assert len(batches) < 4 * table.nbytes // BLOCK


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_texts_stored_as_differences_are_weighed_as_they_will_be_decoded(encoding, decoded):
    table = pa.table({"body": [None, "s"] * 2000 + ["x" * 10_000 + str(n) for n in range(300)]})
    pq.write_table(table, "t", use_dictionary=False, column_encoding=encoding)
    assert pa.Table.from_batches(batches_of("t")).equals(table)
    assert max(size for size, _ in decoded) <= SHARE // 4


def test_a_wide_row_group_is_read_some_columns_at_a_time(decoded):
    rng = random.Random(1)
    columns = {f"c{n}": [rng.random() for _ in range(3000)] for n in range(60)}
    columns["late"] = [None] * 2900 + list(map(text, range(100)))
    columns["amount"] = [Decimal(n) / 4 for n in range(3000)]
    columns["at"] = pa.array(range(3000), pa.timestamp("ns", "Asia/Tokyo"))
    columns["kind"] = pa.array(["b", None, "a"] * 1000).dictionary_encode()
    table = pa.table(columns)
    pq.write_table(table, "t", row_group_size=2000)
    assert pa.Table.from_batches(batches_of("t")).equals(table)
    assert max(width for _, width in decoded) < 20
    chosen = ("late", "c7", "kind", "c7", *(f"c{n}" for n in range(59, 30, -1)))
    assert pa.Table.from_batches(batches_of("t", columns=chosen)).equals(table.select(chosen))


def test_a_wide_struct_is_read_some_fields_at_a_time():
    rng = random.Random(7)

    def cell(n):
        numbers = {f"c{at}": rng.random() for at in range(80)}
        return {"first": [n, None], "body": text(n) if n < 100 else None, **numbers}

    table = pa.table({"s": [cell(n) if n % 7 else None for n in range(1500)], "n": range(1500)})
    pq.write_table(table, "t")
    assert pa.Table.from_batches(batches_of("t")).equals(table)


def test_a_long_list_and_a_long_text_in_different_rows_are_not_a_large_row():
    table = pa.table({"texts": [["a"] * 20_000, None, ["x" * 100_000], [], [None, "b"]] * 9})
    pq.write_table(table, "t")
    assert pa.Table.from_batches(batches_of("t")).equals(table)


def test_rows_are_counted_across_pieces_of_levels():
    rng = random.Random(8)
    for _ in range(300):
        levels = rng.choices([0, 1], [1, rng.choice([1, 20])], k=30)
        cuts = sorted(rng.sample(range(1, 30), 4))
        leading, *rows = "".join(map(str, levels)).split("0")
        expected = len(leading), len(rows), max((len(row) + 1 for row in rows), default=0)
        assert weights._rows_among(np.split(np.array(levels), cuts)) == expected


@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip", "brotli", "uncompressed"])
def test_duckdbs_large_pages_are_read_without_being_held(codec, decoded):
    rows = "select i, if(i % 9 = 0, null, repeat(md5(i::varchar), 64)) t from range(2000) r(i)"
    duckdb.sql(f"copy ({rows}) to 't' (format parquet, compression {codec})")
    assert pa.Table.from_batches(batches_of("t")).equals(pq.read_table("t"))
    assert max(size for size, _ in decoded) <= SHARE // 4


def test_snappy_is_decompressed_in_pieces():
    rng = random.Random(2)
    words = [rng.randbytes(rng.randrange(1, 90)) for _ in range(500)]
    data = b"".join(rng.choices(words, k=40_000)) + rng.randbytes(MIB + 7) + bytes(3 * MIB)
    packed = pa.compress(data, "snappy", asbytes=True)
    pieces = list(
        compression.decompressed(
            lambda a, n: packed[a : a + n], len(packed), len(data), "SNAPPY", 0
        )
    )
    assert b"".join(pieces) == data
    assert max(map(len, pieces)) < 2 * MIB


def test_the_quick_way_to_lengths_agrees_with_the_plain_one_or_gives_up():
    rng, answered = random.Random(3), 0
    for _ in range(2000):
        alphabet, longest = rng.choice([b"ab", b"\0\0\1a"]), rng.choice([3, 40, 300])
        values = [bytes(rng.choices(alphabet, k=rng.randrange(longest))) for _ in range(6)]
        data = b"".join(struct.pack("<I", len(value)) + value for value in values)
        found = pages._short_lengths(data).tolist()
        assert found == list(map(len, values))[: len(found)]
        assert pages._any_lengths(data).tolist() == list(map(len, values))
        answered += len(found) == len(values)
    assert answered > 300


def test_thrift_reads_what_it_writes():
    value = {1: -5, 2: thrift.Long(1 << 40), 4: [{1: b"x" * 200}] * 20, 9: {3: [1, 2]}}
    assert thrift.Reader(thrift.encode(value).data).struct() == value


def categorical(codes, categories, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32()), categories, ordered=ordered)


def test_a_batch_keeps_few_categories_in_their_order():
    sizes = categorical([2, None, 0] * 9000, ["small", "medium", "large"], ordered=True)
    nested = pa.ListArray.from_arrays(range(len(sizes) + 1), sizes)
    table = pa.table({"size": sizes, "sizes": nested})
    pq.write_table(table, "t")
    batches = batches_of("t")
    assert len(batches) > 1 and rows_in(batches) == table.to_pylist()
    for batch in batches:
        assert batch.schema.types == table.schema.types
        assert batch["size"].dictionary.to_pylist() == ["small", "medium", "large"]


@pytest.mark.parametrize("share", [SHARE, 64 * MIB])
def test_a_batch_does_not_carry_all_of_many_categories(share):
    names = [f"customer {n}" for n in range(30_000)]
    table = pa.table({"who": categorical([n * 7 % 30_000 for n in range(40_000)], names)})
    pq.write_table(table, "t")
    batches = batches_of("t", share)
    assert rows_in(batches) == table.to_pylist()
    assert {batch.schema.types[0] for batch in batches} == {table.schema.types[0]}
    assert len(batches) < 100 and all(len(b["who"].dictionary) <= len(b) for b in batches)


class Lengths(spillmr.Job):
    input_format = "parquet"
    reducer = spillmr.Sum()

    def mapper(self, path, row):
        yield row["k"], len(row["body"])


def test_jobs_read_long_dictionary_values_after_short_ones():
    body = categorical([0] * 100 + [1] * 2000, ["s", "x" * 20_000])
    for stored in (True, False):
        pq.write_table(
            pa.table({"k": ["a"] * 2100, "body": body}), "t.parquet", store_schema=stored
        )
        assert rows_of(Aggregate(by="k", count_distinct="body"), "t.parquet") == [("a", 2)]
        assert rows_of(Lengths, "t.parquet") == [("a", 100 + 2000 * 20_000)]


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}])
@pytest.mark.parametrize(
    "cell",
    ["x" * 3 * MIB, [0] * 400_000, ["x" * 100, None] * 70_000],
    ids=["text", "list", "texts"],
)
def test_a_row_past_the_limit_is_refused_before_it_is_decoded(cell, options, decoded):
    pq.write_table(pa.table({"body": [None] * 50 + [cell]}), "t", **options)
    with pytest.raises(RecordTooLargeError, match=r"t, rows 1 to 51: a row takes .* --memory"):
        batches_of("t")
    assert not decoded


def test_a_row_too_large_for_one_of_two_workers_is_read_alone():
    pq.write_table(pa.table({"k": [1, 1], "body": ["x" * 12 * MIB, "y"]}), "t")
    result = run(Lengths, "t", scheduler="cpu_parallel", workers=2, memory="256M")
    assert list(result) == [(1, 12 * MIB + 1)]


def test_damage_is_an_error_that_names_the_file_on_every_path():
    rng = random.Random(4)
    table = pa.table({"a": [[text(n)] for n in range(80)], "b": list(map(str, range(80)))})
    pq.write_table(table, "t", write_page_checksum=True, write_statistics=False)
    with open("t", "rb") as file:
        whole = file.read()
    chunk = pq.read_metadata("t").row_group(0).column(0)
    starts = [4, chunk.data_page_offset, 2000]
    failures = 0
    for at in [start + step for start in starts for step in range(24)]:
        write("t", whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        try:
            found = rows_in(batches_of("t"))
        except (InputError, RecordTooLargeError) as error:
            assert str(error).startswith(("cannot read t as Parquet", "t, rows"))
            failures += 1
        else:
            assert found == table.to_pylist()
    assert failures > 50


def test_a_long_footer_gives_its_schema_but_is_refused_before_it_is_parsed():
    kinds = [pa.timestamp("ms", "Asia/Tokyo"), pa.duration("s"), pa.int8()]
    table = pa.table({f"c{n}": pa.array(range(100), kinds[n % 3]) for n in range(60)})
    pq.write_table(table, "t", row_group_size=1)
    (file,) = Lister(False, None, []).files("t", Reading(directory=os.getcwd(), format="parquet"))
    assert [field.type for field in parquet_schema(file)] == table.schema.types
    with pytest.raises(RecordTooLargeError, match=r"t: its footer takes .* --memory"):
        batches_of("t")
    assert pa.Table.from_batches(batches_of("t", 64 * MIB)).equals(table)
