"""Files written for octo.py run as they are."""

import sys
from pathlib import Path

import pytest

import spillmr
from tests.api.support import write
from tests.support import cli

WORD_COUNT = """
    def mapfn(key, value):
        for word in value.split():
            yield word, 1

    def reducefn(key, values):
        assert type(values) is list
        return len(values)
"""

WITH_A_FILE = (
    WORD_COUNT
    + """
    import os
    with open("loads", "a") as loads:
        loads.write("once\\n")
    main, out = os.getpid(), open("out.txt", "w")
    out.write("header\\n")
    source = {n: f"w{n % 5} all" for n in range(40)}

    def final(key, value):
        assert os.getpid() == main
        out.write(f"{key} {value}\\n")
"""
)


@pytest.mark.parametrize("way", ["fork", "spawn", "launcher", "sequential"])
def test_final_writes_to_a_file_that_the_top_level_opened_once(way, monkeypatch):
    write("job.py", WITH_A_FILE)
    if way in ("fork", "spawn"):
        monkeypatch.setenv("SPILLMR_START_METHOD", way)
        assert cli("run", "job.py", "--workers", 2).stdout == ""
    else:
        result = spillmr.run("job.py", scheduler="sequential" if way == "sequential" else None)
        assert result.get("all") == [40]
    assert Path("out.txt").read_text() == "header\nall 40\nw0 8\nw1 8\nw2 8\nw3 8\nw4 8\n"
    assert Path("loads").read_text() == "once\n"


@pytest.mark.parametrize(
    "listing",
    [
        "def keys(self): return [1, 2]",
        "def __iter__(self): return iter([1, 2])",
        "def items(self): return ((key, self[key]) for key in (1, 2))",
    ],
)
def test_a_source_need_only_be_like_a_dict(listing):
    write(
        "job.py",
        WORD_COUNT
        + f"""
    class Lazy:
        {listing}
        def __getitem__(self, key):
            return "a " * key
    source = Lazy()
    """,
    )
    path = list(sys.path)
    assert list(spillmr.run("job.py", scheduler="sequential")) == [("a", 3)]
    assert sys.path == path


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_final_may_be_given_any_object(start_method, monkeypatch):
    monkeypatch.setenv("SPILLMR_START_METHOD", start_method)
    write(
        "job.py",
        """
        class Tally:
            def __init__(self, n):
                self.n = n
        source = {"a": 1, "b": 2}
        def mapfn(key, value):
            yield "sum", value
        def reducefn(key, values):
            return Tally(sum(values))
        def final(key, value):
            print(key, isinstance(value, Tally), value.n)
    """,
    )
    assert cli("run", "job.py", "--workers", 1).stdout == "sum True 3\n"


def test_without_final_the_results_are_printed():
    write("job.py", WORD_COUNT + "\n    source = {1: 'b a b'}")
    assert cli("run", "job.py").stdout == "a\t1\nb\t2\n"
