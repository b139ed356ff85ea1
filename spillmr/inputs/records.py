"""From splits to batches of records, whatever their format.

Blocks and batches pass through `map` and `chain`, which keep none of them. A loop's variable would
hold one while the next is read, and either may be as large as the largest record.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter

from spillmr.inputs.batch import Batch, ReadRequest
from spillmr.inputs.chunks import source_batches
from spillmr.inputs.formats.csv import csv_batch
from spillmr.inputs.formats.json import json_batches
from spillmr.inputs.formats.lines import line_batch
from spillmr.inputs.formats.result import result_batches
from spillmr.inputs.reading import LINE_FORMATS
from spillmr.inputs.splits import Split, Text, read_split, valid_texts


def read_batches(splits: Iterable[Split], request: ReadRequest) -> Iterator[tuple[Batch, float]]:
    """Batches of splits that share a reading, each with the stored bytes read so far."""
    done = 0
    sharing: list[Text] = []
    shared = 0
    for split in splits:
        size = split.end - split.start
        if may_share := _may_share(split, request):
            texts = list(_texts(split, request))
            sharing += texts
            shared += sum(len(text.data) + 256 for text in texts)
        if sharing and (shared >= request.limits.block or not may_share):
            yield line_batch(sharing, request.columnar), done
            sharing, shared = [], 0
        if not may_share:
            filled = filter(attrgetter("count"), _batches(split, request))
            yield from map(partial(_with_bytes_read, done, size), filled)
        done += size
    if sharing:
        yield line_batch(sharing, request.columnar), done


def _with_bytes_read(before: int, split_size: int, batch: Batch) -> tuple[Batch, float]:
    return batch, before + split_size * batch.progress


def _may_share(split: Split, request: ReadRequest) -> bool:
    file = split.file
    return (
        file.reading.share_batches
        and file.reading.format in LINE_FORMATS
        and file.kind == "file"
        and file.size < request.limits.block
        and not file.compression
    )


def _texts(split: Split, request: ReadRequest) -> Iterator[Text]:
    texts = read_split(split, request.limits)
    return chain.from_iterable(map(partial(valid_texts, reject=request.reject), texts))


def _batches(split: Split, request: ReadRequest) -> Iterator[Batch]:
    kind = split.file.reading.format
    if split.file.kind == "part":
        yield from result_batches(split, request)
    elif kind == "source":
        yield from source_batches(split, request)
    elif kind == "parquet":
        from spillmr.inputs.formats.parquet.records import parquet_batches

        if split.file.size:
            yield from parquet_batches(split, request)
    elif kind == "jsonl":
        yield from chain.from_iterable(
            map(partial(json_batches, request=request), _texts(split, request))
        )
    else:
        yield from map(partial(_text_batch, request), _texts(split, request))


def _text_batch(request: ReadRequest, text: Text) -> Batch:
    is_table = text.first.file.reading.format in ("csv", "tsv")
    batch = csv_batch(text, request) if is_table else line_batch([text], request.columnar)
    batch.progress = text.progress
    return batch
