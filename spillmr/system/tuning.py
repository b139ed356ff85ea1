"""The numbers that trade speed against memory. None of them changes a result.

Times are CPU time on one core of a Cortex-A78 with 2 MiB of L2 cache, under Python 3.11, numpy 2.4
and pyarrow 27. `scripts/sweep.py NAME` measures a constant again. Most were *swept*: a workload of
about 0.3 s that reads the constant ran with other values, mostly a quarter and four times this one.
A section says on what, and scripts/benchmark/sweep/plan.py has each one's workloads and values.
A percentage is the change in the whole run's time. Where none is given it was 6% or less, which is
about the noise. Only a constant that is called an *estimate* was not measured.
"""

from spillmr.system.units import KIB, MIB

# The cache. Swept on sums by keys of about ten digits, and on sorts.

CACHE_BYTES = MIB
"""What a core's own cache holds with room to spare: half of the measured machine's L2. On unpacked
rows of 32 numbers, a quarter: +48%; four times: -15%."""
ROWS_IN_CACHE = 32_768
"""Keys packed or hashed at a time. Measured on 400,000: hashing takes 13 ms, against 23 with 2,048
at a time and 21 with all at once; sorting takes 31 ms, against 35 and 43."""
KEYS_IN_CACHE = 40_000
"""From this many distinct keys, numpy groups them in place of Arrow. Measured on 400,000 rows,
Arrow against numpy: 7 to 16 ms for 4,000 keys, 17 to 24 for 40,000 and 59 to 30 for 150,000."""
HASH_SLOT_BITS = 18
"""Numpy's table of 4-byte slots is then `CACHE_BYTES` at most."""
LONGEST_HASHED_KEY = 47
"""Longer keys are left to Arrow, as numpy makes a pass for each 8 bytes. Arrow takes 12% more for
keys of 20 to 40 bytes."""
LEAST_SLICE_ROWS = 16_384
"""A slice of a merged batch may be twice the cache to have this many rows."""
BYTES_IN_CACHE = 1 << 18
"""Of text compared at a time, so that they and their matches stay in it."""
CELLS_IN_CACHE = 1 << 17
"""Moving a cell takes several times its bytes in offsets and indexes. A quarter: +7%."""

# What things weigh. Each was weighed directly.

BYTES_TO_SORT_A_ROW = 48
"""Temporary arrays that sorting needs for each row, beside the row itself. The peak is 51 to 53, of
which 9 are the result. Keys with a long common prefix are copied too: 170 for URLs of 73 bytes."""
BYTES_FOR_AN_ARRAY = 1024
"""Arrow's own bookkeeping, which is most of a batch of a few wide rows. 465 if read from a run,
else 800."""
MAIN_PROCESS = 76 * MIB
"""The interpreter, and the pages of numpy and pyarrow that all processes share. One process that is
also the worker peaks at 77 MiB on 1,000 rows of CSV. From Parquet to Parquet it peaks at 94, and at
113 on 1.8 million rows in 128M."""
FORKED_WORKER = 12 * MIB
"""A Python job's weighs 9 MiB, and 34 if spawned."""
SPAWNED_WORKER = 48 * MIB
BYTES_FOR_AN_INPUT_FILE = 928
"""Its entry in the list of inputs, of whose pages the workers copy some. About 900 with two workers
and paths of 65 bytes."""
DASK_WORKER = 64 * MIB
"""Of a Dask worker's limit, for Dask itself. Importing it takes 21 MiB; the rest is an estimate, as
it grows with the cluster."""
BYTES_FOR_A_HELD_COLUMN = 1024
"""About the bytes of its objects, in each batch that is held. 800 for text."""
BYTES_FOR_AN_ODD_TEXT = 160
"""In a fold's table, beside the text itself. 111 to 126."""
BYTES_TO_FIND_A_FILE = 768
"""Beyond what a plain run holds, while kept work is looked for and no worker has started. A word
count of 100,000 files that were all touched took 512; typed columns need one more index."""
BYTES_TO_KEEP_A_FILE = 512
"""What is left of that while tasks run. A first run of 30,000 files held 450 for each."""

