"""`scan`, which reads whole inputs in tasks for a job's `bind`."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import spillmr
from spillmr.columns import scan
from spillmr.system import tuning
from tests.cloud import upload
from tests.running import rows_of, write
from tests.schedulers.clusters import running_cluster
from tests.support import cli

JOB = """
import os, spillmr
from spillmr.columns import scan
from spillmr.system import tuning

tuning.LEAST_SCAN_TASK = 1000

def total_of(batches):
    if os.path.exists("fuse"):
        os.unlink("fuse")
        os._exit(1)
    return os.getpid(), sum(sum(batch.column(0).to_pylist()) for batch in batches)

class Shares(spillmr.Job):
    input_format = "csv"

    def bind(self, inputs, options):
        found = scan(inputs[""], spillmr.Input("csv", columns={"n": int}), total_of, most=2)
        assert len(found) == 2 and os.getpid() not in dict(found)
        self.total = sum(total for _, total in found)

    def mapper(self, path, row):
        if row["n"] == "1":
            yield "of", self.total
"""


def numbers(start, stop):
    return "n\n" + "".join(f"{n}\n" for n in range(start, stop))


class Listing(spillmr.Job):
    input_format, found = "csv", []

    def bind(self, inputs, options):
        self.found[:] = scan(inputs[""], spillmr.Input("csv", columns={"n": int}), self.read, 3)

    def read(self, batches):
        return [n for batch in batches for n in batch.column(0).to_pylist()]

    def mapper(self, path, row):
        yield from ()


@pytest.mark.parametrize(("least", "shares"), [(1000, 3), (1 << 30, 1)])
def test_the_shares_hold_each_good_record_once_and_in_order(least, shares, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_SCAN_TASK", least)
    monkeypatch.setattr(tuning, "MOST_FILES_IN_A_TASK", 2)
    write("in/0.csv", numbers(0, 30_000) + "bad\n")
    write("in/1.csv.gz", gzip.compress(numbers(30_000, 31_000).encode()))
    for at in range(31, 39):
        write(f"in/{at}.csv", numbers(1000 * at, 1000 * at + 1000))
    with ThreadPoolExecutor(3) as executor:
        spillmr.run(Listing, "in", scheduler=executor)
    assert len(Listing.found) == shares
    assert [n for share in Listing.found for n in share] == list(range(39_000))


def test_the_function_s_failure_is_the_job_s(monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_SCAN_TASK", 1)
    monkeypatch.setattr(Listing, "read", lambda self, batches: 1 / 0)
    with pytest.raises(spillmr.JobError, match=r"scan task 0 \(in.csv\) failed"):
        rows_of(Listing, write("in.csv", numbers(0, 9)))


def test_a_pipe_is_refused():
    done = cli("run", write("job.py", JOB), "-", input="n\n1\n", code=2)
    assert "standard input can be read only once" in done.stderr


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_scan_and_one_may_die(method):
    write("fuse", "")
    arguments = write("job.py", JOB), write("in.csv", numbers(0, 40_000)), "--workers", "2"
    done = cli("run", *arguments, env=os.environ | {"SPILLMR_START_METHOD": method})
    assert done.stdout == "of\t799980000\n" and not Path("fuse").exists()


def test_kept_work_depends_on_what_was_found():
    run = "run", write("job.py", JOB), "in", "-o", "out", "--incremental", "--workers", "2"
    write("in/a.csv", numbers(0, 40_000))
    cli(*run)
    assert "nothing has changed" in cli(*run, "--verbose").stderr
    write("in/b.csv", "n\n20000\n")
    cli(*run)
    assert list(spillmr.open_result("out")) == [("of", 800_000_000)]


def test_objects_are_scanned_on_a_cluster_and_by_forks(bucket, tmp_path_factory):
    write("in/a.csv", numbers(0, 40_000))
    upload("in", f"{bucket}/in")
    run = "run", write("job.py", JOB), f"{bucket}/in", "--scratch", f"{bucket}/scratch"
    assert cli(*run, "--workers", "2").stdout == "of\t799980000\n"
    with running_cluster(tmp_path_factory.mktemp("dask"), [()]) as client:
        assert cli(*run, "--scheduler", client.scheduler.address).stdout == "of\t799980000\n"


def test_the_heads_of_many_files_are_read_side_by_side():
    for n in range(70):
        write(f"in/{n:02}.csv", f"k,v\n{n:02},x\n")
    write("in/50.csv", "v,k\nx,50\n"), write("in/00.csv", "")
    run = "run", "sort", "in", "--key", "k", "--workers", "2"
    assert cli(*run).stdout.splitlines()[-69:] == [f"{n:02}\tx" for n in range(1, 70)]
    write("in/60.csv", "k\n60\n"), write("in/65.csv", "k\n65\n")
    assert "in/60.csv has no column 'v'" in cli(*run, code=spillmr.InputError.exit_code).stderr
