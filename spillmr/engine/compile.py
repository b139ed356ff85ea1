"""From a job and its options to stages, once. Nothing later looks at the job's members."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import msgspec

from spillmr.errors import UsageError
from spillmr.inputs.chunks import SOURCE
from spillmr.inputs.conversion.filtering import without_ruled_out
from spillmr.inputs.formats.result import manifest_of, view_of
from spillmr.inputs.paths import Lister
from spillmr.inputs.prologue import escapes_in
from spillmr.inputs.reading import TABLE_FORMATS, InputFile, Reading, StepFile
from spillmr.inputs.schema import InputInfo, Rereading, any_has_semicolons, as_asked, reading_of
from spillmr.job.aggregates import By, is_declared
from spillmr.job.arguments import Paths
from spillmr.job.base import OF_THE_RESULT, Input, Job, as_job, overrides
from spillmr.job.calls import REDUCE_FORMS, inputs_of, map_function, pass_through, running
from spillmr.job.definition import check_job
from spillmr.job.options import Options, column_names
from spillmr.job.outline import Step, deliver_of, outline_of, replaced
from spillmr.operators.partitioning import Partitioning
from spillmr.operators.reducers import Reducer
from spillmr.results.declared import Declared
from spillmr.results.keyless import Keyless
from spillmr.results.publishing.destination import Destination
from spillmr.results.write.folders import folder_columns
from spillmr.system.compression import SUFFIXES
from spillmr.tasks.sinks import Directory, File, NextStage, Sink, Stream
from spillmr.tasks.stage import Stage, is_built_in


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

    def __post_init__(self) -> None:
        if not isinstance(self.options.scheduler, str):
            self.options = copy.copy(self.options)
            self.options.scheduler = "executor"  # A job may take its options to the workers.
        self._rereading = Rereading(self.options)
        self._feeds_a_table = False
        """Whether the step that is being bound comes before one that reads it as a table."""

    def compile(self, steps: list[Step], paths: list[Paths]) -> Plan:
        listed = [self._listed(step, given) for step, given in zip(steps, paths, strict=True)]
        bound: list[_Bound] = []
        with self.observed(file.location for files in listed for file in files):
            for number, (step, given, files) in enumerate(zip(steps, paths, listed, strict=True)):
                if bound:
                    (name,) = (name for name in given if not given[name])
                    pairs = self._pairs(bound[-1].step, step.job, name)
                    if self._feeds_a_table and isinstance(pairs, StepFile):
                        earlier = [file for each in bound for file in each.files]
                        pairs.after_semicolons = any_has_semicolons(earlier)
                    files = _in_declared_order([*files, pairs], step.job)
                self._feeds_a_table = number + 1 < len(steps) and _reads_a_table(
                    steps[number + 1].job, paths[number + 1]
                )
                bound += self._bound(step, files, is_last=step is steps[-1])
        deliver = deliver_of([each.step for each in bound])
        sinks = [*map(_sink_for, bound[1:]), self._sink(bound[-1], bool(deliver))]
        if isinstance(sinks[-1], File) and sinks[-1].format == "text":
            sinks[-1] = msgspec.structs.replace(sinks[-1], escaped_as=_escapes_kept_by(bound))
        sinks = [
            msgspec.structs.replace(sink, declared=_declared_by(each.step))
            for each, sink in zip(bound, sinks, strict=True)
        ]
        stages = [
            _stage(number, each, sink, self.workers, len(bound) > 1)
            for number, (each, sink) in enumerate(zip(bound, sinks, strict=True))
        ]
        jobs = {id(job): job for each in bound for job in (*each.step.outer, each.step.job)}
        return Plan(stages, deliver, list(jobs.values()))

    def _as_asked(self, job: Job) -> dict[str, Input]:
        return {name: as_asked(spec, self.options) for name, spec in inputs_of(job).items()}

    def _listed(self, step: Step, paths: Paths) -> list[InputFile]:
        specs = self._as_asked(step.job)
        readings = {name: reading_of(name, specs[name], self.options) for name in paths}
        arguments = [(path, readings[name]) for name in paths for path in paths[name]]
        return without_ruled_out(self.lister.files_of(arguments)) if paths else [SOURCE]

    def _pairs(self, before: Step, job: Job, name: str) -> InputFile:
        """The result of the step before, as the job's input of this name."""
        pairs = StepFile(
            f"the result of {before.name}",
            Reading(input_name=name),
            "step",
            columns=_columns_of(before),
            types=tuple(declared.known_types()) if (declared := _declared_by(before)) else None,
            line_format="text" if before.member("output_format") == "text" else "tsv",
        )
        return self._rereading.apply(pairs, _input_for_pairs(job, name))

    def _reread(self, files: list[InputFile], job: Job, specs: dict[str, Input]) -> list[InputFile]:
        def reread(file: InputFile) -> InputFile:
            name = file.reading.input_name
            spec = _input_for_pairs(job, name) if file.kind == "step" else specs[name]
            return self._rereading.apply(file, spec)

        return files if files == [SOURCE] else _in_declared_order(list(map(reread, files)), job)

    def _options_for(self, is_last: bool, step: Step | None = None) -> Options:
        """Those that speak of the result reach only the last step. A `step`'s members fill in."""
        options = copy.copy(self.options)
        options.workers, destination = self.workers, self.destination if is_last else None
        options.to_directory = bool(destination and not destination.file_format)
        if destination:
            options.output_format = options.output_format or destination.file_format
        options.values_only = options.values_only or None  # type: ignore[assignment]
        for name in OF_THE_RESULT:
            given = getattr(options, name) if is_last else None
            setattr(options, name, step.chosen(name) if step and given is None else given)
        options.values_only = bool(options.values_only and is_last)
        by = options.partition_by if options.to_directory else None
        options.partition_by = column_names(by, "partition_by") if by else None
        if self._feeds_a_table:  # Which it reads as it would a result directory.
            options.output_format, options.to_directory = options.output_format or "tsv", True
        return options

    def _bound(
        self, step: Step, files: list[InputFile], is_last: bool, binders: tuple[object, ...] = ()
    ) -> list[_Bound]:
        """The steps that `step` comes to. `binders` are the `bind` methods that led to it."""
        declared, binder = inputs_of(step.job), getattr(type(step.job), "bind", None)
        binds = overrides(step.job, "bind") and callable(step.job.bind) and binder not in binders
        if binds:
            step = dataclasses.replace(step, job=copy.copy(step.job))
            if returned := self._call_bind(step, files, is_last):
                return self._bound_in_turn(returned, files, is_last, (*binders, binder))
        if binders or inputs_of(step.job) != declared:
            # A `bind` chose these inputs with `--input-format` in view, so they stand.
            files = self._reread(files, step.job, inputs_of(step.job))
        elif binds:
            # It may have looked at a pipe in another way than it declares.
            files = self._reread(files, step.job, self._as_asked(step.job))
        return [self._prepared(step, without_ruled_out(files), is_last)]

    def _call_bind(self, step: Step, files: list[InputFile], is_last: bool) -> list[Step]:
        """The steps that take this one's place; none if its job has adapted itself."""
        inputs: dict[str, list[InputInfo]] = {name: [] for name in inputs_of(step.job)}
        names = set(inputs)
        for file in files if files != [SOURCE] else ():
            inputs[file.reading.input_name].append(InputInfo(file, self._rereading))
        with running(f"{step.name}.bind() failed"):
            returned = step.job.bind(inputs, self._options_for(is_last, step))
        steps = []
        if returned is not None and returned is not step.job:
            jobs = map(as_job, returned if isinstance(returned, list) and returned else [returned])
            inner = [each for one in jobs for each in outline_of(one)]
            steps = replaced(step, [dataclasses.replace(s, name=step.name) for s in inner], "bind")
        if inputs_of(steps[0].job if steps else step.job).keys() != names:
            raise UsageError(f"{step.name}.bind() must keep the names of the job's inputs")
        return steps

    def _bound_in_turn(
        self, steps: list[Step], files: list[InputFile], is_last: bool, binders: tuple[object, ...]
    ) -> list[_Bound]:
        """Of the steps that a `bind` returned, the first reads the files, and the rest pairs."""
        bound: list[_Bound] = []
        for step in steps:
            if bound:
                name, *others = inputs_of(step.job)
                if others:
                    raise UsageError(f"only the first job of {step.name}.bind() can read files")
                files = [self._pairs(bound[-1].step, step.job, name)]
            bound += self._bound(step, files, is_last and step is steps[-1], binders)
        return bound

    def _prepared(self, step: Step, files: list[InputFile], is_last: bool) -> _Bound:
        job = step.job
        if overrides(job, "prepare") and not self.options.explain:
            # It may drop or reorder the files, but is not shown the step before.
            shown = [file for file in files if file.kind != "step"]
            hidden = [file for file in files if file.kind == "step"]
            with running("prepare() failed"):
                job.prepare(shown, self._options_for(is_last, step))
            files = _in_declared_order([*shown, *hidden], job) if hidden else shown
        check_job(job)
        return _Bound(step, files, self._options_for(is_last))

    def _joins_pieces(self, last: _Bound, form: str | None) -> bool:
        """Whether each task's own lines, one after the other, are the one file."""
        partitioning = _partitioning(last, self.workers)
        if partitioning and partitioning.name != "range" and partitioning.count > 1:
            return False
        has_schema = _declared_by(last.step) is not None
        return form in ("tsv", "text") or (form in ("csv", "jsonl") and has_schema)

    def _sink(self, last: _Bound, delivers: bool) -> Sink:
        step, destination, given = last.step, self.destination, self.options
        columns = _columns_of(step)
        if given.sample:
            return Stream(format="tsv", columns=columns, name="a sample", takes_pairs=True)
        chosen, keyless = self._options_for(True, step), None
        if chosen.values_only and (destination or not delivers):
            keyless = Keyless(columns, _declared_by(step), not step.member("values_only"))
        common: dict[str, Any] = {"columns": columns, "keyless": keyless, "takes_pairs": delivers}
        sees_all_first = delivers or keyless is not None
        if destination and chosen.to_directory:
            return self._directory(last, destination, chosen, sees_all_first, common)
        if given.partition_by:
            raise UsageError("--partition-by makes folders; name a result directory with -o")
        asked, own = given.output_format, step.member("output_format")
        if own == "text" and asked == step.job.lines_format:
            asked = None
        form = _file_format(destination, asked, own) if destination else asked or own
        common |= {
            "format": form,
            "is_direct": not sees_all_first and self._joins_pieces(last, form),
        }
        if destination:
            codec = (
                chosen.compress if form == "parquet" else _named_codec(destination, given.compress)
            )
            return File(name=destination.name, durable=self.durable, compression=codec, **common)
        if form == "parquet":
            raise UsageError("Parquet cannot go to standard output; name an output with -o")
        name = "deliver()" if delivers else "standard output"
        return Stream(name=name, compression=_codec(given.compress, form), **common)

    def _directory(
        self,
        last: _Bound,
        destination: Destination,
        chosen: Options,
        sees_all_first: bool,
        common: dict[str, Any],
    ) -> Directory:
        form = chosen.output_format or "tsv"
        by = () if form == "null" else chosen.partition_by or ()
        if by and common["columns"] and not (common["keyless"] and common["keyless"].names_keys):
            folder_columns(by, common["columns"])  # A mistake shows before any work.
        lacks_header = form == "csv" and _declared_by(last.step) is None
        is_direct = not (sees_all_first or by or form == "parquet" or lacks_header)
        if _partitioning(last, 1) is None:
            # Each task would make a part, and these mean many small tasks.
            many = chosen.keeps_work or chosen.split_size
            streams = (not f.can_be_cut for f in last.files if f.kind != "step")
            is_direct &= not (many or any(streams))
        return Directory(
            name=destination.name,
            format=form,
            compression=_codec(chosen.compress, form),
            partition_by=by,
            durable=self.durable,
            is_direct=is_direct,
            **common,
        )


