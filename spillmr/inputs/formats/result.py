"""An earlier result, or the stage before, as input: its pairs, its columns, or its lines."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import repeat
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import Column, bytes_of, drop_last_byte
from spillmr.codec.columns import Values, to_column
from spillmr.codec.user_columns import for_job
from spillmr.errors import InputError
from spillmr.inputs.batch import Batch, ReadRequest, pair_batch, record_batch, spelt_column
from spillmr.inputs.boundaries import RawLines
from spillmr.inputs.conversion.kinds import field_at
from spillmr.inputs.formats.lines import line_batch
from spillmr.inputs.places import Place, counting_from
from spillmr.inputs.prologue import Prologue
from spillmr.inputs.reading import (
    TABLE_FORMATS,
    InputFile,
    PartFile,
    Reading,
    StepFile,
    version_of_remote_part,
)
from spillmr.inputs.splits import Split, Text, valid_texts
from spillmr.job.names import Names
from spillmr.results.formats import LINES
from spillmr.results.generation import Generation, RemoteGeneration, Scan
from spillmr.results.manifest import Manifest, Part, parts_by_name
from spillmr.results.stored import store
from spillmr.results.survey import Columns
from spillmr.results.table import ABSENT, Field, Table
from spillmr.results.write.writer import render

if TYPE_CHECKING:
    from spillmr.results.read.part import PartReader

_scanning: ContextVar[dict[str, Generation] | None] = ContextVar("scanning", default=None)
"""By their locations."""


def manifest_of(file: InputFile) -> Manifest:
    return _described(file)[0]


def _described(file: InputFile) -> tuple[Manifest, Part]:
    assert isinstance(file, PartFile)
    generation, name = file.generation, file.path[len(file.generation.path_of("")) :]
    with contextlib.suppress(OSError):
        if is_a_remote_part(file):
            manifest, parts = parts_by_name(generation)
            if version_of_remote_part(generation) == file.version:
                return manifest, parts[name]
        elif generation.folder.status(name).change_since(file.version) != "replaced":
            manifest, parts = parts_by_name(generation)
            if name in parts:
                return manifest, parts[name]
    raise InputError(f"{file.path} was replaced while the job was running")


def is_a_remote_part(file: InputFile) -> bool:
    return isinstance(file, PartFile) and isinstance(file.generation, RemoteGeneration)


@contextlib.contextmanager
def scanning(splits: list[Split], room: int) -> Iterator[None]:
    """These splits of remote parts will be read meanwhile, so their pages are fetched ahead."""
    scans: dict[str, tuple[Generation, Scan, Scan]] = {}
    for split in splits:
        assert isinstance(split.file, PartFile)
        generation, part = split.file.generation, _described(split.file)[1]
        _, indexes, parts = scans.setdefault(generation.location, (generation, {}, {}))
        indexes[part.index_name] = range(part.index.offset + part.index.size)
        parts[part.name] = range(split.start, split.end)
    each = room // len(scans)
    before = _scanning.set({at: g.scanning(i, p, 1, each) for at, (g, i, p) in scans.items()})
    try:
        yield
    finally:
        _scanning.reset(before)


def result_schema(file: InputFile) -> dict[str, pa.DataType]:
    """The columns as a table's batches have them. Null is a step's type that only its rows tell."""
    if isinstance(file, StepFile):
        names = file.columns or ()
        kinds = [pa.null() if kind is None else kind for kind in file.types or [None] * len(names)]
        return dict(zip(names, kinds, strict=True))
    layout = Columns.of(manifest_of(file))
    return dict(zip(layout.names, layout.types() or repeat(pa.string()), strict=False))


def result_batches(split: Split, request: ReadRequest) -> Iterator[Batch]:
    from spillmr.results.read.part import PartReader

    file, (manifest, part) = split.file, _described(split.file)
    assert isinstance(file, PartFile)
    for_tables = view_of(file.reading, request.columnar) != "pairs"
    generation = (_scanning.get() or {}).get(file.generation.location, file.generation)
    reader, before = PartReader(generation, manifest, part, for_tables=for_tables), 0
    for number, block in enumerate(reader.blocks):
        if split.start <= block.data.offset < split.end:
            place = counting_from(file, before, "row")
            for batch in _block_batches(file, manifest, reader, number, place, request):
                batch.progress = (block.data.offset - split.start) / (split.end - split.start)
                yield batch
        before += block.records


def _block_batches(
    file: InputFile,
    manifest: Manifest,
    reader: "PartReader",
    number: int,
    place: Callable[[int], Place],
    request: ReadRequest,
) -> Iterator[Batch]:
    from spillmr.results.read.columnar import block_pairs
    from spillmr.results.read.restoring import in_type

    view = view_of(file.reading, request.columnar)
    if view == "lines":
        if reader.format == "parquet":
            raise InputError(f"{file.path} is Parquet, but this job reads lines")
        if reader.is_whole and reader.format != "csv":
            data = reader.data(number)
        else:  # The lines that it would have without folders, and with no cell over two.
            form = "tsv" if reader.format == "csv" else reader.format
            data = b"".join(render([block_pairs(reader, number)], form, Columns.of(manifest)))
        yield from _line_batches(data, place(0), request)
    elif view == "columns":
        layout, where = (
            Columns.of(manifest),
            os.path.dirname(file.path.removesuffix(reader.part.name)),
        )
        if not file.reading.keep_record and reader.stores_its_types(number):
            stored = reader.rows(number)
            kinds = layout.types()
            chosen = _chosen(
                file.reading, where, layout, kinds, lambda n: in_type(stored[n], kinds[n])
            )
            columns = record_batch(*chosen, len(stored[0]))
        else:
            columns = _columns(file, where, layout, *block_pairs(reader, number)[:2])
        yield Batch(file.path, len(columns), columns, place)
    else:
        yield pair_batch(file.path, *block_pairs(reader, number)[:2], place, request.columnar)


def view_of(reading: Reading, columnar: bool) -> str:
    """What a mapper is given of a result: "pairs", "columns" or "lines"."""
    if reading.format in TABLE_FORMATS and (columnar or reading.kinds is not None):
        return "columns"
    has_lines = reading.format in ("bytes", "text") or reading.keep_record
    return "lines" if columnar and has_lines else "pairs"


def step_batches(
    file: StepFile,
    layout: Columns | None,
    pairs: tuple[Values, Values],
    place: Callable[[int], Place],
    request: ReadRequest,
) -> Iterator[Batch]:
    """Pairs of the stage before, as its result directory would give them if it had one."""
    if layout is None:
        yield pair_batch("", *pairs, place, request.columnar)
    elif view_of(file.reading, request.columnar) == "columns":
        columns = _columns(file, file.name, layout, *pairs)
        yield Batch(file.path, len(columns), columns, place)
    else:
        # To a job that reads words, an escape or the mark of a None would be one more.
        form = "text" if file.reading.format == "text" else file.line_format
        lines = LINES[form](Table.of(*pairs, layout.named, form), layout)
        if file.reading.keep_record and form == "tsv":
            batch = pair_batch(file.path, *pairs, place, columnar=True)
            batch.records = batch.records.add_column(0, "line", drop_last_byte(lines))
            yield batch
        else:
            yield from _line_batches(bytes_of(lines).tobytes(), place(0), request)


def _line_batches(data: bytes, first: Place, request: ReadRequest) -> Iterator[Batch]:
    for valid in valid_texts(Text(data, first, RawLines(), Prologue()), request.reject):
        yield line_batch([valid], True)


def _chosen(
    reading: Reading,
    where: str,
    layout: Columns,
    kinds: list[Any],
    column_at: Callable[[int], Column],
) -> tuple[list[Column], list[str]]:
    """The columns that the job reads, or fields of them, and its names for them."""
    names = list(layout.names if reading.columns is None else reading.columns)
    known, columns = Names(layout.names, where), []
    for name in names:
        if (at := known.find(name)) is not None or "." not in name:
            columns.append(column_at(known.match(name) if at is None else at))
            continue
        typed = (pa.null() if kind is None else kind for kind in kinds)
        (outer, *path), _ = field_at(pa.schema(zip(layout.names, typed, strict=True)), name, where)
        columns.append(pc.struct_field(column_at(layout.names.index(outer)), path))
    return columns, names


def _columns(file: InputFile, where: str, layout: Columns, keys: Values, values: Values) -> Any:
    """With `keep_record`, the pairs themselves are the last two."""
    fields, size = layout.arrange(Table.of(keys, values, layout.named, "tsv")), len(keys)
    kinds = layout.types() or [None] * len(fields)
    if isinstance(file, StepFile) and file.types:
        kinds = [seen if own is None else own for own, seen in zip(file.types, kinds, strict=True)]

    def column_at(at: int) -> Column:
        return _cells(fields[at], kinds[at], layout.names[at], size)

    columns, names = _chosen(file.reading, where, layout, kinds, column_at)
    if file.reading.keep_record:
        columns += [for_job(to_column(side)) for side in (keys, values)]
        names += ["key", "value"]
    return record_batch(columns, names, size)


def _cells(field: Field | None, kind: pa.DataType | None, name: str, size: int) -> Column:
    """A result of format 1 has no `kind`, so each block's own has to do."""
    if field is None:
        return pa.nulls(size, kind)
    if kind is None and field.typed is not None and not field.typed.type.num_fields:
        return field.typed
    if kind is not None and kind != pa.string():
        return store(field, kind, name)[0]
    if "bytes" in field.distinct_shapes():  # They may not be UTF-8.
        return spelt_column(None if cell is ABSENT else cell for cell in field.objects)
    return field.text.view(pa.string())
