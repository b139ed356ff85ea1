"""What comes before a file's records: NULs, a byte-order mark, lines to skip, a title, a header."""

import codecs
import re

import msgspec
import pyarrow as pa

from spillmr.codec.delimited import NEWLINE
from spillmr.errors import InputError, brief
from spillmr.inputs.boundaries import RETURN, Lines, RawLines, WholeFile, Words
from spillmr.inputs.delimited import header
from spillmr.inputs.delimited.dialect import LONGEST_HEADER, MOST_COLUMNS, TAB, Dialect
from spillmr.inputs.delimited.quotes import csv_grammar
from spillmr.inputs.delimited.rows import QuoteError, cells_of
from spillmr.inputs.reading import InputFile, ObjectFile
from spillmr.inputs.streams import Stream
from spillmr.job.names import Names, fold_name
from spillmr.results.own_files import OwnFile, escapes_of, unescape
from spillmr.system import tuning
from spillmr.system.units import KIB, MIB, format_size

SKIP_HINT = "if lines come before the header, pass --skip-lines N"
COLUMN_HINT = (
    "\nIf the header is not the first line, pass --skip-lines N or --no-header; "
    "see also --delimiter, --input-format and --encoding."
)
_SAMPLE = 64 * KIB


class Prologue(msgspec.Struct):
    """With the file's `Reading`, all that decides how its records are read."""

    size: int = 0
    lines: int = 0
    last_line: bytes = b""
    """The header, or the last line skipped, as written."""
    names: list[str] = []
    dialect: Dialect | None = None
    guessed_delimiter: bool = False
    line_mark: int = NEWLINE

    @property
    def delimiter(self) -> int:
        return self.dialect.delimiter if self.dialect else 0


def wanted_positions(file: InputFile, prologue: Prologue) -> list[int]:
    """Where the columns that the job reads are in a CSV file's rows."""
    names, wanted = prologue.names, file.reading.columns
    if wanted is None or not names:
        return list(range(len(names)))
    known = Names(names, file.name)
    return [known.match(name, COLUMN_HINT) for name in wanted]


def grammar_of(file: InputFile, prologue: Prologue) -> WholeFile:
    reading = file.reading
    grammar: WholeFile
    if prologue.dialect:
        grammar = csv_grammar(prologue.dialect)
    elif reading.format == "text" and not reading.whole_lines:
        grammar = Words()
    else:
        grammar = {"bytes": RawLines, "files": WholeFile}.get(reading.format, Lines)()
    grammar.line_mark = prologue.line_mark
    return grammar


def line_mark_of(stream: Stream, file: InputFile) -> int:
    """The byte that line numbers count: LF, unless the file's lines end with CR alone."""
    if file.reading.format == "bytes" or b"\n" in stream.peek(KIB):
        return NEWLINE
    start = stream.peek(MIB)
    return RETURN if b"\r" in start and b"\n" not in start else NEWLINE


def peek_record(stream: Stream, grammar: WholeFile, limit: int) -> bytes | None:
    """The next record with its ending; None if no end is in sight within `limit` bytes."""
    size = min(KIB, limit + 1)
    while len(data := stream.peek(size)) == size:
        if end := grammar.first_end(data, 1):
            return data[:end]
        if size > limit:
            return None
        size = min(size * 8, limit + 1)
    return data[: grammar.with_all_read().first_end(data, 1) or None]


def undecodable(error: UnicodeDecodeError) -> str:
    return (
        f"byte 0x{error.object[error.start]:02x} is not valid UTF-8; "
        "name the file's encoding with --encoding (such as cp1252, latin-1 or utf-16)"
    )


def read_prologue(stream: Stream, file: InputFile) -> Prologue:
    """Consume the prologue from the start of a stream."""
    reader = _PrologueReader(stream, file)
    if own := as_spillmr_wrote_it(file):
        reader.read_own_header(own)
    else:
        reader.skip_marks()
        reader.skip_lines()
        if file.reading.format in ("csv", "tsv"):
            reader.read_header()
    return reader.prologue


def as_spillmr_wrote_it(file: InputFile) -> OwnFile | None:
    """Not if the options ask for another reading."""
    reading = file.reading
    if reading.format not in ("csv", "tsv") or file.kind != "file" or reading.skip_lines:
        return None
    own = None if reading.quoting or reading.transcodes else escapes_in(file)
    fits = own and reading.delimiter in (None, "\t" if own.format == "tsv" else ",")
    return own if fits else None


