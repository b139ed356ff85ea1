"""Each read of a remote file is a request."""

import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillmr.builtins import Aggregate
from spillmr.errors import InputError
from spillmr.inputs.batch import ReadRequest
from spillmr.inputs.formats.parquet.fetching import Fetcher
from spillmr.inputs.formats.parquet.pages import range_of
from spillmr.inputs.paths import Lister
from spillmr.inputs.reading import Reading
from spillmr.inputs.records import read_batches
from spillmr.inputs.splits import Limits, Split
from spillmr.system import files, tuning
from spillmr.system.units import KIB, MIB
from tests.running import rows_of
from tests.system.memory_files import MemoryFiles, Stored

PATH, ROWS, GROUP = "/no-such-disk/t.parquet", 40_000, 10_000


@pytest.fixture
def table(monkeypatch):
    """Stored at `PATH`, in many small pages."""
    rng = random.Random(1)
    columns = {name: [rng.randbytes(12).hex() for _ in range(ROWS)] for name in ("a", "b", "c")}
    table = pa.table({"n": range(ROWS), **columns})
    pq.write_table(
        table, "t", GROUP, data_page_size=4 * KIB, write_batch_size=100, use_dictionary=False
    )
    monkeypatch.setitem(files.MOUNTED, "/no-such-disk", store := MemoryFiles())
    store.put(PATH, Path("t").read_bytes())
    return table


@pytest.fixture
def requests(monkeypatch):
    """The ranges that were read, and those that were announced."""
    reads, hints, read_at = [], [], Stored.read_at

    def watched(self, offset, size):
        reads.append((offset, size))
        return read_at(self, offset, size)

    monkeypatch.setattr(Stored, "read_at", watched)
    monkeypatch.setattr(
        Stored, "will_read", lambda _, ranges, room: hints.extend(ranges), raising=False
    )
    return reads, hints


def read(requests, share, scratch="scratch", **reading):
    (file,) = Lister(False, None, []).files(PATH, Reading(format="parquet", **reading))
    os.makedirs("scratch", exist_ok=True)
    requests[0].clear()
    asked = ReadRequest(True, Limits(32 * KIB, MIB), None, share=share, scratch=scratch)
    batches = [batch.records for batch, _ in read_batches([Split(file, 0, file.size)], asked)]
    assert not os.listdir("scratch")
    return pa.Table.from_batches(batches)


@pytest.mark.parametrize("share", [MIB, 64 * MIB], ids=["through scratch", "in memory"])
def test_the_footer_and_each_wanted_chunk_are_read_once(table, requests, share):
    assert read(requests, share, columns=("b", "n")).equals(table.select(["b", "n"]))
    (footer, *reads), hints = requests
    groups = map(pq.read_metadata("t").row_group, range(ROWS // GROUP))
    assert reads == hints == [range_of(group.column(at)) for group in groups for at in (0, 2)]
    assert sum(footer) == os.path.getsize("t")


def test_neighbours_are_one_range_and_a_group_that_is_ruled_out_is_none(table, requests):
    found = read(requests, 64 * MIB, columns=("n", "a"), where=(f"n>={ROWS - GROUP}",))
    assert found.equals(table.select(["n", "a"])[-GROUP:])
    reads, hints = requests
    assert reads[1:] == hints
    assert len(hints) == 1


def test_chunks_that_fit_nowhere_are_still_read(table, requests):
    assert read(requests, 4 * MIB, scratch="").equals(table)


def test_a_job_reads_the_footer_once_before_its_tasks(table, requests):
    job = Aggregate(by="n", where="n<2", max="n", count_distinct="a")
    assert len(rows_of(job, PATH, workers=1, reducers=1, split_size="1G")) == 2
    assert [size for _, size in requests[0]].count(64 * KIB) == 2


def test_a_file_that_is_cut_short_is_named(table, requests):
    files.MOUNTED["/no-such-disk"].put(PATH, Path("t").read_bytes()[:-3])
    with pytest.raises(InputError, match=r"t\.parquet as Parquet"):
        read(requests, MIB)


def test_any_range_gives_the_files_bytes_whatever_is_held(monkeypatch):
    monkeypatch.setattr(tuning, "FETCHED_GAP", 3)
    rng = random.Random(2)
    data = rng.randbytes(200)
    for _ in range(100):
        fetcher = Fetcher(lambda offset, size: data[offset : offset + size], None, len(data))
        for _ in range(2):
            fetcher.hold_end(rng.randrange(60))
        chunks = [(rng.randrange(-20, 220), rng.randrange(-5, 50)) for _ in range(5)]
        with fetcher.holding(chunks, 40, rng.choice(["", "."])):
            for offset, size in ((rng.randrange(210), rng.randrange(90)) for _ in range(20)):
                assert fetcher.read_at(offset, size) == data[offset : offset + size]
