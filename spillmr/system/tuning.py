"""The numbers that trade speed against memory. None of them changes a result.

A *measured* figure is CPU time on one core of a Cortex-A78 with 2 MiB of L2 cache, under Python
3.11, numpy 2.4 and pyarrow 27, for keys of about ten digits. An *estimate* has no measurement of
its own on record: only the benchmark's totals have been taken with it in place.
"""

from spillmr.system.units import KIB, MIB

# The cache

CACHE_BYTES = MIB
"""What a core's own cache holds with room to spare: half of the measured machine's L2."""
ROWS_IN_CACHE = 32_768
"""Keys packed or hashed at a time. Measured on 400,000: hashing takes 13 ms, against 23 with 2,048
at a time and 21 with all at once; sorting takes 31 ms, against 35 and 43."""
KEYS_IN_CACHE = 40_000
"""From this many distinct keys, numpy groups them in place of Arrow. Measured on 400,000 rows,
Arrow against numpy: 7 to 16 ms for 4,000 keys, 17 to 24 for 40,000 and 59 to 30 for 150,000."""
HASH_SLOT_BITS = 18
"""Numpy's table of 4-byte slots is then `CACHE_BYTES` at most."""
LONGEST_HASHED_KEY = 23
"""Longer keys are left to Arrow, as numpy makes a pass for each 8 bytes. An estimate."""
LEAST_SLICE_ROWS = 16_384
"""A slice of a merged batch may be twice the cache to have this many rows. An estimate."""

# What things weigh

BYTES_TO_SORT_A_ROW = 48
"""Temporary arrays that sorting needs for each row, beside the row itself. An estimate: traced on
400,000 keys, numpy peaks at 55 a row, of which 9 are the result."""
BYTES_FOR_AN_ARRAY = 1024
"""Arrow's own bookkeeping, which is most of a batch of a few wide rows. An estimate."""
MAIN_PROCESS = 76 * MIB
"""The interpreter, and the pages of numpy and pyarrow that all processes share. This and the next
three are estimates; the benchmark's `memory` suite measures the peaks that they lead to."""
FORKED_WORKER = 12 * MIB
SPAWNED_WORKER = 48 * MIB
BYTES_FOR_AN_INPUT_FILE = 640
"""Its entry in the list of inputs, of whose pages the workers copy some."""

# The bounds of the buffers that `Budget` cuts from a worker's share. All are estimates.

LEAST_SHARE = 36 * MIB
COLUMNAR_INPUT_BLOCK = 2 * MIB
INPUT_BLOCK = 128 * KIB
JSON_INPUT_BLOCK = 32 * KIB
PYTHON_BATCH = MIB
STAGED_PAIRS = 32 * MIB
LONG_LIST = 8 * MIB
HASH_WINDOW = 32 * MIB
CACHED_TABLE = 24 * MIB
LARGEST_TABLE = 256 * MIB
RUN_BLOCK_BYTES = 128 * KIB, 512 * KIB
SMALL_RUN_BLOCK_BYTES = 64 * KIB, 128 * KIB
"""For very many runs. With these, the benchmark's 2 GB sort in 256M merged in one pass."""
SMALLEST_MERGE_BATCH = 3 * MIB
LARGEST_MERGE_BATCH = 128 * MIB
MERGED_BLOCKS = 512 * MIB
SHARE_FOR_A_RUN = 3 * MIB
PLANNED_FAN_IN = 128
MOST_FAN_IN = 1024
FOR_THE_JOB = 128 * MIB

# Columns. All are estimates.

FEW_VALUES = 1000
"""Below this, a quicker way to gather, join or print values does not repay setting it up."""
KEYS_FOR_EACH_TYPE = 50
"""Keys of mixed types are encoded type by type if there are this many to a type."""
MOST_FIELDS = 256
"""Wider rows are pickled: a batch holds so few of them that their columns' overhead is the most."""
WIDE = 128
"""The fewest columns whose cells are worth keeping in one array."""
CELLS_AT_A_TIME = 1 << 15
"""Of such an array. Moving a cell takes several times its bytes in indexes."""
COMPARED_AT_ONCE = 4 * MIB
"""Bytes searched at a time, which bounds the temporary array of matches."""
CSV_WRITER_ROWS = 4096

# Python objects. All are estimates.

