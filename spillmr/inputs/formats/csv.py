"""CSV and TSV records as columns of text. No type is ever guessed."""

import json
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers, decoded
from spillmr.codec.columns.dict_rows import dict_rows
from spillmr.codec.delimited import NEWLINE, Grid, split_lines
from spillmr.codec.wide import columns_of_rows, dicts_of_rows
from spillmr.errors import InputError
from spillmr.inputs.batch import Batch, ReadRequest, record_batch
from spillmr.inputs.conversion.columns import are_marked
from spillmr.inputs.delimited.dialect import NULL_MARKER, TAB, Dialect
from spillmr.inputs.delimited.repeats import rows_without_data
from spillmr.inputs.delimited.rows import BACKSLASH_HINT, QuoteError, Rows
from spillmr.inputs.formats.lines import terminated
from spillmr.inputs.places import Place, Reject
from spillmr.inputs.prologue import SKIP_HINT, wanted_positions
from spillmr.inputs.splits import Text
from spillmr.job.names import Names, fold_name
from spillmr.results.own_files import unescape
from spillmr.results.spelt import to_tsv
from spillmr.system import tuning

DELIMITER = b"delimiter"
"""In a batch's metadata: the delimiter, after "guessed " if it was taken from the header."""
_UNSPELT = b"unspelt"
"""There too, if the last column is still the file's lines: how to cut them, and which cells."""


_Cut = tuple[Column, Numbers]
"""The records of a text that hold data, as written with their endings, and where they start."""


def csv_batch(text: Text, request: ReadRequest) -> Batch:
    file, prologue = text.first.file, text.prologue
    reading, dialect = file.reading, prologue.dialect
    assert dialect
    names, positions = _wanted(text, request)
    markers = _markers_in(text.data, dialect, reading.missing)
    grid, cut = _as_grid(text, dialect) or (None, None)
    is_plain = not (markers or dialect.escapes)  # The cells are exactly the grid's.
    spelt = [*map(Names(prologue.names, file.name).match, reading.tsv_of)] if reading.tsv_of else []
    tsv, notes = None, {}
    if spelt and grid and is_plain:
        tsv = grid.lines() if reading.tsv_later else grid.as_tsv(spelt)
        if reading.tsv_later:
            form = dialect.delimiter, len(prologue.names), dialect.quoting != "none"
            notes[_UNSPELT] = json.dumps([form, spelt])
    positions = positions + spelt if tsv is None else positions
    is_wide = len(positions) >= tuning.WIDE
    # Many columns stay one array of all the cells, row after row.
    if not (grid and cut):
        cells, cut = _of_any_rows(text, dialect, None if is_wide else positions, request.reject)
    elif is_wide:
        cells = [grid.cells()]
    else:
        is_compact = is_plain and reading.compact and request.columnar
        cells = grid.encoded(positions) if is_compact else grid.columns(positions)
    records, starts = cut
    columns, count = [_as_meant(each, dialect, markers) for each in cells], len(records)

    def place(row: int) -> Place:
        return text.place_of_byte(int(starts[row]))

    def in_file(row: int) -> list[str]:
        return prologue.names

    if is_wide and names is prologue.names and not (request.columnar or reading.keep_record):
        return Batch(file.path, count, dicts_of_rows(columns[0], names), place, names=in_file)
    if is_wide:
        columns = columns_of_rows(columns[0], len(prologue.names), positions)
    if spelt:
        tsv = to_tsv(list(map(decoded, columns[len(names) :]))) if tsv is None else tsv
        columns, names = [*columns[: len(names)], tsv], [*names, ""]
    if reading.keep_record:
        columns, names = [*columns, _without_newlines(records, text)], [*names, ""]
    if not request.columnar:
        # The rows of a partitioned folder are listed, to have its values added.
        may_share = request.looked_up is not None and not reading.partition
        rows = dict_rows(names, columns, count, may_share)
        return Batch(file.path, count, rows, place, names=in_file)
    notes[DELIMITER] = "guessed " * prologue.guessed_delimiter + chr(dialect.delimiter)
    batch = record_batch(columns, names, count).replace_schema_metadata(notes)
    return Batch(file.path, count, batch, place)


def tsv_in(batch: pa.RecordBatch, column: int = -1) -> Column:
    """The column that `Input.tsv_of` adds, finished for the rows that the batch has now."""
    lines, note = batch.columns[column], (batch.schema.metadata or {}).get(_UNSPELT)
    if note is None or not len(lines):
        return lines
    form, positions = json.loads(note)
    grid = Grid.of(buffers.bytes_of(lines).tobytes(), form[0], form[1], form[2], crlf=True)
    assert grid  # As they were with the other lines.
    tsv = grid.as_tsv(positions)
    return to_tsv(grid.columns(positions)) if tsv is None else tsv


def _wanted(text: Text, request: ReadRequest) -> tuple[Sequence[str], list[int]]:
    """The names that the job is to see, and where their columns are."""
    file, names = text.first.file, text.prologue.names
    reading, looked_up = file.reading, request.looked_up
    wanted, positions = reading.columns, wanted_positions(file, text.prologue)
    if wanted is not None and looked_up is not None and not (reading.where or reading.partition):
        # Any cell is good text, so only the other kinds must be checked when nobody looks.
        kinds = zip(wanted, reading.kinds or [str] * len(wanted), strict=True)
        kept = [name in looked_up or kind is not str for name, kind in kinds]
        return list(compress(wanted, kept)), list(compress(positions, kept))
    if request.columnar or looked_up is None or wanted is not None:
        return names if wanted is None else wanted, positions
    found = {}
    for name in sorted(looked_up):
        alike = [names.index(name)] if name in names else _spelt_otherwise(name, names)
        if len(alike) == 1:
            found[name] = alike[0]
    return list(found), list(found.values())