# The bounds of the buffers that `Budget` cuts from a worker's share. Swept on the benchmark's jobs
# and on sorts of 60 and 300 MB, under a --memory at which the bound holds.

LEAST_SHARE = 36 * MIB
"""Weighed: in 128M, sums, joins, sorts and sessions add 25 to 34 MiB to an idle run."""
COLUMNAR_INPUT_BLOCK = 2 * MIB
"""A quarter: +16%; four times: +7%, and 37 MiB."""
INPUT_BLOCK = 256 * KIB
"""32 KiB takes 7% more than 128, and 512 the same."""
JSON_INPUT_BLOCK = 64 * KIB
"""8 KiB takes 17% more than 32, and 128 the same."""
PYTHON_BATCH = MIB
"""A quarter: +32%."""
STAGED_PAIRS = 32 * MIB
LONG_LIST = 8 * MIB
"""A list of 7 MB takes 11% more in scratch, and 44 MiB less."""
LEAST_PACKED = 8192
"""A batch of one key's numbers. That key then costs a file in scratch. A median takes 28% more
unpacked."""
HASH_WINDOW = 32 * MIB
CACHED_TABLE = 24 * MIB
"""A quarter: +8%."""
LARGEST_TABLE = 256 * MIB
"""With 600,000 keys, 16 MiB: +22%. Only gigabytes of input would show what more gains."""
RUN_BLOCK_BYTES = 128 * KIB, 512 * KIB
SMALL_RUN_BLOCK_BYTES = 64 * KIB, 128 * KIB
"""For very many runs. With these, the benchmark's 2 GB sort in 256M merged in one pass."""
SMALLEST_MERGE_BATCH = 3 * MIB
LARGEST_MERGE_BATCH = 128 * MIB
MERGED_BLOCKS = 512 * MIB
"""With 120 runs, 32 MiB: +10%, for a second pass."""
SHARE_FOR_A_RUN = 3 * MIB
PLANNED_FAN_IN = 128
MOST_FAN_IN = 1024
FOR_THE_JOB = 128 * MIB
"""A `SpillBuffer` of 80 MB takes a quarter of the time if it fits."""

# Columns. Swept on tables and pairs that lie near each threshold.

FEW_VALUES = 1000
"""Below this, a quicker way to gather, join or print values does not repay setting it up. With
parts of 500 rows, a quarter: +8%."""
LONG_TAKEN_LIST = 16
"""Longer lists are moved as bytes. With 4 items, that took 49 ns against Arrow's 40."""
KEYS_FOR_EACH_TYPE = 50
"""Keys of mixed types are encoded type by type if there are this many to a type. For keys that
takes three times as long with 25, and 22% more even with 150; but values, which this also keeps
from being pickled, were not measured."""
MOST_FIELDS = 256
"""Wider rows are pickled: a batch holds so few of them that their columns' overhead is the most.
Columns take 134% more for 512 ints, and 56% more for 128, but a batch method gets them typed."""
WIDE = 128
"""The fewest columns whose cells are worth keeping in one array. Without that, 256 columns: +48%.
With it, 64 columns: -17%, but Parquet's files are larger."""
CELLS_AT_A_TIME = 1 << 15
"""Of such an array. Moving a cell takes several times its bytes in indexes."""
COMPARED_AT_ONCE = 4 * MIB
"""Bytes searched at a time, which bounds the temporary array of matches."""
CSV_WRITER_ROWS = 4096
PADDING_FOR_A_ROW = 32
"""Bytes of empty slots that a row may cost, about what a pickle adds to a small value."""
CELLS_PROBED_FOR_REPEATS = 1024
"""Cells that show whether a column repeats itself enough for its rows to share objects. With 500 to
1,200 prices, a quarter: +16% to +25%."""
DAYS_IN_A_CALENDAR = 1 << 12
"""Date objects are made so many at a time, for rows to share."""
MOST_DAYS_SHARED = 1 << 16
REMEMBERED_DATES = 1 << 12
"""Cells whose parse is kept for later batches: eleven years of days. With seven years, a quarter:
+55%."""

