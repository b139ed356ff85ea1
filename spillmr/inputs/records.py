"""From splits to batches of records, whatever their format."""

from collections.abc import Iterable, Iterator

from spillmr.inputs.batch import Batch, ReadRequest
from spillmr.inputs.chunks import source_batches
from spillmr.inputs.formats.csv import csv_batch
from spillmr.inputs.formats.json import json_batches
from spillmr.inputs.formats.lines import line_batch
from spillmr.inputs.formats.result import result_batches
from spillmr.inputs.splits import Split, Text, read_split, valid_texts


def read_batches(splits: Iterable[Split], wanted: ReadRequest) -> Iterator[tuple[Batch, float]]:
    """Batches of splits that share a reading, each with the stored bytes read so far."""
    done = 0
    sharing: list[Text] = []
    shared = 0
    for split in splits:
        size = split.end - split.start
        if _may_share(split, wanted):
            texts = list(_texts(split, wanted))
            sharing += texts
            shared += sum(len(text.data) + 256 for text in texts)
        if sharing and (shared >= wanted.limits.block or not _may_share(split, wanted)):
            yield line_batch(sharing, wanted.columnar), done
            sharing, shared = [], 0
        if not _may_share(split, wanted):
            for batch in _batches(split, wanted):
                if batch.count:
                    yield batch, done + size * batch.progress
                del batch
        done += size
    if sharing:
        yield line_batch(sharing, wanted.columnar), done


def _may_share(split: Split, wanted: ReadRequest) -> bool:
    file = split.file
    return (
        file.reading.share_batches
        and file.reading.format in ("lines", "bytes", "text")
        and file.kind == "file"
        and file.size < wanted.limits.block
        and not file.compression
    )


def _texts(split: Split, wanted: ReadRequest) -> Iterator[Text]:
    for text in read_split(split, wanted.limits):
        yield from valid_texts(text, wanted.reject)
        del text


def _batches(split: Split, wanted: ReadRequest) -> Iterator[Batch]:
    kind = split.file.reading.format
    if split.file.kind == "part":
        yield from result_batches(split, wanted)
    elif kind == "source":
        yield from source_batches(split, wanted)
    elif kind == "parquet":
        from spillmr.inputs.formats.parquet.records import parquet_batches

        if split.file.size:
            yield from parquet_batches(split, wanted)
    elif kind == "jsonl":
        for text in _texts(split, wanted):
            yield from json_batches(text, wanted)
            del text
    else:
        for text in _texts(split, wanted):
            is_table = kind in ("csv", "tsv")
            batch = csv_batch(text, wanted) if is_table else line_batch([text], wanted.columnar)
            batch.progress = text.progress
            del text
            yield batch
            del batch
