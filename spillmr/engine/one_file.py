"""From the last stage's output to one file, or to standard output."""

from collections import deque
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any

from spillmr.engine.outcome import Outcome
from spillmr.results.own_files import note_escapes
from spillmr.results.write.blocks import Formatter
from spillmr.results.write.piece import Piece
from spillmr.results.write.writer import line_file, pieces_of
from spillmr.shuffle.runs import Spill
from spillmr.system import fs, tuning
from spillmr.tasks.sinks import File
from spillmr.tasks.task import Report, spills_in
from spillmr.tasks.write import PiecesWork, PlaceWork, formatter_for


class OneFile(Outcome):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._formatted = self.reports if self.sink.is_direct else None
        """Of the tasks whose runs are the one file's pieces, in order."""

    def written_parts(self) -> list[Report]:
        """Reports of the tasks that wrote the result, formatting it now if theirs could not."""
        if self.sink.format != "null":
            self._format_pieces()
        return self.reports

    def _pieces(self) -> Iterator[Piece]:
        if self._formatted is None:
            yield from pieces_of(self.batches(), formatter_for(self.sink, self.columns))
            return
        for spill in spills_in(self._formatted):
            yield from map(Piece.of, self.context.storage.read(spill))
            self._free([spill])

    def _free(self, pieces: list[Spill]) -> None:
        if not (self.sink.is_direct and self.context.options.keeps_work):
            self.context.free(pieces)

    def chunks(self) -> Iterator[Any]:
        """The bytes of the one merged file, in a line format."""
        assert self.sink.format
        if self.sink.format == "null":
            return iter(())
        return line_file(self._pieces(), formatter_for(self.sink, self.columns))

    def stage_file(self, path: str) -> None:
        assert isinstance(self.sink, File)
        formatter, durable = formatter_for(self.sink, self.columns), self.sink.durable
        if shares := self._shares():
            self._place(shares, path, formatter, durable)
        elif formatter.row_groups:
            with (
                fs.NewFile(path, durable) as file,
                formatter.row_groups.open(file, self.context.storage.scratch) as parquet,
            ):
                deque(map(parquet.add, self._pieces()), 0)
                parquet.finish()
        else:
            fs.write_file(path, self.chunks(), durable)
        if not formatter.row_groups:
            note_escapes(path, *self.sink.escaped_as or (str(self.sink.format), self.columns.names))

    def _shares(self) -> list[list[Report]]:
        """What each worker is to copy into the file; none, if this process should do it all.

        Writers on several machines could spoil the pages of a network file that they share.
        """
        context, filled = self.context, [each for each in self._formatted or () if each.piece_bytes]
        ends = list(accumulate(report.piece_bytes for report in filled))
        count = min(sum(ends[-1:]) // tuning.LEAST_PLACE_TASK, context.budget.workers)
        if not (count and context.scheduler.has_own_workers and context.spill_limit is None):
            return []
        shares: dict[int, list[Report]] = {}
        for report, end in zip(filled, ends, strict=True):
            shares.setdefault((end - report.piece_bytes // 2 - 1) * count // ends[-1], []).append(
                report
            )
        return list(shares.values())

    def _place(
        self, shares: list[list[Report]], path: str, formatter: Formatter, durable: bool
    ) -> None:
        """This process writes only what comes before the pieces, and what comes after."""
        row_groups, scratch = formatter.row_groups, self.context.storage.scratch
        with fs.NewFile(path) as file:
            file.write(row_groups.header if row_groups else formatter.header())
        sizes = [sum(report.piece_bytes for report in share) for share in shares]
        *starts, end = accumulate(sizes, initial=file.size)
        inputs = list(zip(sizes, zip(map(spills_in, shares), starts, strict=True), strict=True))
        listings = spills_in(self.write(PlaceWork, inputs, "place", path=path))
        self.context.reporter.stop()
        self._free(spills_in(self._formatted or []))
        if row_groups:
            with (
                fs.NewFile(path, durable, at=end) as file,
                row_groups.open(file, scratch) as parquet,
            ):
                for rows in chain.from_iterable(map(self.context.storage.read, listings)):
                    parquet.enlist(Piece.of(rows))
                parquet.finish()
        self.context.free(listings)

    def _format_pieces(self) -> None:
        """Share the one file's formatting among the workers, if there is enough of it."""
        context, size = self.context, sum(spill.raw_size for spill in self.spills)
        count = min(context.budget.workers, size // tuning.LEAST_WRITE_TASK)
        is_in_memory = context.spill_limit is not None  # So there is no room for a second copy.
        if count < 2 or self.sink.is_direct or self.sink.takes_pairs or is_in_memory:
            return
        stretches = [(size // count, one) for one in self.stretches(count)]
        self._formatted = self.write(PiecesWork, stretches)
        if not context.options.keeps_work:
            context.free(self.spills)