# Python objects. Swept on the benchmark's Python jobs, and on values of each shape.

SLICE_ROWS = 4096
"""Values that are made Python objects at a time, for a combiner or a fold."""
REDUCER_SLICE_ROWS = 16_384
"""Measured on keys with one or two ints, a reduce task takes 4% less than with half as many."""
PICKED_AT_ONCE = MIB // 4, 8192
"""The same in bytes and rows, for `by=` and `of=`."""
PARTITIONED_AT_ONCE = MIB, 8192
"""And for a job's own partitioner."""
FIRST_QUOTA = 16
"""Pairs in the first batch that is collected, before anything is known of their size."""
SLOW_BATCH_SECONDS = 0.1
"""Batches that take longer stop growing, because progress is reported between them. A hundredth:
+24%."""
SEALED_AT_ONCE = 1024
"""Pairs, at least. Measured on pairs of three texts and a number, a map task then takes 1,500 ns
for each, against 1,660 with batches of 8,500 as objects and 1,750 with 4,300."""
SEALED_BATCHES = 32
"""The most that are joined, so that a slow mapper still reports progress. Measured on the same
pairs, a map task takes 7% less than with 8."""
KEYS_MEASURED = 4
"""In each stride of pairs."""
LIMIT_PER_STRIDE = 512
"""A share is 128 of a collector's limits, so a stride of 32 KiB keys takes half of it."""
LONGEST_UNMEASURED_TEXT = 32
"""Such a value weighs little more than a number, and adding its length would take 20 ns."""
MOST_UNROLLED_ITEMS = 64
"""A longer tuple or dict gets no loop of its own. Without one, 16 to 64 ints: +19% to +27%."""
MOST_UNROLLED_ALTERNATIVES = 4
"""Nor does a value that takes more shapes."""
LONGEST_UNROLLED_ROW = 32
"""A longer list of mixed types is unlikely to have each type in a place of its own. Without one, 8
to 32 items: +56% to +72%."""
LONGEST_UNROLLED_LIST = 4096
"""A longer one is pickled, which holds far less memory than its copy and its items would. Pickling
takes a third of the time for 2,000 ints too, but a batch method gets no typed list."""
LONGEST_SAMPLED_PICKLE = 1 << 16
"""Likewise: lists of 2,500 texts take 42% less if they stay pickled."""
ALLOCATIONS_BETWEEN_COLLECTIONS = 60_000
"""For the garbage collector's youngest generation. Python 3.11's own 700: +7%."""

# Combining by hashing. A ratio is of distinct keys to rows. Swept on sums of a million rows, with
# from 20,000 keys to all different.

FIRST_WINDOW = 2 * CACHE_BYTES
WINDOW_GROWS_ABOVE = 0.05
HASHING_PAYS_BELOW = 0.6
"""In a window that can grow no more. 0.9: +11%."""
HASHING_IS_HOPELESS_ABOVE = 0.95
"""In any window."""
COMBINING_PAYS_BELOW = 0.9
"""0.5: +18%."""
LONGEST_HASHING_REST = 256
"""Windows between trials of hashing, once it has not paid."""

# Folding in a table. Swept on aggregates of up to a million rows.

