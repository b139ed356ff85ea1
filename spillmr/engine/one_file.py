"""From the last stage's output to one file, or to standard output."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from spillmr.engine.outcome import Outcome
from spillmr.results.own_files import note_escapes
from spillmr.results.write.piece import Piece
from spillmr.results.write.writer import line_file, pieces_of
from spillmr.system import fs, tuning
from spillmr.tasks.sinks import File
from spillmr.tasks.task import Report
from spillmr.tasks.write import PiecesWork, formatter_for


class OneFile(Outcome):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._formatted = self.spills if self.sink.is_direct else None
        """Runs of the one file's pieces, in order."""

    def written_parts(self) -> list[Report]:
        """Reports of the tasks that wrote the result, formatting it now if theirs could not."""
        if self.sink.format != "null":
            self._format_pieces()
        return self.reports

    def _pieces(self) -> Iterator[Piece]:
        if self._formatted is None:
            yield from pieces_of(self.batches(), formatter_for(self.sink, self.columns))
            return
        for spill in self._formatted:
            yield from map(Piece.of, self.context.storage.read(spill))
            if not (self.sink.is_direct and self.context.options.keeps_work):
                self.context.free([spill])

    def chunks(self) -> Iterator[Any]:
        """The bytes of the one merged file, in a line format."""
        assert self.sink.format
        if self.sink.format == "null":
            return iter(())
        return line_file(self._pieces(), formatter_for(self.sink, self.columns))

    def stage_file(self, path: str) -> None:
        assert isinstance(self.sink, File)
        if row_groups := formatter_for(self.sink, self.columns).row_groups:
            with (
                fs.NewFile(path, self.sink.durable) as file,
                row_groups.open(file, self.context.storage.scratch) as parquet,
            ):
                deque(map(parquet.add, self._pieces()), 0)
                parquet.finish()
        else:
            fs.write_file(path, self.chunks(), self.sink.durable)
            note_escapes(path, *self.sink.escaped_as or (str(self.sink.format), self.columns.names))

    def _format_pieces(self) -> None:
        """Share the one file's formatting among the workers, if there is enough of it."""
        context, size = self.context, sum(spill.raw_size for spill in self.spills)
        count = min(context.budget.workers, size // tuning.LEAST_WRITE_TASK)
        is_in_memory = context.spill_limit is not None  # So there is no room for a second copy.
        if count < 2 or self.sink.is_direct or self.sink.takes_pairs or is_in_memory:
            return
        reports = self.write(PiecesWork, [(size // count, one) for one in self.stretches(count)])
        self._formatted = [spill for report in reports for spill in report.spills]
        if not context.options.keeps_work:
            context.free(self.spills)