def _escapes_kept_by(bound: list[_Bound]) -> tuple[str, tuple[str, ...]] | None:
    """If one built-in only reorders the lines of spillmr's own files, how those were written."""
    last = bound[-1].step
    is_alone = all(each.step.name == last.name for each in bound)
    if not (is_alone and is_built_in(last.job) and _columns_of(last) == ("line",)):
        return None
    files = [file for each in bound for file in each.files if file.kind != "step"]
    found = set(map(_escapes_in, files))
    return found.pop() if len(found) == 1 else None


def _escapes_in(file: InputFile) -> tuple[str, tuple[str, ...]] | None:
    if file.kind == "part":
        manifest = manifest_of(file)
        is_tsv = manifest.output_format in ("tsv", "csv")  # A job gets the lines of either as TSV.
        return ("tsv", tuple(manifest.columns)) if is_tsv else None
    is_as_written = file.kind == "file" and not (file.reading.quoting or file.reading.transcodes)
    own = escapes_in(file) if is_as_written else None
    return (own.format, own.columns or ()) if own else None


def _codec(chosen: str | None, form: str | None) -> str | None:
    return None if form == "null" or (chosen == "none" and form != "parquet") else chosen


def _named_codec(destination: Destination, asked: str | None) -> str | None:
    if asked not in (None, destination.compression or "none"):
        hint = f"; end it in {SUFFIXES[asked]}" if asked in SUFFIXES else ""
        raise UsageError(f"--compress {asked} does not fit the name {destination.name}{hint}")
    return destination.compression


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


def _columns_of(step: Step) -> tuple[str, ...] | None:
    return tuple(step.member("columns") or ()) or None


def _declared_by(step: Step) -> Declared | None:
    columns = step.member("columns")
    return Declared.of(columns, step.name) if columns and isinstance(columns, Mapping) else None


def _reads_a_table(job: Job, paths: Paths) -> bool:
    """Whether that is how a later step reads the one before."""
    forms = (_input_for_pairs(job, name).format for name in paths if not paths[name])
    return any(form in ("table", *TABLE_FORMATS) for form in forms)


def _input_for_pairs(job: Job, name: str) -> Input:
    """`input_format`, like `--input-format`, is for when the job comes first."""
    return job.inputs[name] if job.inputs else Input()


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
        has_pairs = file.kind in ("part", "step") or file is SOURCE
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
        setup=step.chosen("setup"),
        teardown=step.chosen("teardown"),
    )
