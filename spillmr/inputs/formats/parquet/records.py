"""Parquet records. A row group belongs to the split in which it starts."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spillmr.codec.buffers import Column
from spillmr.errors import BadCells, InputError, RecordTooLargeError
from spillmr.inputs.batch import Batch, ReadRequest, record_batch
from spillmr.inputs.conversion.conditions import Condition
from spillmr.inputs.conversion.kinds import Key, Notation, field_at
from spillmr.inputs.conversion.years import is_moment, possible_counts
from spillmr.inputs.formats.parquet import footers, raw_values, stored_types
from spillmr.inputs.formats.parquet.bounds import is_ruled_out, type_of_bounds
from spillmr.inputs.formats.parquet.fetching import Fetcher
from spillmr.inputs.formats.parquet.row_groups import GroupReader, Room, leaves_under, open_with
from spillmr.inputs.formats.parquet.soundness import CheckedChunks
from spillmr.inputs.formats.parquet.valid_text import with_valid_text
from spillmr.inputs.places import counting_from
from spillmr.inputs.reading import InputFile, changed_reading
from spillmr.inputs.splits import Limits, Split
from spillmr.inputs.streams import Stream
from spillmr.job.names import Names, fold_name
from spillmr.system import tuning
from spillmr.system.files import RangeFile
from spillmr.system.units import KIB, MIB, clamp, format_size

_SHARE_OUTSIDE_A_TASK = 64 * MIB
_END_READ_BY_ARROW = 64 * KIB
_FOOTER_GROWTH = 12
"""How much larger a footer is once parsed."""
_DAMAGE = (pa.ArrowException, OSError, ValueError, LookupError, TypeError, RecursionError)


@contextlib.contextmanager
def _opened(file: InputFile, share: int = 0) -> Iterator[tuple[pa.NativeFile, Fetcher | None]]:
    """With a fetcher if it is remote. The footer must fit in `share`, if that is given."""
    try:
        # The stream checks that this is still the file that was listed.
        with Stream(file) as stream:
            raw, fetcher = stream.raw, None
            if raw.local_path:
                source = raw.for_arrow()
            else:
                fetcher = Fetcher(raw.read_at, raw.will_read, file.size)
                fetcher.hold_end(_END_READ_BY_ARROW)
                source = pa.PythonFile(RangeFile(fetcher.read_at, file.size), "r")
            with source:
                size = footers.footer_size(source)
                if share and size * _FOOTER_GROWTH > share // 2:
                    raise _too_large(file.path, f"its footer takes {format_size(size)}")
                if fetcher:
                    fetcher.hold_end(size + footers.AFTER_THE_FOOTER)
                yield source, fetcher
    except _DAMAGE as error:
        cause = "a page's header is damaged" if type(error) in (KeyError, IndexError) else error
        raise InputError(f"cannot read {file.path} as Parquet: {cause}") from None


def _schema(parquet: pq.ParquetFile, file: InputFile) -> pa.Schema:
    schema = parquet.schema_arrow
    for name, times in Counter(schema.names).items():
        if times > 1:
            raise InputError(f"{file.path} repeats the column name {name!r}")
    return schema


class StoredSchema(NamedTuple):
    types: tuple[tuple[str, pa.DataType], ...]
    unitless: frozenset[str]
    """The INT96 columns."""

    def types_in(self, file: InputFile, wanted: Sequence[str] | None) -> dict[str, pa.DataType]:
        """An INT96 column's values are read to find its unit. `wanted` limits that to some."""
        types, folded = dict(self.types), set(map(fold_name, wanted or ()))
        for name in self.unitless:
            if wanted is None or fold_name(name) in folded:
                types[name] = _type_of_int96(file, name)
        return types


def stored_schema(file: InputFile) -> StoredSchema:
    if not file.size:
        return StoredSchema((), frozenset())
    with _opened(file) as (source, _):
        is_long = footers.footer_size(source) > tuning.LONG_PARQUET_FOOTER
        parquet = open_with(source, footers.without_row_groups(source) if is_long else None)
        types, unitless = {field.name: field.type for field in _schema(parquet, file)}, set()
        for name, (_, leaf) in _scalar_leaves(parquet).items():
            if raw_values.is_interval(leaf):
                types[name] = raw_values.INTERVAL
            elif leaf.physical_type == "INT96":
                unitless.add(name)
    return _shared(StoredSchema(tuple(types.items()), frozenset(unitless)))


