import csv
import io
import random
import re

import pyarrow as pa
import pytest

from spillmr.codec.delimited import Grid, join_lines


def cells_of(rng, alphabet, rows, width):
    return [
        [bytes(rng.choices(alphabet, k=rng.randrange(4))) for _ in range(width)]
        for _ in range(rows)
    ]


@pytest.mark.parametrize("alphabet", [b"ab ", b"a\0\xff\\,", b'a"', b"a\t", b"a\r"])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (1, 2), (9000, 1), (9000, 3)])
def test_cells_are_joined_as_they_are(alphabet, rows, width):
    table = cells_of(random.Random(width), alphabet, rows, width)
    columns = [pa.array([b"sliced off", *cells])[1:] for cells in zip(*table, strict=True)]
    assert join_lines(columns, b"\t").to_pylist() == [b"\t".join(row) + b"\n" for row in table]


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (1, 4), (300, 1), (300, 5)])
def test_a_grid_gives_back_the_cells(rows, width):
    table = cells_of(random.Random(width), b"ab\0\xff", rows, width)
    lines = [b",".join(row) + b"\n" for row in table]
    grid = Grid.of(b"".join(lines), ord(","), width)
    assert grid.lines().to_pylist() == lines
    found = [column.to_pylist() for column in grid.columns(range(width))]
    assert found == list(map(list, zip(*table, strict=True)))


@pytest.mark.parametrize("rows", [0, 1, 2, 300])
@pytest.mark.parametrize("seed", range(5))
def test_lines_may_have_any_number_of_cells(rows, seed):
    rng = random.Random(seed)
    lines = [bytes(rng.choices(b"ab \t", k=rng.randrange(7))) for _ in range(rows)]
    data = b"".join(line + b"\n" for line in lines)
    by_tabs, by_blanks = Grid(data, b"\t"), Grid(data, b" \t")
    for at in range(5):
        table = [line.split(b"\t") for line in lines]
        assert by_tabs.columns([at])[0].to_pylist() == [b"".join(r[at : at + 1]) for r in table]
        (words,) = by_blanks.columns([at], skip_empty=True)
        assert words.to_pylist() == [b"".join(line.split()[at : at + 1]) for line in lines]
        heads, rests = (column.to_pylist() for column in by_tabs.cut(at + 1))
        assert heads == [b"\t".join(row[: at + 1]) for row in table]
        assert list(map(bytes.__add__, heads, rests)) == lines


def test_lines_that_only_average_the_width_are_no_grid():
    assert Grid.of(b"a\nb,c,d\n", ord(","), 2) is None
    assert Grid.of(b"a,b,c\n", ord(","), 2) is None


@pytest.mark.parametrize("alphabet", ["ab", "a,", 'a,"', 'a,"\r\n'])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("width", "longest"), [(1, 3), (2, 3), (2, 20), (7, 3), (7, 30), (4, 90), (12, 50)]
)
def test_quoted_cells_are_cut_as_they_were_written(alphabet, quoting, ending, width, longest):
    rng = random.Random(width)
    table = [
        ["".join(rng.choices(alphabet, k=rng.randrange(longest))) for _ in range(width)]
        for _ in range(400)
    ]
    lines = []
    for row in table:
        csv.writer(line := io.StringIO(), quoting=quoting).writerow(row)
        lines.append((line.getvalue()[:-2] + ending).encode())
    grid = Grid.of(b"".join(lines), ord(","), width, quoted=True, crlf=True)
    assert grid.lines().to_pylist() == lines
    assert grid.has_quoted_newlines == ("\n" in alphabet)
    assert grid.cells().view("string").to_pylist() == [cell for row in table for cell in row]
    for wanted in ([width - 1, 0], [width // 2], range(width), range(width)[-3:]):
        expected = [[row[at] for row in table] for at in wanted]
        assert [c.view("string").to_pylist() for c in grid.columns(wanted)] == expected
        assert [c.to_pylist() for c in grid.encoded(wanted)] == expected


@pytest.mark.parametrize("filler", [1, 56, 57, 58, 59, 70])
def test_one_quoted_cell_is_found_among_plain_columns(filler):
    lines = [b'%b,b,c,"d"\n' % (b"a" * filler)] * 200
    for odd in (lines[0], lines[0].replace(b",c,", b',"c",')):
        grid = Grid.of(b"".join([*lines, odd]), ord(","), 4, quoted=True)
        assert grid.columns([0, 1, 2])[2].to_pylist() == [b"c"] * 201


@pytest.mark.parametrize("rows", [2, 400])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_neighbouring_cells_of_long_lines_are_found(rows, ending):
    rng = random.Random(rows)
    table = [["x" * 60] * 2 + rng.choices(["", "1", '"a,b"', '""'], k=3) for _ in range(rows)]
    data = "".join(",".join(row) + ending for row in table).encode()
    found = Grid.of(data, ord(","), 5, quoted=True, crlf=True).encoded([4, 2, 3])
    assert [c.to_pylist() for c in found] == [[r[at].strip('"') for r in table] for at in (4, 2, 3)]


def test_only_regular_quotes_and_line_ends_make_a_grid():
    rng, cell = random.Random(0), rb'(?:"(?:[^"]|"")*"|[^",\r\n]*)'
    regular = re.compile(rb"(?:%b,%b\r?\n)*" % (cell, cell))
    for _ in range(3000):
        data = b"a" * rng.choice([0, 58]) + b",\n" + bytes(rng.choices(b'a,,"""\r\n', k=6)) + b"\n"
        grid = Grid.of(data, ord(","), 2, quoted=True, crlf=True)
        assert bool(grid) == bool(regular.fullmatch(data)), data


@pytest.mark.parametrize("seed", range(20))
def test_a_grid_as_tsv_is_its_cells_with_tabs_between(seed, monkeypatch):
    monkeypatch.setattr("spillmr.system.tuning.BYTES_IN_CACHE", 256)
    rng = random.Random(seed)
    width, delimiter, ending = rng.randint(1, 5), rng.choice(",;\t"), rng.choice(["\n", "\r\n"])
    awkward = rng.choice([[], [], ['"a\tb"'], ['"a\nb"'], ['"\r"'], ["c:\\"]])
    cells = ["", "a", "é" * 40, *['""', '"x,;"', '"""y"" z"'] * (seed % 2), *awkward]
    rows = [rng.choices(cells, k=width) for _ in range(rng.choice([1, 300]))]
    data = "".join(delimiter.join(row) + ending for row in rows).encode()
    grid = Grid.of(data, ord(delimiter), width, quoted=True, crlf=True)
    for positions in range(width), rng.choices(range(width), k=3):
        lines = grid.as_tsv(positions)
        if any(cell in awkward for row in rows for cell in row):
            assert lines is None
        else:
            expected = zip(*(column.to_pylist() for column in grid.columns(positions)), strict=True)
            assert lines.to_pylist() == [b"\t".join(row) + b"\n" for row in expected]
