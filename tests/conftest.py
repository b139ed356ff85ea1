import pytest

from spillmr.codec import buffers
from spillmr.results.write import writer
from spillmr.shuffle import merge, sort
from spillmr.system.budget import Budget


@pytest.fixture(autouse=True)
def private_directories(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in its own directory, with its own cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_buffers(monkeypatch):
    """Make small inputs spill, merge in several passes and cross every block boundary.

    This reaches only runs in the test's own process: pass `scheduler="sequential"`.
    """
    sizes = {
        "python_batch": 300,
        "staged": 1000,
        "long_list": 150,
        "hash_window": 1500,
        "run_block": 400,
        "merge_batch": 2500,
        "for_the_job": 2000,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(Budget, name, size)
    monkeypatch.setattr(Budget, "input_block", lambda self, columnar, json: 200)
    monkeypatch.setattr(Budget, "largest_table", 5000)
    monkeypatch.setattr(Budget, "table", lambda self, expected_weight: 5000)
    monkeypatch.setattr(Budget, "fan_in", lambda self, block_weights: 3)
    monkeypatch.setattr(writer, "BLOCK_BYTES", 200)
    monkeypatch.setattr(buffers, "FEW_VALUES", 3)
    monkeypatch.setattr(sort, "FEW_ROWS", 4)
    monkeypatch.setattr(merge, "_SMALLEST_BATCH", 800)
    monkeypatch.setattr(merge, "_WORTH_A_VISIT", 100)
