"""A reader finishes the result that it opened, whatever is published meanwhile."""

import os
import pickle
import resource
import shutil
import subprocess
import sys

import pytest

import spillmr
from spillmr.errors import DamagedError
from spillmr.results.read.verify import problems
from spillmr.system import fs, local_files
from tests.running import run, write
from tests.support import SPILLMR, cli


class Tagged(spillmr.Job):
    tag: str
    rows: int = 300

    def source(self):
        return ((n, self.tag) for n in range(self.rows))

    def mapper(self, number, tag):
        yield number, tag


def publish(tag, rows=300, **options):
    run(Tagged(tag=tag, rows=rows), **{"output": "out", "overwrite": True} | options)


def pairs(tag, rows=300):
    return [(number, tag) for number in range(rows)]


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("output_format", ["tsv", "parquet"])
def test_every_way_of_reading_gives_the_old_result(
    tiny_buffers, monkeypatch, output_format, can_exchange
):
    monkeypatch.setattr("spillmr.system.tuning.READ_WITHOUT_ARROW", 0)
    if not can_exchange:
        monkeypatch.setattr(fs, "exchange", lambda *_: False)
    publish("old", output_format=output_format, reducers=3)
    old = spillmr.open_result("out")
    rest = iter(old)
    first = next(rest)
    publish("new", incremental=True)
    publish("newer")
    assert [first, *rest] == pairs("old")
    assert old.get(299) == ["old"] and old.top(1) == [(0, "old")]
    assert list(problems(old)) == []
    assert list(pickle.loads(pickle.dumps(old))) == pairs("old")
    assert list(spillmr.open_result("out")) == pairs("newer")


def test_the_last_reader_removes_the_old_result():
    publish("old")
    first, second = spillmr.open_result("out"), spillmr.open_result("out")
    publish("new")
    del first
    assert list(second) == pairs("old")
    del second
    assert os.listdir() == ["out"]


def test_cat_finishes_and_what_a_killed_reader_held_goes_with_the_next_overwrite():
    tag = "old" * 1000
    publish(tag)
    command = [*SPILLMR, "cat", "out", "--part", "0"]
    expected = cli("cat", "out", "--part", "0", text=False).stdout
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as finishing,
        subprocess.Popen(command, stdout=subprocess.PIPE) as killed,
    ):
        start = finishing.stdout.read(10), killed.stdout.read(10)
        publish("new")
        assert start[0] + finishing.stdout.read() == expected and finishing.wait() == 0
        killed.kill()
    assert os.listdir(".spillmr")
    publish("newer")
    assert os.listdir() == ["out"]


COPYING_JOB = """
import subprocess, sys, spillmr

class Copy(spillmr.Job):
    def prepare(self, files, options):
        overwrite = "run wordcount new.txt -o out --overwrite"
        subprocess.run([sys.executable, "-m", "spillmr", *overwrite.split()], check=True)

    def mapper(self, key, value):
        yield key, value
"""


@pytest.mark.parametrize("scheduler", ["sequential", "cpu_parallel"])
def test_a_job_reads_the_result_that_it_listed(scheduler):
    publish("old", reducers=5)
    write("new.txt", "new\n")
    job = write("job.py", COPYING_JOB)
    cli("run", job, "out", "-o", "copy", "--scheduler", scheduler, "--split-size", "1K")
    assert list(spillmr.open_result("copy")) == pairs("old")
    assert list(spillmr.open_result("out")) == [("new", 1)]
    assert not os.path.exists(".spillmr")


MANY_READERS = """
import spillmr
results = [spillmr.open_result("out") for _ in range(200)]
assert list(results[0]) == list(results[-1])
spillmr.run("wordcount", "new.txt", output="out", overwrite=True, scheduler="sequential")
print(sum(key for key, _ in results[0]))
"""


@pytest.mark.parametrize("output_format", ["tsv", "parquet"])
def test_more_parts_and_more_results_than_descriptors(output_format):
    publish("old", reducers=100, output_format=output_format)
    write("new.txt", "new\n")
    printed = subprocess.check_output(
        [sys.executable, "-c", MANY_READERS],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert int(printed) == sum(range(300))


def test_a_result_that_could_not_be_held_fails_and_never_mixes(monkeypatch):
    monkeypatch.setattr(local_files, "_MOST_HELD", 0)
    publish("old")
    old = spillmr.open_result("out")
    publish("new")
    with pytest.raises(DamagedError):
        list(old)


def test_a_swap_between_the_open_and_the_lock_gives_the_new_result(monkeypatch):
    publish("new", output="next")
    publish("old")

    def flock(*arguments, real=local_files.fcntl.flock):
        if os.path.exists("next"):
            shutil.rmtree("out")
            os.rename("next", "out")
        real(*arguments)

    monkeypatch.setattr(local_files.fcntl, "flock", flock)
    assert list(spillmr.open_result("out")) == pairs("new")
