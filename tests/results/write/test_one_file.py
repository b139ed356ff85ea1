"""One file is the same whether its tasks, a write phase or the main process format it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pyarrow.parquet as pq
import pytest

from spillmr.schedulers.executor import OnExecutor
from spillmr.tasks.write import PiecesWork, PlaceWork
from tests.samples import run_pairs

PAIRS = [(f"k{n * 7919 % 150}", (n, f"={n}\t")) for n in range(400)]


def contents(name):
    return pq.read_table(name) if name.endswith("parquet") else Path(name).read_bytes()


@pytest.mark.parametrize("partitioner", ["hash", "range"])
@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "parquet"])
def test_the_workers_write_what_the_main_process_does(
    extension, partitioner, tiny_buffers, monkeypatch
):
    names, options = ["k", "n", "text"], {"partitioner": partitioner, "reducers": 3, "workers": 2}
    run_pairs(PAIRS, {"columns": names}, output=f"main.{extension}", reducers=2, workers=1)
    run_pairs(PAIRS, {"columns": dict.fromkeys(names)}, output=f"schema.{extension}", **options)
    monkeypatch.setattr("spillmr.system.tuning.LEAST_WRITE_TASK", 100)
    tasks, run = [], PiecesWork.run
    monkeypatch.setattr(PiecesWork, "run", lambda *given: tasks.append(run(*given)))
    with ThreadPoolExecutor(1) as executor:
        options |= {"scheduler": executor}
        run_pairs(PAIRS, {"columns": names}, output=f"phase.{extension}", **options)
    assert len(tasks) == (0 if (extension, partitioner) == ("tsv", "range") else 2)
    for way in ("schema", "phase"):
        assert contents(f"{way}.{extension}") == contents(f"main.{extension}")


@pytest.mark.parametrize(("extension", "reducers"), [("csv", 3), ("tsv.gz", 0), ("parquet", 3)])
def test_workers_put_the_pieces_in_their_places(extension, reducers, monkeypatch):
    members = {"columns": dict.fromkeys(["k", "n", "text"])}
    options = {"partitioner": "range", "reducers": reducers, "workers": 3}
    monkeypatch.setattr("spillmr.system.tuning.LEAST_WRITE_TASK", 100)
    monkeypatch.setattr("spillmr.results.write.piece.tuning", Mock(FORMATTED_AT_ONCE=150))
    tasks, run = [], PlaceWork.run
    monkeypatch.setattr(PlaceWork, "run", lambda *given: tasks.append(run(*given)))
    with ThreadPoolExecutor(1) as executor:
        options |= {"scheduler": executor}
        run_pairs(PAIRS, members, output=f"joined.{extension}", **options)
        monkeypatch.setattr("spillmr.system.tuning.LEAST_PLACE_TASK", 100)
        monkeypatch.setattr(OnExecutor, "has_own_workers", True)
        monkeypatch.setattr(OnExecutor, "forks", False)
        run_pairs(PAIRS, members, output=f"placed.{extension}", **options)
    assert len(tasks) > 1
    assert Path(f"placed.{extension}").read_bytes() == Path(f"joined.{extension}").read_bytes()
