"""From Python 3.14 on, an annotation may name what only a type checker imports, unquoted."""

import sys

import pytest

import spillmr
from tests.running import write
from tests.support import cli

JOB = """
import functools
from typing import TYPE_CHECKING, Annotated
import spillmr

if TYPE_CHECKING:
    import sqlite3
    from collections.abc import Iterator
    from decimal import Decimal
    from pathlib import Path

def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)
    return wrapper

class Show(spillmr.Job):
    connection: sqlite3.Connection | None = None
    rates: dict[str, Decimal] = {}
    times: Annotated[int, "How often."] = 1
    table: Annotated[Path | None, "Where to look."] = None
    more: list[Path] = []

    def mapper(self, path: Path, line: str) -> Iterator[tuple[str, int]]:
        yield f"{line} {self.table.stem} {self.more[0].suffix}", self.times

    @decorated
    def reducer(self, key: str, values: Iterator[int]) -> Iterator[tuple[str, int]]:
        yield key, sum(values)
"""


@pytest.fixture(autouse=True)
def job_file(private_directories):
    postponed = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    write("lazy_job.py", postponed + JOB)
    write("t.txt", "line\n")


def test_the_job_loads_and_its_other_fields_are_options():
    options = "--times 3 --table t.txt --more t.txt -o out.tsv --incremental"
    cli("run", "lazy_job.py", "t.txt", *options.split())
    with open("out.tsv") as file:
        assert file.read() == "line t .txt\t3\n"
    shown = cli("run", "lazy_job.py", "--help").stdout
    assert "Where to look." in shown and "--connection" not in shown


def test_the_job_can_be_sent_to_another_process(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    from lazy_job import Show

    del sys.modules["lazy_job"]
    job = Show(table=tmp_path / "a.b", more=[tmp_path / "c.d"], rates={})
    assert list(spillmr.run(job, "t.txt")) == [("line a .d", 1)]
