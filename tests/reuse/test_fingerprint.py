import sys
from types import ModuleType

import pytest

from spillmr.reuse.fingerprint import fingerprint_of
from spillmr.reuse.uses import LATER, MAP

PRELUDE = "import collections, dataclasses, enum, functools, re, threading, types, spillmr\n"
JOB = "\nclass Job(spillmr.Job):\n    def mapper(self, path, line):\n        yield line, used\n"


@pytest.fixture
def load(monkeypatch, tmp_path):
    def fingerprint(source):
        module = ModuleType("a_job")
        module.__file__ = str(tmp_path / "a_job.py")
        monkeypatch.setitem(sys.modules, "a_job", module)
        exec(compile(PRELUDE + source, module.__file__, "exec"), vars(module))
        job = module.Job()
        return fingerprint_of(job, [job])

    return fingerprint


@pytest.fixture
def digest_of(load):
    return lambda source: load(source + JOB).values


@pytest.mark.parametrize(
    "source",
    [
        "used = N",
        "used = 10**5000 + N",
        "used = bytes([N])",
        "used = {'a': [{N}]}",
        "used = {'a': N}.values()",
        "used = types.MappingProxyType({'a': N})",
        "used = collections.defaultdict(lambda: N)",
        "used = re.compile('a{N}')",
        "used = functools.partial(max, N)",
        "import numpy\nused = numpy.full(5000, N)",
        "def used(a=N): pass",
        "def used(): pass\nused.limit = N",
        "def used(aN): pass",
        "def make(n): return lambda: n\nused = make(N)",
        "def inner(): return N\ndef used(): return [inner() for _ in 'a']",
        "@functools.cache\ndef used(): return N",
        "class used:\n    @staticmethod\n    def f(): return N",
        "class used:\n    @property\n    def f(self): return N",
        "class Text(str):\n    def f(self): return N\nused = Text('a')",
        "class Kind(enum.IntEnum):\n    A = 1\n    def f(self): return N\nused = Kind.A",
        "@dataclasses.dataclass\nclass Rule:\n    n: int\nused = Rule(N)",
        "class Node: pass\nused = Node()\nused.n, used.all = N, {used}",
        "class Kind(enum.Enum):\n    A = N\nKind.ALL = frozenset(Kind)\nused = Kind.ALL",
        "used = threading.Lock(), N",
        "used = {n: (n, [N if n == 9000 else 0]) for n in range(10_000)}",
        "used = [{'a': {n, N}} for n in range(100, 200)]",
        "used = {str(n * N) for n in range(100)}",
        "import pyarrow\nused = pyarrow.table({'a': ['x', 'N']})",
    ],
)
def test_a_digest_is_repeatable_and_covers_what_the_job_reaches(digest_of, source):
    one, two = (source.replace("Node", "node").replace("N", n) for n in "12")
    assert digest_of(one) == digest_of(one) != digest_of(two)


def test_what_the_job_does_not_reach_is_left_out(digest_of):
    assert digest_of("used = 1") == digest_of("# A remark.\nunused = 2\nused = 1")


IMPORTS = "import datetime, time\nfrom datetime import date\nfrom time import time as clock\n"


def kinds_in(load, body, member="mapper", scope=MAP):
    job = f"class Job(spillmr.Job):\n    def {member}(self, a=0, row=0):\n        {body}\n"
    return {use.kind for use in load(IMPORTS + job).uses[scope]}


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("date.today()", {"date"}),
        ("[datetime.date.today() for _ in row]", {"date"}),
        ("datetime.datetime.now().date()", {"clock"}),
        ("datetime.datetime.today()", {"clock"}),
        ("time.time() - 3600", {"clock"}),
        ("clock()", {"clock"}),
        ("time.strftime('%F')", {"clock"}),
        ("time.gmtime().tm_year", {"clock"}),
        ("import pandas as pd; pd.Timestamp.now()", {"clock"}),
        ("from datetime import datetime as dt; dt.utcnow()", {"clock"}),
        ("import pandas; pandas.Timestamp('today')", {"clock"}),
        ("print('today'); row.get('now')", set()),
        ("import psycopg; psycopg.connect(row)", {"databases"}),
        ("datetime.datetime.fromtimestamp(row)", {"zone"}),
        ("time.strftime('%F', time.gmtime(row))", set()),
        ("time.sleep(1); time.monotonic(); time.perf_counter()", set()),
        ("row.time, row.now, self.today, row.time(), date.fromisoformat(row)", set()),
        ("import sqlite3; sqlite3.connect(row)", set()),
    ],
)
def test_code_that_asks_for_the_date_is_seen(load, body, kinds):
    assert kinds_in(load, body) == kinds


@pytest.mark.parametrize(
    "source", ["def used(now=time.time): pass", "class used:\n    now = datetime.datetime.now"]
)
def test_the_clock_is_seen_under_another_name(load, source):
    assert {use.kind for use in load(IMPORTS + source + JOB).uses[MAP]} == {"clock"}


@pytest.mark.parametrize(
    ("member", "in_map", "later"),
    [("setup", {"date"}, set()), ("reducer", set(), {"date"}), ("deliver", set(), set())],
)
def test_a_use_counts_only_against_the_work_that_it_can_reach(load, member, in_map, later):
    assert kinds_in(load, "date.today()", member, MAP) == in_map
    assert kinds_in(load, "date.today()", member, LATER) == later
