"""Dask workers that share a directory."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import spillmr
from tests.api.support import COUNTS, TEXT, Words, write
from tests.schedulers.clusters import running_cluster
from tests.support import SPILLMR, cli

pytest.importorskip("distributed")

HELPER = """
    from typing import NamedTuple

    class Tally(NamedTuple):
        lines: int
        total: int

    def parse(line):
        word, number = line.split()
        return word, Tally(1, int(number))
"""

JOB = """
    import os, signal
    from pathlib import Path
    import spillmr
    from tallies import Tally, parse

    class Totals(spillmr.Job):
        stop_words: Path
        fuse: Path | None = None

        def setup(self):
            self.skipped = self.stop_words.read_text().split()

        def mapper(self, path, line):
            word, tally = parse(line)
            if tally.total == 1500 and self.fuse and self.fuse.exists():
                self.fuse.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            self.count("lines")
            if word not in self.skipped:
                yield word, tally

        def reducer(self, word, tallies):
            yield word, Tally(*map(sum, zip(*tallies)))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client of two workers, whose current directory has none of the job's files."""
    with running_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


def test_a_job_defined_in_the_caller_runs_on_the_cluster(cluster):
    result = spillmr.run(Words, write("in.txt", TEXT), scheduler=cluster.scheduler.address)
    assert list(result) == COUNTS


def test_a_large_job_is_held_by_the_scheduler_only_while_it_runs(cluster):
    class Looking(spillmr.Job):
        def prepare(self, files, options):
            self.table = {str(n): n for n in range(50_000)}

        def mapper(self, path, line):
            yield line, self.table[line]

    result = spillmr.run(Looking, write("in.txt", "49999\n"), scheduler=cluster.scheduler.address)
    assert list(result) == [("49999", 49999)]
    assert set(cluster.get_metadata("spillmr").values()) == {None}


def test_the_cluster_writes_compressed_folders(cluster):
    options = {"scheduler": cluster.scheduler.address, "partition_by": "value", "compress": "zstd"}
    result = spillmr.run(Words, write("in.txt", TEXT), **options)
    assert list(result) == COUNTS
    assert {part.parent.name for part in result.parts} == {f"value={n}" for _, n in COUNTS}


def test_a_source_may_give_instances_of_the_job_files_classes(cluster):
    write(
        "job.py",
        """
        import collections, spillmr
        Range = collections.namedtuple("Range", "start stop")
        class Sums(spillmr.Job):
            reducer = spillmr.Sum()
            def source(self):
                return ((n, Range(n * 10, n * 10 + 10)) for n in range(10))
            def mapper(self, n, span):
                yield isinstance(span, Range), sum(range(*span))
    """,
    )
    result = spillmr.run("job.py", scheduler=cluster.scheduler.address)
    assert list(result) == [(True, 4950)]


def test_a_worker_that_cannot_see_the_directory_is_refused_before_any_work(cluster, tmp_path):
    hidden = str(tmp_path)

    def unmount():
        os.real_access = os.access
        os.access = lambda path, *more: not path.startswith(hidden) and os.real_access(path, *more)

    def mount():
        os.access = os.real_access

    blind = min(cluster.nthreads())
    cluster.run(unmount, workers=[blind])
    try:
        address = cluster.scheduler.address
        write("in.txt", TEXT)
        done = cli("run", "wordcount", "in.txt", "-o", "out", "--scheduler", address, code=1)
    finally:
        cluster.run(mount, workers=[blind])
    assert f"the Dask worker at {blind} cannot see {hidden}" in done.stderr
    assert os.listdir() == ["in.txt"]


def test_a_failure_on_a_worker_names_the_record(cluster):
    class Failing(Words):
        def mapper(self, path, line):
            yield line, int(line)

    with pytest.raises(spillmr.JobError, match=r"(?s)in.txt, line 1.*ValueError"):
        spillmr.run(Failing, write("in.txt", TEXT), scheduler=cluster.scheduler.address)


