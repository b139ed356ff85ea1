"""A whole run's order of events: lock, list, plan, run each step, and publish."""

import contextlib
import copy
import dataclasses
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import msgspec

from spillmr.engine.context import RunContext
from spillmr.engine.directories import Directories
from spillmr.engine.kept import KeptWork
from spillmr.engine.listing import Arguments, list_files
from spillmr.engine.monitor import Monitor
from spillmr.engine.phase import PhaseResult
from spillmr.engine.sinks import Outcome
from spillmr.engine.skipped_listing import SkippedListing
from spillmr.engine.splitting import pieces_of
from spillmr.engine.statistics import statistics_of
from spillmr.engine.step import Step, StepResult, spills_of
from spillmr.engine.user_store import watched
from spillmr.errors import InputError, OutputError, TimeLimitError, UsageError
from spillmr.inputs.changes import check_unchanged
from spillmr.inputs.paths import Lister
from spillmr.inputs.reading import InputFile
from spillmr.job.base import Job
from spillmr.job.calls import running
from spillmr.job.definition import checked_steps
from spillmr.job.options import Options
from spillmr.job.policies import Store
from spillmr.operators.partitioning import Partitioning
from spillmr.results.destination import Destination
from spillmr.reuse.observer import Observer
from spillmr.reuse.uses import Uses
from spillmr.schedulers.events import Reporter
from spillmr.schedulers.local import Scheduler, Sequential
from spillmr.schedulers.watchdog import Watchdog
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.stores import InMemory, LocalDisk
from spillmr.system import process
from spillmr.system.budget import default_memory
from spillmr.system.machine import peak_resident_memory
from spillmr.tasks.task import Report
from spillmr.tasks.write import Output


class Request(msgspec.Struct):
    job: Job
    inputs: Arguments
    options: Options
    reporter: Reporter
    own_process: bool
    """False inside a user's program, whose memory and modules are not the job's."""
    write: Callable[[Any], None] | None = None
    """Takes the result's bytes when there is no output."""
    durable: bool = True
    loaded: Uses = {}
    """What the job's modules used as they were loaded, if work is kept."""


def execute(request: Request) -> dict[str, Any] | None:
    """Run a job and return its statistics, or None if its result was up to date already."""
    watchdog, run = Watchdog(request.options, request.reporter), None
    try:
        with watchdog.guarding(request.own_process), contextlib.ExitStack() as stack:
            stack.callback(request.reporter.stop)
            run = _Run(request, stack, watchdog)
            return run.run()
    except (OutputError, TimeLimitError) as error:
        if run and (kept := run.what_is_kept()):
            raise type(error)(f"{error}\n{kept}") from None
        raise


def _scheduler(choice: Any, watchdog: Watchdog) -> Scheduler:
    if choice in ("cpu_parallel", "sequential"):
        return Sequential(watchdog) if choice == "sequential" else Scheduler(watchdog)
    if isinstance(choice, Executor):
        from spillmr.schedulers.executor import OnExecutor

        return OnExecutor(choice, watchdog)
    if isinstance(choice, str) and "://" in choice:
        from spillmr.schedulers.cluster import OnCluster

        return OnCluster(choice, watchdog)
    raise UsageError(
        "--scheduler is cpu_parallel, sequential or a Dask address such as tcp://host:8786 "
        f"(from Python, also an Executor), not {choice!r}"
    )


