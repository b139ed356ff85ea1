import numpy as np
import pyarrow as pa
import pytest

from spillmr import GroupBatch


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
