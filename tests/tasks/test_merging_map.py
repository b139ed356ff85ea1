"""With scratch in an object store and short runs, a map task leaves one spill."""

import pytest

from spillmr.system.budget import Budget
from tests.samples import run_pairs

PAIRS = [(n * 7919 % 23, f"{n:0100}") for n in range(150)]


def listed(self, key, values):
    yield key, list(values)


@pytest.mark.parametrize(
    ("partitioner", "has_large_rows"), [("hash", False), ("range", False), ("hash", True)]
)
def test_values_keep_their_order(bucket, tiny_buffers, monkeypatch, partitioner, has_large_rows):
    if has_large_rows:
        monkeypatch.setattr(Budget, "bulky", 150)
    options = {"partitioner": partitioner, "reducers": 3, "split_size": "1200"}
    pairs = PAIRS[: 70 if has_large_rows else None]
    local = run_pairs(pairs, {"reducer": listed}, **options)
    remote = run_pairs(pairs, {"reducer": listed}, scratch=f"{bucket}/scratch", **options)
    assert list(remote) == list(local)
    spills, tasks = local.stats["shuffle"]["spills"], local.stats["map"]["tasks"]
    assert spills > tasks
    assert remote.stats["shuffle"]["spills"] == (spills if has_large_rows else tasks)