def _spelt_otherwise(name: str, names: list[str]) -> list[int]:
    return [at for at, each in enumerate(names) if fold_name(each) == fold_name(name)]


def _as_grid(text: Text, dialect: Dialect) -> tuple[Grid, _Cut] | None:
    """The quick way, for even rows in cells that are bare or simply quoted."""
    data, width = terminated(text.data), len(text.prologue.names)
    if dialect.aligned or dialect.trailing or (dialect.quoting == "backslash" and b"\\" in data):
        return None
    grid = None if dialect.padded else _grid_of(data, dialect, width)
    if not grid and b'"' in data and (dialect.padded or dialect.may_have_stray_quotes):
        return None
    if grid or b'"' in data or b"\r" in data:
        records = grid.lines() if grid else buffers.ending_at(data, text.grammar.ends(data))
    else:
        records = split_lines(data)
    starts = buffers.offsets_of(records)[:-1]
    if len(unwanted := rows_without_data(data, records, dialect, text.place_of_byte)):
        if len(unwanted) == len(records):
            return None
        filled = np.delete(np.arange(len(records)), unwanted)
        records, starts = buffers.take(records, filled), starts.take(filled)
        data = buffers.bytes_of(records).tobytes()
    if dialect.padded or len(unwanted):
        bare = _without_padding(data, dialect.delimiter) if dialect.padded else data
        grid = _grid_of(bare, dialect, width) if bare else None
    is_same = grid and len(grid.line_ends) == len(records)
    return (grid, (records, starts)) if grid and is_same else None


def _grid_of(data: bytes, dialect: Dialect, width: int) -> Grid | None:
    grid = Grid.of(data, dialect.delimiter, width, quoted=dialect.quoting != "none", crlf=True)
    return None if grid and grid.has_quoted_newlines and dialect.may_have_stray_quotes else grid


def _without_padding(data: bytes, delimiter: int) -> bytes | None:
    """Lines that have no quotes. None if a cell has more than one space before it."""
    raw = np.frombuffer(data, np.uint8)
    is_space = raw == ord(" ")
    padding = is_space.copy()
    padding[1:] &= (raw[:-1] == delimiter) | (raw[:-1] == NEWLINE)
    if (padding[:-1] & is_space[1:]).any():
        return None
    if np.count_nonzero(padding) == np.count_nonzero(is_space):
        return data.translate(None, b" ")
    return raw[~padding].tobytes()


def _of_any_rows(
    text: Text, dialect: Dialect, positions: list[int] | None, reject: Reject
) -> tuple[list[Column], _Cut]:
    width = len(text.prologue.names)
    try:
        rows = Rows(terminated(text.data), dialect, width)
    except QuoteError as error:
        raise InputError(f"{text.place_of_byte(error.at)}: {error}") from None
    widths = rows.widths - rows.end_with_a_delimiter() if dialect.trailing else rows.widths
    unwanted = rows_without_data(text.data, rows.records, dialect, text.place_of_byte)
    filled = np.delete(np.arange(len(widths)), unwanted)
    for row in filled[widths[filled] != width].tolist():
        cause = _why_ragged(rows.records[row].as_py(), widths[row], width, dialect)
        if row == filled[0] and widths[row] < width and _starts_the_table(text):
            cause += f"; {SKIP_HINT}"
        reject(text.place_of_byte(rows.starts[row]), cause)
    whole = filled[widths[filled] == width]
    ascending = range(width) if positions is None else sorted(set(positions))
    cells = [rows.cells(whole, ascending)]
    if positions is not None:
        cells = columns_of_rows(cells[0], len(ascending), list(map(ascending.index, positions)))
    return cells, (buffers.take(rows.records, whole), rows.starts[whole])


def _starts_the_table(text: Text) -> bool:
    first, prologue = text.first, text.prologue
    return first.offset <= prologue.size and first.number <= prologue.lines + 1


def _why_ragged(record: bytes, found: int, width: int, dialect: Dialect) -> str:
    cause = f"a row has {found} cell{'s' * (int(found) != 1)}, but the first row has {width}"
    if dialect.quoting is None and b'\\"' in record:
        return f"{cause}; {BACKSLASH_HINT}"
    if dialect.delimiter == TAB and dialect.quoting is None and b'"' in record:
        return f"{cause}; if its quotes are misread, pass --quoting double or --quoting none"
    if found > width:
        return f"{cause}; {SKIP_HINT}, and if cells are separated otherwise, --delimiter"
    return cause


def _markers_in(data: bytes, dialect: Dialect, missing: tuple[str, ...]) -> list[str]:
    """Those marks of a missing cell that the text may hold."""
    markers = [*missing, *[NULL_MARKER.decode()] * (dialect.has_null_marker and b"\\" in data)]
    return [m for m in markers if '"' in m or m.encode("utf-8", "surrogatepass") in data]


def _as_meant(cells: Column, dialect: Dialect, markers: list[str]) -> Column:
    if dialect.escapes:
        cells = unescape(cells, dialect.escapes).fill_null(b"")
    if markers:
        cells = pc.if_else(are_marked(cells, markers), b"", cells)
    return cells.view(pa.string()) if cells.type == pa.binary() else cells


def _without_newlines(records: Column, text: Text) -> Column:
    """A CR stays, so that a record is written again with the ending that it had."""
    if b"\r" not in text.data:
        return buffers.drop_last_byte(records)
    return pc.if_else(pc.ends_with(records, "\n"), buffers.drop_last_byte(records), records)
