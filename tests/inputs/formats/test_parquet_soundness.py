import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillmr.builtins import Aggregate
from spillmr.codec.thrift import Long, encode
from spillmr.errors import InputError, SpillmrError
from spillmr.inputs.formats.parquet import footers
from tests.inputs.support import read_cut, records
from tests.running import run, write

INT32, INT64 = 1, 2
SCHEMA = [{4: b"schema", 5: 2}, {1: INT64, 3: 0, 4: b"a"}, {1: INT64, 3: 0, 4: b"b"}]


def write_with_footer(rows=3, **changes):
    """The keywords are columns, and the fields to set in their chunks' metadata."""
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in "ab"])
    table = pa.table({"a": [1, 2, 3], "b": [4, 5, 6]}, schema)
    pq.write_table(table, "t", compression="none", use_dictionary=False)
    group, chunks = pq.read_metadata("t").row_group(0), []
    for stored in map(group.column, range(2)):
        size, start = Long(stored.total_compressed_size), Long(stored.data_page_offset)
        fields = {1: INT64, 2: [0], 3: [b""], 4: 0, 5: Long(3), 6: size, 7: size, 9: start}
        chunks.append({2: Long(0), 3: fields | changes.get(stored.path_in_schema, {})})
    groups = [{1: chunks, 2: Long(0), 3: Long(rows)}]
    footer = encode({1: 1, 2: SCHEMA, 3: Long(3), 4: groups}).data
    with open("t", "rb") as file:
        write("t", file.read() + footer + len(footer).to_bytes(4, "little") + footers.MAGIC)


def test_the_footer_that_the_others_damage_is_sound():
    write_with_footer()
    assert [row["b"] for row, _ in read_cut("t", [], format="parquet")] == [4, 5, 6]


@pytest.mark.parametrize("cuts", [[], [2]])
@pytest.mark.parametrize("column", ["a", "b"])
@pytest.mark.parametrize("fields", [{1: INT32}, {5: Long(2)}], ids=str)
def test_a_damaged_chunk_in_the_footer_is_an_error_and_no_abort(fields, column, cuts):
    write_with_footer(**{column: fields})
    with pytest.raises(InputError, match="cannot read t as Parquet"):
        read_cut("t", cuts, format="parquet")


@pytest.mark.parametrize("cuts", [[], [2]])
@pytest.mark.parametrize("column", ["a", "b"])
def test_an_unknown_codec_is_no_abort(column, cuts):
    write_with_footer(**{column: {4: 99}})
    try:
        assert [row["b"] for row, _ in read_cut("t", cuts, format="parquet")] == [4, 5, 6]
    except InputError as error:  # Arrow 26 takes it for no compression, which here it is.
        assert "cannot read t as Parquet" in str(error)


@pytest.mark.parametrize("rows", [-3, 0, 2])
def test_rows_are_not_dropped_because_their_group_claims_fewer(rows):
    write_with_footer(rows)
    with pytest.raises(InputError, match="cannot read t as Parquet"):
        read_cut("t", [], format="parquet")


TEXT = pa.array(["é".encode(), None, b"caf\xe9", b"a"] + [b"a"] * 16).view(pa.string())
EDGES = list(range(len(TEXT) + 1))


@pytest.mark.parametrize(
    "column",
    [
        TEXT,
        TEXT.view(pa.binary()).cast(pa.large_binary()).view(pa.large_string()),
        pa.ListArray.from_arrays(EDGES, TEXT),
        pa.StructArray.from_arrays([TEXT], ["x"]),
        pa.MapArray.from_arrays(EDGES, EDGES[1:], TEXT),
    ],
    ids=lambda column: str(column.type),
)
def test_a_string_that_is_not_utf8_is_a_bad_record(column):
    pq.write_table(pa.table({"n": EDGES[1:], "s": column}), "t")
    with pytest.raises(SpillmrError, match="t, row 3: column s holds text that is not valid UTF-8"):
        records("t", input_format="parquet")
    kept = records("t", input_format="parquet", max_errors=1)
    assert [row["n"] for row in kept] == [1, 2, *EDGES[4:]]


def test_a_bad_entry_of_a_dictionary_is_no_key():
    pq.write_table(pa.table({"s": TEXT}), "t")
    groups = run(Aggregate(by=["s"], count=True), "t", max_errors=1)
    assert dict(groups) == {"a": (17,), "é": (1,), None: (1,)}
