"""What executables that were written for Hadoop Streaming count on."""

import os
import random
from pathlib import Path

import pytest

import spillmr
from spillmr.builtins import Streaming
from tests.running import bytes_of, run, write
from tests.support import cli

PARTITIONER = "mapreduce.partition.keypartitioner.options"
COMPARATOR = "mapreduce.partition.keycomparator.options"
KEY_FIELDS = "stream.num.map.output.key.fields"


def streamed(data, settings=None, reducers=1, **commands):
    define = [f"{name}={value}" for name, value in (settings or {}).items()]
    job = Streaming(**{"mapper": "cat", "reducer": "cat"} | commands, define=define)
    return bytes_of(job, write("in.txt", data), reducers=reducers).decode()


def test_a_key_with_no_value_reaches_the_reducer_and_combiner_with_a_tab():
    assert streamed("b\na\t1\n") == "a\t1\nb\t\n"
    assert streamed("b\tc\n", {KEY_FIELDS: 2}) == "b\tc\t\n"
    assert streamed("b\n", combiner="tr '\\t' =") == "b=\t\n"


def test_lines_end_at_cr_lf_or_crlf_and_a_byte_order_mark_is_dropped():
    data = b"\xef\xbb\xbfa\r\na\ra\n\xff\n"
    assert streamed(data, mapper="od -An -c | tr -d ' '", reducer=None) == "a\\na\\na\\n377\\n\n"
    assert streamed("x\n", mapper="cat >/dev/null; printf 'k\\r\\nk\\n'") == "k\t\nk\t\n"


@pytest.mark.parametrize("mode", [0o755, 0o644])
@pytest.mark.parametrize("word", ["expand", "./expand", "'expand'"])
def test_the_jobs_own_script_comes_first_and_needs_no_execute_bit(mode, word):
    os.chmod(write("expand", '#!/usr/bin/env sh\nsed "s/^/$1/"\n'), mode)
    assert streamed("a\tb\n", mapper=f"{word} own- | expand -t 8", reducer=None) == "own-a   b\n"


def test_a_data_file_does_not_hide_a_program():
    write("sort", "not a script\n")
    assert streamed("b\na\n", mapper="sort", reducer="NONE", reducers=None) == "a\nb\n"


def test_the_environment_has_hadoops_variables_and_not_ours(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    names = "map_input_file mapreduce_task_id mapreduce_job_reduces my_limit OPENBLAS_NUM_THREADS"
    echo = "echo " + ",".join(f"${name}" for name in names.split())
    commands = "--mapper", f"cat >/dev/null; {echo}", "--reducer", f"cut -f1; {echo}"
    settings = "-D", "my.limit=a=5", "-Dmapred.reduce.tasks=1"
    assert cli("run", "streaming", write("in.txt", "x\n"), *commands, *settings).stdout.split() == [
        "in.txt,task_local_0001_m_000000,1,a=5,",
        ",task_local_0001_r_000000,1,a=5,",
    ]


def test_hadoops_own_command_line_runs():
    write("in.txt", "a.2.x\nb.1.y\na.10.z\n")
    line = f"""-D stream.map.output.field.separator=. -D {KEY_FIELDS}=2
        -D mapreduce.map.output.key.field.separator=. -D {PARTITIONER}=-k1,1 -D {COMPARATOR}=-k2,2nr
        -D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator
        -partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner -files in.txt
        -numReduceTasks 1 -input in.txt -output out -mapper cat -reducer cat"""  # noqa: E501
    cli("run", "streaming", *line.split())
    assert Path("out/part-00000.txt").read_text() == "a.10\tz\na.2\tx\nb.1\ty\n"


def test_a_secondary_sort_keeps_each_station_together_and_in_order(tiny_buffers):
    rng = random.Random(5)
    rows = [(f"s{rng.randrange(9)}", rng.randrange(-500, 500) / 10, n) for n in range(600)]
    settings = {KEY_FIELDS: 2, PARTITIONER: "-k1,1", COMPARATOR: "-k1,1 -k2,2nr"}
    job = Streaming(mapper="cat", reducer="cat", define=[f"{n}={v}" for n, v in settings.items()])
    write("in.txt", "".join(f"{a}\t{b}\t{c}\n" for a, b, c in rows))
    parts = [p.read_text().splitlines() for p in run(job, "in.txt", reducers=3, output="o").parts]
    assert sum(map(bool, parts)) > 1 and sum(map(len, parts)) == len(rows)
    for lines in parts:
        stations = {line.split("\t")[0] for line in lines}
        wanted = sorted((row for row in rows if row[0] in stations), key=lambda r: (r[0], -r[1]))
        assert lines == [f"{a}\t{b}\t{c}" for a, b, c in wanted]


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ("-n", "-3 x 2b 9 10"),
        ("-nr", "10 9 2b x -3"),
        ("-r", "x 9 2b 10 -3"),
        ("-r -k 1,1", "x 9 2b 10 -3"),
        ("-k1.2", "9 x 10 -3 2b"),
        ("-k1.1,1.1n", "-3 x 10 2b 9"),
        ("-k3,3", "-3 10 2b 9 x"),
    ],
)
def test_the_comparators_options(options, order):
    found = streamed("9\n10\nx\n-3\n2b\n", {"mapred.text.key.comparator.options": options})
    assert found.split() == order.split()