def test_a_worker_with_another_python_is_refused_by_name(cluster):
    def pretend():
        sys.real_version_info, sys.version_info = sys.version_info, (3, 99, 0)

    odd = min(cluster.nthreads())
    cluster.run(pretend, workers=[odd])
    try:
        with pytest.raises(spillmr.WorkerError, match=rf"{odd} runs Python 3\.99, not 3\.\d+"):
            spillmr.run(Words, write("in.txt", TEXT), scheduler=cluster.scheduler.address)
    finally:
        cluster.run(exec, "import sys; sys.version_info = sys.real_version_info", workers=[odd])


def test_commands_get_the_environment_of_the_run(cluster):
    command = ["run", "streaming", write("in.txt", "a\n"), "--mapper", "cat; echo $PLACE-$ONLY"]
    here = os.environ | {"ONLY": "here"}
    on_cluster = cli(*command, "--scheduler", cluster.scheduler.address, env=here).stdout
    assert on_cluster == cli(*command, env=here).stdout == "-here\na\n"


LATE_IMPORT = """
    import os, sys, spillmr

    class Late(spillmr.Job):
        def mapper(self, path, line):
            if (here := os.path.dirname(path)) not in sys.path:
                sys.path.append(here)
            import late_helper
            yield line, (late_helper.N, os.environ["PLACE"])
"""


def test_workers_reuse_kept_work_but_never_an_old_import(cluster, tmp_path):
    def night():
        inputs = sorted(tmp_path.glob("*.txt"))
        options = {"incremental": True, "scheduler": cluster.scheduler.address, "reducers": 2}
        result = spillmr.run("job.py", inputs, output="out", **options)
        return {value for _, value in result}, result.stats["map"]["tasks_reused"]

    write("job.py", LATE_IMPORT)
    write("late_helper.py", "N = 1")
    for day in range(6):
        write(f"{day}.txt", f"{day}\n")
    assert night() == ({(1, "worker")}, 0)
    write("6.txt", "6\n")
    assert night() == ({(1, "worker")}, 6)
    write("late_helper.py", "N = 2")
    assert night() == ({(2, "worker")}, 0)


BEATING = """
    import time, spillmr

    class Beating(spillmr.Job):
        def mapper(self, path, line):
            while True:
                open(line, "w").close()
                time.sleep(0.01)
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("ending", ["timeout", "terminate", "kill"])
def test_no_task_outlives_its_run(cluster, tmp_path, ending):
    def busy():
        return any(cluster.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    arguments = [write("job.py", BEATING), write("in.txt", f"{tmp_path}/beat\n"), "-o", "out"]
    arguments += ["--scheduler", cluster.scheduler.address]
    arguments += ["--task-timeout", "2s"] * (ending == "timeout")
    with subprocess.Popen([*SPILLMR, "run", *arguments], stderr=subprocess.PIPE, text=True) as run:
        until(Path("beat").exists)
        if ending != "timeout":
            getattr(run, ending)()
        errors = run.stderr.read()
    assert ending != "timeout" or ("(in.txt) passed" in errors and "in mapper" in errors)
    if ending == "kill":
        until(lambda: not busy())
    os.remove("beat")
    time.sleep(0.1)
    assert not os.path.exists("beat")
    assert len(cluster.nthreads()) == 2


def test_a_worker_killed_mid_job_changes_nothing(cluster):
    """Last in this file, since it leaves the cluster with one worker."""
    write("code/tallies.py", HELPER)
    write("code/job.py", JOB)
    write("stop.txt", "w3")
    write("fuse", "")
    write("in.txt", "".join(f"w{n % 50} {n}\n" for n in range(3000)))
    command = ["run", "code/job.py", "in.txt", "--stop-words", "stop.txt", "--split-size", "2K"]
    local = cli(*command).stdout
    cli(*command, "--fuse", "fuse", "-o", "out", "--scheduler", cluster.scheduler.address)
    assert not Path("fuse").exists()
    assert len(cluster.nthreads()) == 1
    assert cli("cat", "out").stdout == local
    assert len(local.splitlines()) == 49
    statistics = spillmr.open_result("out").stats
    assert statistics["counters"] == {"lines": 3000}
    assert statistics["map"]["tasks_retried"] in (1, 2)  # The worker had two threads.
