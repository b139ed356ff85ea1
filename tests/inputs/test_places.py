"""Line numbers in errors and in the list of skipped records, deep into a file."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillmr
from spillmr.builtins import Aggregate, Sort, WordCount
from spillmr.errors import InputError, JobError, SpillmrError
from spillmr.inputs.places import Place
from spillmr.inputs.reading import InputFile, Reading
from tests.running import run, write, write_table
from tests.support import cli

BAD_LINES = [7, 333, 334, 700]


class Total(spillmr.Job):
    reducer = spillmr.Sum()

    def mapper(self, path, record):
        yield "k", int(record if isinstance(record, str) else record["n"])


def save(name, header, good, bad, bad_lines, ending=b"\r\n"):
    """A file of 700 lines."""
    lines = [bad if number in bad_lines else good for number in range(1, 701)]
    lines[: len(header)] = header
    data = ending.join(lines)
    return write(name, gzip.compress(data) if name.endswith(".gz") else data)


SUM = Aggregate(by="k", sum="n")
TWO_LINE_ROW = [b"k,n", b'"k', b'",0']
CASES = {
    "mapper on lines": (Total, "lines", [], b"00001", b"x"),
    "undecodable line": (Total, "lines", [], b"00001", b"\xe9"),
    "mapper on csv": (Total, "csv", TWO_LINE_ROW, b"k,001", b"k,x"),
    "mapper on jsonl": (Total, "jsonl", [b""], b'{"n": 1}', b'{"n": "x"}'),
    "not a number": (SUM, "csv", TWO_LINE_ROW, b"k,001", b"k,n/a"),
    "ragged row": (SUM, "csv", TWO_LINE_ROW, b"k,001", b"k,1,2"),
    "undecodable cell": (SUM, "csv", TWO_LINE_ROW, b'"k",1', b"\xe9,1"),
    "broken json": (SUM, "jsonl", [b""], b'{"k": "k", "n": 1}', b'{"k'),
    "json text": (SUM, "jsonl", [b""], b'{"k": "k", "n": 1}', b'{"k": "k", "n": true}'),
    "undecodable words": (WordCount, "lines", [], b"1 k 2", b"k \xe9 k"),
}


@pytest.mark.parametrize("name", ["t", "t.gz"])
@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_line(case, name):
    job, form, *lines = CASES[case]
    with pytest.raises(SpillmrError, match=rf"{name}, line 555\b"):
        run(job, save(name, *lines, [555]), input_format=form, split_size="1K")


@pytest.mark.parametrize("name", ["t", "t.gz"])
@pytest.mark.parametrize("case", CASES)
def test_skipped_records_are_listed_by_line_and_add_nothing(case, name):
    job, form, header, *lines = CASES[case]
    save(name, header, *lines, BAD_LINES)
    result = run(job, name, input_format=form, split_size="1K", max_errors=4)
    listing = (result.path / "_skipped.jsonl").read_text().splitlines()
    assert [(each["file"], each["line"]) for each in map(json.loads, listing)] == [
        (name, line) for line in BAD_LINES
    ]
    assert dict(result)["k"] in (696 - len(header), (696 - len(header),))


def test_a_bad_sort_key_names_its_own_file_among_small_ones():
    paths = write("a", "1\n2"), write("b", "3\nx\n"), write("c", "4\n")
    with pytest.raises(InputError, match="b, line 2: 'x' in column 1 is not a number"):
        run(Sort(key="1:num"), paths)


def test_a_parquet_record_is_named_by_its_row():
    write_table("t.parquet", "n", [("x" if row == 333 else "1",) for row in range(1, 500)])
    with pytest.raises(JobError, match=r"t\.parquet, row 333"):
        run(Total, "t.parquet", input_format="parquet", split_size="1K")


def with_lone_returns(case, bad_lines):
    """700 lines for `grep -n`, of which every third, and each bad one, holds two records."""
    _, _, header, good, bad = CASES[case]
    lines = [
        good + b"\r" + (bad if number in bad_lines else good)
        if number % 3 == 0 or number in bad_lines
        else good
        for number in range(1, 701)
    ]
    lines[: len(header)] = header
    return b"\n".join(lines)


@pytest.mark.parametrize("name", ["t", "t.gz"])
@pytest.mark.parametrize("case", CASES)
def test_a_lone_return_does_not_count_as_a_line(case, name):
    job, form, *_ = CASES[case]
    data = with_lone_returns(case, BAD_LINES)
    write(name, gzip.compress(data) if name.endswith(".gz") else data)
    result = run(job, name, input_format=form, split_size="1K", max_errors=4)
    assert [each["line"] for each in result.skipped] == BAD_LINES
    with pytest.raises(SpillmrError, match=rf"{name}, line 7\b"):
        run(job, name, input_format=form)


def test_a_lone_return_does_not_count_in_a_pipe():
    data = with_lone_returns("not a number", [555])
    options = ["--by", "k", "--sum", "n", "--split-size", "1K"]
    done = cli("run", "aggregate", "-", *options, input=data, text=False, code=1)
    assert b"standard input, line 555:" in done.stderr


@pytest.mark.parametrize("name", ["t", "t.gz"])
@pytest.mark.parametrize("case", CASES)
def test_a_file_of_returns_alone_is_numbered_by_them(case, name):
    job, form, *lines = CASES[case]
    save(name, *lines, BAD_LINES, ending=b"\r")
    result = run(job, name, input_format=form, split_size="1K", max_errors=4)
    assert [each["line"] for each in result.skipped] == BAD_LINES


def test_skipped_rows_of_parquet_are_not_called_lines():
    pq.write_table(pa.table({"n": ["1", "x"]}), "t.parquet")
    done = cli("run", "aggregate", "t.parquet", "--sum", "n", "--max-errors", "1")
    assert "t.parquet, row 2: " in done.stderr


def test_a_rough_place_reads_nothing():
    file = InputFile("no-such-file", Reading())
    assert Place(file, 3, offset=70).roughly() == "no-such-file, from byte 70"
    assert Place(file, 3).roughly() == "no-such-file, line 3"
