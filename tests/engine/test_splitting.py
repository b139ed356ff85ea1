"""How input files are divided among map tasks."""

import random
from itertools import groupby, pairwise

import pytest

from spillmr.engine.splitting import pieces_of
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


@pytest.mark.parametrize("sizes", [[50 * MIB] * 3, [40 * MIB, 660 * MIB], [GIB, MIB, 300 * MIB]])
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
