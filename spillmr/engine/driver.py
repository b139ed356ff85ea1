"""A whole run's order of events: lock, compile, run each stage, and publish."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

import msgspec

from spillmr.engine.compile import Compiler, Plan
from spillmr.engine.context import RunContext
from spillmr.engine.directories import Directories
from spillmr.engine.explain import explain
from spillmr.engine.kept.memory import with_room_for_kept_work
from spillmr.engine.kept.nothing import NothingKept
from spillmr.engine.monitor import Monitor
from spillmr.engine.one_file import OneFile
from spillmr.engine.outcome import Outcome
from spillmr.engine.phase import PhaseResult
from spillmr.engine.result_directory import ResultDirectory
from spillmr.engine.scanning.scanner import Scanner
from spillmr.engine.skipped_listing import SkippedListing
from spillmr.engine.splitting import pieces_for
from spillmr.engine.stage_run import StageResult, StageRun, spills_of
from spillmr.engine.statistics import statistics_of
from spillmr.engine.user_store import watched
from spillmr.errors import InputError, OutputError, TimeLimitError, UsageError
from spillmr.inputs.changes import check_unchanged
from spillmr.inputs.paths import Lister
from spillmr.job.arguments import Arguments, paths_for
from spillmr.job.base import Job
from spillmr.job.calls import running
from spillmr.job.options import Options
from spillmr.job.outline import Step, outline_of
from spillmr.job.policies import Store
from spillmr.results.publishing.destination import Destination
from spillmr.results.publishing.history import Attempt
from spillmr.reuse.uses import Uses
from spillmr.schedulers.events import Reporter
from spillmr.schedulers.local import Scheduler, Sequential
from spillmr.schedulers.watchdog import Watchdog
from spillmr.shuffle.stores import InMemory, store_at
from spillmr.system import process
from spillmr.system.budget import default_memory
from spillmr.system.files import file_system_of
from spillmr.system.machine import peak_resident_memory
from spillmr.system.objects import urls
from spillmr.tasks.ahead import whole_location
from spillmr.tasks.sinks import Directory, File
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Report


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
    steps: list[Step] | None = None
    """The job's outline, if the caller has made it."""
    on_delivering: Callable[[], None] | None = None
    """Called before any task if the job takes its own results, so that `write` is not needed."""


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


