"""From a job and its options to stages, once. Nothing later looks at the job's members."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from spillmr.errors import UsageError
from spillmr.inputs.chunks import SOURCE
from spillmr.inputs.formats.result import view_of
from spillmr.inputs.paths import Lister
from spillmr.inputs.reading import InputFile, Reading, StepFile
from spillmr.inputs.schema import InputInfo, Rereading, reading_of
from spillmr.job.aggregates import By, is_declared
from spillmr.job.arguments import Paths
from spillmr.job.base import Input, Job, as_job, overrides
from spillmr.job.calls import REDUCE_FORMS, inputs_of, map_function, pass_through, running
from spillmr.job.definition import check_job
from spillmr.job.options import Options
from spillmr.job.outline import Step, deliver_of, outline_of, replaced
from spillmr.operators.partitioning import Partitioning
from spillmr.operators.reducers import Reducer
from spillmr.results.destination import Destination
from spillmr.tasks.sinks import Directory, File, NextStage, Sink, Stream
from spillmr.tasks.stage import Stage

_OF_THE_RESULT = ("reducers", "partitioner", "output_format")
_Binding = tuple[tuple[object, ...], Rereading]
"""The `bind` methods that are under way, and what they have read."""


class Plan(NamedTuple):
    stages: list[Stage]
    deliver: Callable[..., None] | None
    jobs: list[Job]
    """Every job that has a part in it, those that others replaced included."""

    @property
    def files(self) -> list[InputFile]:
        return [file for stage in self.stages for file in stage.inputs]


class _Bound(NamedTuple):
    step: Step
    files: list[InputFile]
    options: Options


@dataclasses.dataclass
class Compiler:
    options: Options
    lister: Lister
    destination: Destination | None
    workers: int
    durable: bool
    observed: Callable[[Iterable[str]], AbstractContextManager[None]]
    """Notes what the job's code uses, other than these input files."""

    def compile(self, steps: list[Step], paths: list[Paths]) -> Plan:
        listed = [self._listed(step, given) for step, given in zip(steps, paths, strict=True)]
        bound: list[_Bound] = []
        with self.observed(file.location for files in listed for file in files):
            for step, given, files in zip(steps, paths, listed, strict=True):
                if bound:
                    files = self._after(bound[-1].step, step, given, files)
                bound += self._bound(step, files, is_last=step is steps[-1])
        deliver = deliver_of([each.step for each in bound])
        sinks = [*map(_sink_for, bound[1:]), self._sink(bound[-1], bool(deliver))]
        stages = [
            _stage(number, each, sink, self.workers, len(bound) > 1)
            for number, (each, sink) in enumerate(zip(bound, sinks, strict=True))
        ]
        jobs = {id(job): job for each in bound for job in (*each.step.outer, each.step.job)}
        return Plan(stages, deliver, list(jobs.values()))

    def _listed(self, step: Step, paths: Paths) -> list[InputFile]:
        specs = inputs_of(step.job)
        readings = {name: reading_of(name, specs[name], self.options) for name in paths}
        found = (self.lister.files(path, readings[name]) for name in paths for path in paths[name])
        return [file for files in found for file in files] if paths else [SOURCE]

    def _after(
        self, before: Step, step: Step, paths: Paths, files: list[InputFile]
    ) -> list[InputFile]:
        """The files, and the earlier step's pairs at the place of the input that has no path."""
        (name,) = (name for name in paths if not paths[name])
        pairs = StepFile(
            f"the result of {before.name}",
            Reading(input_name=name),
            "pipe",
            columns=tuple(before.member("columns") or ()) or None,
            line_format="text" if before.member("output_format") == "text" else "tsv",
        )
        pairs_as_read = _reread([pairs], step.job, Rereading(self.options), is_final=True)
        return _in_declared_order([*files, *pairs_as_read], step.job)

    def _options_for(self, is_last: bool, step: Step | None = None) -> Options:
        """Those that speak of the result reach only the last step. A `step`'s members fill in."""
        options = copy.copy(self.options)
        options.workers = self.workers
        for name in _OF_THE_RESULT:
            given = getattr(options, name) if is_last else None
            setattr(options, name, step.chosen(name) if step and given is None else given)
        return options

    def _bound(
        self, step: Step, files: list[InputFile], is_last: bool, binding: _Binding | None = None
    ) -> list[_Bound]:
        """The steps that `step` comes to. `binding` is of the job that returned it, if one did."""
        job, how = step.job, getattr(type(step.job), "bind", None)
        binders, rereading = binding or ((), Rereading(self.options))
        if not (overrides(job, "bind") and callable(job.bind)) or how in binders:
            files = _reread(files, job, rereading, is_final=True) if binding else files
            return [self._prepared(step, files, is_last)]
        step, declared = dataclasses.replace(step, job=copy.copy(job)), inputs_of(job)
        inputs: dict[str, list[InputInfo]] = {name: [] for name in declared}
        for file in files if files != [SOURCE] else ():
            inputs[file.reading.input_name].append(InputInfo(file, rereading))
        with running(f"{step.name}.bind() failed"):
            returned = step.job.bind(inputs, self._options_for(is_last, step))
        steps = [step]
        if returned is not None and returned is not step.job:
            jobs = map(as_job, returned if isinstance(returned, list) and returned else [returned])
            inner = [each for one in jobs for each in outline_of(one)]
            steps = replaced(step, [dataclasses.replace(s, name=step.name) for s in inner], "bind")
        if inputs_of(steps[0].job).keys() != declared.keys():
            raise UsageError(f"{step.name}.bind() must keep the names of the job's inputs")
        if steps[0] is step:
            is_final = bool(binding) or inputs_of(step.job) != declared
            return [self._prepared(step, _reread(files, step.job, rereading, is_final), is_last)]
        bound: list[_Bound] = []
        for each in steps:
            if bound:
                if len(names := inputs_of(each.job)) > 1:
                    raise UsageError(f"only the first job of {step.name}.bind() can read files")
                files = self._after(bound[-1].step, each, {name: [] for name in names}, [])
            is_the_end = is_last and each is steps[-1]
            bound += self._bound(each, files, is_the_end, ((*binders, how), rereading))
        return bound

    def _prepared(self, step: Step, files: list[InputFile], is_last: bool) -> _Bound:
        job = step.job
        if overrides(job, "prepare") and not self.options.explain:
            # It may drop or reorder the files, but is not shown the step before.
            shown = [file for file in files if not isinstance(file, StepFile)]
            hidden = [file for file in files if isinstance(file, StepFile)]
            with running("prepare() failed"):
                job.prepare(shown, self._options_for(is_last, step))
            files = _in_declared_order([*shown, *hidden], job) if hidden else shown
        check_job(job)
        return _Bound(step, files, self._options_for(is_last))

    def _sink(self, last: _Bound, delivers: bool) -> Sink:
        step, options, destination = last.step, last.options, self.destination
        columns = tuple(step.member("columns") or ()) or None
        asked, own = self.options.output_format, step.member("output_format")
        if options.sample:
            return Stream(format="tsv", columns=columns, name="a sample")
        if destination and destination.file_format:
            form = _file_format(destination, asked, own)
            return File(name=destination.name, format=form, columns=columns, durable=self.durable)
        form = asked or own
        if destination is None:
            if form == "parquet":
                raise UsageError("Parquet cannot go to standard output; name an output with -o")
            return Stream(
                format=form, columns=columns, name="deliver()" if delivers else "standard output"
            )
        is_direct = form != "parquet" and not delivers
        if _partitioning(last, 1) is None:
            # Each task would make a part, and these mean many small tasks.
            many = options.keeps_work or options.split_size
            streams = (not f.can_be_cut for f in last.files if not isinstance(f, StepFile))
            is_direct &= not (many or any(streams))
        return Directory(
            name=destination.name,
            format=form,
            columns=columns,
            durable=self.durable,
            is_direct=is_direct,
        )


