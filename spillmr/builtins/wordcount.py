"""The `wordcount` built-in."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any

import pyarrow as pa

from spillmr.aggregates import Sum
from spillmr.builtins.words import TokenCounter
from spillmr.codec.buffers import bytes_of, drop_last_byte
from spillmr.codec.columns import cut_by_size, to_python
from spillmr.codec.delimited import split_lines
from spillmr.engine.options import Options
from spillmr.errors import UsageError
from spillmr.inputs.reading import InputFile, read_all_as
from spillmr.job import Input, Job


class WordCount(Job):
    """Count words. A word starts with a letter and goes on with letters or apostrophes.

    Example: spillmr run wordcount books/ -o counts/
    """

    keep_case: Annotated[bool, "Do not lower-case the words."] = False
    pattern: Annotated[str | None, "Count this regular expression's matches in each line."] = None

    inputs = {"": Input("text", share_batches=True)}
    reducer = Sum()
    columns = ("word", "count")

    def prepare(self, files: list[InputFile], options: Options) -> None:
        if options.input_format not in (None, "lines", "files"):
            raise UsageError(f"wordcount reads text, not {options.input_format}")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise UsageError(f"--pattern is not a valid regular expression: {error}") from None
        self._whole_files = options.input_format == "files"
        if self.pattern is not None:
            read_all_as(files, whole_lines=True)

    def map_stream(self, path: str, batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
        if self.pattern is not None:
            yield from self._matches(re.compile(self.pattern), batches)
            return
        counter = TokenCounter(self.keep_case, self.context.memory)
        yield from counter.count(bytes_of(batch.column(0)) for batch in batches)

    def _matches(
        self, pattern: re.Pattern[str], batches: Iterator[pa.RecordBatch]
    ) -> Iterator[Any]:
        for batch in batches:
            column = batch.column(0)
            if not self._whole_files:
                column = drop_last_byte(split_lines(bytes_of(column).tobytes())).view(pa.string())
            for start, stop in cut_by_size(column, 1 << 16, 1 << 12):
                lines = to_python(column[start:stop])
                if pattern.groups:  # `findall` would give the groups, not the matches.
                    found: Any = map(
                        re.Match.group, chain.from_iterable(map(pattern.finditer, lines))
                    )
                else:
                    found = chain.from_iterable(map(pattern.findall, lines))
                yield list(filter(None, found if self.keep_case else map(str.lower, found))), 1