def _destination(name: str) -> Destination:
    if not name.startswith(urls.STORES):
        return Destination.of(name)
    from spillmr.results.publishing.in_objects import remote_destination

    return remote_destination(name)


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
        self._observer = None
        if options.keeps_work:
            from spillmr.reuse.observer import Observer

            self._observer = Observer()
        with self._observed():
            self._steps = request.steps or outline_of(self._job)
        publishing = options.output is not None and not options.sample
        self._destination = _destination(options.output) if publishing else None

    def _observed(self, inputs: Iterable[str] = ()) -> contextlib.AbstractContextManager[None]:
        return self._observer.observing(inputs) if self._observer else contextlib.nullcontext()

    def run(self) -> dict[str, Any] | None:
        options, destination = self._options, self._destination
        if options.explain:
            self._compile([])
            pieces = [pieces_for(s, self._budget.workers, options) for s in self._plan.stages]
            self._reporter.show(explain(self._plan, pieces, self._budget, self._memory))
            return None
        directories = Directories(destination, options, type(self._job).__name__)
        self._directories: Directories = self._stack.enter_context(directories)
        if destination:
            self._stack.enter_context(destination.held(options.keeps_work))
            if destination.generation:
                directories.parts = directories.staged = destination.generation
        # What is in the way may be this very job's result, published just before a kill.
        if not (options.resume and self._directories.scratch.is_kept):
            self._check_destination()
        self._attempt = destination.attempt() if destination else Attempt(None)
        self._stack.enter_context(self._attempt.recorded())
        own = [file_system_of(each.path).resolve(each.path) for each in directories.workspaces]
        self._compile(own, directories.glimpses if options.keeps_work else None)
        self._make_ready()
        if destination and self._kept.is_published(destination.path):
            self._reporter.log("nothing has changed; the result stands")
            self._attempt.end("unchanged")
            self._kept.complete()
            return None
        self._check_destination()
        self._kept.begin()
        if destination:
            destination.begin()
        results = self._run_stages()
        check_unchanged(self._files)
        return self._present(results)

    def what_is_kept(self) -> str:
        """After a failure, for the user who must decide whether to go on or to free the space."""
        return self._directories.describe_kept() if hasattr(self, "_directories") else ""

    def _check_destination(self) -> None:
        if self._destination:
            self._destination.check(self._options.overwrite)

    def _compile(self, own_folders: list[str], glimpses: str | None = None) -> None:
        request, options, destination = self._request, self._options, self._destination
        paths = paths_for(self._steps, request.inputs)
        choice = "sequential" if options.sample else options.scheduler
        self._scheduler = scheduler = self._stack.enter_context(
            contextlib.closing(_scheduler(choice, self._watchdog))
        )
        self._is_local = request.own_process and not options.on_cluster
        workers = scheduler.workers(options.workers)
        has_one_share = choice == "sequential" or options.on_cluster  # As each Dask worker has.
        self._memory = options.memory or default_memory(1 if has_one_share else workers)
        lister = Lister(
            options.recursive, destination.path if destination else None, own_folders, glimpses
        )
        compiler = Compiler(options, lister, destination, workers, request.durable, self._observed)
        around = None if options.explain else self._directories, self._reporter, request.own_process
        with lister, Scanner(scheduler, workers, self._memory, *around).on_call():
            self._plan: Plan = compiler.compile(self._steps, paths)
        self._files = self._plan.files
        held = peak_resident_memory() if request.own_process else 0
        budget = scheduler.budget(self._memory, workers, len(self._files), held)
        budget = budget.with_requests(
            self._memory,
            downloads=any(urls.is_url(path) for _, path in request.inputs),
            uploads=urls.is_url(options.output or "") or urls.is_url(options.scratch or ""),
        )
        if options.keeps_work:
            budget = with_room_for_kept_work(budget, self._memory, len(self._files))
        self._spill_limit = None
        if options.store == "in_memory" or isinstance(options.store, InMemory):
            # Half for runs, which are copied on their way from one process to another.
            self._spill_limit = budget.usable // 5
            budget = dataclasses.replace(budget, usable=budget.usable // 2).fitted()
        self._budget = budget

    def _make_ready(self) -> None:
        request, options, directories = self._request, self._options, self._directories
        plan, budget = self._plan, self._budget
        if plan.deliver and request.on_delivering:
            request.on_delivering()
        self._kept = self._stack.enter_context(self._open_kept_work())
        inputs = [file for file in self._files if file.is_stored]
        some_inputs = list(map(whole_location, inputs[:: len(inputs) // 100 + 1]))
        self._scheduler.check_sees([directories.runs, directories.parts], some_inputs)
        jobs = [stage.job for stage in plan.stages]
        monitor = Monitor(self._memory, directories.runs, self._reporter, self._is_local, jobs)
        self._stack.callback(monitor.conclude)
        self._context = RunContext(
            options,
            self._scheduler,
            budget,
            directories.storage(self._open_store(), budget),
            directories.parts,
            self._kept.journal,
            monitor,
            self._reporter,
            self._spill_limit,
        )
        last = plan.stages[-1].partitioning
        self._reporter.log(
            f"input files: {len(self._files)}, workers: {budget.workers}, "
            f"reducers: {last.count if last else 0}"
        )
        since = process.BEGAN if request.own_process else None
        prepared = request.loaded | (self._observer.uses() if self._observer else {})
        self._kept.audit(self._context, self._job, plan, prepared, since)

    def _open_kept_work(self) -> NothingKept:
        if not self._options.keeps_work:
            return NothingKept(self._directories)
        from spillmr.engine.kept.work import KeptWork

        return KeptWork(self._directories, self._options, self._plan.stages)

    def _open_store(self) -> Store:
        choice = self._options.store
        if isinstance(choice, str):
            return InMemory() if choice == "in_memory" else store_at(self._directories.runs)
        handles = self._directories.scratch.directory("handles")
        return self._stack.enter_context(watched(choice, handles))

    def _run_stages(self) -> list[StageResult]:
        stages = self._plan.stages
        results = self._kept.finished_steps(len(stages))
        if not all(report.skipped.is_intact() for each in results for report in each.map.reports):
            results = []
        for stage, result in zip(stages, results, strict=False):
            self._refuse_empty(stage, result.map)
        for stage in stages[len(results) :]:
            results.append(self._run_stage(stage, results))
        return results

    def _run_stage(self, stage: Stage, earlier: list[StageResult]) -> StageResult:
        context, number, kept = self._context, stage.number, self._kept
        skipped = sum(report.skipped.count for each in earlier for report in each.map.reports)
        before = (self._plan.stages[number - 1].sink, earlier[-1]) if earlier else None
        errors_left = self._options.max_errors - skipped
        run = StageRun(context, stage, kept.step_identity(number), errors_left, before)
        result = StageResult(stage.name, kept.map(run), None)
        self._refuse_empty(stage, result.map)
        if stage.partitioning:
            result.reduce = kept.reduce(run, result.map, stage.partitioning)
        kept.commit_step(number, result)
        context.monitor.sample_scratch()
        self._free_what_was_read([*earlier, result])
        return result

    def _free_what_was_read(self, results: list[StageResult]) -> None:
        """By the last of these stages. `--incremental` keeps the first one's map output."""
        read = [before.last_phase for before in results[-2:-1]]
        if results[-1].reduce:
            read.append(results[-1].map)
        for phase in read:
            if not (self._options.incremental and phase is results[0].map):
                self._context.free(spills_of(phase))

    def _refuse_empty(self, stage: Stage, mapped: PhaseResult) -> None:
        destination, reports = self._destination, mapped.reports
        if self._options.allow_empty or not (destination and destination.is_taken()):
            return
        read = set().union(*(report.inputs_read for report in reports))
        names = {file.reading.input_name for file in stage.inputs}
        for name in sorted(names - read):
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

    def _present(self, results: list[StageResult]) -> dict[str, Any]:
        last, staged = self._plan.stages[-1], self._directories.staged
        directory = last.sink.name if isinstance(last.sink, Directory) else None
        kind: type[ResultDirectory | OneFile] = ResultDirectory if directory else OneFile
        outcome = kind(self._context, last, results[-1])
        written = outcome.written_parts()
        self._reporter.stop()
        by_task = [report.skipped for step in results for report in step.map.reports]
        skipped = SkippedListing(by_task, self._context.storage, self._context.budget)
        self._hand_over(outcome)
        if isinstance(outcome, OneFile) and isinstance(last.sink, File):
            outcome.stage_file(staged)
        statistics = self._statistics(results, written)
        manifest = None
        if isinstance(outcome, ResultDirectory):
            name = type(self._job).__name__
            manifest = outcome.stage_directory(staged, name, self._files, skipped, statistics)
        if self._destination and self._destination.generation:
            statistics["path"] = directory = f"{staged}/"
        warning = skipped.message(directory) if skipped.count else None
        if self._destination:
            self._destination.take(staged, manifest)
            self._publish(self._destination)
        if warning:
            self._reporter.warn(warning)
        return statistics

    def _hand_over(self, outcome: Outcome) -> None:
        """Give the results to the sample's viewer, the job itself, or standard output."""
        if self._options.sample:
            self._reporter.sampled("reducer", list(outcome.pairs()))
        elif self._plan.deliver:
            with running("delivering the results failed"):
                self._plan.deliver(outcome.pairs())
        elif isinstance(outcome, OneFile) and self._destination is None and self._request.write:
            for chunk in outcome.chunks():
                self._request.write(chunk)

    def _statistics(self, results: list[StageResult], written: list[Report]) -> dict[str, Any]:
        monitor = self._context.monitor
        return {
            "seconds": round(time.perf_counter() - self._began, 4),
            "workers": self._context.budget.workers,
            "memory": monitor.memory,
            "peak_memory": monitor.peak_memory,
            "peak_scratch": monitor.peak_scratch,
            **statistics_of(results, written, self._began),
            "history": msgspec.to_builtins(self._attempt.earlier),
        }

    def _publish(self, destination: Destination) -> None:
        staged, home = self._directories.staged, self._directories.home
        self._kept.about_to_publish(staged)
        process.check_for_stop()
        self._watchdog.stand_down()
        destination.publish(staged, home, self._options.overwrite, self._request.durable)
        self._attempt.end("published")
        self._reporter.log(f"published {destination.name}")
        self._kept.complete()