def test_separators():
    settings = {
        "stream.map.output.field.separator": "::",
        KEY_FIELDS: 2,
        "stream.reduce.input.field.separator": "=",
        "stream.reduce.output.field.separator": "=",
        "mapreduce.output.textoutputformat.separator": ";",
    }
    assert streamed("b::1::x::y\na::2\n", settings) == "a::2;\nb::1;x::y\n"
    assert streamed("b::1::x::y\na::2\n", settings, combiner="cat") == "a::2;\nb::1;x::y\n"


def test_leading_nuls_are_data():
    assert streamed("\0\0a\tb\n") == "\0\0a\tb\n"


def test_the_aggregate_reducer():
    lines = [
        *("LongValueSum:a\t10", "LongValueSum:a\t-3", "LongValueMax:b\t9", "LongValueMax:b\t10"),
        *("LongValueMin:c\t9", "LongValueMin:c\t10", "StringValueMax:d\t9", "StringValueMax:d\t10"),
        *("StringValueMin:e\tz", "DoubleValueSum:f\t1.5", "DoubleValueSum:f\t2e7"),
        *("UniqValueCount:g\tx", "UniqValueCount:g\ty", "UniqValueCount:g\tx"),
        *("ValueHistogram:h\tx", "ValueHistogram:h\ty\t5", "ValueHistogram:h\tx\t2"),
    ]
    assert sorted(streamed("\n".join(lines), reducer="aggregate").splitlines()) == [
        *("a\t7", "b\t10", "c\t9", "d\t9", "e\tz", "f\t2.00000015E7", "g\t2"),
        "h\t2\t3\t5\t5\t4.0\t1.0",
    ]
    with pytest.raises(spillmr.JobError, match="'word' does not start with one of LongValueSum"):
        streamed("word\t1\n", reducer="aggregate")
    with pytest.raises(spillmr.JobError, match="'LongValueSum:a' is not a number"):
        streamed("LongValueSum:a\t1.5\n", reducer="aggregate")
    with pytest.raises(spillmr.JobError, match="'DoubleValueSum:a' are too large"):
        streamed("DoubleValueSum:a\t1e308\n" * 2, reducer="aggregate")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"{COMPARATOR}=-k0", "not '-k0'"),
        (f"{COMPARATOR}=-k1,1f", "not '-k1,1f'"),
        ("mapreduce.job.reduces=many", "whole number"),
        ("mapred.output.key.comparator.class=com.example.Mine", "com.example.Mine is a Java class"),
        ("limit", "takes NAME=VALUE"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(setting, message):
    with pytest.raises(spillmr.UsageError, match=message):
        run(Streaming(mapper="cat", define=[setting]), write("in.txt", "a\n"))


def test_a_comparator_alone_orders_the_whole_result():
    source = write("in.txt", "".join(f"{n}\n" for n in range(30)))
    params = {"mapper": "cat", "define": ["mapreduce.partition.keycomparator.options=-nr"]}
    found = bytes_of("streaming", source, params=params, reducers=None, workers=3)
    assert list(map(int, found.split())) == list(range(29, -1, -1))


def test_two_files_cannot_have_one_name():
    files = [write("old/table", "a\n"), write("new/table", "b\n")]
    with pytest.raises(spillmr.UsageError, match="new/table cannot both be table"):
        bytes_of("streaming", files[0], params={"mapper": "cat - table", "files": files})


def test_files_from_elsewhere_are_in_the_working_directory_and_kept_work_follows_them():
    write("code/map.sh", '#!/bin/sh\n. "$(dirname "$(readlink -f "$0")")/lib.sh"\ncat - t; say\n')
    params = {"mapper": "map.sh", "files": ["code/map.sh,data/table#t"]}
    write("in.txt", "a\n")
    for table, said in ("bc", "dc", "de"):
        write("data/table", f"{table}\n")
        write("code/lib.sh", f"say() {{ echo {said}; }}\n")
        found = bytes_of("streaming", "in.txt", params=params, output="o", incremental=True)
        assert sorted(found.decode().split()) == sorted(["a", table, said])
