import sys
from types import ModuleType

import pytest

from spillmr.engine.fingerprint import job_digest

PRELUDE = "import collections, dataclasses, enum, functools, re, threading, types, spillmr\n"
JOB = "\nclass Job(spillmr.Job):\n    def mapper(self, path, line):\n        yield line, used\n"


@pytest.fixture
def digest_of(monkeypatch, tmp_path):
    def load(source):
        module = ModuleType("a_job")
        module.__file__ = str(tmp_path / "a_job.py")
        monkeypatch.setitem(sys.modules, "a_job", module)
        exec(compile(PRELUDE + source + JOB, module.__file__, "exec"), vars(module))
        return job_digest([module.Job()])

    return load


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
    ],
)
def test_a_digest_is_repeatable_and_covers_what_the_job_reaches(digest_of, source):
    one, two = (source.replace("Node", "node").replace("N", n) for n in "12")
    assert digest_of(one) == digest_of(one) != digest_of(two)


def test_what_the_job_does_not_reach_is_left_out(digest_of):
    assert digest_of("used = 1") == digest_of("# A remark.\nunused = 2\nused = 1")
