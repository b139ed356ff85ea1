"""Work that outlives a run, for `--resume` and `--incremental`, and when it may be used again.

Each journal entry's key is `(kind, scope, ...)`, where the *scope* is what it was made from:

    ("extents", FIRST, ...)   a first-step map task, found again by what it read; see `maps`
    ("merged", FIRST, ...)    the runs of several such tasks; see `runs`
    (..., step, ...)          any other task, or a whole step, on this very input
    ("published", whole)      the result of this very input

All are good only while the job's fingerprint stays, with what the first map tasks used. Those in
the last two rows also need what the later tasks used to stay.
"""

import contextlib
import os
from collections.abc import Collection
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from spillmr.engine.compile import Plan
from spillmr.engine.context import RunContext
from spillmr.engine.directories import Directories
from spillmr.engine.kept import runs
from spillmr.engine.kept.audit import Audit, objection_to
from spillmr.engine.kept.maps import KeptMaps
from spillmr.engine.kept.nothing import NothingKept
from spillmr.engine.kept.sight import Sight
from spillmr.engine.phase import PhaseResult
from spillmr.engine.splitting import InputPiece
from spillmr.engine.stage_run import StageResult, StageRun
from spillmr.errors import DamagedError, OutputBusyError, OutputError, UsageError
from spillmr.job.base import Job
from spillmr.job.calls import pass_through
from spillmr.job.options import Options, shaping_options
from spillmr.operators.partitioning import Partitioning
from spillmr.results.generation import version_of_result
from spillmr.reuse.code import loaded_code
from spillmr.reuse.finder import labels_of
from spillmr.reuse.fingerprint import declared_paths, fingerprint_of
from spillmr.reuse.journal import Journal
from spillmr.reuse.observer import Observer
from spillmr.reuse.uses import LATER, MAP, Use, Uses, digest, portable, state_table
from spillmr.reuse.walk import digest_of
from spillmr.system import fs, process
from spillmr.tasks.stage import Stage, is_built_in
from spillmr.tasks.task import Report

_FIRST, _FINGERPRINT = "first", "fingerprint"
_NOT_READ = ("named", "written", "date", "zone")


def _option_versions(options: Options, stages: list[Stage], sight: Sight) -> Uses:
    values = shaping_options(options)
    values["--max-errors"] = bool(options.max_errors)
    values["which steps are map-only"] = [stage.partitioning is None for stage in stages]
    if sight.sees_reducers and (first := stages[0].partitioning):
        values["the number of reducers, which the job reads,"] = first.count
    return {Use("option", name): digest_of(value) for name, value in values.items()}


def _is_after_first_mapper(key: tuple[object, ...]) -> bool:
    return key[1] != _FIRST


def _has_users_mapper(stage: Stage) -> bool:
    names = {file.reading.input_name for file in stage.files}
    mappers = (stage.mappers[name].function for name in names)
    return not all(mapper is pass_through or is_built_in(mapper) for mapper in mappers)


def _assumed_by(jobs: list[Job]) -> set[str]:
    assumed: set[str] = set()
    for job in jobs:
        names = job.assume_unchanged
        names = [names] if isinstance(names, str) else names
        if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
            raise UsageError(f"{type(job).__name__}.assume_unchanged must be a list of names")
        assumed.update(names)
    return assumed


