"""A mapper's cells are left out only when its code proves that it cannot see them."""

import functools

import pytest

from spillmr.job.lookups import paths_looked_up


def mapper_of(body):
    made = {}
    exec("def mapper(path, row):\n" + "".join(f"    {line}\n" for line in body.split("\n")), made)
    return made["mapper"]


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ('yield row["a"], int(row["b"])', "ab"),
        ('x = 1; y = row["a"]; yield x, row["b"] if y else row["c"]', "abc"),
        ('yield path, row.get("a"), row.get("b", 0), row.get("c", "")', "abc"),
        ('for word in row["a"]["x"].split():\n yield word, f"{row[\'b\']}"', "ab"),
        ("".join(f"x = {n}.5\n" for n in range(300)) + 'yield row["a"]', "a"),
        ('yield "row", path.row', ""),
    ],
)
def test_constant_names_are_found(body, names):
    assert {path[0] for path in paths_looked_up(mapper_of(body))} == set(names)


@pytest.mark.parametrize(
    ("body", "paths"),
    [
        ('yield row["a"]["b"]["c"], row["a"].get("d", 0)', ["abc", "ad"]),
        ('yield row["a"][0]["b"], row["c"][path], row["d"].get(path)', "acd"),
        ('yield (path or row["a"])["b"], row["c"]["d" if path else "e"]', "ac"),
        ('row["a"]["b"] += 1; row["c"]["d"] = 1; del row["e"]["f"]', "ace"),
        ('yield (item := row["a"])["b"], item', "a"),
    ],
)
def test_a_path_goes_on_only_while_its_object_cannot_be_seen(body, paths):
    assert paths_looked_up(mapper_of(body)) == set(map(tuple, paths))


@pytest.mark.parametrize(
    "body",
    [
        'yield row["a"], row',
        "yield path, row",
        "yield row[path]",
        'yield row["a" + path]',
        'yield row["a" if path else "b"]',
        'yield row[path or "b"]',
        'yield (row if path else {})["a"]',
        'yield (path or row)["a"]',
        'yield row.get("a" + path)',
        'yield row.get("a".upper())',
        'yield row.get("a" "b"[path])',
        'yield row.get("a" or path, row)',
        'yield row.pop("a")',
        'yield "a" in row',
        "yield len(row)",
        "yield {**row}",
        'yield "{a}".format(**row)',
        "yield [row[name] for name in path]",
        "yield lambda: row",
        'row["a"] = 1',
        'row["a"] += "x"',
        'row = {}; yield row["a"]',
        "del row",
        "yield locals()",
        "yield eval(path)",
        "breakpoint()",
        'match row:\n case {"a": x}: yield x',
    ],
)
def test_any_other_use_needs_every_cell(body):
    assert paths_looked_up(mapper_of(body)) is None


def test_only_a_function_or_a_method_with_its_own_argument_is_read():
    class Owner:
        def method(self, path, row):
            yield row["a"], path["b"]

        def starred(self, *arguments):
            yield arguments[1]["a"]

    assert paths_looked_up(Owner().method) == {("a",)}
    assert paths_looked_up(Owner().starred) is None
    assert paths_looked_up(functools.partial(Owner.method, None)) is None
