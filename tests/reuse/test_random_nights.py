"""One random change between incremental runs, hundreds of times: each result is a fresh run's."""

import contextlib
import os
import random
import sqlite3
import sys
from pathlib import Path

import pytest

import spillmr
from tests.running import write

# Most of what it uses shows only for a rare record, which no sample is likely to hold.
JOB = """
import os, sqlite3, spillmr, nightly_helper

AT_IMPORT = os.environ.get("AT_IMPORT")

class Report(spillmr.Job):
    field: int = 0

    def setup(self):
        self.lookup = open("lookup").read()

    def mapper(self, path, line):
        key, n = line.split()
        if n != "rare":
            yield key, n
            return
        import nightly_late
        (row,) = sqlite3.connect("db").execute("select max(n) from t")
        yield key, repr([
            {constant}, self.field, AT_IMPORT, self.lookup, nightly_helper.f(), nightly_late.N, row,
            os.environ.get("IN_MAPPER"), open("opened").read(), os.path.exists("flag"),
            sorted(os.listdir("folder")),
        ])

    def reducer(self, key, values):
        yield key, [*values, os.getenv("IN_REDUCER"), open("for_reducer").read()]
"""


class Nights:
    def __init__(self, rng, monkeypatch):
        self.rng, self.monkeypatch, self.count = rng, monkeypatch, 0
        self.options = {"reducers": 2}
        for change in self.changes():
            change()

    def fresh_number(self):
        self.count += 1
        return self.count if self.rng.random() < 0.7 else self.rng.randrange(3)

    def text(self):
        lines = [f"k{self.rng.randrange(5)} {self.rng.randrange(9)}\n" for _ in range(120)]
        return "".join(lines) + "é rare\n"

    def inputs(self):
        return sorted(Path("in").iterdir())

    def add_input(self):
        write(f"in/{self.rng.randrange(8)}.txt", self.text())

    def append(self):
        with self.rng.choice(self.inputs()).open("a", encoding="utf-8") as file:
            file.write(self.text())

    def rename(self):
        self.rng.choice(self.inputs()).rename(f"in/{self.rng.randrange(8)}.txt")

    def delete(self):
        if len(self.inputs()) > 2:
            self.rng.choice(self.inputs()).unlink()

    def database(self):
        with contextlib.closing(sqlite3.connect("db")) as database, database:
            database.execute("create table if not exists t (n)")
            database.execute("insert into t values (?)", [self.fresh_number()])

    def flag(self):
        os.remove("flag") if os.path.exists("flag") else write("flag", "")

    def option(self):
        choices = {
            "reducers": [1, 2, 3],
            "encoding": ["utf-8", "latin-1"],
            "skip_lines": [0, 1],
            "partitioner": ["hash", "range"],
            "output_format": ["tsv", "jsonl"],
            "params": [{"field": 1}, {"field": 2}],
        }
        name = self.rng.choice(list(choices))
        self.options[name] = self.rng.choice(choices[name])

    def variable(self, name):
        if self.rng.random() < 0.2:
            self.monkeypatch.delenv(name, raising=False)
        else:
            self.monkeypatch.setenv(name, str(self.fresh_number()))

    def changes(self):
        files = {
            "job.py": JOB,
            "nightly_helper.py": "def f(): return {constant}",
            "nightly_late.py": "N = {constant}",
            **dict.fromkeys(["lookup", "opened", "for_reducer"], "{constant}"),
        }
        return [
            *(self.add_input, self.add_input, self.append, self.rename, self.delete),
            *(self.database, self.flag, self.option, self.option),
            lambda: write(f"folder/{self.fresh_number()}", ""),
            *(
                lambda path=path, text=text: write(path, text.format(constant=self.fresh_number()))
                for path, text in files.items()
            ),
            *(
                lambda name=name: self.variable(name)
                for name in ("AT_IMPORT", "IN_MAPPER", "IN_REDUCER")
            ),
        ]

    def harmless_changes(self):
        return [
            lambda: self.variable("UNRELATED"),
            lambda: write("unrelated", str(self.fresh_number())),
            lambda: write("lookup", Path("lookup").read_text()),
        ]

    def run(self, **more):
        try:
            result = spillmr.run("job.py", "in", **self.options, **more)
        finally:  # As a new process would not have them.
            for name in ("nightly_helper", "nightly_late"):
                sys.modules.pop(name, None)
        return [part.read_bytes() for part in result.parts], list(result), result.stats


@pytest.mark.parametrize(
    ("seed", "scheduler", "nights"),
    [*((seed, "sequential", 75) for seed in range(4)), (5, "cpu_parallel", 15)],
)
def test_every_night_s_result_is_a_fresh_run_s(seed, scheduler, nights, monkeypatch):
    world = Nights(rng := random.Random(seed), monkeypatch)
    _, _, before = world.run(output="out", incremental=True, scheduler=scheduler)
    reused = 0
    for _ in range(nights):
        is_harmless = rng.random() < 0.15
        rng.choice(world.harmless_changes() if is_harmless else world.changes())()
        parts, pairs, statistics = world.run(output="out", incremental=True, scheduler=scheduler)
        fresh_parts, fresh_pairs, _ = world.run(scheduler="sequential")
        assert pairs == fresh_pairs
        assert parts == fresh_parts or world.options.get("partitioner") == "range"
        assert statistics == before or not is_harmless  # The result stands.
        reused, before = reused + statistics["map"]["tasks_reused"], statistics
    assert reused > nights // 4