SLICE_ROWS = 4096
"""Values that are made Python objects at a time, for a reducer, a combiner or a fold."""
PICKED_AT_ONCE = MIB // 4, 8192
"""The same in bytes and rows, for `by=` and `of=`."""
PARTITIONED_AT_ONCE = MIB, 8192
"""And for a job's own partitioner."""
FIRST_QUOTA = 16
"""Pairs in the first batch that is collected, before anything is known of their size."""
SLOW_BATCH_SECONDS = 0.1
"""Batches that take longer stop growing, because progress is reported between them."""
KEYS_MEASURED = 4
"""In each stride of pairs."""
LIMIT_PER_STRIDE = 512
"""A share is 128 of a collector's limits, so a stride of 32 KiB keys takes half of it."""
MOST_UNROLLED_ITEMS = 32
"""A longer tuple or dict gets no loop of its own."""

# Combining by hashing. A ratio is of distinct keys to rows. All are estimates.

FIRST_WINDOW = 2 * CACHE_BYTES
WINDOW_GROWS_ABOVE = 0.05
HASHING_PAYS_BELOW = 0.6
"""In a window that can grow no more."""
HASHING_IS_HOPELESS_ABOVE = 0.95
"""In any window."""
COMBINING_PAYS_BELOW = 0.9
LONGEST_HASHING_REST = 256
"""Windows between trials of hashing, once it has not paid."""

# Sorting and merging

FEW_ROWS = 300
"""Fewer go to Arrow's comparison sort. Measured, a packed round against Arrow: 115 to 96
microseconds for 100 rows, 129 to 116 for 300, and 168 to 204 for 1,000."""
SORT_ROUNDS = 4
"""Rows that tie after so many go to the comparison sort too. This and the rest are estimates."""
BYTES_PER_ROUND = 30
MERGEABLE_RUNS = 64
"""Timsort merges this many sorted runs faster than the SIMD sort starts over."""
LONGEST_SKIPPED_PREFIX = 4 * KIB
WORTH_A_VISIT = 128 * KIB
"""Small merged batches stay in the cache, but each visits every run: this much repays the visit."""
FEW_BULKY_ROWS = 16
"""A bulky merged batch of fewer rows is taken to hold a very large one."""
SAMPLED_SPILLS = 256
"""For the boundaries of ranges."""
SAMPLED_BLOCKS = 16_384

# Spills. All are estimates.

WRITE_BYTES = MIB
SPILL_BUFFER_BLOCK = MIB // 2
LARGEST_COMPRESSED = 2 * MIB
"""A larger block is one very large row, and lz4 would hold two more copies of it."""
COMPRESSION_PAYS_BELOW = 0.7
"""Of a block's size."""
CACHED_COMPRESSION_PAYS_BELOW = 0.35
"""For runs that will fit the page cache, where only a large saving repays lz4's time."""
COMPRESSION_REST = 32
"""Blocks between trials of lz4, once it has not paid."""

# Tasks. All are estimates.

COST_OF_A_FILE = 16 * KIB
"""The bytes that take as long to map as a file takes to open."""
EXPANSION = 4
"""How much larger compressed data is once read."""
MOST_FILES_IN_A_TASK = 4096
CHUNK_BYTES = 32 * MIB
"""Of a pipe or a large compressed file, for one task."""
WEIGHT_PER_INPUT_BYTE = 3
"""Of a mapper's rows. It only chooses the sizes of tables and blocks."""
MOST_COLLECTED_PAIRS = 16_384
FORMATTED_AT_ONCE = 2 * MIB
"""Result pairs that are worth formatting together."""

# Reading inputs. All are estimates.

STREAM_STEP = 256 * KIB
"""Read or decompressed at a time."""
SMALL_FILE = 32 * KIB
PARQUET_READ_BUFFER = 128 * KIB

# Writing and reading results. All are estimates.

PART_BLOCK = 256 * KIB
"""What `get` reads for a key, against the size of the index."""
LONG_PARQUET_CELL = MIB
READ_WITHOUT_ARROW = MIB // 2
"""Such a result is read before pyarrow would have been imported."""
RESULT_MERGE_BYTES = 32 * MIB
BLOCKS_PARSED_AHEAD = 16
PARSED_PARQUET_BLOCK = 2 * MIB
PARSED_LINES_BLOCK = 256 * KIB
RANKED_IN_MEMORY = 24 * MIB


class Countdown:
    """Rests a shortcut that did not pay for some turns, after which it gets another trial.

    Ask `is_resting()` once a turn, and call `rest(turns)` after a trial that failed. `left` is
    the number of turns to go, and reading it takes none.
    """

    def __init__(self) -> None:
        self.left = 0

    def rest(self, turns: int) -> None:
        self.left = turns

    def is_resting(self) -> bool:
        """Take a turn, and tell whether the shortcut sits it out."""
        if not self.left:
            return False
        self.left -= 1
        return True
