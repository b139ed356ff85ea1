"""Which workloads each constant is swept on, and with which values."""

from typing import Any, NamedTuple

from spillmr.system import tuning
from spillmr.system.units import KIB, MIB

NEVER = 1 << 30


class Sweep(NamedTuple):
    workloads: str
    """For a threshold, they lie near it."""
    values: tuple[Any, ...] = ()
    """In place of a quarter and four times."""
    is_opaque: bool = False
    """It changes no count of calls, so it is timed even if the trace is the same."""

    def values_of(self, name: str) -> tuple[Any, ...]:
        return self.values or tuple(_times(getattr(tuning, name), by) for by in (0.25, 4))


def _times(value: Any, factor: float) -> Any:
    if isinstance(value, tuple):
        return tuple(_times(each, factor) for each in value)
    return max(round(value * factor), 1) if isinstance(value, int) else value * factor


def _opaque(workloads: str, *values: Any) -> Sweep:
    return Sweep(workloads, values, True)


def _on(workloads: str, *values: Any) -> Sweep:
    return Sweep(workloads, values)


PLAN = {
    # The cache
    "CACHE_BYTES": _on("unpacked"),
    "ROWS_IN_CACHE": _on("sort-short"),
    "KEYS_IN_CACHE": _on("hashed-20k hashed-100k"),
    "HASH_SLOT_BITS": _opaque("hashed-100k", 16, 20),
    "LONGEST_HASHED_KEY": _on("hashed-20-bytes hashed-30-bytes hashed-40-bytes hashed-some-long"),
    "LEAST_SLICE_ROWS": _on("unpacked", 1024),
    "BYTES_IN_CACHE": _opaque("pages"),
    "CELLS_IN_CACHE": _on("sort-parquet"),
    # Buffers
    "COLUMNAR_INPUT_BLOCK": _on("pages@1G"),
    "INPUT_BLOCK": _on("median"),
    "JSON_INPUT_BLOCK": _on("spending"),
    "PYTHON_BATCH": _on("sessions@1G"),
    "STAGED_PAIRS": _on("explode@4G"),
    "LONG_LIST": _on("long-top@1G"),
    "LEAST_PACKED": _on("quantile-of-all", NEVER),
    "HASH_WINDOW": _on("hashed-100k@1G"),
    "CACHED_TABLE": _on("sort-records@1G"),
    "LARGEST_TABLE": _on("folded-600k@2G", 16 * MIB, 64 * MIB),
    "RUN_BLOCK_BYTES": _on("sort-records@1G"),
    "SMALL_RUN_BLOCK_BYTES": _on("sort-300mb@128M"),
    "SMALLEST_MERGE_BATCH": _on("sort-records"),
    "LARGEST_MERGE_BATCH": _on("sort-120-runs@4G"),
    "MERGED_BLOCKS": _on("sort-120-runs@4G", 32 * MIB),
    "SHARE_FOR_A_RUN": _on("sort-300mb", 12 * MIB),
    "PLANNED_FAN_IN": _on("sort-300mb", 32),
    "MOST_FAN_IN": _on("tiny-runs", 256),
    "FOR_THE_JOB": _on("buffering@4G", 512 * MIB),
    # Columns
    "FEW_VALUES": _on("parts-of-500 parts-of-2000"),
    "KEYS_FOR_EACH_TYPE": _on("mixed-keys-100 mixed-keys-400 mixed-keys-600"),
    "MOST_FIELDS": _on("tuple-128 tuple-512"),
    "WIDE": _on("wide-64 wide-256"),
    "CELLS_AT_A_TIME": _on("wide-to-json"),
    "COMPARED_AT_ONCE": _opaque("commas-few"),
    "CSV_WRITER_ROWS": _opaque("users-to-csv"),
    "PADDING_FOR_A_ROW": _on("shapes-3 shapes-6"),
    "CELLS_PROBED_FOR_REPEATS": _on("money money-1200 money-1000000"),
    "DAYS_IN_A_CALENDAR": _opaque("days"),
    "MOST_DAYS_SHARED": _on("days", 0),
    "REMEMBERED_DATES": _on("spelt-days@128M"),
    "LONG_TAKEN_LIST": _on("list-8 list-32"),
    # Python objects
    "SLICE_ROWS": _on("words"),
    "REDUCER_SLICE_ROWS": _on("sessions"),
    "PICKED_AT_ONCE": _on("picking"),
    "PARTITIONED_AT_ONCE": _on("partitioning"),
    "FIRST_QUOTA": _on("median-in-40-tasks"),
    "SLOW_BATCH_SECONDS": _on("median", 0.001),
    "SEALED_AT_ONCE": _on("sessions"),
    "SEALED_BATCHES": _on("median"),
    "KEYS_MEASURED": _on("median"),
    "LIMIT_PER_STRIDE": _on("median"),
    "LONGEST_UNMEASURED_TEXT": _on("text-20 text-64"),
    "MOST_UNROLLED_ITEMS": _on("tuple-16 tuple-64 record-48"),
    "MOST_UNROLLED_ALTERNATIVES": _on("shapes-3 shapes-6"),
    "LONGEST_UNROLLED_ROW": _on("row-8 row-24 row-32"),
    "LONGEST_UNROLLED_LIST": _on("list-2000 list-8000"),
    "LONGEST_SAMPLED_PICKLE": _on("texts-2500"),
    "ALLOCATIONS_BETWEEN_COLLECTIONS": _opaque("spending", 700, 15_000, 240_000),
    # Combining by hashing
    "FIRST_WINDOW": _on("hashed-20k"),
    "WINDOW_GROWS_ABOVE": _on("hashed-20k"),
    "HASHING_PAYS_BELOW": _on("hashed-100k@128M", 0.3, 0.9),
    "HASHING_IS_HOPELESS_ABOVE": _on("hashed-600k", 0.8, 1.0),
    "COMBINING_PAYS_BELOW": _on("hashed-600k hashed-distinct", 0.5, 1.0),
    "LONGEST_HASHING_REST": _on("hashed-distinct", 0, 4),
    # Folding in a table
    "FOLDED_AT_ONCE": _on("folded-100k@1G"),
    "BULKY_FOLDED_ROW": _on("bulky-2000 bulky-8000"),
    "FOLD_TABLE_PAYS_BELOW": _on("folded-600k folded-distinct", 0.3, 1.0),
    "FOLD_TABLE_MUST_HOLD": _on("folded-600k folded-distinct"),
    "MOST_ODD_ROWS": _on("odd-10% odd-40%"),
    "FOLD_TABLE_REST": _on("folded-distinct", 1),
    "FOLD_TABLE_TRIAL_ROWS": _on("folded-distinct"),
    "ROWS_FOR_AN_ODD_KEY": _on("longer-0.8% longer-3.0%"),
    "STATES_MERGED_AT_ONCE": _on("least-of-19-bytes"),
    "THINNING_PAYS_BELOW": _on("distinct-in-python", 0.0, 1.1),
    "MERGES_BETWEEN_THINNINGS": _on("distinct-in-python", 0, 12),
    "BYTES_COMPARED_IN_WORDS": _on("least-of-19-bytes least-of-59-bytes least-of-99-bytes"),
    "MOST_DISTINCT_PARTS": _on("distinct-of-all@128M", 2, 8),
    "DISTINCT_HASHED_AT_ONCE": _on("distinct-20-bytes"),
    "SHORT_DISTINCT_TEXT": _on("distinct-20-bytes distinct-40-bytes"),
    "KEYS_REHASHED_AT_ONCE": _on("users"),
    "BUCKETS_FOR_A_KEY": _on("users", 2, 12),
    # Sorting and merging
    "FEW_ROWS": _on("tiny-runs"),
    "SORT_ROUNDS": _on("sort-prose"),
    "BYTES_PER_ROUND": _on("sort-urls"),
    "MERGEABLE_RUNS": _opaque("prose-30-runs", 16),
    "FEW_RUNS": _on("short-6-runs sort-30-runs"),
    "PADDED_GROWTH": _on("sort-prose", 0.0, 2.6),
    "PADDED_BYTES": _on("sort-prose"),
    "MOST_PACKED_LEAVES": _on("leaves-32 leaves-60@128M tuple-16 leaves-8"),
    "GATHERED_AT_ONCE": _on("sort-records"),
    "PACKED_MERGE_BATCH": _on("sort-key"),
    "ROWS_PACKED_APART": _on("sort-records sessions"),
    "LONGEST_SKIPPED_PREFIX": _on("sort-prefixed sort-urls", 0),
    "WORTH_A_VISIT": _on("sort-30-runs"),
    "FEW_BULKY_ROWS": _on("text-1000000@128M", 1, 64),
    "SAMPLED_SPILLS": _on("tiny-runs"),
    "SAMPLED_BLOCKS": _on("sort-records", 16),
    "BLOCKS_READ_FOR_A_RANGE": _on("64-ranges"),
    "LEAST_BLOCKS_READ": _on("8-ranges"),
    # Spills
    "WRITE_BYTES": _on("users-in-64-parts"),
    "BLOCKS_IN_A_PAGE": _on("sort-records@128M"),
    "SPILL_BUFFER_BLOCK": _on("buffering"),
    "LARGEST_COMPRESSED": _on("text-1000000 text-4000000"),
    "CACHED_COMPRESSION_PAYS_BELOW": _on("sort-key sort-urls", 0.0, 0.7),
    "COMPRESSION_REST": _on("sort-records"),
    # Tasks
    "MOST_FILES_IN_A_TASK": _on("text-files-of-2k", 1024),
    "TASK_BYTES": _on("sort-300mb", (32 * MIB, 256 * MIB)),
    "LEAST_LAST_TASK": _on("sort-300mb", 16 * MIB),
    "CHUNK_BYTES": _opaque("pages-gz-2-workers@512M", 2 * MIB, 8 * MIB),
    "WEIGHT_PER_INPUT_BYTE": _on("sort-300mb"),
    "SPILLS_WEIGHED": _opaque("8-parts-2-workers@512M", 1),
    "MOST_COLLECTED_PAIRS": _on("words"),
    "FORMATTED_AT_ONCE": _on("users-to-csv"),
    "LEAST_WRITE_TASK": _opaque("users-to-csv-2-workers@512M", 16 * MIB),
    "FOLDERS_FOR_A_TASK": _opaque("folders-2-workers@512M", 25),
    "BLOCKS_FORMATTED_AHEAD": _opaque("folders"),
    "MOST_OPEN_FOLDERS": _on("64-folders"),
    "HELD_FOR_A_FOLDER": _on("few-folders", 8 * MIB),
    "SKIPPED_IN_A_BLOCK": _on("half-bad"),
    "SKIPPED_LISTED_AT_ONCE": _on("half-bad"),
    "SKIPPED_ORIGINS_AT_ONCE": _on("half-bad", 1),
    "SKIPPED_SORTED_IN_MEMORY": _on("half-bad"),
    # Kept work
    "LARGEST_KEPT_TASK": _on("edited", 4 * MIB),
    "MOST_FILES_ALONE": _on("30-files 60-files"),
    "LARGEST_SHARED_FILE": _on("60-files", 16 * KIB),
    "LARGEST_SHARED_TASK": _on("60-files", 64 * KIB),
    "FEWEST_SHARED_TASKS": _on("60-files"),
    "FIRST_KEPT_CHUNK": _on("gz-kept"),
    "SMALL_KEPT_TASK": _on("crowded", 0),
    "MOST_SMALL_NEIGHBOURS": _on("appended", 4),
    "RUNS_IN_A_GROUP": _on("merged", 3),
    "KEPT_RUNS_WORTH_MERGING": _on("30-files", 8 * MIB),
    "COST_OF_A_RUN": _on("merged", 512 * KIB),
    "MERGING_RUNS_PAYS_BELOW": _on("merged", 0.3),
    "FILE_WORTH_A_THREAD": _on("gz-touched", 16 * KIB),
    "MOST_ALIKE_FILES": _on("rotated"),
    # Reading inputs
    "STREAM_STEP": _on("latin-1"),
    "SMALL_FILE": _on("text-files-of-16k"),
    "PARQUET_READ_BUFFER": _opaque("pages-parquet"),
    "FEW_ROWS_IN_A_BATCH": _on("csv-files-of-1000"),
    "LONG_BLOCK_OF_LINES": _on("lines-of-600k"),
    "FRAME_PIECE_BYTES": _on("frame"),
    "FRAME_PIECE_ROWS": _on("frame"),
    "BYTES_WORTH_NUMPY": _on("csv-files-of-1000"),
    "BYTES_SAMPLED_FOR_DELIMITERS": _opaque("csv-files-of-1000"),
    "LONGEST_LISTED_LINE": _on("pages"),
    "LINES_FOR_A_STEP": _on("wide-last-column wide-middle-column"),
    "FEW_JSON_CELLS": _on("json-12-of-200@128M", 1, 1 << 20),
    "JSON_SAMPLED_AT_ONCE": _on("json-to-parquet"),
    "SPARSE_JSON": _on("json-12-of-200"),
    "LEAST_LINES_FOR_A_LAYOUT": _on("json-files-of-700 json-files-of-1000 json-long-lines@128M"),
    "BYTES_FOR_A_JSON_ESCAPE": _on("json-8-escapes"),
    "JSON_WORTH_A_BITMAP": _on("json-files-of-1000 events", 32 * KIB, NEVER),
    "FEW_CSV_ROWS": _on("csv-files-of-30"),
    "PARQUET_PAGE_PIECE": _on("parquet-texts@128M"),
    "LONG_PARQUET_FOOTER": _on("row-groups-100"),
    "MOST_PARQUET_ROWS": _on("pages-parquet@1G"),
    # Results
    "PART_BLOCK": _on("users"),
    "LONG_PARQUET_CELL": _on("cells-of-600k"),
    "RESULT_MERGE_BYTES": _on("diff"),
    "BLOCKS_PARSED_AHEAD": _opaque("cat-as-csv"),
    "PARSED_PARQUET_BLOCK": _on("cat-parquet"),
    "PARSED_LINES_BLOCK": _on("cat-64-parts"),
    "RANKED_IN_MEMORY": _on("top"),
    "MOST_PADDED_CELLS": _on("dicts-to-csv"),
    "MOST_NESTED_CELLS": _on("nested-to-parquet"),
    "BLOCKS_IN_A_MERGED_RANGE": _on("cat"),
    "LARGEST_MERGED_RANGE": _on("cat"),
    "MOST_MERGING_THREADS": _opaque("cat", 1),
    "PRINTED_AT_ONCE": _on("diff", 1, MIB),
    # The disk
    "FLUSHED_ONE_BY_ONE": _on("folders", 125),
    "GATHERED_WRITES": _on("folders", 0),
    "WRITE_BACK_BYTES": _opaque("sort-records"),
    "CACHED_WRITTEN_BYTES": _opaque("sort-records"),
}
