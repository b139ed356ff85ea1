"""How input files are divided among map tasks."""

import random
from itertools import groupby, pairwise

import pytest

from spillmr.engine.splitting import largest_first, pieces_of
from spillmr.inputs.reading import InputFile, Reading
from spillmr.job.options import Options
from spillmr.system.units import GIB, MIB


def files_of(*sizes, suffixes=(".txt",)):
    return [
        InputFile(f"{n}{suffixes[n % len(suffixes)]}", Reading(), size=size)
        for n, size in enumerate(sizes)
    ]


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"incremental": True}])
def test_every_byte_is_in_one_task_and_in_order(options):
    rng = random.Random(0)
    for _ in range(100):
        sizes = [rng.randrange(10 ** rng.randint(0, 9)) for _ in range(rng.randint(1, 12))]
        files = files_of(*sizes, suffixes=rng.choices([".txt", ".txt", ".gz"], k=5))
        entries = pieces_of(files, rng.randint(1, 8), Options(output="out", **options))
        splits = [split for entry in entries for split in entry.splits]
        by_file = [(file, list(own)) for file, own in groupby(splits, lambda split: split.file)]
        assert [file for file, _ in by_file] == files
        for file, own in by_file:
            assert (own[0].start, own[-1].end) == (0, file.size)
            assert all(one.start < one.end == other.start for one, other in pairwise(own))
            assert file.can_be_cut or len(own) == 1


@pytest.mark.parametrize(
    "sizes", [[50 * MIB] * 3, [40 * MIB, 660 * MIB], [300 * MIB, MIB, 90 * MIB]]
)
@pytest.mark.parametrize("workers", [2, 5])
def test_uneven_files_give_every_worker_the_same_work(sizes, workers):
    tasks = [entry.size for entry in pieces_of(files_of(*sizes), workers, Options())]
    assert len(tasks) % workers == 0
    assert max(tasks) < 1.15 * min(tasks)


def test_a_resumed_files_cuts_do_not_depend_on_the_file_before_it():
    def cuts(first):
        entries = pieces_of(files_of(first, 300 * MIB), 2, Options(output="out", resume=True))
        return [(s.start, s.end) for e in entries for s in e.splits if s.file.path == "1.txt"]

    assert cuts(MIB) == cuts(2 * MIB)
    assert len(cuts(MIB)) > 1


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"incremental": True}])
def test_a_file_within_the_given_split_size_is_not_cut(options):
    files = files_of(*[6 * MIB] * 4)
    entries = pieces_of(files, 2, Options(output="out", split_size=10 * MIB, **options))
    assert [(s.start, s.end) for e in entries for s in e.splits] == [(0, 6 * MIB)] * 4


@pytest.mark.parametrize("workers", [2, 64])
def test_a_slow_worker_holds_up_a_long_phase_only_for_a_small_task(workers):
    files = files_of(*[GIB * 7 // 3] * 3 * workers)
    tasks = [entry.size for entry in pieces_of(files, workers, Options())]
    assert sum(tasks) == sum(file.size for file in files)
    assert len(tasks) <= 12 * workers
    ends = [0.0] * workers
    for size in tasks:
        free = ends.index(min(ends))
        ends[free] += size * (1.25 if free == 0 else 1)
    assert max(ends) - min(ends) < 200 * MIB < 800 * MIB < tasks[0]


def test_tasks_that_fold_are_one_for_each_worker():
    assert len(pieces_of(files_of(3 * GIB), 2, Options(), folds=True)) == 2


@pytest.mark.parametrize(("files", "chunked"), [(3, True), (40, False)])
def test_many_workers_do_not_wait_for_one_reader_of_many_streams(files, chunked):
    streams = [InputFile(f"{n}.gz", Reading(), size=GIB, compression="gzip") for n in range(files)]
    pieces = pieces_of(streams, 64, Options())
    assert [piece.chunked for piece in pieces] == [chunked] * files


def test_only_tasks_far_larger_than_most_go_first():
    weights = [10, 11, 9, 40, 10, 12, 90, 1]
    assert largest_first(list("abcdefgh"), weights, 2) == list("gdabcefh")
    assert largest_first(list("abcdefgh"), weights, 1) == list("abcdefgh")
