"""A whole run: lock, list, plan, run each step, publish, and leave nothing behind."""

import contextlib
import copy
import dataclasses
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import spillmr
from spillmr.engine.budget import default_memory
from spillmr.engine.calls import running
from spillmr.engine.context import RunContext
from spillmr.engine.events import Reporter
from spillmr.engine.fingerprint import digest, job_digest, loaded_code
from spillmr.engine.finish import Outcome, printable
from spillmr.engine.journal import FILE_NAME as JOURNAL
from spillmr.engine.journal import Journal
from spillmr.engine.listing import Arguments, check_fields, check_job, list_files
from spillmr.engine.machine import peak_resident_memory
from spillmr.engine.monitor import Monitor
from spillmr.engine.options import Options
from spillmr.engine.partitioning import Partitioning
from spillmr.engine.phase import is_intact
from spillmr.engine.plan import plan_entries
from spillmr.engine.reduce_task import Output
from spillmr.engine.schedulers import open_scheduler
from spillmr.engine.statistics import statistics_of
from spillmr.engine.step import Step, StepResult, spills_of
from spillmr.engine.tasks import Report
from spillmr.errors import DamagedError, InputError, UsageError
from spillmr.inputs.paths import Lister
from spillmr.inputs.places import numbers_in_file
from spillmr.job import Job
from spillmr.policies import Store
from spillmr.results.destination import Destination
from spillmr.results.manifest import SKIPPED
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.stores import InMemory, LocalDisk
from spillmr.workspace import ROOT_NAME, Workspace, cache_root

_RUNS, _PARTS, _STAGED = "runs", "parts", "staged"
_SKIPPED_SHOWN = 20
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


@dataclasses.dataclass
class Request:
    job: Job
    inputs: Arguments
    options: Options
    reporter: Reporter
    own_process: bool
    """False inside a user's program, whose memory and modules are not the job's."""
    write: Callable[[Any], None] | None = None
    """Takes the result's bytes when there is no output."""
    durable: bool = True


def execute(request: Request) -> dict[str, Any] | None:
    """Run a job and return its statistics, or None if its result was up to date already."""
    with contextlib.ExitStack() as stack:
        stack.callback(request.reporter.stop)
        return _Run(request, stack).run()