class KeptWork(NothingKept):
    def __init__(self, directories: Directories, options: Options, stages: list[Stage]) -> None:
        self._directories, self._options, self._stages = directories, options, stages
        directories.prepare(keep=True)
        self.journal = Journal(directories.scratch.path)
        self._cross_out_lost_objects()
        self._whole = ""
        self._has_unsampled_command = self._is_audited = False

    def _cross_out_lost_objects(self) -> None:
        """By one listing of each folder that holds any. Parts may lie in a remote output's."""

        @cache
        def listed(prefix: str) -> dict[str, Any]:
            from spillmr.system.objects import store

            with fs.reading(prefix):
                return {each.url: each for each in store.listing(prefix)}

        for entry in self.journal.entries.values():
            phases = (
                filter(None, (entry.map, entry.reduce)) if isinstance(entry, StageResult) else ()
            )
            for report in chain([entry], *(phase.reports for phase in phases)):
                if isinstance(report, Report):
                    report.cross_out_lost(lambda url: listed(os.path.dirname(url)).get(url))

    def step_identity(self, number: int) -> str:
        return f"{self._whole} {number}"

    def map(self, run: StageRun) -> PhaseResult:
        """A stage's map phase, of which only what is not kept is run."""
        context, stage = run.context, run.stage
        maps = self._maps[stage.number]
        pieces = maps.plan() if stage.number else self._first_pieces
        runs.repartition(context, stage, {maps.scope, run.identity})
        run.new_key, run.on_mapped = maps.new_key, maps.note
        mapped = run.map(pieces)
        maps.settle(mapped.reports)
        # The step's own entry need not hold them a second time.
        mapped.reports = [replace(each, extents=[], labels=[]) for each in mapped.reports]
        return mapped

    def reduce(self, run: StageRun, mapped: PhaseResult, partitioning: Partitioning) -> PhaseResult:
        if run.stage.number or not self._options.incremental:
            return super().reduce(run, mapped, partitioning)
        spills, merging = runs.merged(run.context, run.stage, _FIRST, mapped.reports)
        reduced = run.reduce(spills, partitioning)
        reduced.include(merging)
        return reduced

    def audit(
        self, context: RunContext, job: Job, plan: Plan, prepared: Uses, since: int | None
    ) -> None:
        """Forget what a fresh run would not make again, and tie the rest to this run's job.

        `prepared` is what loading and preparing the job used. This process's modules are the job's
        if it began at `since`, in nanoseconds, and is not a caller's.
        """
        stages, journal = plan.stages, self.journal
        first = stages[0].partitioning
        fingerprint = fingerprint_of(job, [stage.job for stage in stages], first and first.function)
        for cached in fingerprint.caches if since is None else ():
            cached.cache_clear()  # The caller may have filled it, from who knows what.
        code = {} if since is None else loaded_code(since)
        may_move = context.storage.prefix is not None  # The next run may be another machine's.
        code = portable(code) if may_move else code
        commands = {use.name for use in prepared if use.kind == "command"}
        # Only the first stage's map tasks keep samples.
        sampled = {"mapper", "combiner"} if len(stages) == 1 else set()
        self._has_unsampled_command = bool(commands - sampled)
        context.keeps_samples = bool(commands) or _has_users_mapper(stages[0])
        self._sight = Sight.of(fingerprint, prepared)
        # These steps are taken again in each run, so only what they leave unseen is of interest.
        read = {u: v for u, v in prepared.items() if u.can_be_checked and u.kind not in _NOT_READ}
        named = {use: version for use, version in prepared.items() if use.kind == "named"}
        values = _option_versions(self._options, stages, self._sight) | read | fingerprint.values
        values |= {use: v for use, v in prepared.items() if use.kind == "date" and commands}
        in_main = {use._replace(in_main=True): version for use, version in (code | named).items()}
        known = {MAP: in_main | fingerprint.uses[MAP], LATER: fingerprint.uses[LATER]}
        jobs = [job, *plan.jobs]
        ignored = [*declared_paths(jobs), *(each.path for each in self._directories.workspaces)]
        names = {use.name for uses in known.values() for use in uses if use.kind == "named"}
        context.observer = lambda: Observer(ignored, code, names, may_move)
        self._audit = Audit(context, stages, _assumed_by(jobs))
        self._label_inputs(context)
        self._forget_outdated(values)
        journal.uses[_FINGERPRINT] = values
        for scope, uses in known.items():
            journal.learn(scope, self._without_own(uses, prepared))
        for step, state in self._audit.states.items():
            journal.learn(state_table(step), state)
        self._is_audited = True

    def _without_own(self, uses: Uses, prepared: Uses) -> Uses:
        """A job may well name its inputs, its output, their folders, or its log."""
        named = {os.path.abspath(use.name): use for use in uses if use.kind == "named"}
        written = (use.name for use in prepared if use.kind == "written")
        inputs = (file.location for stage in self._stages for file in stage.inputs)
        paths = chain(inputs, [self._options.output], written)
        own = set(map(os.path.abspath, paths)) if named else set()
        own.update(*(map(str, Path(path, "_").parents) for path in set(map(os.path.dirname, own))))
        unwanted = {use for path, use in named.items() if path in own}
        return {use: version for use, version in uses.items() if use not in unwanted}

    def _label_inputs(self, context: RunContext) -> None:
        labels = [
            labels_of(each.files, partial(self._sight.of_input, each)) for each in self._stages
        ]
        stamps = b"".join(label.stamp.to_bytes(16) for label in chain(*labels))
        # Single tasks are held to --max-errors as they are reused, but whole steps are not.
        limit = self._options.max_errors
        self._whole = digest(xxh3_128_digest(stamps), list(map(len, labels)), limit)
        scopes = [_FIRST, *map(self.step_identity, range(1, len(labels)))]
        self._maps = [
            KeptMaps(context, *each) for each in zip(self._stages, labels, scopes, strict=True)
        ]

    def _forget_outdated(self, values: Uses) -> None:
        journal, is_later = self.journal, _is_after_first_mapper
        if journal.is_of_another_release:
            self._refuse("kept work", Use("release", "the version of spillmr or Python"))
        had_entries = bool(journal.entries)
        current = {_FIRST, *map(self.step_identity, range(len(self._stages))), self._whole}
        journal.forget(lambda key: key[1] not in current)
        if had_entries and (use := self._objection_to_the_job(values)):
            self._refuse("kept work", use)
            journal.entries.clear()
        self._first_pieces: list[InputPiece] = self._maps[0].plan()
        if not any(key[0] != "merged" for key in journal.entries):
            journal.entries.clear()
        if journal.entries and (use := self._objection_to_the_tasks()):
            self._refuse("kept work", use)
            journal.entries.clear()
            self._first_pieces = self._maps[0].plan()
        if any(map(is_later, journal.entries)) and (use := self._objection_to_the_rest()):
            self._refuse("work after the first mapper", use)
            journal.forget(is_later)
        # What no entry depends on any more must not count against later ones.
        if not journal.entries:
            journal.uses[MAP], journal.uses[state_table(0)] = {}, {}
        if not any(map(is_later, journal.entries)):
            for table in (LATER, *map(state_table, range(1, len(self._stages)))):
                journal.uses[table] = {}

    def _objection_to_the_job(self, values: Uses) -> Use | None:
        """Files and variables first: they are the cause when a value has changed with them."""
        audit, uses = self._audit, self.journal.uses
        before = uses[_FINGERPRINT]
        differing = (use for use in values | before if before.get(use) != values.get(use))
        changed = list(filter(audit.matters, differing))
        outside = [use for use in changed if use.kind != "value"]
        if outside or not self.journal.entries:
            return next(iter(outside), None)
        return audit.of_uses(uses[MAP]) or next(iter(changed), None)

    def _objection_to_the_tasks(self) -> Use | None:
        maps = self._maps[0]
        if self._sight.sees_task_number and maps.is_renumbered:
            return Use("numbers", "the numbering of the map tasks, which the job reads,")
        return self._audit.of_a_trial(0, self.journal.uses[state_table(0)], maps.samples)

    def _objection_to_the_rest(self) -> Use | None:
        audit, uses = self._audit, self.journal.uses
        states = ((step, uses[state_table(step)]) for step in range(1, len(audit.stages)))
        trials = (audit.of_a_trial(step, state, []) for step, state in states if state)
        return audit.of_uses(uses[LATER]) or next(filter(None, trials), None)

    def _refuse(self, what: str, use: Use) -> None:
        """A change is an everyday matter. What can never be checked will cost every night."""
        reporter = self._audit.context.reporter
        say = reporter.log if use.can_be_checked else reporter.warn
        say(f"{what} is not reused: {objection_to(use)}")

    def is_published(self, output: str) -> bool:
        """Whether a run on this same input wrote the output: last night, or before a kill."""
        if self._has_unsampled_command and self._options.incremental:
            return False  # Nothing can tell whether that command would say the same.
        published = self.journal.get(self._published())
        return published is not None and published == version_of_result(output)

    def _published(self) -> tuple[object, ...]:
        """Tonight's result has tonight's reducers, but a resumed run only had to finish."""
        counts = (stage.partitioning and stage.partitioning.count for stage in self._stages)
        return "published", self._whole, *(counts if self._options.incremental else ())

    def begin(self) -> None:
        """Tasks are about to run, so put what was forgotten and learnt on the disk."""
        self.journal.forget(lambda key: key[0] == "published")
        self._directories.scratch.confirm()
        self.journal.rewrite()
        self._remove_unrecorded_files()

    def finished_steps(self, steps: int) -> list[StageResult]:
        """Steps that an earlier run finished, up to the last whose output is still there."""
        kept = [self.journal.get(("step", self.step_identity(n))) for n in range(steps)]
        for count in range(steps, 0, -1):
            if all(kept[:count]) and all(map(Report.is_intact, kept[count - 1].last_phase.reports)):
                return [result.as_reused() for result in kept[:count]]
        return []

    def commit_step(self, number: int, result: StageResult) -> None:
        self.journal.commit(("step", self.step_identity(number)), result)
        # What the step read is about to be freed.
        self.journal.flush()
        self._directories.scratch.confirm()

    def about_to_publish(self, staged: str) -> None:
        """Recorded first, so that after a kill the next run can tell whether the swap was made."""
        self.journal.commit(self._published(), version_of_result(staged))
        self.journal.flush()

    def complete(self) -> None:
        """The result is in place. Only `--incremental` has a use for anything: the map output."""
        if not self._options.incremental:
            self._directories.keep_nothing()
            return
        self.journal.forget_for_good(
            lambda key: _is_after_first_mapper(key) and key[0] != "published"
        )
        if self._directories.home is not self._directories.scratch:
            self._directories.home.keep(False)

    def _remove_unrecorded_files(self) -> None:
        wanted: set[str] = set()
        for entry in self.journal.entries.values():
            reports = entry.last_phase.reports if isinstance(entry, StageResult) else [entry]
            wanted.update(path for r in reports if isinstance(r, Report) for path in r.files())
        self._directories.keep_only(wanted)

    def __exit__(self, _kind: object, failure: BaseException | None, _trace: object) -> None:
        """Leave only what a later run can use. Damaged work would fail every one of them."""
        # A store that fails, or a lost lock, must not hide how the run ended.
        with process.signals_deferred(), contextlib.suppress(OutputError, OutputBusyError):
            if isinstance(failure, DamagedError) or not self.journal.entries:
                self._directories.keep_nothing()
            elif self._directories.scratch.is_kept and self._is_audited:
                self.journal.flush()
                self._remove_unrecorded_files()