FOLDED_AT_ONCE = 1 << 17
"""Rows looked up, or sent on. Measured on 50,000 short keys: 42 ns a row, against 48 with half."""
BULKY_FOLDED_ROW = 4096
"""Such rows may need the memory that the table holds. Rows of 8 KB take 47% more without the
table."""
FOLD_TABLE_PAYS_BELOW = 0.55
"""Keys for each row. Measured on short texts: a row costs 60 ns here and a new key 110 more,
against 250 in the shuffle."""
FOLD_TABLE_MUST_HOLD = 0.6
"""So much of all the keys, if they are drawn evenly, for that ratio to be reached."""
MOST_ODD_ROWS = 0.2
"""Of the rows. A very long key takes 1,100 ns here, and Arrow hashes it sooner. The table takes 20%
more if 0.1 or 0.4 of the keys have 300 bytes."""
FOLD_TABLE_REST = 96
"""Times a failed trial's rows go past the table, so that the next costs a twentieth of them. On
distinct keys, 1: +19%."""
FOLD_TABLE_TRIAL_ROWS = 1 << 17
"""By now, keys that would fit any table have begun to repeat. On distinct keys, four times:
+15%."""
ROWS_FOR_AN_ODD_KEY = 64
"""Rather than widen every key for one row in so many, the table takes that row for odd. Widening
for one in 125: +11%."""
STATES_MERGED_AT_ONCE = 1 << 19
"""Bytes of pieces, at least."""
THINNING_PAYS_BELOW = 0.9
MERGES_BETWEEN_THINNINGS = 3
"""Thinning drops a mapper's repeated values, for `CountDistinct`. On distinct values, doing so
every time: +14%, and 19 MiB."""
BYTES_COMPARED_IN_WORDS = 40
"""Texts that agree in so many bytes are sorted to find the least. Against words, sorting takes 17%
more for 20 bytes, 23% for 60 and 4% for 100."""
MOST_DISTINCT_PARTS = 32
"""That a long group is cut into at a time. More would make their blocks too small. For 24 MB in
128M, 2: +42%; 8: -19%."""
DISTINCT_HASHED_AT_ONCE = 1 << 16
SHORT_DISTINCT_TEXT = 32
"""Measured on 450,000 different texts of 7 bytes: 130 ns each in our table, 450 in Arrow's."""
KEYS_REHASHED_AT_ONCE = 1 << 15
BUCKETS_FOR_A_KEY = 3
"""At least. With fewer, the last rows of a batch need many more passes."""

# Sorting and merging. Swept on sorts of random records, URLs and prose, in up to 300 runs.

FEW_ROWS = 300
"""Fewer go to Arrow's comparison sort. Measured, a packed round against Arrow: 115 to 96
microseconds for 100 rows, 129 to 116 for 300, and 168 to 204 for 1,000."""
SORT_ROUNDS = 4
"""Rows that tie after so many go to the comparison sort too. On prose, 1: +8%."""
BYTES_PER_ROUND = 30
"""On URLs, a quarter: +15%."""
MERGEABLE_RUNS = 64
"""Timsort merges this many sorted runs faster than the SIMD sort starts over. On 30, that takes 8%
more."""
FEW_RUNS = 12
"""And this many faster than two radix passes."""
PADDED_GROWTH = 1.3
PADDED_BYTES = 10
"""Texts are padded to at most their mean length times the one, plus the other. A spilled byte costs
about 2 ns. Measured on 300,000 texts of 8, 32 and 100 bytes, gathering takes 3, 9 and 27 ns padded,
against 28, 42 and 72."""
SPARE_RECORD_BYTES = 4
"""So many may round a record up. Measured on 400,000 to 600,000: gathering takes 22 ns for 14 bytes
and 10 for 16, and 20 for 28 bytes and 11 for 32."""
MOST_PACKED_LEAVES = 64
"""Each takes a pass over all the records. Unpacked, 8 to 60 numbers: +10% to +39%."""
GATHERED_AT_ONCE = 4 * MIB
"""Of packed rows. Measured on 265,000 of 47 bytes: 22 ns each, against 26 for a tenth as many."""
PACKED_MERGE_BATCH = 12 * MIB
"""As a weight; a slice has a third of it in bytes. Measured on a reducer of counts and sums: 109 ns
a row, against 149 with the batches and slices of other rows."""
ROWS_PACKED_APART = 4096
"""Batches with fewer are joined first."""
LONGEST_SKIPPED_PREFIX = 4 * KIB
WORTH_A_VISIT = 128 * KIB
"""Small merged batches stay in the cache, but each visits every run: this much repays the visit."""
FEW_BULKY_ROWS = 16
"""A bulky merged batch of fewer rows is taken to hold a very large one. With rows of 1 MB in 128M,
giving memory back for it takes 40% more, and saves 3 MiB."""
SAMPLED_SPILLS = 256
"""For the boundaries of ranges."""
SAMPLED_BLOCKS = 16_384
BLOCKS_READ_FOR_A_RANGE = 4
"""Where the indexes do not say enough. A boundary may be out by half of one in so many ranges. The
largest of 64 is 1.04 of the mean, and 1.23 with a quarter."""
LEAST_BLOCKS_READ = 64
"""The largest of 8 ranges is 1.04 of the mean, and 1.14 with a quarter."""
RANGES_FOR_A_PROCESS = 16
"""Measured: their samples take 20 ms to read, and a fork 3."""
HEADS_FOR_A_PROCESS = 32
"""Measured on gzipped CSV: a file's header takes about 1 ms to read, and a fork 3."""
SPILLS_WEIGHED = 32
"""To find the largest partitions, which are reduced first."""

