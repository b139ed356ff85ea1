import numpy as np
import pytest

from spillmr.codec import buffers
from spillmr.errors import JobError


def test_bytes_beyond_32_bit_offsets_are_refused():
    untouched = np.zeros(2**31, np.uint8)  # Takes no memory.
    fitting = buffers.ending_at(untouched[:-1], np.array([1, 2**31 - 1]))
    assert buffers.lengths_of(fitting).tolist() == [1, 2**31 - 2]
    with pytest.raises(JobError, match="over 2 GiB"):
        buffers.ending_at(untouched, np.array([1, 2**31]))
