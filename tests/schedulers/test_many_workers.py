"""Workers that are started in groups, and the process that reads a stream for them."""

import gzip
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import spillmr
from spillmr.engine.context import RunContext
from spillmr.schedulers.apart import side_by_side
from spillmr.schedulers.local import Scheduler
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.stores import store_at
from spillmr.system.budget import Budget
from tests.running import write
from tests.support import SPILLMR, cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")

LINES = "".join(f"{n:07}\n" for n in range(40_000))
JOB = """
import os, psutil, signal, spillmr

def is_first(name):
    try:
        os.close(os.open(name, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True

class Copy(spillmr.Job):
    reducers, output_format, values_only = 0, "text", True

    def setup(self):
        self.has_mapped = False

    def mapper(self, path, line):
        self.has_mapped = True
        if line == os.environ.get("FATAL") and is_first("died"):
            os.kill(os.getpid(), signal.SIGKILL)
        if line == os.environ.get("KILLS_THE_READER") and is_first("killed"):
            me = psutil.Process()
            forks = [each for each in me.parent().children() if each.cmdline() == me.cmdline()]
            min(forks, key=lambda each: (each.create_time(), each.pid)).kill()
        yield None, line

    def teardown(self):
        with open("workers", "a") as file:
            print(os.getppid(), self.has_mapped, file=file)
"""
RUN = ["run", "job.py", "-o", "out.txt", "--memory", "2G", "--split-size", "8K", "--verbose"]


@pytest.fixture(autouse=True)
def job():
    write("job.py", JOB)


