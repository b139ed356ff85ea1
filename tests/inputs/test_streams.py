"""Compressed files and pipes."""

import gzip
import io
import os
import random
import shlex
import subprocess
import tarfile
import threading
import tracemalloc
import zipfile

import lz4.block
import pyarrow as pa
import pyarrow.parquet
import pytest

from spillmr import Input
from spillmr.builtins import Aggregate, Sort, WordCount
from spillmr.errors import InputError, RecordTooLargeError
from spillmr.inputs.reading import InputFile, Reading
from spillmr.inputs.streams import Stream
from tests.inputs.support import COMPRESSORS, read_as, read_cut, records
from tests.running import bytes_of, rows_of, run, write, write_table
from tests.support import SPILLMR, cli

LINES = [f"line {random.Random(number).getrandbits(64)}" for number in range(400)]
TEXT = "".join(line + "\n" for line in LINES).encode()


@pytest.mark.parametrize("split_size", ["1K", "1M"])
@pytest.mark.parametrize("extension", COMPRESSORS)
def test_concatenated_archives_are_read_in_full(extension, split_size):
    members = map(COMPRESSORS[extension], [TEXT[:3333], b"", TEXT[3333:]])
    assert records(write(f"t.{extension}", b"".join(members)), split_size=split_size) == LINES


@pytest.mark.parametrize("extension", ["xz", "gz"])
def test_padding_between_and_after_members_is_skipped(extension):
    member = COMPRESSORS[extension](TEXT)
    assert (
        records(write(f"t.{extension}".upper(), member + bytes(8) + member + bytes(4))) == LINES * 2
    )


DAMAGE = {
    "no bytes": lambda member: b"",
    "two bytes": lambda member: member[:2],
    "half": lambda member: member[: len(member) // 2],
    "last byte lost": lambda member: member[:-1],
    "second member cut": lambda member: member + member[:30],
    "second member spoilt": lambda member: member + b"?" + member[1:],
    "junk after padding": lambda member: member + bytes(9) + b"junk",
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


def piped(data, name="fifo"):
    os.mkfifo(name)
    threading.Thread(target=write, args=(name, data), daemon=True).start()
    return name


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_compression_is_known_by_its_signature_whatever_the_name(extension):
    packed = COMPRESSORS[extension](TEXT)
    twice = COMPRESSORS["gz"](packed)
    for path in write("t.log", packed), write("t.bz2", packed), piped(packed), write("t", twice):
        assert records(path) == LINES
    assert bytes_of(Sort(), "t.log") == bytes_of(Sort(), write("plain", TEXT))


@pytest.mark.parametrize("line", ["PAR1,n", "BZh9,n", "PK,n", "{k},n", "LZIP,n"])
def test_text_that_starts_like_a_signature_is_text(line):
    assert rows_of(Aggregate(by="n"), write("t", line + "\nx,1\n")) == [("1",)]


def as_parquet():
    pyarrow.parquet.write_table(pa.table({"k": ["a", "a"]}), sink := io.BytesIO())
    return sink.getvalue()


JSON_LINES = b'\xef\xbb\xbf\n{ "k": "a", "x": {"n": 0}}\n{"k": "a"}\n'


@pytest.mark.parametrize(
    "make",
    [
        lambda: write("app.log", JSON_LINES),
        lambda: write("app.log.2.gzip", COMPRESSORS["gz"](JSON_LINES)),
        lambda: piped(COMPRESSORS["zst"](JSON_LINES)),
        lambda: write("df.parquet.gzip", as_parquet()),
        lambda: write("t.csv", as_parquet()),
        lambda: write("t.csv", COMPRESSORS["gz"](b"k\na\na\n")),
    ],
)
def test_a_table_is_known_by_its_first_bytes(make):
    assert rows_of(Aggregate(by="k", count=True), make()) == [("a", 2)]


def test_the_format_that_is_asked_for_wins():
    write("t", '{"k":1}\nx\n')
    assert rows_of(Aggregate(by="1"), "t", input_format="csv", no_header=True) == [
        ("x",),
        ('{"k":1}',),
    ]


def test_parquet_that_cannot_be_read_in_place_is_refused_for_that_reason():
    with pytest.raises(InputError, match="from a pipe"):
        run(Aggregate(by="k"), piped(as_parquet()))
    with pytest.raises(InputError, match="is Parquet; pass --input-format parquet"):
        records(write("t", as_parquet()), input_format="csv")
    with pytest.raises(InputError, match="inside gzip"):
        run(Aggregate(by="k"), write("t", COMPRESSORS["gz"](as_parquet())))


def test_an_archive_under_any_name_is_never_read_as_lines():
    with zipfile.ZipFile("zipped", "w") as archive:
        archive.write(write("t", TEXT))
    with tarfile.open("tarred", "w:gz") as archive:
        archive.add("t")
    for path in "zipped", "tarred":
        with pytest.raises(InputError, match=f"{path} is an archive"):
            run(Sort(), path)


def test_legacy_lz4_is_read_and_its_end_is_checked():
    blocks = [lz4.block.compress(half, store_size=False) for half in (TEXT[:999], TEXT[999:])]
    member = b"\x02\x21\x4c\x18" + b"".join(len(b).to_bytes(4, "little") + b for b in blocks)
    assert records(write("t.lz4", member * 2)) == LINES * 2
    with pytest.raises(InputError, match="cut short"):
        records(write("t.lz4", member[:-1]))


def with_window(data, bits):
    """As `zstd --long=BITS` writes a stream whose size it does not know."""
    with pa.CompressedOutputStream(sink := pa.BufferOutputStream(), "zstd") as stream:
        stream.write(data)
    packed = sink.getvalue().to_pybytes()
    return packed[:5] + bytes([bits - 10 << 3]) + packed[6:]


def test_a_long_window_is_read_for_as_long_as_it_fits():
    assert records(write("t", with_window(TEXT, 31))) == LINES
    with pytest.raises(InputError, match=r"window over the limit of 128.*zstd --long=31 -dc"):
        read_cut("t", [], block=100, limit=1000)
    with pytest.raises(InputError, match="window over the limit"):
        records(write("t", COMPRESSORS["zst"](TEXT) + with_window(TEXT, 31)))


@pytest.mark.parametrize("packed", [with_window(TEXT, 23), COMPRESSORS["xz"](TEXT)], ids=len)
def test_a_window_counts_against_the_memory_limit(packed):
    with pytest.raises(RecordTooLargeError, match=r"window of 8.0 MiB.*--memory"):
        read_cut(write("t", packed), [], block=100, limit=1000)


@pytest.mark.parametrize("nuls", [4090, 3 << 20])
def test_a_truncated_json_log_is_known_after_any_number_of_nuls(nuls):
    path = write("app.log", bytes(nuls) + b'{"level": "warn"}\n')
    assert read_as(Input("table"), path) == [{"level": "warn"}]


def test_a_job_on_lines_does_not_blame_the_encoding_of_parquet():
    with pytest.raises(InputError, match=r"t\.parquet is Parquet, but this job reads lines"):
        records(write_table("t.parquet", ["n"], [(-1,)]))


def test_a_look_at_a_gzip_file_reads_little_and_keeps_nothing():
    data = gzip.compress(random.Random(0).randbytes(1 << 19).hex("\n", 40).encode(), 1)
    file = InputFile(write("in.gz", data), Reading(), size=len(data), compression="gzip")
    with Stream(file):  # Imports are not to be counted.
        pass
    tracemalloc.start()
    try:
        with Stream(file) as stream:
            stream.read(1000)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert stream.raw.position < 100_000 and held < 50_000
