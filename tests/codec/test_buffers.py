from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from spillmr.codec import buffers
from spillmr.errors import JobError


def test_bytes_beyond_32_bit_offsets_are_refused():
    untouched = np.zeros(2**31, np.uint8)  # Takes no memory.
    fitting = buffers.ending_at(untouched[:-1], np.array([1, 2**31 - 1]))
    assert buffers.lengths_of(fitting).tolist() == [1, 2**31 - 2]
    with pytest.raises(JobError, match="over 2 GiB"):
        buffers.ending_at(untouched, np.array([1, 2**31]))


@pytest.mark.parametrize("rows", [3, 3000])
def test_pieces_are_joined_row_by_row(rows):
    numbers = [b"%d" % number * (number % 3) for number in range(rows)]
    column = pa.array([b"sliced off", *numbers])[1:]
    joined = buffers.join([b"<", column, b"", column, b"\0", b">"])
    assert joined.to_pylist() == [b"<" + number * 2 + b"\0>" for number in numbers]
    empty = pa.array([b""] * rows)
    assert buffers.join([empty, empty]).to_pylist() == [b""] * rows


def test_a_long_text_is_utf8_if_python_says_so(monkeypatch):
    monkeypatch.setattr("spillmr.system.tuning.BYTES_WORTH_NUMPY", 1)
    monkeypatch.setattr("spillmr.system.tuning.BYTES_IN_CACHE", 2)
    for data in map(bytes, product(b"a\x80\xbf\xc1\xc2\xdf\xe1", repeat=4)):
        is_valid = data.decode(errors="ignore").encode() == data
        assert buffers.is_utf8(buffers.one_value(data)) == is_valid
        assert buffers.is_ascii(data) == data.isascii()


@pytest.mark.parametrize("data", [b"", b"abc", bytes(range(1, 50))])
@pytest.mark.parametrize("size", [2, 8, 32])
def test_records_end_in_zeros_past_the_data(data, size):
    starts = range(1, 60, 3)
    expected = b"".join(data[at : at + size].ljust(size, b"\0") for at in starts)
    for given in (starts, np.array(starts, np.int32)):
        assert buffers.records_at(np.frombuffer(data, np.uint8), given, size).tobytes() == expected


@pytest.mark.parametrize("kind", [pa.int16(), pa.float64(), pa.decimal128(38, 2)])
@pytest.mark.parametrize("rows", [[], [2, 0, 2, 1], [1]])
def test_lists_of_numbers_are_taken_as_arrow_takes_them(kind, rows):
    items = pa.array(range(200)).cast(kind)[5:]
    lists = pa.ListArray.from_arrays([0, 10, 60, 60, 190], items)
    table = pa.StructArray.from_arrays([pa.array(["a", "b", "c", "d"]), lists], ["k", "v"])
    for column in (lists[1:], table[1:], pa.StructArray.from_arrays([table], ["t"])):
        taken = buffers.taker(column)(np.array(rows, np.intp))
        taken.validate(full=True)
        assert taken == column.take(pa.array(rows, pa.int64()))
