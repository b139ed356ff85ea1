"""Stores, partitioners and schedulers change how a job runs, never its result."""

import itertools
import multiprocessing
import os
import random
import string
import uuid
import zlib
from collections import defaultdict
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

import spillmr
from tests.api.support import COUNTS, Words, run_here, write


class Folder:
    """A user's store."""

    def __init__(self, path):
        self.path = Path(path).absolute()
        self.path.mkdir(exist_ok=True)

    def put(self, chunks, scratch):
        handle = ("blob", uuid.uuid4().hex)
        (self.path / handle[1]).write_bytes(b"".join(chunks))
        return handle

    def get(self, handle, offset, size):
        return (self.path / handle[1]).read_bytes()[offset : offset + size]

    def delete(self, handle):
        (self.path / handle[1]).unlink()


def by_checksum(key, reducers):
    return zlib.crc32(key.encode()) % reducers


class Numbers(spillmr.Job):
    def setup(self):
        self.ready = True

    def teardown(self):
        self.ready = False

    def mapper(self, path, line):
        word, number = line.split()
        self.count("lines", self.ready)
        yield word, [int(number)]

    def combiner(self, word, lists):
        yield [number for numbers in lists for number in numbers]

    def reducer(self, word, lists):
        yield word, [number for numbers in lists for number in numbers]


@pytest.fixture(scope="module")
def schedulers():
    spawning = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(2, spawning) as processes:
        named = {name: name for name in ("sequential", "cpu_parallel")}
        yield named | {"threads": threads, "processes": processes}


@pytest.mark.parametrize("partitioner", ["hash", "range", "first-letter", by_checksum])
@pytest.mark.parametrize("store", ["local_disk", "in_memory", "folder"])
@pytest.mark.parametrize("scheduler", ["sequential", "cpu_parallel", "threads", "processes"])
def test_results_are_the_same_under_every_policy(schedulers, scheduler, store, partitioner):
    choose = random.Random(5).choices
    words = ["".join(choose("abcXYZ7é", k=2)) for _ in range(600)]
    expected = defaultdict(list)
    for number, word in enumerate(words):
        expected[word].append(number)
    result = spillmr.run(
        Numbers,
        write("in.txt", "".join(f"{word} {n}\n" for n, word in enumerate(words))),
        scheduler=schedulers[scheduler],
        store=Folder("blobs") if store == "folder" else store,
        partitioner=partitioner,
        workers=2,
        split_size="1K",
    )
    assert list(result) == sorted(expected.items())
    assert result.get(words[0]) == [expected[words[0]]]
    assert result.stats["counters"] == {"lines": 600}
    assert not list(Path("blobs").glob("*"))


@pytest.mark.parametrize("output", ["out", "out.csv", "out.parquet"])
def test_a_users_store_is_left_empty(output):
    class Same(spillmr.Job):
        pass

    run_here(spillmr.Pipeline(Words, Same), store=Folder("blobs"), output=output)
    assert os.listdir("blobs") == []


def test_a_users_store_is_left_empty_when_the_job_fails():
    class Failing(Words):
        def reducer(self, key, values):
            raise RuntimeError

    with pytest.raises(spillmr.JobError):
        run_here(Failing, store=Folder("blobs"))
    assert os.listdir("blobs") == []


def test_a_failing_store_is_reported_as_the_users_code():
    class Broken(Folder):
        def get(self, handle, offset, size):
            raise ConnectionError("no route")

    with pytest.raises(spillmr.SpillmrError, match=r"(?s)store.*ConnectionError: no route"):
        run_here(Words, store=Broken("blobs"))


def test_in_memory_refuses_runs_that_pass_the_memory_limit():
    class Noise(spillmr.Job):
        def source(self):
            return {0: 0}

        def mapper(self, key, value):
            generator = random.Random(1)
            for number in range(3000):
                yield number, generator.randbytes(10_000)

    with pytest.raises(spillmr.MemoryLimitError, match="use the local_disk store"):
        run_here(Noise, store="in_memory", memory="128M")


def keys_by_part(result):
    return [
        [line.split("\t")[0] for line in part.read_text().splitlines()] for part in result.parts
    ]


def test_first_letter_has_26_parts_whatever_the_case():
    result = run_here(Words, write("in.txt", "Zoo apple zebra Ant"), partitioner="first-letter")
    assert keys_by_part(result) == [["Ant", "apple"], *[[]] * 24, ["Zoo", "zebra"]]


def test_first_letter_has_a_27th_part_for_other_keys():
    text = " ".join(string.ascii_lowercase) + " 7up éclair [x"
    result = run_here(Words, write("in.txt", text), partitioner="first-letter")
    assert keys_by_part(result) == [*map(list, string.ascii_lowercase), ["7up", "[x", "éclair"]]


def test_a_partitioner_method_decides_the_part():
    class Placed(Words):
        reducers = 3

        def setup(self):
            self.places = {"a": 2, "b": 0, "c": 2}

        def partitioner(self, key, reducers):
            return self.places[key]

    with ThreadPoolExecutor(2) as threads:
        for scheduler in ("sequential", threads):
            assert keys_by_part(run_here(Placed, scheduler=scheduler)) == [["b"], [], ["a", "c"]]


def test_a_partitioner_that_changes_its_mind_is_caught():
    turns = itertools.count()
    with pytest.raises(spillmr.JobError, match="different answers"):
        run_here(Words, partitioner=lambda key, n: next(turns) // 3 % n, reducers=2)


def test_an_executor_reports_the_jobs_error(schedulers):
    class Failing(Words):
        def mapper(self, path, line):
            yield line, 1 / 0

    with pytest.raises(spillmr.JobError, match=r"(?s)in.txt, line 1.*ZeroDivisionError"):
        run_here(Failing, scheduler=schedulers["processes"])


def test_an_executor_that_was_shut_down_is_reported():
    with ThreadPoolExecutor(1) as threads:
        pass
    with pytest.raises(spillmr.WorkerError, match="refused map task 0"):
        run_here(Words, scheduler=threads)


def test_a_users_own_executor_gets_every_task():
    class Inline(Executor):
        tasks = 0

        def submit(self, function, *arguments):
            self.tasks += 1
            future = Future()
            future.set_result(function(*arguments))
            return future

    class Local(Words):
        def mapper(self, path, line):
            yield from super().mapper(path, line)

    inline, mapper = Inline(), Local.mapper
    assert list(run_here(Local, scheduler=inline, reducers=3)) == COUNTS
    assert (inline.tasks, Local.mapper) == (1 + 3, mapper)


def test_a_task_that_its_executor_cancels_fails_the_job():
    class Cancelling(Executor):
        def submit(self, function, *arguments):
            future = Future()
            future.cancel()
            future.set_running_or_notify_cancel()
            return future

    with pytest.raises(spillmr.WorkerError, match=r"map task 0 .* was cancelled"):
        run_here(Words, scheduler=Cancelling())