# Spills. Swept on the same sorts, and on very large values.

WRITE_BYTES = MIB
FREED_BY_A_PROCESS = 64 * MIB
"""Measured on ext4: removing so much from the page cache takes 12 ms, and a fork 3."""
MOST_PROCESSES_FOR_A_CHORE = 4
"""An estimate: the measured machine has two cores."""
BLOCKS_IN_A_PAGE = 64
"""Of a long run's index. A range reducer decodes a page or two, and an entry for each other."""
SPILL_TAIL = 64 * KIB
"""What is first read of a spill in an object store. It holds the index of 1,000 blocks.
*Remote*."""
RUN_RANGE_BYTES = 512 * KIB, 8 * MIB
"""One request for a run in an object store. The least is the largest block. *Remote*."""
SPILLS_IN_ONE_OBJECT = 1024 * MIB
"""Of one map task. An upload for each spill would wait for three requests, one after another.
*Remote*."""
RANGES_AHEAD = 4
"""*Remote*."""
REQUESTS_AT_ONCE = 16
"""Of one merge, or for small objects. At 50 ms each, the least ranges then come at 160 MB/s.
*Remote*."""
DOWNLOADED_AT_ONCE = 4 * MIB
"""Of an object in scratch that is read from start to end. *Remote*."""
JOURNAL_SECONDS, JOURNAL_LAG, JOURNAL_SEGMENT = 1.0, 0.01, MIB
"""In an object store, entries wait this long, or this share of the run so far, or for this many.
*Remote*."""
SPILL_BUFFER_BLOCK = MIB // 2
"""A quarter: +24%."""
LARGEST_COMPRESSED = 2 * MIB
"""A larger block is one very large row, and lz4 would hold two more copies of it. Repetitive rows
of 1 MB take 10% more uncompressed, and of 4 MB the same."""
COMPRESSION_PAYS_BELOW = 0.7
"""Of a block's size. An estimate: it is for runs that are remote or outgrow the page cache, and so
depends on the device."""
CACHED_COMPRESSION_PAYS_BELOW = 0.35
"""For runs that will fit the page cache, where only a large saving repays lz4's time. On URLs it
saves no time, but 45% of the bytes written."""
COMPRESSION_REST = 32
"""Blocks between trials of lz4, once it has not paid."""

# Tasks. Swept on a sort of 300 MB, small files, folders of results and 30,000 bad records.

