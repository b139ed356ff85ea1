"""One memory budget, from which every buffer takes its size.

`--memory` less what the interpreters need is divided into a *share* for each worker. A buffer is
a fraction of the share, small enough to leave room for the copies made while it is worked on.
"""

from dataclasses import dataclass, replace
from itertools import accumulate

from spillmr.errors import UsageError
from spillmr.system import tuning
from spillmr.system.machine import available_memory, memory_limit
from spillmr.system.units import GIB, MIB, clamp, format_size

LEAST_MEMORY = 128 * MIB
_LEAST_WITH_REQUESTS = 192 * MIB
LARGEST_RECORD = 512 * MIB
_COPIES_OF_A_RECORD = 8


def held_by_an_upload() -> int:
    """The parts on their way, the one that is handed over, and the one being filled."""
    return (tuning.PARTS_IN_FLIGHT + 2) * tuning.UPLOAD_PART


def default_memory(workers: int) -> int:
    """More workers each get what two would, as long as that leaves half of what is free."""
    for_two = clamp(memory_limit() // 4, LEAST_MEMORY, 4 * GIB)
    if workers <= 2:
        return for_two
    return max(min(for_two * workers // 2, available_memory() // 2 // MIB * MIB), for_two)


@dataclass(frozen=True)
class Budget:
    usable: int
    """Bytes for all workers together."""
    workers: int
    overhead: int = tuning.FORKED_WORKER
    """What a worker needs before it holds any data."""
    can_pool: bool = True
    """Whether fewer workers means more memory for each, as on one machine."""

    @classmethod
    def divide(cls, memory: int, workers: int, overhead: int, files: int, held: int) -> "Budget":
        """`held` is what the main process holds now, with the job's modules and their data."""
        if memory < LEAST_MEMORY:
            raise UsageError(f"--memory must be at least {LEAST_MEMORY // MIB}M")
        base = tuning.MAIN_PROCESS + files * tuning.BYTES_FOR_AN_INPUT_FILE
        if (usable := memory - base) < tuning.LEAST_SHARE:
            needed = format_size(base + tuning.LEAST_SHARE + overhead)
            raise UsageError(f"--memory must be at least {needed} to list {files:,} input files")
        # Make room for what the job holds, up to a point: past that, it can only be reported.
        if held <= memory:
            usable -= clamp(held - base, 0, usable - tuning.LEAST_SHARE)
        return cls(usable, workers, overhead).fitted()

    def with_requests(self, memory: int, downloads: bool, uploads: bool) -> "Budget":
        """Room for what a run needs if its inputs, or its output or scratch, are remote."""
        if not (downloads or uploads):
            return self
        if memory < _LEAST_WITH_REQUESTS:
            raise UsageError(f"--memory must be at least {_LEAST_WITH_REQUESTS // MIB}M with a URL")
        usable = self.usable - tuning.REQUEST_HELPER * self.can_pool
        usable -= downloads * min(usable // 7, self.workers * tuning.MOST_READ_AHEAD)
        overhead = self.overhead + tuning.REQUESTING_WORKER + uploads * held_by_an_upload()
        return replace(self, usable=usable, overhead=overhead).fitted()

    def fitted(self) -> "Budget":
        """No more workers than can each have a useful share."""
        return self.among(self.usable // (tuning.LEAST_SHARE + self.overhead))

    def among(self, workers: int) -> "Budget":
        workers = clamp(workers, 1, self.workers)
        usable = self.usable if self.can_pool else self.usable * workers // self.workers
        return replace(self, usable=usable, workers=workers)

    def for_rows_of(self, heaviest: int) -> "Budget":
        """Fewer workers, if each needs a larger share to merge blocks that weigh this much."""
        return self.among(self.usable // (_COPIES_OF_A_RECORD * heaviest + self.overhead + 1))

    @property
    def share(self) -> int:
        return max(self.usable // self.workers - self.overhead, tuning.LEAST_SHARE // 2)

    @property
    def record(self) -> int:
        return min(self.share // _COPIES_OF_A_RECORD, LARGEST_RECORD)

    @property
    def bulky(self) -> int:
        """Before a record of this size is worked on, other memory is given back."""
        return self.record // 4

    def input_block(self, columnar: bool, json: bool) -> int:
        """Python records take many times the bytes that they were read from, and JSON the most."""
        if columnar:
            return min(self.share // 64, tuning.COLUMNAR_INPUT_BLOCK)
        return tuning.JSON_INPUT_BLOCK if json else tuning.INPUT_BLOCK

    @property
    def block_of_rows(self) -> int:
        """For a mapper of CSV. A whole block's floats are made at once, at 16 times its bytes."""
        return min(self.share // 100, self.input_block(True, False))

    @property
    def python_batch(self) -> int:
        """Bytes of columns that are turned into Python objects, or made from them, at a time."""
        return min(self.share // 128, tuning.PYTHON_BATCH)

    @property
    def tally(self) -> int:
        """The keys and states that a map task folds as Python objects."""
        return self.share // 12

    @property
    def staged(self) -> int:
        """Pairs that wait to learn whether their record is skipped. More go to scratch."""
        return min(self.share // 16, tuning.STAGED_PAIRS)

    @property
    def long_list(self) -> int:
        """A key's `Top` list that is larger is sorted in scratch. Objects take ten times this."""
        return min(self.share // 32, tuning.LONG_LIST)

    @property
    def fold_state(self) -> int:
        """The pickle of one key's state in a job's own `Fold`. Objects take many times this."""
        return self.record // 8

    @property
    def hash_window(self) -> int:
        return min(self.share // 6, tuning.HASH_WINDOW)

    def table(self, expected_weight: int) -> int:
        """The map side's table. Small ones sort faster, but must not outnumber fan-in."""
        fan_in = clamp(self.share // tuning.SHARE_FOR_A_RUN, 2, tuning.PLANNED_FAN_IN)
        return clamp(expected_weight // fan_in, tuning.CACHED_TABLE, self.largest_table)

    def table_for(self, expected_weight: int, partitions: int) -> int:
        """Each spill is cut among the reducers, so many reducers want large spills."""
        return self.table(max(expected_weight, partitions << 26))

    @property
    def largest_table(self) -> int:
        return min(self.share // 4, tuning.LARGEST_TABLE)

    @property
    def run_block(self) -> int:
        return clamp(self.share // 400, *tuning.RUN_BLOCK_BYTES)

    def block_for(self, expected_weight: int) -> int:
        """A block has a fixed cost, but a reducer must hold one from every run."""
        runs = expected_weight // self.table(expected_weight) + 1
        smallest = clamp(self.share // 1600, *tuning.SMALL_RUN_BLOCK_BYTES)
        return clamp(self.share // (10 * runs), smallest, self.run_block)

    @property
    def merge_batch(self) -> int:
        return min(self.share // 6, tuning.LARGEST_MERGE_BATCH)

    @property
    def read_ahead(self) -> int:
        """What a task holds of objects that it is about to read. A merge has fewer runs' blocks."""
        return min(self.share // 6, tuning.MERGED_BLOCKS // 2)

    def fan_in(self, block_weights: list[int]) -> int:
        """How many runs fit at once, even if they are those with the heaviest blocks."""
        room = min(self.share // 4, tuning.MERGED_BLOCKS)
        totals = accumulate(sorted(block_weights, reverse=True))
        return clamp(sum(total <= room for total in totals), 2, tuning.MOST_FAN_IN)

    @property
    def for_the_job(self) -> int:
        return min(self.share // 8, tuning.FOR_THE_JOB)
