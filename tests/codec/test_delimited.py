import random

import pyarrow as pa
import pytest

from spillmr.codec.delimited import Grid, join_lines


def cells_of(rng, alphabet, rows, width):
    return [
        [bytes(rng.choices(alphabet, k=rng.randrange(4))) for _ in range(width)]
        for _ in range(rows)
    ]


@pytest.mark.parametrize("alphabet", [b"ab ", b"a\0\xff\\,", b'a"', b"a\t", b"a\r"])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (1, 2), (9000, 1), (9000, 3)])
def test_cells_are_joined_as_they_are(alphabet, rows, width):
    table = cells_of(random.Random(width), alphabet, rows, width)
    columns = [pa.array([b"sliced off", *cells])[1:] for cells in zip(*table, strict=True)]
    assert join_lines(columns, b"\t").to_pylist() == [b"\t".join(row) + b"\n" for row in table]


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (1, 4), (300, 1), (300, 5)])
def test_a_grid_gives_back_the_cells(rows, width):
    table = cells_of(random.Random(width), b"ab\0\xff", rows, width)
    lines = [b",".join(row) + b"\n" for row in table]
    grid = Grid.of(b"".join(lines), ord(","), width)
    assert grid.lines().to_pylist() == lines
    found = [column.to_pylist() for column in grid.columns(range(width))]
    assert found == list(map(list, zip(*table, strict=True)))
