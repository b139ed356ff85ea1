"""A mapper sees the same, whether or not the fields that it cannot look up are made."""

import pytest

import spillmr
from spillmr.errors import JobError
from spillmr.inputs.formats.json_objects import AS_VALUES, Lines, objects_in, values_of
from tests.running import run, write

PATHS = frozenset({("a",), ("in", "b"), ("all",), ("all", "b")})
BAD = [b'"\x01"', rb'"\x"', rb'"\u12"', b"01", b"1.", b"-", b"1e", b"tru", b"[1,]", b"{1:2}"]
ODD = [rb'"\ud800"', b'"\xed\xa0\x80"', b"NaN", b"1e999", rb'1, "\u0061": 2', b'1, "a": [3]']


def test_only_the_fields_on_the_paths_are_made():
    line = b'{"x": 1, "a": {"y": 2}, "in": {"b": 3, "c": 4}, "all": {"b": 5, "c": 6}}\n{}\n'
    expected = [{"a": {"y": 2}, "in": {"b": 3}, "all": {"b": 5, "c": 6}}, {}]
    assert objects_in(Lines.of(line), values_of(PATHS)) == (expected, {})


@pytest.mark.parametrize("skipped", BAD + ODD)
def test_a_field_that_is_not_made_is_still_checked(skipped):
    lines = Lines.of(b'{"a": 1, "x": %b}\n' % skipped)
    (some, causes), (whole, expected) = (
        objects_in(lines, decoding) for decoding in (values_of(PATHS), AS_VALUES)
    )
    assert (causes, bool(causes)) == (expected, skipped in BAD)
    assert [record["a"] for record in some] == [record["a"] for record in whole]


def test_an_inner_value_need_not_be_an_object_nor_a_name_ascii():
    lines = Lines.of('{"in": null}\n{"in": [1]}\n{"in": "b"}\n{"in": {"é": 1}}\n'.encode())
    for name in "bé":
        found, _ = objects_in(lines, values_of(frozenset({("in", name)})))
        assert [each["in"] for each in found] == [None, [1], "b", {"é": 1} if name == "é" else {}]


def test_a_missing_field_is_reported_with_all_that_its_record_has():
    class Prices(spillmr.Job):
        input_format = "jsonl"

        def mapper(self, path, row):
            yield row["price"], 1

    with pytest.raises(JobError, match=r"(?s)line 3.*its columns are: 'cost', 'units'"):
        run(Prices, write("t", '{"price": 1}\n\n{"cost": 2, "units": 3}\n'))