def _sink_for(following: _Bound) -> Sink:
    (pairs,) = (file for file in following.files if isinstance(file, StepFile))
    columnar = map_function(following.step.job, pairs.reading.input_name).form != "mapper"
    form = None if view_of(pairs.reading, columnar) == "pairs" else pairs.line_format
    return NextStage(format=form, columns=pairs.columns)


def _file_format(destination: Destination, asked: str | None, own: str) -> str | None:
    # A job's verbatim lines are already in whatever format the file's name says.
    if own == "text" and asked in (None, own) and destination.file_format != "parquet":
        return own
    if asked not in (None, destination.file_format):
        raise UsageError(f"--output-format {asked} does not fit the name {destination.name}")
    return destination.file_format


def _reread(
    files: list[InputFile], job: Job, rereading: Rereading, is_final: bool
) -> list[InputFile]:
    """The files as this job reads them. Unless that `is_final`, `--input-format` wins."""
    if files == [SOURCE]:
        return files
    specs = inputs_of(job)

    def reread(file: InputFile) -> InputFile:
        name, is_step = file.reading.input_name, isinstance(file, StepFile)
        # Without `inputs`, `input_format` is for when the job comes first.
        spec = Input() if is_step and not job.inputs else specs[name]
        return rereading.apply(file, spec, name, is_final or is_step)

    return _in_declared_order(list(map(reread, files)), job)


def _in_declared_order(files: list[InputFile], job: Job) -> list[InputFile]:
    order = list(inputs_of(job))
    return sorted(files, key=lambda file: order.index(file.reading.input_name))


def _partitioning(bound: _Bound, workers: int) -> Partitioning | None:
    step, options = bound.step, bound.options
    partitioner = options.partitioner or step.member("partitioner")
    return Partitioning.of(partitioner, step.member("reducers"), options.reducers, workers)


def _stage(number: int, bound: _Bound, sink: Sink, workers: int, is_one_of_many: bool) -> Stage:
    (step, files, options), job = bound, bound.step.job
    mappers = {name: map_function(job, name) for name in ("", *inputs_of(job))}
    for file in files:
        name = file.reading.input_name
        has_pairs = file.kind == "part" or file is SOURCE or isinstance(file, StepFile)
        if mappers[name].function is pass_through and not has_pairs and not options.explain:
            raise UsageError(
                f"{step.name} has no mapper" + (f" for input {name!r}" if name else "")
            )
    partitioning, order = _partitioning(bound, workers), job.sort_values
    # Combining in input order would defeat `sort_values`.
    combines = bool(partitioning) and not (options.no_combiner or options.sample or order)
    folds_early = combines and job.combiner is None and is_declared(job.reducer)
    form = next((form for form in REDUCE_FORMS if getattr(job, form) is not None), None)
    return Stage(
        number=number,
        name=step.name,
        label=f"{step.name} " if is_one_of_many else "",
        job=job,
        files=tuple(files),
        source=job.source if files == [SOURCE] else None,
        mappers=mappers,
        combines=combines,
        combiner=job.reducer if folds_early else job.combiner if combines else None,
        order=By() if order is True else order or None,
        partitioning=partitioning,
        reducer=Reducer(
            form, form and getattr(job, form), job.finish_batch, folds_early, job.common_scale
        ),
        sink=sink,
        setup=_own(job, "setup"),
        teardown=_own(job, "teardown"),
    )


def _own(job: Job, name: str) -> Any:
    return getattr(job, name) if overrides(job, name) else None
