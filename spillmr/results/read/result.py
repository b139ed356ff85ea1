"""`Result`: a published result directory, read back."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spillmr.codec.keys import encode_key
from spillmr.errors import UsageError
from spillmr.job.names import match_column
from spillmr.results.generation import Generation, generation_at
from spillmr.results.manifest import (
    SKIPPED,
    Part,
    decode,
    needs_merging,
    read_manifest,
    statistics_at,
)
from spillmr.results.read import lookup
from spillmr.results.read.part import PartReader
from spillmr.system import tuning
from spillmr.system.objects.urls import is_url
from spillmr.system.units import clamp

if TYPE_CHECKING:
    import pyarrow as pa

    from spillmr.results.survey import Columns
    from spillmr.results.write.writer import Pairs


class Result:
    """The pairs that a job wrote, with their types. Every block read is checked.

    Iterating gives `(key, value)` in key order, in bounded memory. If the reducer's keys were not
    in order, or the job was map-only, the parts follow one another. It stays the result that was
    opened, even if `--overwrite` replaces the directory. It is also an Arrow stream of its rows.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.generation = generation_at(os.fspath(path))
        self.manifest = read_manifest(self.generation)
        self._path = path_or_url(self.generation.location)
        self._directory = absolute(self.generation.location)

    def __repr__(self) -> str:
        return f"<spillmr.Result of {len(self)} records in {str(self._path)!r}>"

    def __fspath__(self) -> str:
        return self.location

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the result now, if it is temporary."""

    @property
    def path(self) -> Path | Any:
        """In an object store it is a `str`: the prefix that holds this result and no other."""
        return self._path

    @property
    def location(self) -> str:
        """Its absolute path, for one who keeps this object while reading there."""
        return self._directory

    def __len__(self) -> int:
        if self.manifest.output_format == "null":
            return int(self.stats["result"]["records"])
        return sum(part.records for part in self.manifest.parts)

    @property
    def parts(self) -> list[Path | Any]:
        """The result files, one for each reducer. In an object store, their URLs."""
        return [path_or_url(os.path.join(self.path, part.name)) for part in self.manifest.parts]

    @property
    def columns(self) -> list[str]:
        return self.manifest.columns

    @property
    def stats(self) -> dict[str, Any]:
        """What `spillmr stats --json` prints."""
        return statistics_at(self.generation, self.manifest)

    @property
    def skipped(self) -> list[dict[str, Any]]:
        """The file, line and cause of each record that `max_errors` skipped."""
        if self.manifest.skipped is None:
            return []
        path = self.generation.path_of(SKIPPED)
        lines = self.manifest.skipped.read(self.generation, SKIPPED).splitlines()
        return [decode(line, dict[str, Any], path) for line in lines]

    def readers(
        self, part: int | None = None, for_tables: bool = False, for_lookups: bool = False
    ) -> list[PartReader]:
        parts = self.manifest.parts
        if self.manifest.output_format == "null":
            raise UsageError(f"{self._path} holds no records: its output format was null")
        if part is not None and not 0 <= part < len(parts):
            raise UsageError(f"{self._path} has parts 0 to {len(parts) - 1}, not {part}")
        chosen = parts if part is None else [parts[part]]
        generation = self.scanning(chosen, for_lookups)
        return [PartReader(generation, self.manifest, each, for_tables) for each in chosen]

    def scanning(self, parts: list[Part], for_lookups: bool = False) -> Generation:
        """The generation, told what is about to be read."""
        if not is_url(self._directory):
            return self.generation
        indexed = [
            p for p in parts if not (for_lookups and (p.placed or p.bounds or not p.records))
        ]
        indexes = {p.index_name: range(p.index.offset + p.index.size) for p in indexed}
        scanned = {p.name: range(p.bytes) for p in indexed if not (for_lookups and p.sorted)}
        # `diff` merges even the parts that follow one another.
        merged = sum(p.sorted and p.bytes > 0 for p in parts if p.name in scanned)
        together = clamp(merged, 1, tuning.RESULT_MERGE_BYTES // tuning.PARSED_LINES_BLOCK)
        return self.generation.scanning(indexes, scanned, together, tuning.RESULT_READ_AHEAD)

    def _must_merge(self, readers: list[PartReader]) -> bool:
        return needs_merging(self.manifest.partitioner, [reader.part for reader in readers])

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        readers = self.readers()
        small = sum(reader.part.size for reader in readers) < tuning.READ_WITHOUT_ARROW
        if small and self.manifest.output_format != "parquet":
            pairs = [
                pair
                for reader, block in _blocks(readers)
                for pair in zip(*reader.pairs(block), strict=True)
            ]
            if self._must_merge(readers):
                pairs.sort(key=lambda pair: encode_key(pair[0]))
            yield from pairs
            return

        for batch in self._batches(readers, self._must_merge(readers)):
            yield from batch.as_python()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._stream().__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> Any:
        return self._stream().schema.__arrow_c_schema__()

    def to_arrow(self) -> "pa.Table":
        """All of its rows, in memory."""
        return self._stream().read_all()

    def to_pandas(self) -> Any:
        """All of its rows, as a DataFrame. Integers stay integers beside missing values."""
        import pyarrow as pa

        table = self.to_arrow()
        frame = table.to_pandas(integer_object_nulls=True)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count and pa.types.is_integer(column.type):
                frame[name] = frame[name].astype(str(column.type).title().replace("Ui", "UI"))
        return frame

    @cached_property
    def _typed_columns(self) -> "Columns":
        from spillmr.results.read.arrow_stream import typed_columns

        readers = self.readers(for_tables=True)
        return typed_columns(self.manifest, lambda: self._batches(readers, merged=False))

    def _stream(self) -> "pa.RecordBatchReader":
        from spillmr.results.read.arrow_stream import stream_of

        def batches() -> Iterator["Pairs"]:  # It holds `self`, and so a temporary result.
            readers = self.readers(for_tables=True)
            yield from self._batches(readers, self._must_merge(readers))

        return stream_of(self._typed_columns, batches())

    def _batches(self, readers: list[PartReader], merged: bool) -> Iterator["Pairs"]:
        from spillmr.results.read import columnar

        if merged:
            return columnar.merged_parts(readers)
        return (columnar.block_pairs(reader, block) for reader, block in _blocks(readers))

    def get(self, key: Any) -> list[Any]:
        """The values written under `key`; empty if there are none. Reads through the index."""
        blocks = lookup.find(self.manifest, self.readers(for_lookups=True), key)
        return [value for found in blocks for value in found.values]

    def top(self, n: int = 10, by: str | None = None) -> list[tuple[Any, Any]]:
        """The `n` pairs with the largest value, or largest column `by`. Ties go by key."""
        return [pair for pairs in self.ranked(self.readers(), n, by) for pair in pairs.as_python()]

    def ranked(self, readers: list[PartReader], n: int, by: str | None) -> Iterator["Pairs"]:
        from spillmr.results.read.ranking import top

        key_width = len(self.manifest.key_types)
        position = key_width if by is None else match_column(by, self.columns, str(self._path))
        if n < 1:
            return iter(())
        in_key = position < key_width
        batches = self._batches(readers, merged=False)
        name = self.columns[position] if self.manifest.has_dicts else None
        return top(batches, n, in_key, position if in_key else position - key_width, name)

    def _is_stored_as(self, output_format: str | None) -> bool:
        """Whether each row is a line of a part, as it would be shown."""
        form, manifest = output_format or self.shown_format, self.manifest
        return form == manifest.output_format and form != "csv" and not manifest.partition_by

    def is_copied(self, output_format: str | None, part: int | None) -> bool:
        """Whether `render` gives the parts' own bytes, one part after another."""
        return self._is_stored_as(output_format) and not self._must_merge(self.readers(part))

    def render(self, output_format: str | None = None, part: int | None = None) -> Iterator[Any]:
        """The bytes that `spillmr cat` prints."""
        readers = self.readers(part, for_tables=True)
        merged = self._must_merge(readers)
        if not self._is_stored_as(output_format):
            return self.render_batches(self._batches(readers, merged), output_format)
        if not merged:
            return (reader.data(block) for reader, block in _blocks(readers))
        from spillmr.results.read.merged_lines import merged_lines

        return merged_lines(readers)

    def render_found(
        self, blocks: Iterable[lookup.Found], output_format: str | None
    ) -> Iterator[Any]:
        """The bytes of rows that were looked up with readers `for_tables`."""
        if self._is_stored_as(output_format):
            return (found.lines() for found in blocks)
        from spillmr.results.write.writer import Pairs

        batches = (Pairs(found.keys, found.values) for found in blocks)
        return self.render_batches(batches, output_format)

    @property
    def shown_format(self) -> str:
        return "tsv" if self.manifest.output_format == "parquet" else self.manifest.output_format

    def render_batches(
        self, batches: Iterable["Pairs"], output_format: str | None
    ) -> Iterator[Any]:
        from spillmr.results.survey import Columns
        from spillmr.results.write.writer import render

        return render(batches, output_format or self.shown_format, Columns.of(self.manifest))


def path_or_url(location: str) -> Path | Any:
    """`Path` would leave a URL only one of its two slashes."""
    return location if is_url(location) else Path(location)


def absolute(location: str) -> str:
    return location if is_url(location) else os.path.abspath(location)


def _blocks(readers: list[PartReader]) -> Iterator[tuple[PartReader, int]]:
    return ((reader, block) for reader in readers for block in range(len(reader.blocks)))


def open_result(path: str | os.PathLike[str]) -> Result:
    """Open a result directory. It may have been moved or copied since it was written."""
    return Result(path)