def test_a_worker_of_a_group_is_the_main_process_s_child_and_may_die():
    command = [*SPILLMR, *RUN, write("in", LINES), "--workers", "18"]
    env = os.environ | {"FATAL": "0020000"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as run:
        log = run.communicate(timeout=120)[1]
    assert run.returncode == 0, log
    assert "was killed by SIGKILL" in log
    assert Path("out.txt").read_text() == LINES
    workers = Path("workers").read_text().splitlines()
    assert set(workers) == {f"{run.pid} True"} and len(workers) in (17, 18)


def test_a_file_is_read_again_if_its_reader_dies():
    stream = write("in.gz", gzip.compress(LINES.encode()))
    cli(*RUN, stream, "--workers", "2", env=os.environ | {"KILLS_THE_READER": "0005000"})
    assert Path("killed").exists()
    assert Path("out.txt").read_text() == LINES


def test_a_pipe_cannot_be():
    env = os.environ | {"KILLS_THE_READER": "0005000"}
    done = cli(*RUN, "-", "--workers", "2", input=LINES, env=env, code=None)
    assert done.returncode and "the reader of standard input was killed" in done.stderr
    assert not Path("out.txt").exists()


def test_a_worker_that_got_no_task_runs_none_of_the_job():
    cli(*RUN, "-", "--workers", "16", "--split-size", "50K", input=LINES)
    assert Path("out.txt").read_text() == LINES
    assert "False" not in Path("workers").read_text()


def test_the_reader_s_error_is_the_job_s():
    stream = write("in.gz", gzip.compress(LINES.encode())[:-2000])
    done = cli(*RUN, stream, "--workers", "2", code=spillmr.InputError.exit_code)
    assert "cannot read in.gz: it is cut short" in done.stderr


def test_a_chore_is_shared_in_order_and_outlives_a_death():
    def doubled(number):
        if number == 4 and not os.path.exists("died"):
            write("died", "")
            os._exit(1)
        return 2 * number, os.getpid()

    numbers, pids = zip(*side_by_side(3, doubled, list(range(7))), strict=True)
    assert numbers == tuple(range(0, 14, 2)) and os.path.exists("died")
    assert len(set(pids) - {os.getpid()}) == 3


@pytest.mark.parametrize(("heaviest", "processes"), [(1, 4), (10, 2), (24, 1)])
def test_only_as_many_processes_sample_the_keys_as_can_hold_a_block(heaviest, processes):
    budget, storage = Budget(200 << 20, 4), Storage(store_at("."), ".", 1)
    context = RunContext(None, Scheduler(None), budget, storage, "", None, None, None, None)
    each = context.each_for(64, [SimpleNamespace(heaviest_block=heaviest << 20)])
    assert len(set(each(lambda _: os.getpid(), list(range(8))))) == processes


def test_the_largest_partition_is_reduced_first():
    order = []

    class Skewed(spillmr.Job):
        def mapper(self, path, line):
            yield min(int(line), 5), line

        def partitioner(self, key, reducers):
            return key

        def reducer(self, key, values):
            order.append(key)
            yield key, None

    with ThreadPoolExecutor(1) as executor:
        options = {"scheduler": executor, "workers": 2, "reducers": 6}
        spillmr.run(Skewed, write("in", LINES[:8000]), **options)
    assert order == [5, 0, 1, 2, 3, 4]


def test_a_job_may_ignore_its_children_s_deaths():
    write("job.py", JOB + "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n")
    cli(*RUN, write("in", LINES), "--workers", "6", env=os.environ | {"FATAL": "0020000"})
    assert Path("out.txt").read_text() == LINES


@pytest.mark.parametrize("fork", [1, 2, 4])
def test_a_starter_may_be_killed_between_two_forks(fork):
    """Each process counts its own forks. The first starter makes two, and a group's up to 16."""
    fuse = f"""
main, forks = os.getpid(), []
def forked():
    forks.append(os.getpid())
    if os.getpid() != main and forks.count(os.getpid()) == {fork} and is_first("killed"):
        os.kill(os.getpid(), signal.SIGKILL)
os.register_at_fork(after_in_parent=forked)
"""
    write("job.py", JOB + fuse)
    cli(*RUN, write("in", LINES), "--workers", "18", timeout=120)
    assert Path("killed").exists()
    assert Path("out.txt").read_text() == LINES


@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL", "timeout"])
def test_nothing_outlives_a_run_that_is_stopped_while_its_pipe_is_silent(stop):
    limit = ["--timeout", "4s"] * (stop == "timeout")
    command = [*SPILLMR, *RUN, "-", "--workers", "6", *limit]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdin.write(LINES.encode())
        run.stdin.flush()
        family = psutil.Process(run.pid).children(recursive=True)
        if not limit:
            run.send_signal(signal.Signals[stop])
        assert run.wait(60) and len(family) > 2
        run.stderr.read()  # Its end shows that no process holds it.
    assert not Path("out.txt").exists()


PLACING = """
from spillmr.system import fs, tuning
tuning.LEAST_PLACE_TASK, Copy.values_only = 50_000, False
write = fs.NewFile.write
def failing(self, data):
    if self.size > 200_000 and is_first("failed"):
        if os.environ["FAULT"] == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        os.dup2(os.open("/dev/full", os.O_WRONLY), self._descriptor)
    write(self, data)
fs.NewFile.write = failing
"""


def test_a_worker_may_die_while_it_copies_its_pieces():
    write("job.py", JOB + PLACING)
    done = cli(*RUN, write("in", LINES), "--workers", "3", env=os.environ | {"FAULT": "death"})
    assert re.search(r"place task \d: its worker was killed", done.stderr)
    assert Path("out.txt").read_text() == LINES


def test_a_disk_that_fills_as_pieces_are_copied_leaves_the_old_file_and_the_work():
    write("job.py", JOB + PLACING), write("out.txt", "old\n")
    run, env = [*RUN, write("in", LINES), "--overwrite", "--resume"], os.environ | {"FAULT": "full"}
    done = cli(*run, "--workers", "3", env=env, code=spillmr.OutputError.exit_code)
    assert "place: started" in done.stderr and Path("out.txt").read_text() == "old\n"
    assert "map task" not in cli(*run, "--workers", "5", env=env).stderr
    assert Path("out.txt").read_text() == LINES
