import json
import random

import pytest

from spillmr.builtins import Aggregate
from spillmr.inputs.formats import json_layout
from spillmr.inputs.formats.json_fields import named_fields
from spillmr.inputs.formats.json_objects import Lines
from spillmr.system import tuning
from tests.running import rows_of, write

TEMPLATE = '{"s": "%s","N" :%s, "o": {"a": [%s, "%s"], "e": {}, "x\\"": %s}, "z": "%s"}'
STRINGS = ["", "a", "é ! #", "x" * 70, "y" * 200, '\\"', "\\\\", "\\u00e9\\n", "\\ud83d", "a: 1}"]
BARE = ["0", "-0", "7", "-12", "10.50", "0.5", "1" * 80, "true", "false", "null"]
BARE += ["1e5", "-2.5E-3", "1" * 20 + "." + "2" * 70]
ODD = ["01", "-", "1.", ".5", "-null", "1e5", "NaN", "tru", "nullx", "1.2.3", "", '"', "\\", "\t"]
ODD += [
    "\\x",
    "\\u12g4",
    '"s"',
    "[]",
    "\n",
    "}\n{",
    " ",
    '","s":"',
    "\\\\\\",
    "-01",
    "1e",
    "1e+",
    "falsy",
]


def random_line(rng):
    slots = [rng.choice(STRINGS if kind == "s" else BARE) for kind in "sbbsbs"]
    if rng.random() < 0.2:
        slots[rng.randrange(6)] = rng.choice(ODD)
    line, at = TEMPLATE % tuple(slots), rng.randrange(len(TEMPLATE))
    return rng.choices([line, line[:at], line[:at] + "_" + line[at + 1 :]], [30, 1, 2])[0] + "\n"


@pytest.fixture
def parsed(monkeypatch):
    """How many lines the parser was given each time."""
    counts = []

    def watched(lines, *rest):
        counts.append(len(lines.ends))
        return named_fields(lines, *rest)

    monkeypatch.setattr(json_layout, "named_fields", watched)
    monkeypatch.setattr(tuning, "LEAST_LINES_FOR_A_LAYOUT", 10)
    return counts


@pytest.mark.parametrize(
    ("names", "only"),
    [(["z", "n", "o.a", 'o.x"', "absent"], False), (["s", "N", "o", "z"], True)],
)
def test_the_layout_gives_what_the_parser_gives(names, only, parsed):
    rng = random.Random(1)
    for _ in range(6):
        lines = Lines.of("".join(random_line(rng) for _ in range(700)).encode())
        found = json_layout.fields_by_layout(lines, names, "t", only)
        assert found[:3] == named_fields(lines, names, "t", only)[:3]
    assert sum(parsed) < 6 * 700 / 2


@pytest.mark.parametrize("usual", ['"ab"', "12", "-1.5", "true"])
@pytest.mark.parametrize(
    "template", ['{"a":%s,"b":1}', '{"b":"x","a":%s}', '{"%s":%%s}' % ("a" * 70)]
)
def test_any_value_among_those_of_one_kind(usual, template, parsed):
    for odd in [*ODD, *BARE, *(f'"{text}"' for text in [*STRINGS, *ODD]), '"open']:
        usual_lines = [template % usual] * 20
        for at in (0, 20):
            lines = Lines.of(
                "\n".join([*usual_lines[:at], template % odd, *usual_lines[at:], ""]).encode()
            )
            found = json_layout.fields_by_layout(lines, ["a", "b"], "t", False)
            assert found[:3] == named_fields(lines, ["a", "b"], "t")[:3], odd
    assert max(parsed) < 3


def test_optional_fields_lists_and_nulls_need_no_parser(parsed):
    rng = random.Random(2)

    def line():
        record = {"k": rng.choice(["x", "yy", None, 3]), "tags": ["t"] * rng.randrange(3)}
        record |= {"more": {"n": rng.random()}} if rng.random() < 0.5 else {}
        return json.dumps(record | {"last": rng.choice([0, -7, 2.5, True])}) + "\n"

    lines, names = (
        Lines.of("".join(line() for _ in range(900)).encode()),
        ["last", "tags", "more.n", "k"],
    )
    found = json_layout.fields_by_layout(lines, names, "t", False)
    assert found[:3] == named_fields(lines, names, "t")[:3]
    assert sum(parsed) < 900 / 2


@pytest.mark.parametrize("spelling", ["é", "\\u00e9"])
def test_a_key_is_the_same_however_it_is_escaped(spelling):
    write("t.jsonl", ('{"k":"é","n":1}\n{"k":"' + spelling + '","n":2}\n{"k":"","n":-0.5}\n') * 400)
    assert rows_of(Aggregate(by="k", sum="n"), "t.jsonl") == [("", -200), ("é", 1200)]