def escapes_in(file: InputFile) -> OwnFile | None:
    return escapes_of(file.location, file.note if isinstance(file, ObjectFile) else None)


class _PrologueReader:
    def __init__(self, stream: Stream, file: InputFile) -> None:
        self._stream, self._file, self._reading = stream, file, file.reading
        self.prologue = Prologue(line_mark=line_mark_of(stream, file))
        self._usual = TAB if file.reading.format == "tsv" else ord(",")
        self._given = ord(file.reading.delimiter) if file.reading.delimiter else None
        self._announcement: tuple[bytes, ...] = ()
        """Excel's `sep=;`, which comes again with the header where files were joined."""

    @property
    def _where(self) -> str:
        return f"{self._file.name}, line {self.prologue.lines + 1}"

    def _peek(self, grammar: WholeFile) -> bytes:
        if (record := peek_record(self._stream, grammar, LONGEST_HEADER)) is None:
            raise InputError(
                f"{self._where}: a first row or a line to skip is longer than "
                f"{format_size(LONGEST_HEADER)}, or a quote in it never closes"
            )
        return record

    def _consume(self, size: int) -> None:
        self.prologue.last_line = self._stream.read(size)
        self.prologue.size += size
        self.prologue.lines += self.prologue.last_line.count(self.prologue.line_mark)

    def _first_rows(self) -> bytes:
        start = self._stream.peek(_SAMPLE)
        return header.first_rows(start if len(start) == _SAMPLE else start + b"\n")

    def skip_marks(self) -> None:
        """A log that was truncated under its writer starts with as many NULs as it had bytes."""
        stream, reading = self._stream, self._reading
        if reading.is_raw:
            return
        while not (reading.transcodes or reading.keep_nuls) and stream.peek(1) == b"\0":
            data = stream.read(tuning.STREAM_STEP)
            stream.unread(rest := b"" if data == bytes(len(data)) else data.lstrip(b"\0"))
            self.prologue.size += len(data) - len(rest)
        is_prose = reading.format in ("lines", "text", "files")
        keeps_mark = is_prose and codecs.lookup(reading.encoding).name == "utf-8"
        if not keeps_mark and stream.peek(3) == codecs.BOM_UTF8:
            self.prologue.size += len(stream.read(3))
        if reading.format in ("csv", "tsv") and stream.peek(3) == codecs.BOM_UTF8:
            self.prologue.size += len(stream.read(3))  # A program kept one, and added its own.

    def skip_lines(self) -> None:
        lines = RawLines() if self._reading.format == "bytes" else Lines()
        for _ in range(self._reading.skip_lines):
            self._consume(len(self._peek(lines)))
            if not self.prologue.last_line:
                break

    def read_own_header(self, own: OwnFile) -> None:
        is_tsv, prologue = own.format == "tsv", self.prologue
        delimiter, quoting = (TAB, "none") if is_tsv else (ord(","), "double")
        prologue.dialect = dialect = Dialect(delimiter, quoting, escapes=own.format)
        if self._reading.header and own.columns:
            prologue.names = header.column_names(list(own.columns))
            return
        record = self._peek(csv_grammar(dialect))
        cells = self._cells(record, dialect) if record else []
        if self._reading.header and not is_tsv:
            cells = unescape(pa.array(cells, pa.string()), own.format).to_pylist()
            self._consume(len(record))
        else:
            cells = _numbered(cells)
        prologue.names = header.column_names(cells)

    def read_header(self) -> None:
        prologue, has_header = self.prologue, self._reading.header
        if self._file.format == "parquet":
            raise InputError(f"{self._file.name} is Parquet; pass --input-format parquet")
        if not self._skip_empty_rows():
            prologue.dialect = Dialect(self._given or self._usual, self._reading.quoting)
            prologue.last_line = b""
            return
        dialect, record, cells = self._header_row() if has_header else self._first_row()
        if has_header:
            self._consume(len(record))
            announced = (tuple(cells_of(line, dialect)) for line in self._announcement)
            headers = (*header.as_repeated(cells), *announced)
            dialect = msgspec.structs.replace(dialect, headers=headers)
            dialect, cells = header.fitted_to_rows(dialect, cells, self._first_rows())
        prologue.names = header.column_names(cells) if has_header else _numbered(cells)
        prologue.dialect = dialect
        is_usual = dialect.delimiter == self._usual
        prologue.guessed_delimiter = not (self._reading.delimiter or is_usual)

    def _skip_empty_rows(self) -> bool:
        """And Excel's `sep=;`. False if nothing else follows."""
        while line := self._peek(Lines()):
            if announced := re.fullmatch(rb"sep=([^\r\n])[\r\n]*", line):
                self._given = self._given or announced[1][0]
                self._announcement = (line.rstrip(b"\r\n"),)
            elif line.strip(
                b" \r\n" + (bytes([self._given]) if self._given else header.DELIMITERS)
            ):
                return True
            self._consume(len(line))
        return False

    def _first_row(self) -> tuple[Dialect, bytes, list[str]]:
        """The next record and its cells, in the dialect that it shows."""
        line, is_header = self._peek(Lines()), self._reading.header
        delimiter = self._given or header.delimiter_in(line, self._usual, is_header, self._where)
        # One row of data says less than a header does.
        padded = header.is_padded(line if is_header else self._first_rows(), delimiter)
        aligned = padded and is_header and header.is_aligned(line, delimiter)
        dialect = Dialect(delimiter, self._reading.quoting, padded, aligned)
        record = self._peek(csv_grammar(dialect))
        return dialect, record, self._cells(record, dialect)

    def _cells(self, record: bytes, dialect: Dialect) -> list[str]:
        reading = self._reading
        if record.count(dialect.delimiter) >= MOST_COLUMNS:
            raise InputError(f"{self._where}: a table may have at most {MOST_COLUMNS:,} columns")
        errors = "surrogatepass" if reading.transcodes else reading.errors
        try:
            text = record.decode("utf-8", errors if reading.header else "replace")
            cells = cells_of(text.encode("utf-8", "surrogatepass"), dialect)
        except UnicodeDecodeError as error:
            raise InputError(f"{self._where}: {undecodable(error)}") from None
        except QuoteError as error:
            raise InputError(f"{self._where}: {error}") from None
        return [cell.decode("utf-8", "surrogatepass") for cell in cells]

    def _header_row(self) -> tuple[Dialect, bytes, list[str]]:
        """The first row, or the only one soon after it that has the columns that the job names."""
        folders = {fold_name(name) for name, _ in self._reading.partition}
        named = self._reading.needs or self._reading.columns or ()
        wanted = [name for name in named if fold_name(name) not in folders]
        try:
            row = self._first_row()
        except InputError:
            if not self._skip_title(wanted):
                raise
            row = self._first_row()
        if not header.has_columns(row[2], wanted) and self._skip_title(wanted):
            row = self._first_row()
        names = [cell.strip() for cell in row[2]]
        if wanted and header.has_columns(names, wanted):
            self._refuse_repeated(names, wanted)
        elif self._is_a_title(names, row[0]):
            other = ", and if it is a header, --delimiter" * (len(names) == 1)
            title = brief(next(filter(None, names), ""))
            raise InputError(f"{self._where}: {title} looks like a title; {SKIP_HINT}{other}")
        return row

    def _is_a_title(self, names: list[str], dialect: Dialect) -> bool:
        if not any(names[1:]):
            return self._top().may_start_with_a_title()
        return (dialect.padded or not all(names[1:])) and self._top().has_a_better_header()

    def _top(self) -> header.Top:
        return header.Top(
            self._stream.peek(_SAMPLE), self._given, self._usual, self._reading.quoting
        )

    def _skip_title(self, wanted: list[str]) -> bool:
        if size := bool(wanted) and self._top().header_with(wanted):
            self._consume(size)
        return bool(size)

    def _refuse_repeated(self, names: list[str], wanted: list[str]) -> None:
        if len(set(names)) == len(names):
            return
        known = Names(header.column_names(names), self._file.name)
        for name in wanted:
            if known.find(name) is None:
                raise InputError(
                    f"{self._where}: the header repeats the column name {brief(name)}; "
                    f"say which, as in {brief(name + '_1')} or {brief(name + '_2')}"
                )


def _numbered(cells: list[str]) -> list[str]:
    return [str(number) for number in range(1, len(cells) + 1)]
