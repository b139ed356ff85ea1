import hypothesis
import pytest

from spillmr.system import tuning
from spillmr.system.budget import Budget

pytest_plugins = ["tests.cloud"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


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
        "tally": 3000,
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
    monkeypatch.setattr("spillmr.system.tuning.PART_BLOCK", 200)
    monkeypatch.setattr(tuning, "FEW_VALUES", 3)
    monkeypatch.setattr(tuning, "FEW_ROWS", 4)
    monkeypatch.setattr(tuning, "SMALLEST_MERGE_BATCH", 800)
    monkeypatch.setattr(tuning, "WORTH_A_VISIT", 100)
