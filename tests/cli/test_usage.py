"""Command lines that could run, but not as their writer meant."""

import os
from pathlib import Path

import pytest

import spillmr
from spillmr.errors import UsageError
from tests.running import run, write
from tests.support import cli


@pytest.fixture(autouse=True)
def table(private_directories):
    write("t.csv", "a,b\n1,2\n")


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("wordcount t.csv -o x -o y", "-o/--output"),
        ("-o x wordcount t.csv --output=x", "-o/--output"),
        ("wordcount t.csv --scratch x --scratch y", "--scratch"),
        ("wordcount t.csv --output-format tsv --output-format jsonl", "--output-format"),
        ("streaming t.csv --mapper cat --mapper rev", "--mapper"),
    ],
)
def test_an_option_with_one_value_is_refused_twice(arguments, flag):
    assert f"{flag} is given 2 times" in cli("run", *arguments.split(), code=2).stderr
    assert os.listdir() == ["t.csv"]


def test_lists_flags_and_amounts_may_be_repeated():
    options = "--by a --by b --count --count --reducers 1 --reducers 3 -o out"
    cli("run", "aggregate", "t.csv", *options.split())
    result = spillmr.open_result("out")
    assert list(result) == [(("1", "2"), (1,))] and len(result.parts) == 3


@pytest.mark.parametrize(
    "arguments",
    ["t.csv -o ftp://host/out", "t.csv -o hdfs:///x.csv", "t.csv --scratch ftp://b", "ftp://b/*"],
)
def test_a_url_is_a_usage_error(arguments):
    assert "is a URL" in cli("run", "wordcount", *arguments.split(), code=2).stderr
    assert os.listdir() == ["t.csv"]


@pytest.mark.parametrize("url", ["hdfs://host/out", Path("s3://bucket/out"), "file:///out"])
def test_a_url_is_a_usage_error_from_python(url):
    for inputs, options in (("t.csv", {"output": url}), ("t.csv", {"scratch": url}), (url, {})):
        with pytest.raises(UsageError, match="is a URL"):
            run("wordcount", inputs, **options)
    assert os.listdir() == ["t.csv"]


def test_a_local_name_may_hold_a_colon():
    assert len(run("wordcount", write("day:/12:00", "a"), output="./s3:/at:12")) == 1