def parquet_schema(file: InputFile, wanted: Sequence[str] | None = None) -> pa.Schema:
    return pa.schema(stored_schema(file).types_in(file, wanted).items())


@lru_cache(16)
def _shared(schema: StoredSchema) -> StoredSchema:
    """One object for all the files that are alike."""
    return schema


def _type_of_int96(file: InputFile, name: str) -> pa.DataType:
    """Nanoseconds, as Arrow would give, if all values fit. Spark has only microseconds."""
    with _opened(file) as (source, _):
        notes = open_with(source, None).metadata.metadata
    if any(key.startswith(b"org.apache.spark") for key in notes or ()):
        return pa.timestamp("us")
    file = copy.copy(file)
    file.reading = changed_reading(file.reading, columns=(name,), kinds=(None,))
    request = ReadRequest(True, Limits(MIB, 4 * MIB), lambda place, cause: None)
    batches = parquet_batches(Split(file, 0, file.size), request)
    fits = all(batch.records.column(0).type.unit == "ns" for batch in batches)
    return pa.timestamp("ns" if fits else "us")


def _scalar_leaves(parquet: pq.ParquetFile) -> dict[str, tuple[int, pq.ColumnSchema]]:
    """The columns that are not nested, each with its number among the leaves."""
    paths, schema = parquet.reader.column_paths, parquet.schema
    leaves = ((path, number, schema.column(number)) for number, path in enumerate(paths))
    return {
        path[0]: (number, leaf)
        for path, number, leaf in leaves
        if len(path) == 1 and not leaf.max_repetition_level
    }


def _with_unsure_years(parquet: pq.ParquetFile, chunks: CheckedChunks) -> Iterator[str]:
    """The columns of dates that the footer does not show to be all finite."""
    metadata, schema = parquet.metadata, parquet.schema_arrow
    for name, (number, _) in _scalar_leaves(parquet).items():
        if not is_moment(kind := schema.field(name).type):
            continue
        possible = possible_counts(kind)
        for group in range(metadata.num_row_groups):
            known = chunks.of(group, [number])[0].statistics
            ends = (known.min_raw, known.max_raw) if known and known.has_min_max else ()
            if not ends or not all(type(end) is int and end in possible for end in ends):
                yield name
                break


class _Columns:
    """Those that a job reads, and how each is made from what Arrow gives."""

    def __init__(
        self, parquet: pq.ParquetFile, chunks: CheckedChunks, file: InputFile, request: ReadRequest
    ) -> None:
        schema, reading = _schema(parquet, file), file.reading
        names = schema.names if reading.columns is None else list(reading.columns)
        if reading.columns is None and request.looked_up is not None:
            # Whether a record is bad must not depend on how the mapper happens to be written.
            wanted = request.looked_up.union(_with_unsure_years(parquet, chunks))
            names = [name for name in names if name in wanted]
        stored = dict(zip(schema.names, schema.types, strict=True))
        found = [
            ((name,), stored[name]) if name in stored else field_at(schema, name, file.path)
            for name in names
        ]
        self.stored = lambda record: list(stored)
        self.names, self.paths = names, [path for path, _ in found]
        self._fields = [pa.field(".".join(path), kind) for path, kind in found]
        self._restores = request.columnar and not reading.as_text and reading.kinds is None
        self._decoders: dict[int, Callable[[Column], Column]] = {}
        self.bare: set[int] = set()
        """The leaves that are decoded here."""
        leaves, times = _scalar_leaves(parquet), Counter(self.paths)
        for at, (path, kind) in enumerate(found):
            if path[0] not in leaves:
                continue
            (number, leaf), asked = leaves[path[0]], reading.kinds[at] if reading.kinds else None
            asked = asked.type if isinstance(asked, Key) else asked
            compact = reading.compact and times[path] == 1
            if decoder := raw_values.decoder_for(leaf, kind, asked, compact):
                self._decoders[at] = decoder.decode
                self.bare |= {number} if decoder.needs_bare_type else set()
        for number, (name, *_) in leaves_under(parquet, times):
            if name not in leaves and raw_values.is_interval(parquet.schema.column(number)):
                raise InputError(f"{file.path}: column {name} holds intervals inside a nested type")

    def of(self, batch: pa.RecordBatch, types: stored_types.StoredTypes) -> pa.RecordBatch:
        columns = []
        for at, (name, *rest) in enumerate(self.paths):
            column = pc.struct_field(batch.column(name), rest) if rest else batch.column(name)
            if at in self._decoders:
                column = self._decoders[at](column)
            elif self._restores:
                column = types.restored(column, self._fields[at])
            columns.append(column)
        return record_batch(columns, self.names, len(batch))