COST_OF_A_FILE = 16 * KIB
"""The bytes that take as long to map as a file takes to open. For word counts, whose bytes are
slow, it measures 2 KB."""
EXPANSION = 4
"""How much larger compressed data is once read. By `gzip -1`: 1.7 for prose, 2.1 for CSV and 4.4
for JSON."""
MOST_FILES_IN_A_TASK = 4096
"""With files of 2 KB, a quarter: +21%, and 13 MiB less."""
TASK_BYTES = 128 * MIB, 1024 * MIB
"""Between these, each worker gets three tasks. A quarter: +11%."""
LARGEST_FOLDING_TASK = 2048 * MIB
"""Measured on TPC-H's 600,000 parts with 2 workers: 1.9 s in 2 tasks, against 2.7 in 6."""
USUAL_RUN, LEAST_DISTANT_RUN = MIB, 256 * KIB
"""Of one task for one reducer. A run in an object store takes two requests, however short.
Estimates: they apply to over a thousand workers, or are *remote*."""
LEAST_LAST_TASK = 64 * MIB
"""Tasks get smaller towards a phase's end, down to this."""
WORKERS_FED_BY_A_READER = 16
"""Of a compressed file that is dealt out in chunks. A run on prose takes 3 to 4 times as long as
gunzipping it for a built-in, and 16 times for Python."""
CHUNK_BYTES = 32 * MIB
"""Of a pipe or a large compressed file, for one task. 2 MiB: +15%."""
WEIGHT_PER_INPUT_BYTE = 3
"""Of a mapper's rows. It only chooses the sizes of tables and blocks."""
MOST_COLLECTED_PAIRS = 16_384
FORMATTED_AT_ONCE = 2 * MIB
"""Result pairs that are worth formatting together."""
LEAST_WRITE_TASK = 4 * MIB
"""Bytes of pairs that repay starting a worker to format them."""
FOLDERS_FOR_A_TASK = 100
"""Likewise; a file takes about a millisecond. A second worker for 64: +13%."""
LEAST_SCAN_TASK = 4 * MIB
"""Of input for `bind`. A column of so much is read in about the time that a worker starts. An
estimate."""
LEAST_PLACE_TASK = 32 * MIB
"""Bytes of one file that repay starting a worker to copy them in. Measured: they take 22 ms."""
BLOCKS_FORMATTED_AHEAD = 64
"""Before any is written, which keeps each step's code in the cache. Measured on 2,526 Parquet files
of 55 rows: 0.68 s, against 1.08 for one at a time."""
MOST_OPEN_FOLDERS = 32
"""A task deals its rows out to so many; each takes a pass over a batch and two descriptors.
Measured on TPC-H's 1.2 million rows in 7 folders: 1.6 s, against 2.1 to sort them."""
HELD_FOR_A_FOLDER = MIB // 2
"""The least that a task must have, and have room for, for each: less makes small row groups.
Sorting into 7 folders instead: +10%."""
SKIPPED_IN_A_BLOCK = 2048
"""Bad records that a task holds before it writes them to scratch."""
SKIPPED_LISTED_AT_ONCE = 4096
SKIPPED_ORIGINS_AT_ONCE = 32_768
"""Each such group has its files' lines counted from their start. 1: +7%."""
SKIPPED_SORTED_IN_MEMORY = 4 * MIB

# Kept work. Swept on incremental word counts: a first run, and a few more after small changes.

LARGEST_KEPT_TASK = 64 * MIB
"""What one edited line, or a kill, may cost."""
MOST_FILES_ALONE = 40
"""Under `--incremental`, up to a month or so of new files are a task each, however small. That
takes 28% more for 30 files of 100 KB, and twice as long for 60 of 50 KB."""
LARGEST_SHARED_FILE = MIB
LARGEST_SHARED_TASK = 32 * MIB
"""Of more files than that. All of a task's files are mapped again if one of them changes. With
either bound too low for 60 small files to share, they take twice as long."""
FEWEST_SHARED_TASKS = 16
"""With 60 small files, a quarter: +8%; four times: +106%."""
FIRST_KEPT_CHUNK = 4 * MIB
"""Larger than in a plain run, since each kept task has a cost on every later night. A quarter:
+22%; four times: -11%."""
SMALL_KEPT_TASK = 512 * KIB
MOST_SMALL_NEIGHBOURS = 64
"""Past so many, they are mapped again as fewer, or each night's few lines would stay a task."""
RUNS_IN_A_GROUP = 6
"""The most members of a group, and the fewest neighbours that are grouped. Half: +7%."""
KEPT_RUNS_WORTH_MERGING = 32 * MIB
"""Runs that cost less are reduced in the 30 ms that it takes to start a phase. Measured on word
counts, a reducer takes 1.7 ms for a MiB of weight."""
COST_OF_A_RUN = 128 * KIB
"""The weight of rows that take a reducer as long as opening a run does, about 0.2 ms."""
MERGING_RUNS_PAYS_BELOW = 0.6
"""Of what the members cost a reducer. A merged run takes disk beside them."""
FILE_WORTH_A_THREAD = 64 * KIB
"""A smaller file is also decompressed as quickly as it is hashed."""
MOST_ALIKE_FILES = 4
"""Of the files that began alike, so many are tried beside those of the same place or size. With 8
that were all renamed, 1: +14%; 16: -15%."""

