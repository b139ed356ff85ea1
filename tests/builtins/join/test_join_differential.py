"""`join` against DuckDB."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from spillmr.builtins import Join
from spillmr.builtins.join import key_filter as join_filter
from spillmr.builtins.join import plan
from spillmr.system import tuning
from tests.running import rows_of, run, write_table

HOWS = ["inner", "left", "right", "outer", "semi", "anti"]


def make_side(rng, label, hot):
    keys = [
        rng.choice(["", "007", "7", "a\nb", "long" * 17, "long" * 18, *map(str, range(40))])
        for _ in range(60)
    ]
    keys += ["hot"] * hot + [f"only {label}"] * 40
    rng.shuffle(keys)
    return [
        (key, rng.choice(["x", "x", "x", "y", ""]), f"{label}{at:04d}" + "." * rng.randrange(30))
        for at, key in enumerate(keys)
    ]


def joined_by_duckdb(left, right, on, how, where=()):
    """Ordered by key, then by the left row's place in its file, then by the right row's."""
    duckdb = pytest.importorskip("duckdb")
    write_table("l.csv", "kjv", left)
    write_table("r.csv", "kjv", right)
    sides = "l" if how in ("semi", "anti") else "lr"
    cells = {name: f"coalesce({', '.join(f'{side}.{name}' for side in sides)})" for name in on}
    keys = [f"coalesce({cell}, '')" for cell in cells.values()]
    cells = {"j": "l.j", "v": "l.v", "j_right": "r.j", "v_right": "r.v"} | cells
    tests = ["true", *(f"{cells[name]} {sign} '{value}'" for name, sign, value in where)]
    others = [
        f"CASE WHEN {side}.v IS NOT NULL THEN coalesce({side}.{name}, '') END"
        for side in sides
        for name in "kjv"
        if name not in on
    ]
    return duckdb.sql(
        f"""SELECT {", ".join(keys + others)}
            FROM read_csv('l.csv', all_varchar = true, header = true) l
            {"FULL" if how == "outer" else how} JOIN
                 read_csv('r.csv', all_varchar = true, header = true) r
            ON {" AND ".join(f"l.{name} = r.{name}" for name in on)}
            WHERE {" AND ".join(tests)}
            ORDER BY {", ".join(keys)}, l.v NULLS FIRST, {sides[-1]}.v"""
    ).fetchall()


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("hot", [(120, 3), (3, 120), (25, 25)], ids=["left", "right", "both"])
def test_agrees_with_duckdb_whichever_side_is_hot(how, hot, buffers, request):
    rng = random.Random(request.node.name)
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


@pytest.mark.parametrize("how", HOWS)
def test_where_gives_the_rows_that_it_would_after_the_join(how, rng):
    left, right = make_side(rng, "L", 4), make_side(rng, "R", 4)
    choices = [("k", ">=", "3"), ("k", "!=", "hot"), ("j", "!=", "y"), ("v", ">", "L0020")]
    choices += [("v_right", "<", "R0080")] * (how not in ("semi", "anti"))
    for where in [*zip(choices), rng.sample(choices, 2)]:
        # In JSON Lines and Parquet, an empty string would be a value.
        formats = rng.choices(["csv", "tsv"], k=2)
        paths = write_table(f"left.{formats[0]}", "kjv", left), f"right.{formats[1]}"
        write_table(paths[1], ["id", "j", "v"], right)
        on = rng.choice(["k", "kj"])
        given = [f"{name}:text{sign}{value}" for name, sign, value in where]
        job = Join(on=",".join(["k=id", *on[1:]]), how=how, where=given)
        assert rows_of(job, *paths) == joined_by_duckdb(left, right, on, how, where), where


@pytest.mark.parametrize("how", HOWS)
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
    kept_alone = {"left": ("left", "outer", "anti"), "right": ("right", "outer")}
    assert (shuffled < 1000) == (how not in kept_alone[large])


@pytest.mark.parametrize("how", ["inner", "anti"])
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_a_filter_that_tasks_built_knows_every_share_s_keys(how, form, monkeypatch):
    monkeypatch.setattr(join_filter, "_LARGE_SIDE", 0)
    monkeypatch.setattr(tuning, "LEAST_SCAN_TASK", 1)
    right = [(f"k{n}", "x", "R") for n in range(300)]
    left = [(f"k{n % 400 if how == 'anti' else n}", "x", f"{n:040}") for n in range(4000)]
    paths = write_table("left.csv", "kjv", left), write_table(f"right.{form}", "kjv", right)
    with ThreadPoolExecutor(3) as executor:
        job, options = Join(on="k", how=how), {"scheduler": executor}
        assert rows_of(job, *paths, **options) == joined_by_duckdb(left, right, "k", how)
        assert run(job, *paths, **options).stats["shuffle"]["records_after_combining"] < 1500


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("room", [2000, 1 << 20])
def test_anti_drops_early_the_rows_whose_partners_it_has_room_for(form, room, rng, monkeypatch):
    monkeypatch.setattr(join_filter, "_LARGE_SIDE", 0)
    monkeypatch.setattr(plan, "_USUAL_FOR_KEYS", room)
    right = make_side(rng, "R", 3)
    known = [(k, j) for k, j, _ in right] * 30 + [("7\0", "x"), ("", ""), ("long" * 16, "x")]
    left = [(*rng.choice(known), f"{n:05}{rng.getrandbits(99)}") for n in range(3000)]
    left += [(*key, f"z{n}") for n, key in enumerate(known[-3:])]
    on = rng.choice(["k", "kj"])
    paths = write_table(f"left.{form}", "kjv", left), write_table("right.jsonl", "kjv", right)
    job = Join(on=list(on), how="anti")
    assert rows_of(job, *paths, workers=1) == joined_by_duckdb(left, right, on, "anti")
    shuffled = run(job, *paths, workers=1).stats["shuffle"]["records_after_combining"]
    assert room == 2000 or shuffled < 1500
