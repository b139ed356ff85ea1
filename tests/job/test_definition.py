"""The usual mistakes in a job get a message that says what to change."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import spillmr
from tests.api.support import Words, run_here, write
from tests.support import cli


def words_with(**members):
    return type("Mine", (Words,), members)


async def later(self, path, line):
    yield line, 1


def yielding(self):
    yield "total", 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"mapper": lambda path, line: []}, r"line \d+: Mine's mapper must take \(self, path, rec"),
        ({"mapper": lambda self, line: []}, r"not \(self, line\)"),
        ({"reducer": lambda key, values: []}, r"reducer must take \(self, key, values\)"),
        ({"partitioner": lambda self, key: 0}, r"must take \(self, key, reducers\)"),
        ({"prepare": lambda self, line: line}, r"prepare must take \(self, files, options\)"),
        ({"mapper": later}, "cannot be async"),
        ({"mapper": None}, "Mine has no mapper"),
        ({"map_batch": lambda self, path, batch: []}, "both mapper and map_batch"),
        ({"reducer": spillmr.Sum}, r"needs an instance: Sum\(\)"),
        ({"reducer": (spillmr.Sum(), spillmr.Count)}, r"needs an instance: Count\(\)"),
        ({"reducer": "sum"}, "must be a method, or an aggregate"),
        ({"reducer": None, "reduce": lambda self, k, v: []}, "never be called; name it reducer"),
        ({"mapper_init": lambda self: None}, "never be called; name it setup"),
        ({"teardown": yielding}, "teardown cannot yield"),
        ({"combiner": spillmr.Mean()}, "declare other aggregates as the reducer"),
        ({"sort_values": "time"}, "True or a spillmr.By"),
        ({"columns": "word,n"}, "list of different names"),
        ({"columns": 2}, "list of different names"),
        ({"inputs": {"a": "csv"}}, "dict from names to spillmr.Input"),
        ({"source": {"a": 1}}, "source must be a method"),
        ({"input_format": "xml"}, "not 'xml'"),
        ({"partitioner": "random"}, "partitioner is one of"),
        ({"reducers": -1}, "number of reducers"),
        ({"steps": lambda self: [len]}, "must return a list of jobs"),
        ({"__init__": lambda self, size: None}, "argument: 'size'; use an instance"),
    ],
)
def test_a_wrong_definition_is_wrong_usage(members, message):
    with pytest.raises(spillmr.UsageError, match=message):
        run_here(words_with(**members))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"mapper": lambda self, path, line: (line, 1)}, r"in.txt, line 1: .*use `yield`"),
        ({"mapper": lambda self, path, line: ((line, 1), (2, 3))}, "use `yield`"),
        ({"mapper": lambda self, path, line: [line]}, r"line 1: .*\(key, value\) pairs, not 'b a'"),
        ({"mapper": lambda self, path, line: [([line], 1)]}, r"bad key in in.txt, line.*list"),
        ({"reducer": lambda self, key, values: (key, sum(values))}, "reducer returned .*`yield`"),
        ({"reducer": lambda self, key, values: [sum(values)]}, r"\(key, value\) pairs, not [123]"),
        ({"reducer": lambda self, key, values: [(key, len(values))]}, r"(?s)key 'a'.*TypeError"),
        ({"reducer": lambda self, key, values: [(key, object())]}, "object"),
        ({"combiner": lambda self, key, values: sum(values)}, "combiner returned 3; use `yield`"),
        ({"partitioner": lambda self, key, n: n}, "must give an int from 0 to"),
        ({"source": lambda self: [1, 2]}, r"must give \(key, value\) pairs, not 1"),
        ({"setup": lambda self: 1 / 0}, r"(?s)setup\(\) failed.*ZeroDivisionError"),
        ({"teardown": lambda self: 1 / 0}, r"(?s)teardown\(\) failed.*ZeroDivisionError"),
    ],
)
def test_wrong_behaviour_fails_the_job(members, message):
    with pytest.raises(spillmr.JobError, match=message):
        run_here(words_with(**members))


@pytest.mark.parametrize("bad", [1, 17, 30_000, 59_999, 60_000])
def test_a_bad_key_is_narrowed_down_to_the_lines_that_hold_it(bad):
    write("many.txt", "".join(f"{n}\n" for n in range(1, 60_001)))
    job = words_with(mapper=lambda self, path, line: [([] if line == str(bad) else line, 1)])
    with pytest.raises(spillmr.JobError, match=r"bad key in many\.txt, lines") as caught:
        spillmr.run(job, "many.txt", scheduler="sequential", split_size="200K")
    first, last = map(int, re.search(r"lines (\d+) to (\d+)", str(caught.value)).groups())
    assert first <= bad <= last < first + 30_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": ThreadPoolExecutor}, r"takes an instance, ThreadPoolExecutor\(\)"),
        ({"scheduler": "fast"}, "cpu_parallel, sequential or a Dask address"),
        ({"store": object()}, "put, get and delete"),
        ({"memory": "lots"}, "a size such as 512M"),
        ({"workers": 0}, "at least 1"),
        ({"output": ""}, "takes a path"),
        ({"wokers": 2}, "no option 'wokers'"),
    ],
)
def test_a_wrong_option_is_wrong_usage(options, message):
    with pytest.raises(spillmr.UsageError, match=message):
        run_here(Words, **options)


def test_a_field_cannot_replace_a_method_that_the_engine_calls():
    with pytest.raises(spillmr.UsageError, match="rename the field"):

        class Mine(spillmr.Job):
            setup: str = "fast"


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("x = 1", "job.py", "defines no spillmr.Job"),
        ("x = 1", "job.py:y", "job.py has no 'y'"),
        ("class A: pass", "job.py:A", "A is not a subclass of spillmr.Job"),
        ("", "absent.py", "cannot read the job file absent.py"),
        ("", "absent.module:A", "no module named 'absent'"),
        ("", "wordcont", "no job named 'wordcont'.*wordcount"),
        ("x = = 1", "job.py", r'(?s)job.py", line 1.*SyntaxError'),
    ],
)
def test_a_job_that_cannot_be_loaded_says_why(source, spec, message):
    write("job.py", source)
    with pytest.raises(spillmr.SpillmrError, match=message) as caught:
        run_here(spec)
    assert "loading.py" not in str(caught.value)


def test_a_traceback_holds_only_the_users_code_and_names_the_record():
    write(
        "job.py",
        """\
        import spillmr
        def parse(text):
            return int(text)
        class Numbers(spillmr.Job):
            def mapper(self, path, line):
                yield parse(line), 1
    """,
    )
    write("in.txt", "1\n2\nthree\n")
    message = cli("run", "job.py", "in.txt", code=1).stderr
    assert "in.txt, line 3" in message
    assert re.findall(r'File ".*/(.*)", line (\d+)', message) == [("job.py", "6"), ("job.py", "3")]
