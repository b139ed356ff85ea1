"""Work that outlives a run, for `--resume` and `--incremental`, and when it may be used again.

Kept work is good only under the journal's *fingerprint*, which stands for the job. Each entry's key
is `(kind, identity, ...)`, where the *identity* stands for the input that it was made from:

    ("map", piece), ("map", piece, chunk...), ("chunks", piece)   one piece of one input
    ("map", step, ...), ("reduce", step, ...), ("step", step)     one step, on the whole input
    ("published", whole)                                          the result of the whole input

Without those options the journal is empty and stays so, and nothing here finds anything.
"""

import os
import sys
from typing import Self

import spillmr
from spillmr.engine import process
from spillmr.engine.directories import Directories
from spillmr.engine.fingerprint import digest, job_digest, loaded_code
from spillmr.engine.journal import Journal
from spillmr.engine.options import Options
from spillmr.engine.partitioning import Partitioning
from spillmr.engine.plan import Entry
from spillmr.engine.step import StepResult
from spillmr.engine.tasks import Report
from spillmr.errors import DamagedError
from spillmr.job import Job

_SHAPING_OPTIONS = (
    "reducers",
    "split_size",
    "partitioner",
    "no_combiner",
    "decimal_comma",
    "output_format",
    "incremental",
)
"""With each file's `Reading`, the options that kept work depends on."""


def fingerprint_of(jobs: list[Job], options: Options, partitionings: list[Partitioning]) -> str:
    if not options.keeps_work:
        return ""
    return job_digest(
        jobs,
        [getattr(options, name) for name in _SHAPING_OPTIONS],
        [each.count for each in partitionings],
        bool(options.max_errors),
        (spillmr.__version__, *sys.version_info[:2]),
    )


class KeptWork:
    def __init__(
        self, directories: Directories, options: Options, fingerprint: str, entries: list[Entry]
    ) -> None:
        self._directories, self._options = directories, options
        keeps = options.keeps_work
        self.identities = [entry.identity() if keeps else "" for entry in entries]
        # Single tasks are held to --max-errors as they are reused, but whole steps are not.
        self._whole = digest(self.identities, options.max_errors)
        directories.prepare(keeps)
        self.journal = Journal(directories.scratch.path if keeps else None, fingerprint)

    def note_loaded_code(self) -> None:
        """Tie the work to this process's modules, which must all be the job's."""
        if self._options.keeps_work:
            self.journal.code |= loaded_code(self.journal.code)

    def step_identity(self, number: int) -> str:
        return f"{self._whole} {number}"

    def is_published(self, output: str) -> bool:
        """Whether a run on this same input wrote the output: last night, or before a kill."""
        published = self.journal.get(("published", self._whole))
        return published is not None and published == _stamp(output)

    def forget_stale(self, steps: int) -> None:
        if not self._options.keeps_work:
            return
        current = {*self.identities, *map(self.step_identity, range(steps))}
        self.journal.rewrite(lambda key: key[1] in current)
        self._remove_unrecorded_files()

    def finished_steps(self, steps: int) -> list[StepResult]:
        """Steps that an earlier run finished, up to the last whose output is still there."""
        kept = [self.journal.get(("step", self.step_identity(n))) for n in range(steps)]
        for count in range(steps, 0, -1):
            if all(kept[:count]) and all(map(Report.is_intact, kept[count - 1].reduce.reports)):
                return [result.as_reused() for result in kept[:count]]
        return []

    def commit_step(self, number: int, result: StepResult) -> None:
        self.journal.commit(("step", self.step_identity(number)), result)

    def about_to_publish(self, staged: str) -> None:
        """Recorded first, so that after a kill the next run can tell whether the swap was made."""
        if self._options.keeps_work:
            self.journal.commit(("published", self._whole), _stamp(staged))

    def complete(self) -> None:
        """The result is in place. Only `--incremental` has a use for anything: the map output."""
        if not self._options.incremental:
            self._directories.keep_nothing()
            return
        mapped = set(self.identities)
        self.journal.rewrite(lambda key: key[1] in mapped or key[0] == "published")
        if self._directories.home is not self._directories.scratch:
            self._directories.home.keep(False)

    def _remove_unrecorded_files(self) -> None:
        wanted: set[str] = set()
        for entry in self.journal.entries.values():
            reports = entry.reduce.reports if isinstance(entry, StepResult) else [entry]
            wanted.update(path for r in reports if isinstance(r, Report) for path in r.files())
        self._directories.keep_only(wanted)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        """Leave only what a later run can use. Damaged work would fail every one of them."""
        with process.signals_deferred():
            if isinstance(failure, DamagedError) or not self.journal.entries:
                self._directories.keep_nothing()
            elif self._directories.scratch.is_kept:
                self._remove_unrecorded_files()


def _stamp(path: str) -> str | None:
    """Changes if anything in a result does, but not when the whole is renamed."""
    if not os.path.exists(path):
        return None
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    statuses = {each.removeprefix(path): os.lstat(each) for each in sorted(inside) or [path]}
    return digest([(name, s.st_ino, s.st_size, s.st_mtime_ns) for name, s in statuses.items()])
