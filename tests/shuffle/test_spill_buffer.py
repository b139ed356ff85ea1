from fractions import Fraction
from types import SimpleNamespace

import pyarrow as pa
import pytest

import spillmr
from spillmr.codec.columns import to_column
from spillmr.codec.user_columns import for_job

ARRAYS = [
    pa.array(range(3000))[7:],
    pa.array([], pa.string()),
    pa.array(["a", None] * 900),
    pa.nulls(5),
    for_job(to_column([(n, Fraction(n, 7)) for n in range(500)])),
    for_job(to_column([{"n": n} for n in range(500)])),
    pa.array([1, 2]),
    pa.array([3]),
]


def typed_values(arrays):
    return [(array.type, value) for array in arrays for value in array.to_pylist()]


def buffer_in(directory, memory):
    return spillmr.SpillBuffer(SimpleNamespace(scratch=str(directory), memory=memory))


@pytest.mark.parametrize(("memory", "spills"), [(0, True), (150_000, True), (10**8, False)])
def test_gives_back_the_values_and_types_in_order_again_and_again(tmp_path, memory, spills):
    with buffer_in(tmp_path, memory) as buffer:
        buffer.add(pa.array(range(5000)))
        buffer.clear()
        for array in ARRAYS:
            buffer.add(array)
        assert buffer.spilled == spills == any(tmp_path.iterdir())
        assert len(buffer) == sum(map(len, ARRAYS))
        assert typed_values(buffer) == typed_values(buffer) == typed_values(ARRAYS)
    assert not any(tmp_path.iterdir())
    assert list(buffer) == []


def test_holds_neither_more_than_its_part_nor_the_arrays_that_it_was_given(tmp_path):
    buffer, before = buffer_in(tmp_path, 400_000), pa.total_allocated_bytes()
    for _ in range(50):
        buffer.add(pa.repeat(1, 100_000)[:1000])
        assert pa.total_allocated_bytes() - before <= 100_000


@pytest.mark.parametrize(
    ("given", "message"), [([1], "not list"), (pa.array(["a"]).dictionary_encode(), "decode")]
)
def test_refuses_what_it_could_not_spill(tmp_path, given, message):
    with pytest.raises(spillmr.JobError, match=message):
        buffer_in(tmp_path, 10**8).add(given)
