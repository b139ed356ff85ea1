"""Compressed files and pipes."""

import os
import random
import shlex
import subprocess
import threading

import pytest

from spillmr.builtins import WordCount
from spillmr.errors import InputError
from tests.inputs.support import COMPRESSORS, records
from tests.running import run, write
from tests.support import SPILLMR, cli

LINES = [f"line {random.Random(number).getrandbits(64)}" for number in range(400)]
TEXT = "".join(line + "\n" for line in LINES).encode()


@pytest.mark.parametrize("split_size", ["1K", "1M"])
@pytest.mark.parametrize("extension", COMPRESSORS)
def test_concatenated_archives_are_read_in_full(extension, split_size):
    members = map(COMPRESSORS[extension], [TEXT[:3333], b"", TEXT[3333:]])
    assert records(write(f"t.{extension}", b"".join(members)), split_size=split_size) == LINES


def test_padding_between_xz_streams_is_skipped():
    member = COMPRESSORS["xz"](TEXT)
    assert records(write("T.XZ", member + bytes(8) + member + bytes(4))) == LINES * 2


DAMAGE = {
    "no bytes": lambda member: b"",
    "two bytes": lambda member: member[:2],
    "half": lambda member: member[: len(member) // 2],
    "last byte lost": lambda member: member[:-1],
    "second member cut": lambda member: member + member[:30],
    "second member spoilt": lambda member: member + b"?" + member[1:],
    "not compressed": lambda member: TEXT,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("extension", COMPRESSORS)
def test_a_damaged_archive_fails_even_with_max_errors(extension, damage):
    path = write(f"t.{extension}", DAMAGE[damage](COMPRESSORS[extension](TEXT)))
    for split_size in ("1K", "1M"):
        with pytest.raises(InputError, match=path):
            run(WordCount, path, output="out", max_errors=1000, split_size=split_size)
        assert not os.path.exists("out")


def test_a_gzip_file_cut_short_exits_1_and_names_the_file():
    write("t.gz", COMPRESSORS["gz"](TEXT)[:-20])
    done = cli("run", "wordcount", "t.gz", "-o", "out", code=1)
    assert "t.gz" in done.stderr and "cut short" in done.stderr
    assert os.listdir() == ["t.gz"]


def test_one_large_archive_becomes_many_tasks():
    result = run(WordCount, write("t.gz", COMPRESSORS["gz"](TEXT)), split_size="1K")
    assert result.stats["map"]["tasks"] >= len(TEXT) // 2048


@pytest.mark.parametrize("name", ["fifo", "fifo.gz"])
def test_a_named_pipe_is_read_in_its_turn(name):
    os.mkfifo(name)
    data = COMPRESSORS["gz"](TEXT) if name.endswith("gz") else TEXT
    feeder = threading.Thread(target=write, args=(name, data), daemon=True)
    feeder.start()
    found = records(write("a", "first"), name, write("z", "last"), split_size="1K")
    assert found == ["first", *LINES, "last"]


def test_standard_input_keeps_its_header_across_chunks():
    table = "k,n\n" + "".join(f'"{n % 2}\n",{n}\n' for n in range(1000))
    options = ["--by", "k", "--sum", "n", "--split-size", "1K"]
    done = cli("run", "aggregate", "-", *options, input=table)
    assert done.stdout == "0\\n\t249500\n1\\n\t250000\n"


def test_standard_input_is_named_in_errors():
    done = cli("run", "wordcount", "-", input=b"a\n\xff\n", text=False, code=1)
    assert b"standard input, line 2" in done.stderr


def test_process_substitutions_can_be_joined():
    command = f"{shlex.join(SPILLMR)} run join <(echo 'k,a\n1,x') <(echo 'k,b\n1,y') --on k"
    assert subprocess.check_output(["bash", "-c", command], timeout=60) == b"1\tx\ty\n"


def test_parquet_from_a_pipe_is_refused():
    with pytest.raises(InputError, match="Parquet cannot be read from a pipe"):
        records("-", input_format="parquet")
