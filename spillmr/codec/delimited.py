"""Lines of unquoted cells. Numpy cuts them about twice as fast as a CSV parser."""

import contextlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.csv

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.system import tuning

NEWLINE = ord("\n")
_ONE_OFF_THE_END = np.array([0, 1], np.int32).view(np.int64)


def count_byte(data: bytes, byte: int) -> int:
    if len(data) < 10_000:
        return data.count(byte)
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte))


def split_lines(data: bytes) -> Column:
    """The lines of `data`, which ends with a newline, each with its newline."""
    return buffers.ending_at(data, np.flatnonzero(np.frombuffer(data, np.uint8) == NEWLINE) + 1)


def join_lines(cells: list[Column], delimiter: bytes) -> Column:
    """A line for each row of the cells, which hold no null."""
    # Few rows may be very long, and Arrow's refusal would quote a cell whole.
    if len(cells) > 1 and len(cells[0]) >= tuning.FEW_VALUES:
        # Arrow's CSV writer is twice as fast as its join, but refuses a cell that CSV would quote.
        with contextlib.suppress(pa.ArrowInvalid):
            return _written_as_csv(cells, delimiter)
    return buffers.join_and_end(cells, delimiter, b"\n")


def _written_as_csv(cells: list[Column], delimiter: bytes) -> Column:
    offsets = np.arange(0, (len(cells[0]) + 1) * len(cells), len(cells))
    for cell in cells:
        offsets += buffers.offsets_of(cell)
    offsets -= offsets[0]
    data = pa.allocate_buffer(int(offsets[-1]))
    pyarrow.csv.write_csv(
        pa.RecordBatch.from_arrays([cell.view(pa.string()) for cell in cells], [""] * len(cells)),
        pa.FixedSizeBufferWriter(data),
        pyarrow.csv.WriteOptions(
            include_header=False,
            batch_size=tuning.CSV_WRITER_ROWS,
            delimiter=delimiter.decode(),
            quoting_style="none",
        ),
    )
    return buffers.binary_from(data, offsets)


class Grid:
    """The cells of lines that all have `width` of them."""

    def __init__(self, data: bytes, starts: Numbers, width: int) -> None:
        self._data, self._starts, self._width = data, starts, width
        self.line_ends = starts[width::width]

    @classmethod
    def of(cls, data: bytes, delimiter: int, width: int) -> "Grid | None":
        """None if some line has another number of cells. `data` ends with a newline."""
        raw = np.frombuffer(data, np.uint8)
        marks = raw == NEWLINE
        lines = np.count_nonzero(marks)
        marks |= raw == delimiter
        ends = np.flatnonzero(marks)
        if len(ends) != lines * width or (raw.take(ends[width - 1 :: width]) != NEWLINE).any():
            return None
        starts = np.zeros(len(ends) + 1, np.int32)
        np.add(ends, 1, out=starts[1:], casting="unsafe")
        return cls(data, starts, width)

    def lines(self) -> Column:
        return buffers.ending_at(self._data, self.line_ends)

    def cells(self) -> Column:
        """All of them, row after row."""
        return buffers.drop_last_byte(buffers.binary_from(self._data, self._starts))

    def columns(self, positions: Iterable[int]) -> list[Column]:
        return [self._column(position) for position in positions]

    def _column(self, position: int) -> Column:
        # A cell's start and the next one's, moved as one integer.
        rows, step = len(self.line_ends), 4 * self._width
        pairs: Numbers = np.ndarray((rows,), np.int64, self._starts, 4 * position, (step,))
        return buffers.between(self._data, (pairs - _ONE_OFF_THE_END).view(np.int32))
