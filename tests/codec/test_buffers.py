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