# Reading inputs. Swept on word counts and aggregates of each kind of input.

STREAM_STEP = 256 * KIB
"""Read or decompressed at a time."""
SMALL_FILE = 32 * KIB
PARQUET_READ_BUFFER = 128 * KIB
FEW_ROWS_IN_A_BATCH = 1024
"""Batches with fewer may be joined, under `share_batches`. Files of 1,000 rows take 43% more
apart."""
LONG_BLOCK_OF_LINES = MIB
FRAME_PIECE_BYTES = MIB
"""A quarter: +47%; four times: -7%."""
FRAME_PIECE_ROWS = 1 << 16
"""A quarter: +10%."""

# CSV and JSON Lines. Swept on aggregates of small files, and of wide or sparse records.

BYTES_WORTH_NUMPY = 16 * KIB
"""Python searches or counts fewer in the time that numpy's calls take."""
BYTES_SAMPLED_FOR_DELIMITERS = 2048
LONGEST_LISTED_LINE = 24
"""Measured, listing against stepping: 27 to 37 ns for lines of 8 bytes, and level from 15 to 32."""
COLUMNS_WORTH_NARROWING = 3
"""Measured on TPC-H: `aggregate` of five neighbouring columns took 6% less, and of two 1%."""
LINES_FOR_A_STEP = 32
"""With fewer lines for each cell that is stepped over, numpy's calls cost more than they save. With
8, the last of 256 columns: -19%; the middle one: -3%."""
FEW_JSON_CELLS = 1 << 16
"""On sparse records in 128M, 1 changes nothing; 16 times: -19%, for 9 MiB."""
JSON_SAMPLED_AT_ONCE = 128 * KIB
SPARSE_JSON = 8
"""Records are sparse if they have fewer than one in this many of the fields. With 12 of 200, the
dense way takes three times as long."""
LEAST_LINES_FOR_A_LAYOUT = 500
"""Fewer do not repay the calls. The parser takes 23% less for 700 short lines, but 7% more for 800
long ones."""
BYTES_FOR_A_JSON_ESCAPE = 16
"""With more escapes the parser is quicker: 0.7 us a line against 1.1, at one in 7 bytes. In a field
that is not read, it takes 14% more at one in 8."""
JSON_WORTH_A_BITMAP = 128 * KIB
"""With files of 100 KB, a quarter: +14%."""
FEW_CSV_ROWS = 64
"""Python finds the blank ones among so many in the time that numpy's calls take."""

# Reading Parquet. Swept on `pages`, on 2 KB texts and on 100 row groups. The last six are weighed.

PARQUET_PAGE_PIECE = MIB
"""Of a large page, read or decompressed at a time. Four times: +14%, and 23 MiB."""
LONG_PARQUET_FOOTER = 256 * KIB
FETCHED_GAP = 64 * KIB
"""Unwanted bytes of a remote file that are fetched to save a request. *Remote*."""
MOST_PARQUET_ROWS = 1 << 17
"""In a batch. 32,768 take 46% more than 131,072, and 524,288 20% more."""
BYTES_FOR_A_PARQUET_ARRAY = 1024
"""735 for one text."""
BYTES_FOR_A_MAPPED_LEAF = MIB // 8
"""Touching a byte of a mapped file brings in its neighbours too. On ext4, 64 KiB if it was written
so much at a time, but 1 MiB if in pieces of that size."""
BYTES_FOR_A_COLUMN_READER = 8 * KIB
"""6,500 for text."""
BYTES_FOR_A_DICTIONARY_ENTRY = 16
"""What Arrow keeps beside each text in a dictionary. 4.4, beyond its stored page."""
BYTES_FOR_A_PARQUET_VALUE = 9
"""A value's offset, levels and validity. 4.1, and 8.3 in a list."""
BYTES_TO_LOOK_UP_AN_ENTRY = 16
"""4 for a number."""