class _Run:
    def __init__(self, request: Request, stack: contextlib.ExitStack, watchdog: Watchdog) -> None:
        self._began, self._watchdog = time.perf_counter(), watchdog
        self._request, self._stack, self._reporter = request, stack, request.reporter
        self._options = options = request.options
        self._job = copy.copy(request.job)
        self._observer = Observer()
        with self._observed([]):
            self._steps = checked_steps(self._job)
        self._delivers = type(self._job).deliver is not Job.deliver
        publishing = options.output is not None and not options.sample
        self._destination = Destination.of(options.output) if publishing else None
        self._format = self._output_format()

    def _observed(self, inputs: list[InputFile]) -> contextlib.AbstractContextManager[None]:
        if not self._options.keeps_work:
            return contextlib.nullcontext()
        return self._observer.observing([file.location for file in inputs])

    def _output_format(self) -> str:
        asked, destination = self._options.output_format, self._destination
        own = self._steps[-1].output_format
        if destination and destination.file_format:
            # A job's verbatim lines are already in whatever format the file's name says.
            if own == "text" and asked in (None, own) and destination.file_format != "parquet":
                return own
            if asked not in (None, destination.file_format):
                raise UsageError(
                    f"--output-format {asked} does not fit the name {destination.name}"
                )
            return destination.file_format
        chosen = asked or own
        if chosen == "parquet" and not destination and not self._options.sample:
            raise UsageError("Parquet cannot go to standard output; name an output with -o")
        return "tsv" if self._options.sample else chosen

    def run(self) -> dict[str, Any] | None:
        options, destination = self._options, self._destination
        self._directories = self._stack.enter_context(Directories(destination, options.scratch))
        # What is in the way may be this very job's result, published just before a kill.
        if not (options.resume and self._directories.home.is_kept):
            self._check_destination()
        self._list_inputs()
        self._plan()
        if destination and self._kept.is_published(destination.path):
            self._reporter.log("nothing has changed; the result stands")
            self._kept.complete()
            return None
        self._check_destination()
        self._kept.begin()
        results = self._run_steps()
        check_unchanged(self._files)
        return self._present(results)

    def what_is_kept(self) -> str:
        """After a failure, for the user who must decide whether to go on or to free the space."""
        return self._directories.describe_kept() if hasattr(self, "_directories") else ""

    def _check_destination(self) -> None:
        if self._destination:
            self._destination.check(self._options.overwrite)

    def _list_inputs(self) -> None:
        options, first = self._options, self._steps[0]
        own = [os.path.realpath(workspace.path) for workspace in self._directories.workspaces]
        output = self._destination.path if self._destination else None
        lister = Lister(options.recursive, output, own)
        self._files = list_files(first, self._request.inputs, options, lister)
        with self._observed(self._files), running("prepare() failed"):
            for step in self._steps:
                step.prepare(self._files if step is first else [], options)

    def _plan(self) -> None:
        request, options, directories = self._request, self._options, self._directories
        choice = "sequential" if options.sample else options.scheduler
        scheduler = self._stack.enter_context(
            contextlib.closing(_scheduler(choice, self._watchdog))
        )
        workers, memory = scheduler.workers(options.workers), options.memory or default_memory()
        held = peak_resident_memory() if request.own_process else 0
        budget = scheduler.budget(memory, workers, len(self._files), held)
        spill_limit = None
        if options.store == "in_memory" or isinstance(options.store, InMemory):
            # Half for runs, which are copied on their way from one process to another.
            spill_limit = budget.usable // 5
            budget = dataclasses.replace(budget, usable=budget.usable // 2).fitted()
        self._pieces = pieces_of(self._files, budget.workers, options)
        self._partitionings = [
            *(Partitioning.of(step, None, None, workers) for step in self._steps[:-1]),
            Partitioning.of(self._steps[-1], options.partitioner, options.reducers, workers),
        ]
        self._kept = self._stack.enter_context(KeptWork(directories, options, self._pieces))
        inputs = [file.location for file in self._files if file.kind != "pipe"]
        some_inputs = inputs[:: len(inputs) // 100 + 1]
        scheduler.check_sees([directories.runs, directories.parts], some_inputs)
        local = request.own_process and "://" not in str(choice)
        monitor = Monitor(memory, directories.runs, self._reporter, local, self._steps)
        self._stack.callback(monitor.conclude)
        self._context = RunContext(
            options,
            scheduler,
            budget,
            Storage(self._open_store(), directories.runs, budget.run_block),
            self._kept.journal,
            monitor,
            self._reporter,
            spill_limit,
        )
        self._reporter.log(
            f"input files: {len(self._files)}, workers: {budget.workers}, "
            f"reducers: {self._partitionings[-1].count}"
        )
        prepared = request.loaded | self._observer.uses()
        since = process.BEGAN if request.own_process else None
        jobs = self._job, self._steps
        self._kept.audit(self._context, jobs, self._partitionings, prepared, since)

    def _open_store(self) -> Store:
        choice = self._options.store
        if isinstance(choice, str):
            return InMemory() if choice == "in_memory" else LocalDisk()
        handles = self._directories.scratch.directory("handles")
        return self._stack.enter_context(watched(choice, handles))

    def _run_steps(self) -> list[StepResult]:
        results = self._kept.finished_steps(len(self._steps))
        if not all(report.skipped.is_intact() for each in results for report in each.map.reports):
            results = []
        if results:
            self._refuse_empty(results[0].map)
        while len(results) < len(self._steps):
            results.append(self._run_step(results))
        return results

    def _run_step(self, earlier: list[StepResult]) -> StepResult:
        context, number = self._context, len(earlier)
        job, identity = self._steps[number], self._kept.step_identity(number)
        label = f"{type(job).__name__} " if len(self._steps) > 1 else ""
        skipped = sum(report.skipped.count for each in earlier for report in each.map.reports)
        errors_left = self._options.max_errors - skipped
        step = Step(context, job, self._partitionings[number], number, identity, label, errors_left)
        if earlier:
            mapped = step.map_outputs(spills_of(earlier[-1].reduce))
        else:
            mapped = step.map_files(self._pieces, self._kept.identities)
            self._refuse_empty(mapped)
        context.monitor.consider(mapped.reports)
        last = number == len(self._steps) - 1
        reduced = step.reduce(mapped, self._final_output() if last else Output(None, None))
        context.monitor.consider(reduced.reports)
        result = StepResult(type(job).__name__, mapped, reduced)
        self._kept.commit_step(number, result)
        context.monitor.sample_scratch()
        if earlier:
            context.free(spills_of(earlier[-1].reduce))
        if earlier or not self._options.incremental:
            context.free(spills_of(mapped))
        return result

    def _refuse_empty(self, mapped: PhaseResult) -> None:
        destination, reports = self._destination, mapped.reports
        if self._options.allow_empty or not (destination and destination.is_taken()):
            return
        read = set().union(*(report.inputs_read for report in reports))
        for name in sorted({file.reading.input_name for file in self._files} - read):
            which = f"input {name!r}" if name else "the input"
            skipped = (each for report in reports for each in report.skipped.records())
            if first := next((s for s in skipped if s[0].file.reading.input_name == name), None):
                place, cause = first
                raise InputError(
                    f"{which} has no records but skipped ones, so {destination.name} was left "
                    f"as it is; the first is {place}: {cause}"
                )
            raise InputError(
                f"{which} has no records, so {destination.name} was left as it is; "
                "pass --allow-empty to replace it anyway"
            )

    def _final_output(self) -> Output:
        destination = self._destination
        direct = destination and not destination.file_format and self._format != "parquet"
        directory = self._directories.parts if direct and not self._delivers else None
        columns = self._job.columns or self._steps[-1].columns
        return Output(self._format, directory, columns, self._request.durable)

    def _present(self, results: list[StepResult]) -> dict[str, Any]:
        destination, staged = self._destination, self._directories.staged
        partitioner, reports = self._partitionings[-1].name, results[-1].reduce.reports
        outcome = Outcome(self._context, self._job, self._final_output(), partitioner, reports)
        directory = destination.name if destination and not destination.file_format else None
        written = outcome.written_parts(self._directories.parts) if directory else reports
        self._reporter.stop()
        by_task = [report.skipped for step in results for report in step.map.reports]
        skipped = SkippedListing(by_task, self._context.storage, self._context.budget)
        self._hand_over(outcome)
        if destination and not directory:
            outcome.stage_file(staged)
        statistics = self._statistics(results, written)
        if directory:
            outcome.stage_directory(staged, written, self._files, skipped, statistics)
        warning = skipped.message(directory) if skipped.count else None
        if destination:
            self._publish(destination)
        if warning:
            self._reporter.warn(warning)
        return statistics

    def _hand_over(self, outcome: Outcome) -> None:
        """Give the results to the sample's viewer, the job itself, or standard output."""
        if self._options.sample:
            self._reporter.sampled("reducer", list(outcome.pairs()))
        elif self._delivers:
            with running("delivering the results failed"):
                self._job.deliver(outcome.pairs())
        elif self._destination is None and self._request.write:
            for chunk in outcome.chunks():
                self._request.write(chunk)

    def _statistics(self, results: list[StepResult], written: list[Report]) -> dict[str, Any]:
        monitor = self._context.monitor
        return {
            "seconds": round(time.perf_counter() - self._began, 4),
            "workers": self._context.budget.workers,
            "memory": monitor.memory,
            "peak_memory": monitor.peak_memory,
            "peak_scratch": monitor.peak_scratch,
            **statistics_of(results, written),
        }

    def _publish(self, destination: Destination) -> None:
        staged, home = self._directories.staged, self._directories.home
        self._kept.about_to_publish(staged)
        process.check_for_stop()
        self._watchdog.stand_down()
        destination.publish(staged, home, self._options.overwrite, self._request.durable)
        self._reporter.log(f"published {destination.name}")
        self._kept.complete()