def parquet_batches(split: Split, request: ReadRequest) -> Iterator[Batch]:
    """Always as columns."""
    file, share = split.file, request.share or _SHARE_OUTSIDE_A_TASK
    with _opened(file, share) as (source, fetcher):
        parquet = open_with(source, None)
        chunks = CheckedChunks(metadata := parquet.metadata, file.size)
        columns = _Columns(parquet, chunks, file, request)
        tests = _tests_of_bounds(parquet, file)
        used = {leaf for leaf, _ in leaves_under(parquet, set(columns.paths))}
        used.update(test[0] for test in tests)
        groups = _row_groups(metadata, chunks, used, split)
        wanted = [
            group
            for group in groups
            if not any(is_ruled_out(metadata.row_group(group), *test) for test in tests)
        ]
        if len(wanted) < len(groups):
            request.inputs_read.add(file.reading.input_name)
        if footer := stored_types.plain_footer(metadata, source, columns.bare):
            parquet = open_with(source, footers.parsed(footer))
        # Every column costs a few calls in each batch, so a wide table needs larger ones.
        size = max(request.limits.block, min(len(columns.names) * KIB, share // 64))
        if file.reading.compact:  # Nothing is widened. On TPC-H, 11% to 15% less time.
            size = max(size, 2 * request.limits.block)
        room = Room(share, size, request.limits.record, request.scratch)
        reader = GroupReader(source, parquet, columns.paths, room, footer, file.reading.compact)
        if fetcher:
            fetcher.expect(map(reader.ranges, wanted), room.fetched)
        total, done = sum(len(groups[group]) for group in wanted), 0
        for group in wanted:
            types = stored_types.StoredTypes(source, metadata, group, request.limits.block)
            row, last_row = groups[group].start, groups[group].stop
            held = fetcher and fetcher.holding(reader.ranges(group), room.fetched, room.scratch)
            try:
                with held or contextlib.nullcontext():
                    for batch in reader.batches(group):
                        stored, place = len(batch), counting_from(file, row, "row")
                        batch, place = with_valid_text(batch, place, request.reject)
                        records, count = columns.of(batch, types), len(batch)
                        row, done = row + stored, done + stored
                        yield Batch(
                            file.path, count, records, place, None, done / total, columns.stored
                        )
                        del batch, records  # One batch at a time.
            except RecordTooLargeError as error:
                raise _too_large(f"{file.path}, rows {row + 1} to {last_row}", error) from None
            except BadCells as error:
                raise InputError(f"{place(int(error.rows[0]))}: {error}") from None


def _tests_of_bounds(
    parquet: pq.ParquetFile, file: InputFile
) -> list[tuple[int, pa.DataType, Condition, Notation]]:
    """For each condition that statistics may settle, the arguments of `is_ruled_out`."""
    if not file.reading.where:
        return []
    schema, leaves, tests = parquet.schema_arrow, _scalar_leaves(parquet), []
    names, notation = Names(schema.names, file.name), Notation(date_format=file.reading.date_format)
    for condition in map(Condition.parse, file.reading.where):
        if (at := names.find(condition.column)) is not None and schema[at].name in leaves:
            number, leaf = leaves[schema[at].name]
            if (kind := type_of_bounds(leaf, schema[at].type)) is not None:
                tests.append((number, kind, condition, notation))
    return tests


def _too_large(where: str, what: object) -> RecordTooLargeError:
    return RecordTooLargeError(f"{where}: {what}, more than this --memory allows; raise it")


def _row_groups(
    metadata: pq.FileMetaData, chunks: CheckedChunks, used: set[int], split: Split
) -> dict[int, range]:
    """The split's row groups, each with its rows' numbers in the file. Checks the `used` leaves."""
    groups, row, is_whole = {}, 0, not split.start and split.end >= split.file.size
    first = sorted({0, *used}) if is_whole else [0]  # One check is quicker than two.
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        rows = range(row, row := row + group.num_rows)
        if group.num_rows or group.num_columns:
            start = clamp(chunks.of(number, first)[0].data_page_offset, 0, split.file.size - 1)
            if rows and split.start <= start < split.end:
                groups[number] = rows
                if rest := sorted(used.difference(first)):
                    chunks.of(number, rest)
    return groups
