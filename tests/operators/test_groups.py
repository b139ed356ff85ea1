import numpy as np
import pyarrow as pa
import pytest

from spillmr import GroupBatch
from spillmr.codec.columns import to_column
from spillmr.operators.groups import slices_of


def as_dict(batch):
    groups = np.split(batch.values.to_numpy(), batch.starts[1:])
    return dict(zip(batch.keys.to_pylist(), map(list, groups), strict=True))


@pytest.mark.parametrize(
    ("starts", "continues", "expected"),
    [
        ([0], False, (None, None, {"a": [0, 1, 2, 3]})),
        ([0], True, ([0, 1, 2, 3], None, None)),
        ([0, 3], True, ([0, 1, 2], None, {"b": [3]})),
        ([0, 1, 3], True, ([0], {"b": [1, 2]}, {"c": [3]})),
        ([0, 1, 3], False, (None, {"a": [0], "b": [1, 2]}, {"c": [3]})),
    ],
)
def test_split_parts_the_whole_groups_from_the_ends(starts, continues, expected):
    keys = pa.array(list("abc"[: len(starts)]))
    continued, *groups = GroupBatch(keys, pa.array(range(4)), np.array(starts), continues).split()
    found = continued and continued.to_pylist(), *(each and as_dict(each) for each in groups)
    assert found == expected


@pytest.mark.parametrize("cell", [True, None])
@pytest.mark.parametrize("form", [dict, lambda row: tuple(row.values())])
def test_wide_rows_of_bools_or_nones_are_made_a_few_at_a_time(form, cell):
    values = to_column([form({f"f{n}": cell for n in range(200)})] * 500)
    batch = GroupBatch(to_column(["k"]), values, np.zeros(1, int), False)
    sizes = [piece.size for piece in slices_of(batch, 10_000)]
    assert (sum(sizes), max(sizes) <= 100) == (500, True)
