"""`join` against DuckDB."""

import pytest

from spillmr.builtins import Join
from spillmr.builtins.join import key_filter as join_filter
from tests.running import rows_of, run, write_table


def make_side(rng, label, hot):
    keys = [rng.choice(["", "007", "7", "a\nb", *map(str, range(40))]) for _ in range(60)]
    keys += ["hot"] * hot + [f"only {label}"] * 40
    rng.shuffle(keys)
    return [
        (key, rng.choice(["x", "x", "x", "y", ""]), f"{label}{at:04d}" + "." * rng.randrange(30))
        for at, key in enumerate(keys)
    ]


def joined_by_duckdb(left, right, on, how):
    """Ordered by key, then by the left row's place in its file, then by the right row's."""
    duckdb = pytest.importorskip("duckdb")
    write_table("l.csv", "kjv", left)
    write_table("r.csv", "kjv", right)
    keys = [f"coalesce(l.{name}, r.{name}, '')" for name in on]
    others = [
        f"CASE WHEN {side}.v IS NOT NULL THEN coalesce({side}.{name}, '') END"
        for side in "lr"
        for name in "kjv"
        if name not in on
    ]
    return duckdb.sql(
        f"""SELECT {", ".join(keys + others)}
            FROM read_csv('l.csv', all_varchar = true, header = true) l
            {"FULL" if how == "outer" else how} JOIN
                 read_csv('r.csv', all_varchar = true, header = true) r
            ON {" AND ".join(f"l.{name} = r.{name}" for name in on)}
            ORDER BY {", ".join(keys)}, l.v NULLS FIRST, r.v"""
    ).fetchall()


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
@pytest.mark.parametrize("hot", [(120, 3), (3, 120), (25, 25)], ids=["left", "right", "both"])
def test_agrees_with_duckdb_whichever_side_is_hot(how, hot, rng, buffers):
    left, right = make_side(rng, "L", hot[0]), make_side(rng, "R", hot[1])
    on = rng.choice(["k", "kj"])
    left_format, right_format = rng.choices(["csv", "tsv", "jsonl", "parquet"], k=2)
    found = rows_of(
        Join(on=list(on), how=how),
        write_table(f"left.{left_format}", "kjv", left),
        write_table(f"right.{right_format}", "kjv", right),
        split_size=rng.choice(["2K", "1M"]),
        reducers=rng.randint(1, 3),
    )
    assert found == joined_by_duckdb(left, right, on, how)


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
@pytest.mark.parametrize("large", ["left", "right"])
def test_dropping_a_large_sides_unmatched_rows_early_changes_nothing(how, large, rng, monkeypatch):
    monkeypatch.setattr(join_filter, "_LARGE_SIDE", 0)
    sides = {"left": make_side(rng, "L", 3), "right": make_side(rng, "R", 3)}
    sides[large] += [(f"alone {n}", "x", f"{rng.getrandbits(99):030d}") for n in range(2000)]
    on = rng.choice(["k", "kj"])
    formats = rng.choices(["csv", "tsv", "jsonl", "parquet"], k=2)
    paths = [
        write_table(f"{name}.{extension}", "kjv", rows)
        for (name, rows), extension in zip(sides.items(), formats, strict=True)
    ]
    job, options = Join(on=list(on), how=how), {"workers": 1, "split_size": "20K"}
    assert rows_of(job, *paths, **options) == joined_by_duckdb(*sides.values(), on, how)
    shuffled = run(job, *paths, **options).stats["shuffle"]["records_after_combining"]
    assert (shuffled < 1000) == (how == "inner" or (how, large) == ("left", "right"))