class _Run:
    def __init__(self, request: Request, stack: contextlib.ExitStack) -> None:
        self._began = time.perf_counter()
        self._request, self._stack = request, stack
        self._options = options = request.options
        self._job = copy.copy(request.job)
        check_fields(self._job)
        self._steps = self._job.steps()
        for step in self._steps:
            check_job(step)
        publishing = options.output is not None and not options.sample
        self._destination = Destination.of(options.output) if publishing else None
        self._format = self._output_format()

    def _output_format(self) -> str:
        asked, destination = self._options.output_format, self._destination
        if destination and destination.file_format:
            if asked not in (None, destination.file_format):
                raise UsageError(
                    f"--output-format {asked} does not fit the name {destination.name}"
                )
            return destination.file_format
        chosen = asked or self._steps[-1].output_format
        if chosen == "parquet" and not destination and not self._options.sample:
            raise UsageError("Parquet cannot go to standard output; name an output with -o")
        return "tsv" if self._options.sample else chosen

    def run(self) -> dict[str, Any] | None:
        self._open_workspaces()
        self._list_inputs()
        self._make_context()
        try:
            if self._is_up_to_date():
                self._request.reporter.log("nothing has changed; the result stands")
                self._scratch.keep(self._options.incremental)
                return None
            self._check_destination()
            self._forget_stale_work()
            return self._present(self._run_steps())
        except DamagedError:
            self._scratch.keep(False)  # Or every later run would fail on the same bytes.
            raise
        finally:
            self._tidy()

    def _open_workspaces(self) -> None:
        """The output's `home` holds its lock and what is staged; `scratch` holds the runs."""
        options, destination, enter = self._options, self._destination, self._stack.enter_context
        if destination is None:
            self._home = self._scratch = enter(Workspace(options.scratch or cache_root()))
            return
        beside = os.path.join(os.path.dirname(destination.path), ROOT_NAME)
        self._home = self._scratch = enter(Workspace(beside, destination.path))
        if not (options.resume and self._home.is_kept):
            self._check_destination()
        if options.scratch and os.path.realpath(options.scratch) != beside:
            self._scratch = enter(Workspace(options.scratch, destination.path))

    def _check_destination(self) -> None:
        if self._destination:
            self._destination.check(self._options.overwrite)

    def _list_inputs(self) -> None:
        options, first = self._options, self._steps[0]
        own = [os.path.realpath(workspace.path) for workspace in (self._home, self._scratch)]
        lister = Lister(
            options.recursive, self._destination.path if self._destination else None, own
        )
        self._files = list_files(first, self._request.inputs, options, lister)
        with running("prepare() failed"):
            for step in self._steps:
                step.prepare(self._files if step is first else [], options)

    def _make_context(self) -> None:
        request, options = self._request, self._options
        choice = "sequential" if options.sample else options.scheduler
        scheduler = self._stack.enter_context(open_scheduler(choice))
        workers, memory = scheduler.workers(options.workers), options.memory or default_memory()
        held = peak_resident_memory() if request.own_process else 0
        budget = scheduler.budget(memory, workers, len(self._files), held)
        store, spill_limit = _store_of(options.store), None
        if isinstance(store, InMemory):
            # Half for runs, which are copied on their way from one process to another.
            spill_limit = budget.usable // 5
            budget = dataclasses.replace(budget, usable=budget.usable // 2).fitted()
        self._entries = plan_entries(self._files, budget.workers, options)
        self._partitionings = [
            Partitioning.of(step, options.partitioner, options.reducers, workers)
            if step is self._steps[-1]
            else Partitioning.of(step, None, None, workers)
            for step in self._steps
        ]
        journal = self._open_journal()
        runs, self._parts = self._scratch.directory(_RUNS), self._home.directory(_PARTS)
        some_inputs = [f.location for f in self._files if f.kind != "pipe"]
        scheduler.check_sees([runs, self._parts], some_inputs[:: len(some_inputs) // 100 + 1])
        local = request.own_process and "://" not in str(choice)
        self._context = RunContext(
            options,
            scheduler,
            budget,
            Storage(store, runs, budget.run_block),
            journal,
            Monitor(memory, runs, request.reporter, local),
            request.reporter,
            spill_limit,
        )
        self._memory = memory
        request.reporter.log(
            f"{len(self._files)} input files, {budget.workers} workers, "
            f"{self._partitionings[-1].count} reducers"
        )

    def _open_journal(self) -> Journal:
        options, keeps = self._options, self._options.keeps_work
        for workspace in (self._home, self._scratch):
            workspace.keep(keeps)
            workspace.clear(*(("keep", JOURNAL, _RUNS, _PARTS) if keeps else ()))
        self._identities = [entry.identity() if keeps else "" for entry in self._entries]
        self._input_identity = digest(self._identities)
        if not keeps:
            return Journal(None)
        shaping = [getattr(options, name) for name in _SHAPING_OPTIONS]
        counts = [each.count for each in self._partitionings]
        versions = spillmr.__version__, sys.version_info[:2]
        fingerprint = job_digest(self._steps, shaping, counts, bool(options.max_errors), versions)
        journal = Journal(self._scratch.path, fingerprint)
        if self._request.own_process:
            journal.code |= loaded_code(journal.code)
        return journal

    def _is_up_to_date(self) -> bool:
        """Whether a run on this same input published the output: last night, or before a kill."""
        published = self._context.journal.get(("published", self._input_identity))
        return bool(self._destination and published and published == _stamp(self._destination.path))

    def _forget_stale_work(self) -> None:
        current = {
            *self._identities,
            *(f"{self._input_identity} {n}" for n in range(len(self._steps))),
        }
        self._context.journal.rewrite(lambda key: key[1] in current)
        self._remove_unrecorded_files()

    def _remove_unrecorded_files(self) -> None:
        wanted: set[str] = set()
        for entry in self._context.journal.entries.values():
            reports = entry.reduce.reports if isinstance(entry, StepResult) else [entry]
            wanted.update(path for r in reports if isinstance(r, Report) for path in r.files())
        for directory in (self._context.storage.scratch, self._parts):
            self._context.remove_all_but(directory, wanted)

    def _run_steps(self) -> list[StepResult]:
        context, results = self._context, self._kept_steps()
        for number in range(len(results), len(self._steps)):
            job, identity = self._steps[number], f"{self._input_identity} {number}"
            label = f"{type(job).__name__} " if len(self._steps) > 1 else ""
            skipped = sum(len(report.skipped) for each in results for report in each.map.reports)
            errors_left = self._options.max_errors - skipped
            step = Step(context, job, self._partitionings[number], identity, label, errors_left)
            if results:
                mapped = step.map_outputs(spills_of(results[-1].reduce))
            else:
                mapped = step.map_files(self._entries, self._identities)
                self._refuse_empty(sum(report.keys for report in mapped.reports))
            last = number == len(self._steps) - 1
            reduced = step.reduce(mapped, self._final_output() if last else Output(None, None))
            result = StepResult(type(job).__name__, mapped, reduced)
            context.journal.commit(("step", identity), result)
            context.monitor.sample_scratch()
            if results or not self._options.incremental:
                context.free(spills_of(mapped))
            if results:
                context.free(spills_of(results[-1].reduce))
            results.append(result)
        return results

    def _kept_steps(self) -> list[StepResult]:
        """Steps that an earlier run finished, up to the last whose output is still there."""
        keys = [("step", f"{self._input_identity} {n}") for n in range(len(self._steps))]
        kept: list[StepResult] = list(map(self._context.journal.get, keys))
        for count in range(len(kept), 0, -1):
            if all(kept[:count]) and all(map(is_intact, kept[count - 1].reduce.reports)):
                return [result.as_reused() for result in kept[:count]]
        return []

    def _refuse_empty(self, records: int) -> None:
        destination = self._destination
        if not records and destination and destination.is_taken() and not self._options.allow_empty:
            raise InputError(
                f"the input has no records, so {destination.name} was left as it is; "
                "pass --allow-empty to replace it with an empty result"
            )

    def _final_output(self) -> Output:
        destination = self._destination
        delivers = type(self._job).deliver is not Job.deliver
        direct = destination and not destination.file_format and self._format != "parquet"
        columns = self._job.columns or self._steps[-1].columns
        directory = self._parts if direct and not delivers else None
        return Output(self._format, directory, columns, self._request.durable)

    def _present(self, results: list[StepResult]) -> dict[str, Any]:
        request, destination, reports = self._request, self._destination, results[-1].reduce.reports
        partitioner = self._partitionings[-1].name
        outcome = Outcome(self._context, self._job, self._final_output(), partitioner, reports)
        is_directory = destination is not None and not destination.file_format
        written = outcome.written_parts(self._parts) if is_directory else reports
        request.reporter.stop()
        skipped = _skipped_records(results)
        staged = os.path.join(self._home.path, _STAGED)
        delivers = type(self._job).deliver is not Job.deliver
        if self._options.sample:
            request.reporter.sampled("reducer", list(outcome.pairs()))
        elif delivers:
            with running("delivering the results failed"):
                self._job.deliver(outcome.pairs())
        elif destination is None and request.write:
            for chunk in outcome.chunks():
                request.write(chunk)
        if destination and not is_directory:
            outcome.stage_file(staged)
        statistics = self._statistics(results, written)
        if destination:
            if is_directory:
                outcome.stage_directory(staged, written, self._files, skipped, statistics)
            self._publish(destination, staged)
        self._report_skipped(skipped, destination if is_directory else None)
        return statistics

    def _statistics(self, results: list[StepResult], written: list[Report]) -> dict[str, Any]:
        monitor = self._context.monitor
        return {
            "seconds": round(time.perf_counter() - self._began, 4),
            "workers": self._context.budget.workers,
            "memory": self._memory,
            "peak_memory": monitor.peak_memory,
            "peak_scratch": monitor.peak_scratch,
            **statistics_of(results, written),
        }

    def _publish(self, destination: Destination, staged: str) -> None:
        journal, incremental = self._context.journal, self._options.incremental
        if self._options.keeps_work:
            journal.commit(("published", self._input_identity), _stamp(staged))
        destination.publish(staged, self._home, self._options.overwrite, self._request.durable)
        self._request.reporter.log(f"published {destination.name}")
        if incremental:
            mapped = set(self._identities)
            journal.rewrite(lambda key: key[1] in mapped or key[0] == "published")
        for workspace in (self._home, self._scratch):
            workspace.keep(incremental and workspace is self._scratch)

    def _report_skipped(self, skipped: list[dict[str, Any]], directory: Destination | None) -> None:
        if not skipped:
            return
        message = f"skipped {len(skipped):,} bad record{'s' * (len(skipped) > 1)}"
        if directory:
            message += f"; see {os.path.join(directory.name, SKIPPED)}"
        else:
            listed = (
                f"\n  {s['file']}, line {s['line']}: {s['cause']}" for s in skipped[:_SKIPPED_SHOWN]
            )
            more = "\n  ... (a result directory lists them all)" * (len(skipped) > _SKIPPED_SHOWN)
            message += f":{''.join(listed)}{more}"
        self._request.reporter.warn(message)

    def _tidy(self) -> None:
        """Leave in a kept workspace only what a later run can use."""
        if not self._context.journal.entries:
            self._scratch.keep(False)
        if not self._scratch.is_kept:
            self._home.keep(False)
        else:
            self._remove_unrecorded_files()
            self._home.clear("keep", JOURNAL, _RUNS, _PARTS, "output", "previous")


def _store_of(choice: Any) -> Store:
    if isinstance(choice, str):
        return InMemory() if choice == "in_memory" else LocalDisk()
    if not isinstance(choice, Store):
        raise UsageError("a store needs the methods put, get and delete; see spillmr.Store")
    return choice


def _stamp(path: str) -> str | None:
    """Changes if anything in a result does, but not when it is renamed."""
    if not os.path.exists(path):
        return None
    inside = sorted(
        os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names
    )
    return digest([(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, inside or [path])])


def _skipped_records(results: list[StepResult]) -> list[dict[str, Any]]:
    skipped = [each for step in results for report in step.map.reports for each in report.skipped]
    numbers = numbers_in_file([place for place, _ in skipped])
    files = {path: rank for rank, path in enumerate(dict.fromkeys(p.file.path for p, _ in skipped))}
    ordered = sorted(
        zip(skipped, numbers, strict=True), key=lambda s: (files[s[0][0].file.path], s[1])
    )
    return [
        {"file": printable(place.file.path), "line": number, "cause": printable(cause)}
        for (place, cause), number in ordered
    ]
