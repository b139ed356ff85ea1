"""`sort` against GNU sort and against Python's stable sort."""

import csv
import io
import os
import subprocess
from decimal import Decimal

import pytest

from spillmr.builtins import Sort
from tests.running import bytes_of, write

WORDS = [b"", b"a", b"a\0", b"a\1", b"ab", b"B", b"\xff\xfe", b"caf\xc3\xa9", b"http://same/" * 4]
NUMBERS = [
    *("0", "-0", "0.0", "7", "007", "7.00", "-7", "10", "9.5", "-9.5", "0.1", ".10"),
    *("0.10000000000000000001", "0.09999999999999999999", "-0.10000000000000000001"),
    *(str(sign * (base + step)) for sign in (1, -1) for base in (2**53, 10**30) for step in (0, 1)),
]


def system_sort(flags, *paths):
    command = ["sort", "-s", *flags, *paths]
    return subprocess.check_output(command, env=os.environ | {"LC_ALL": "C"})


def sorted_bytes(rng, job, *paths, **options):
    split_size, reducers = rng.choice(["1K", "1M"]), rng.randint(1, 4)
    return bytes_of(job, *paths, split_size=split_size, reducers=reducers, **options)


@pytest.mark.parametrize("flags", ["", "-u", "-r", "-u -r"])
def test_whole_lines_are_the_bytes_of_the_system_sort(flags, rng, buffers):
    pieces = [*WORDS, b"\t", b"\r", b" ", b"\\", b"\xef\xbb\xbf"]
    for path in "ab":
        lines = (b"".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(250))
        write(path, b"\n".join(lines))
    job = Sort(unique="-u" in flags, reverse="-r" in flags)
    assert sorted_bytes(rng, job, "a", "b") == system_sort(flags.split(), "a", "b")


@pytest.mark.parametrize(
    ("job", "flags"),
    [
        (Sort(key="1"), "-k1,1"),
        (Sort(key="1:desc"), "-k1,1r"),
        (Sort(key="2:num"), "-k2,2n"),
        (Sort(key="3:num:desc"), "-k3,3nr"),
        (Sort(key=["1", "2:num:desc"]), "-k1,1 -k2,2nr"),
        (Sort(key=["3:num", "1:desc"], reverse=True), "-k3,3nr -k1,1"),
        (Sort(key="2:num", unique=True), "-u -k2,2n"),
        (Sort(key=["1", "3"], unique=True, reverse=True), "-u -k1,1r -k3,3r"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_keys_agree_with_the_stable_system_sort(job, flags, rng, buffers):
    lines = [
        b"%b|%b|%d|%d\n"
        % (
            rng.choice(WORDS),
            rng.choice(NUMBERS).encode(),
            rng.randint(-12, 12),
            rng.getrandbits(9),
        )
        for _ in range(300)
    ]
    found = sorted_bytes(rng, job, write("t", b"".join(lines)), delimiter="|")
    assert found == system_sort(["-t|", *flags.split()], "t")


def csv_record(row, ending):
    text = io.StringIO()
    csv.writer(text).writerow(row)
    return text.getvalue().removesuffix("\r\n") + ending


@pytest.mark.parametrize("unique", [False, True])
def test_csv_records_stay_whole_under_one_header(unique, rng, buffers):
    names = ["a", "a,b", 'say "x"', "two\nlines", "ends\r\n", "", "Z"]
    rows = [(str(at), rng.choice(names), rng.choice(NUMBERS)) for at in range(300)]
    ending = rng.choice(["\n", "\r\n"])

    def table(rows):
        return "".join(csv_record(row, ending) for row in [("id", "name", "amount"), *rows])

    paths = write("1.csv", table(rows[:100])), write("2.csv", table(rows[100:]))
    if unique:
        firsts = {(row[1], Decimal(row[2])): row for row in reversed(rows)}
        rows = list(firsts.values())
    expected = sorted(
        sorted(rows, key=lambda row: Decimal(row[2]), reverse=True), key=lambda r: r[1]
    )
    job = Sort(key=["name", "amount:num:desc"], header=True, unique=unique)
    assert sorted_bytes(rng, job, *paths).decode() == table(expected)