# Writing and reading results. Swept on `cat`, `diff` and `top` of half a million rows, and on
# writing the shapes that each is for.

PART_BLOCK = 256 * KIB
"""What `get` reads for a key, against the size of the index."""
LONG_PARQUET_CELL = MIB
"""With cells of 600 KB, a quarter: -9%."""
READ_WITHOUT_ARROW = MIB // 2
"""Such a result is read before pyarrow would have been imported. 450 KB take 0.04 s, against 0.37
with the imports."""
RESULT_PAGE = 256 * KIB, MIB
"""One request of a remote result's reader: the more parts it merges, the smaller. *Remote*."""
RESULT_READ_AHEAD = 32 * MIB
"""*Remote*."""
RESULT_MERGE_BYTES = 32 * MIB
BLOCKS_PARSED_AHEAD = 16
PARSED_PARQUET_BLOCK = 2 * MIB
"""With 12 parts, four times: +54%, for a second pass."""
PARSED_LINES_BLOCK = 256 * KIB
"""With 64 parts, likewise: +26%."""
RANKED_IN_MEMORY = 24 * MIB
"""For the best 100,000, a quarter: +41%."""
MOST_PADDED_CELLS = 1 << 18
"""In a table of dicts, which has a cell for every field in every row, however few each had. A
quarter: +53%."""
MOST_NESTED_CELLS = 1 << 19
"""In a row group. A struct has a slot for every field in every row, however few each row had. A
quarter: +10%."""
BLOCKS_IN_A_MERGED_RANGE = 12
"""Each part has a block that two ranges both read, which favours large ones over the cache. A
quarter: +29%."""
LARGEST_MERGED_RANGE = 8 * MIB
"""The streaming merge, which takes over past it, takes twice as long."""
MOST_MERGING_THREADS = 3
"""Two take the CPU time of one. A third is an estimate: the measured machine has two cores."""
PRINTED_AT_ONCE = 1 << 16
"""1: +77%."""

# The disk. Swept on ext4, with a sort of 60 MB and with 500 folders.

FLUSHED_ONE_BY_ONE = 500
"""Files. Measured: each took 0.8 ms on ext4, however small."""
GATHERED_WRITES = 16 * KIB
"""Smaller writes wait for each other, so that a small file takes one system call."""
WRITE_BACK_BYTES = 8 * MIB
"""Of a durable file, between requests to start writing it out."""
CACHED_WRITTEN_BYTES = 48 * MIB
"""The end of such a file that is left in the page cache."""

# Object stores. Those with no measured figure are estimates, as is each one above that is marked
# *remote*: they depend on a real store's latency and bandwidth, and only mocks were at hand.

REQUEST_RETRIES = 10
FIRST_BACKOFF_SECONDS = 0.05
"""Each pause is up to twice the one before."""
REQUESTS_IN_FLIGHT = 32
"""Of one process, when they are small."""
UPLOAD_PART = 5 * MIB
"""The least that S3 takes."""
PARTS_IN_FLIGHT = 2
REQUEST_HELPER = 24 * MIB
"""Its PSS was 16 MiB, and it holds what the main process reads ahead."""
REQUESTING_WORKER = 8 * MIB
"""obstore's threads and connections."""
MOST_READ_AHEAD = 64 * MIB
"""Of a map task's input."""
RANGES_IN_FLIGHT = 8
"""What may be read ahead is cut in so many requests, as one connection gives under 100 MB/s."""
RANGE_BYTES = 256 * KIB, 8 * MIB
UNPLANNED_READ_AHEAD = 8 * MIB
"""For a reader that did not say what it would read."""
LOCK_EXPIRY_SECONDS = 60.0
"""Of silence. An estimate: longer than a request with all its retries, and short to wait out."""
HEARTBEATS_IN_A_LOCKS_LIFE = 6
SECONDS_TO_TIDY_A_STORE = 3.0
"""What a run that is being stopped waits for a reply. The next run tidies what it leaves."""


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
