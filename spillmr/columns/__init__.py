"""A toolkit for batch jobs, on the Arrow columns that they are given. See docs/columns.md."""

from spillmr.codec.buffers import Column, Numbers, spans, take
from spillmr.codec.columns import cut_by_size
from spillmr.codec.numerals import Numerals
from spillmr.codec.words import Spans
from spillmr.columns.binary import (
    Grid,
    bytes_of,
    drop_first_byte,
    from_bytes,
    holds_any,
    join_bytes,
    lengths_of,
    offsets_of,
    split_lines,
)
from spillmr.columns.cells import as_key, converted, meets, numbers_in, numbers_of
from spillmr.columns.order import group_equal, hash_buckets, sort_order, sortable
from spillmr.columns.places import with_places
from spillmr.columns.tables import instant_in, key_types, table_schema
from spillmr.columns.values import means, shuffled_type, to_list
from spillmr.engine.scanning import distinct_heads, scan
from spillmr.errors import BadCells
from spillmr.inputs.conversion.cells import as_text
from spillmr.inputs.conversion.conditions import Condition
from spillmr.inputs.conversion.dates import looks_like_dates
from spillmr.inputs.conversion.kinds import INSTANT, WALL_CLOCK, Instant, Key
from spillmr.inputs.conversion.numbers import without_nan
from spillmr.inputs.formats.csv import tsv_in
from spillmr.job.names import Names, distinct_names
from spillmr.results.spelt import from_tsv, to_tsv, tsv_rows
from spillmr.shuffle.dictionary import Dictionary
from spillmr.system.tuning import Countdown

__all__ = [
    "INSTANT",
    "WALL_CLOCK",
    "BadCells",
    "Column",
    "Condition",
    "Countdown",
    "Dictionary",
    "Grid",
    "Instant",
    "Key",
    "Names",
    "Numbers",
    "Numerals",
    "Spans",
    "as_key",
    "as_text",
    "bytes_of",
    "converted",
    "cut_by_size",
    "distinct_heads",
    "distinct_names",
    "drop_first_byte",
    "from_bytes",
    "from_tsv",
    "group_equal",
    "hash_buckets",
    "holds_any",
    "instant_in",
    "join_bytes",
    "key_types",
    "lengths_of",
    "looks_like_dates",
    "means",
    "meets",
    "numbers_in",
    "numbers_of",
    "offsets_of",
    "scan",
    "shuffled_type",
    "sort_order",
    "sortable",
    "spans",
    "split_lines",
    "table_schema",
    "take",
    "to_list",
    "to_tsv",
    "tsv_in",
    "tsv_rows",
    "with_places",
    "without_nan",
]
