"""Long `Top` lists, long keys and very long records give the right results, in bounded pieces."""

import random
from collections import Counter, namedtuple
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import spillmr
from spillmr.builtins.sort import Sort
from spillmr.errors import MemoryLimitError
from spillmr.operators.groups import GroupBatch, slices_of
from spillmr.system.budget import Budget
from spillmr.system.units import format_size
from tests.running import run, write
from tests.support import cli

Visit = namedtuple("Visit", "rank page")
HERE = {"scheduler": "sequential"}
VALUES = {
    "tuples": lambda rank, n: (rank, f"page {n}"),
    "escapes": lambda rank, n: (rank, f'"{n}"\t\\é'),
    "mixed": lambda rank, n: [rank, date(2026, 1, 1) if n % 50 == 0 else n],
}


def pairs_of(make):
    rng = random.Random(3)
    ranks = [None, *range(40)]
    return [(rng.choice("abbbbbbcd"), make(rng.choice(ranks), n)) for n in range(900)]


def best(pairs, n):
    ranked = [(key, value) for key, value in pairs if value[0] is not None]
    ranked.sort(key=lambda pair: -pair[1][0])
    return {key: [v for k, v in ranked if k == key][:n] for key in sorted(dict(pairs))}


def job_of(pairs, reducer, **members):
    members |= {"source": lambda self: pairs, "reducer": reducer}
    return type("Best", (spillmr.Job,), members)()


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("n", [3, 60, 1000])
@pytest.mark.parametrize("output_format", ["tsv", "jsonl", "parquet"])
def test_a_long_top_list_is_what_sorting_gives(kind, n, output_format, tiny_buffers):
    pairs = pairs_of(VALUES[kind])
    job = job_of(pairs, spillmr.Top(n, by=0))
    assert dict(run(job, output="out", output_format=output_format, **HERE)) == best(pairs, n)


def test_a_long_top_list_is_written_as_a_short_one_is(request):
    job = job_of(pairs_of(VALUES["mixed"]), (spillmr.Count(), spillmr.Top(200, by=0)))
    run(job, output="short.csv", **HERE)
    request.getfixturevalue("tiny_buffers")
    run(job, output="long.csv", **HERE)
    assert Path("long.csv").read_bytes() == Path("short.csv").read_bytes()


def test_the_jobs_own_code_is_given_a_plain_list(tiny_buffers):
    pairs, given = pairs_of(Visit), []
    top, expected = spillmr.Top(100, by="rank"), best(pairs, 100)
    run(job_of(pairs, (top,), deliver=lambda self, found: given.extend(found)), **HERE)
    assert repr(given) == repr([(key, (values,)) for key, values in expected.items()])

    class Last(spillmr.Job):
        def mapper(self, key, visits):
            yield key, visits[-1].page

    def finish_batch(self, keys, lists):
        yield keys, [visits[-1].page for visits in lists.to_pylist()]

    pages = {key: visits[-1].page for key, visits in expected.items()}
    assert dict(run(spillmr.Pipeline(job_of(pairs, top), Last()), **HERE)) == pages
    assert dict(run(job_of(pairs, top, finish_batch=finish_batch), **HERE)) == pages


def test_a_top_list_that_cannot_fit_is_refused(tiny_buffers, monkeypatch):
    monkeypatch.setattr(Budget, "share", 15_000)
    monkeypatch.setattr(Budget, "record", 1 << 20)
    with pytest.raises(MemoryLimitError, match="Top list needs more than"):
        run(job_of(pairs_of(VALUES["tuples"]), spillmr.Top(900, by=0)), output="out", **HERE)
    assert not Path("out").exists()


def test_a_reducers_slices_are_bounded_by_their_keys_too():
    keys = [f"{n:04}" * (1 if n < 300 else 500) for n in range(400)]
    batch = GroupBatch(pa.array(keys), pa.array(range(800)), np.arange(0, 800, 2), False)
    slices = list(slices_of(batch, 10_000))
    assert max(sum(map(len, each.keys)) for each in slices) < 25_000
    groups = [pair for each in slices for pair in zip(each.keys, each.values, strict=True)]
    assert groups == [(key, [2 * n, 2 * n + 1]) for n, key in enumerate(keys)]


@pytest.fixture
def lines():
    rng = random.Random(4)
    short = [f"{rng.randrange(50)} {rng.randrange(50)}" for _ in range(3000)]
    long = [f"{n % 3}  {n % 2} " + "wörd " * 500_000 + "😀" for n in range(6)]
    mixed = rng.sample(short + long, 3006)
    write("in.txt", "\n".join(mixed).encode())
    return mixed


def test_very_long_lines_keep_their_place_as_values_and_as_keys(lines):
    class Values(spillmr.Job):
        def mapper(self, path, line):
            yield line[0], line

    class Keys(spillmr.Job):
        reducer = spillmr.Count()

        def mapper(self, path, line):
            yield line, 1

    options = {"memory": "128M", **HERE}
    in_order = [line for _, line in run(Values, "in.txt", **options)]
    assert in_order == sorted(lines, key=lambda line: line[0])
    assert dict(run(Keys, "in.txt", **options)) == Counter(lines)


@pytest.mark.parametrize("delimiter", [None, " "])
def test_very_long_lines_are_sorted_by_a_field(lines, delimiter):
    run(Sort(key=["2"]), "in.txt", output="out.txt", memory="128M", delimiter=delimiter, **HERE)
    expected = sorted(lines, key=lambda line: line.split(delimiter, 2)[1])
    assert Path("out.txt").read_bytes().decode().splitlines() == expected


@pytest.mark.skipif(not Path("/proc/self/smaps_rollup").exists(), reason="needs Linux's figures")
def test_the_warning_names_a_job_that_keeps_too_much_and_its_peak():
    write("in.txt", "1\n2\n")
    write(
        "job.py",
        "import spillmr\nkept = []\nclass Keeps(spillmr.Job):\n"
        "    def mapper(self, path, line):\n"
        "        kept.append(b'x' * (140 << 20))\n        yield line, 1\n",
    )
    done = cli("run", "job.py", "in.txt", "--memory", "128M", "-o", "out")
    peak = spillmr.open_result("out").stats["peak_memory"]
    assert done.stderr.count("over --memory") == 1
    assert f"held {format_size(peak)}" in done.stderr
    assert "the job's own code" in done.stderr
