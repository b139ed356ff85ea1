import gzip

import pytest

from spillmr.builtins import Sort
from spillmr.errors import InputError, UsageError
from tests.running import bytes_of, run, write, write_table
from tests.support import cli


@pytest.mark.parametrize(
    ("name", "job", "text", "expected"),
    [
        ("t", Sort(key="2:num"), "a  10\n b 9\nc\n", " b 9\na  10\nc\n"),
        ("t", Sort(key="2:num:desc"), "c\nb 9\na 10\n", "a 10\nb 9\nc\n"),
        ("t", Sort(key="2"), "a z\tb\nb y\ta\n", "b y\ta\na z\tb\n"),
        ("t", Sort(header=True), "z\nb\na", "z\na\nb\n"),
        ("t", Sort(key="1:num"), "10\r\n9\r\n", "9\r\n10\r\n"),
        ("t.tsv", Sort(key="1"), "a z\na b\n", "a b\na z\n"),
        ("t.tsv", Sort(key="Full name"), "full name\nb\na\n", "full name\na\nb\n"),
        ("t.csv", Sort(key="2"), '"a,z",1\n"b,a",0\n', '"b,a",0\n"a,z",1\n'),
        ("t.csv", Sort(key="2024", header=True), "a,2024\n1,z\n2,y\n", "a,2024\n2,y\n1,z\n"),
        ("t.csv", Sort(header=True), 'h\nc\n"b\na"\n', 'h\n"b\na"\nc\n'),
        ("t.csv", Sort(key="h"), "h\n", "h\n"),
        (
            "t.jsonl",
            Sort(key="n:num"),
            '{"n":10}\r\n{}\r\n{"n": 9}\r\n',
            '{"n": 9}\r\n{"n":10}\r\n{}\r\n',
        ),
    ],
)
def test_keys_are_found_as_the_format_says(name, job, text, expected):
    assert bytes_of(job, write(name, text)) == expected.encode()


def test_a_byte_order_mark_is_not_part_of_the_first_key():
    write("t.tsv", "\ufeff2\tx\n1\ty\n3\tz\n")
    assert bytes_of(Sort(key="1:num"), "t.tsv") == b"1\ty\n2\tx\n3\tz\n"


def test_keys_in_utf16_text_are_read_with_its_encoding():
    write("t.tsv", "name\tn\r\nb\t10\r\né\t9\r\n".encode("utf-16"))
    found = bytes_of(Sort(key="n:num"), "t.tsv", encoding="utf-16")
    assert found.decode() == "name\tn\r\né\t9\r\nb\t10\r\n"


def test_a_title_is_skipped_and_decimal_commas_are_numbers():
    write("t.csv.gz", gzip.compress(b"Title\nk;n\na;1.000,5\nb;2,75\n"))
    found = bytes_of(Sort(key="n:num"), "t.csv.gz", skip_lines=1, decimal_comma=True)
    assert found == b"k;n\nb;2,75\na;1.000,5\n"


def test_a_header_on_standard_input_is_written_first():
    options = ["--input-format", "csv", "--key", "n:num", "--reducers", "3"]
    assert cli("run", "sort", "-", *options, input="n\n10\n9\n").stdout == "n\n9\n10\n"


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl"])
def test_an_unknown_key_lists_the_columns(extension):
    with pytest.raises(InputError, match="no column 'c'; its columns are: 'a', 'b'"):
        run(Sort(key="c"), write_table(f"t.{extension}", "ab", [(1, 2)]))


def test_without_a_header_a_key_cannot_be_a_name():
    with pytest.raises(InputError, match="no column 'a'; its columns are: '1', '2'"):
        run(Sort(key="a"), write("t.csv", "a,b\n"), no_header=True)


def test_files_with_different_headers_are_refused():
    with pytest.raises(InputError, match="different headers"):
        run(Sort(key="a"), write("1.csv", "a,b\n1,2\n"), write("2.csv", "b,a\n1,2\n"))


@pytest.mark.parametrize(
    ("job", "names", "options"),
    [
        (Sort(key=":num"), ["t"], {}),
        (Sort(key="1"), ["t"], {"partitioner": "hash"}),
        (Sort(key="1"), ["t.csv", "t.jsonl"], {}),
        (Sort(), ["t.parquet"], {}),
        (Sort(), ["t"], {"reducers": 0}),
    ],
)
def test_what_cannot_be_sorted_is_wrong_usage(job, names, options):
    with pytest.raises(UsageError):
        run(job, [write(name, "a\n") for name in names], **options)
