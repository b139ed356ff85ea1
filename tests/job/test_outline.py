"""A member is honoured, or refused by name."""

from pathlib import Path

import pytest

import spillmr
from spillmr.builtins import Aggregate, Sort, Streaming, WordCount
from spillmr.testing import run_job
from tests.running import bytes_of, write

TEXT = "a b a\nc a b\n"
COUNTS = [("a", 3), ("b", 2), ("c", 1)]


def run(job, text=TEXT, **options):
    return spillmr.run(job, write("in.txt", text), scheduler="sequential", **options)


class Words(spillmr.Job):
    reducer = spillmr.Sum()

    def mapper(self, path, line):
        for word in line.split():
            yield word, 1


class Delivering(spillmr.Job):
    def deliver(self, pairs):
        Path("delivered").write_text(repr(list(pairs)))


def standing_for(*jobs, **members):
    return type("Outer", (spillmr.Job,), {"steps": lambda self: list(jobs), **members})


@pytest.mark.parametrize(
    "job", [spillmr.Pipeline(Words(), Delivering()), standing_for(Words(), Delivering())]
)
def test_the_last_step_delivers(job):
    assert list(run(job)) == COUNTS
    assert Path("delivered").read_text() == repr(COUNTS)


def test_an_earlier_step_cannot_deliver():
    with pytest.raises(spillmr.UsageError, match=r"Delivering\.deliver would never be called"):
        run(spillmr.Pipeline(Words(), Delivering(), spillmr.Job()))


@pytest.mark.parametrize(
    "base",
    [standing_for(Words(), spillmr.Job()), WordCount, Sort, Aggregate, Streaming],
    ids=lambda base: base.__name__,
)
def test_the_members_that_speak_of_the_result_reach_it(base):
    fields = {Aggregate: {"by": ["k"], "count": True}, Streaming: {"mapper": "cat"}}.get(base, {})
    job = type("Mine", (base,), {"reducers": 3, "output_format": "jsonl"})(**fields)
    result = run(job, "k\na\nb\n")
    assert [part.name for part in result.parts] == [f"part-0000{n}.jsonl" for n in range(3)]
    assert len(run(job, "k\na\nb\n", reducers=2).parts) == 2


def test_an_outer_jobs_partitioner_is_called():
    def partitioner(self, key, reducers):
        return reducers - 1

    result = run(standing_for(Words(), reducers=2, partitioner=partitioner))
    assert [part.read_text() for part in result.parts] == ["", "a\t3\nb\t2\nc\t1\n"]


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("setup", lambda self: None),
        ("teardown", lambda self: None),
        ("sort_values", True),
        ("reducer", spillmr.Max()),
        ("input_format", "csv"),
    ],
)
def test_a_member_that_no_step_would_use_is_refused(name, member):
    with pytest.raises(spillmr.UsageError, match=rf"Outer\.{name} would never be used"):
        run(standing_for(Words(), **{name: member}))


def test_a_job_may_be_one_of_its_own_steps():
    class Twice(Words):
        def steps(self):
            return [self, Doubled()]

    class Doubled(spillmr.Job):
        def mapper(self, word, count):
            yield word, 2 * count

    doubled = [(word, 2 * count) for word, count in COUNTS]
    assert list(run(Twice)) == run_job(Twice, TEXT.splitlines()) == doubled


def test_a_built_ins_subclass_may_have_a_setup():
    class Counting(WordCount):
        def setup(self):
            self.count("ready")

    result = run(Counting)
    assert list(result) == COUNTS and result.stats["counters"]["ready"] >= 1


def yields(self):
    yield "total", 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"SORT_VALUES": True}, "SORT_VALUES would have no effect; set sort_values = True"),
        ({"OUTPUT_PROTOCOL": object}, "OUTPUT_PROTOCOL would have no effect; set output_format"),
        (
            {"reducer": lambda self, key, values: (), "finish_batch": lambda self, k, v: ()},
            "finish_batch would never be called",
        ),
        ({"mapper_final": yields}, "mapper_final would never be called; to total things up"),
        ({"teardown": yields}, "teardown cannot yield; to total things up"),
        ({"mapper_final": lambda self: None}, "name it teardown"),
        ({"setup": lambda self: setattr(self, "sort_values", True)}, "sets sort_values too late"),
    ],
)
def test_what_would_be_ignored_is_refused(members, message):
    with pytest.raises(spillmr.UsageError, match=message):
        run(type("Mine", (Words,), members))


def test_reducers_0_reaches_only_the_last_step():
    job = spillmr.Pipeline(Streaming(mapper="cat", reducer="sed s/1/2/"), spillmr.Job())
    assert bytes_of(job, write("in.txt", "b\t1\na\t1\n"), reducers=0) == b"a\t2\nb\t2\n"


def test_a_frame_is_not_taken_for_its_columns():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"k": ["a", "b"], "n": [1, 2]}, index=["x", "x"])
    with pytest.raises(spillmr.JobError, match=r"returned a DataFrame.*to_dict"):
        run_job(spillmr.Job, pairs=frame)
    rows = run_job(spillmr.Job, pairs=enumerate(frame.to_dict("records")))
    assert rows == [(0, {"k": "a", "n": 1}), (1, {"k": "b", "n": 2})]
    assert run_job(spillmr.Job, pairs=frame["k"]) == [("x", "a"), ("x", "b")]
