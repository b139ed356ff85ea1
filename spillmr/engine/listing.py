"""Checking a job's definition, and finding the files for each of its inputs."""

import os
from collections.abc import Sequence

from spillmr import aggregates
from spillmr.engine.calls import inputs_of, mapper_of, pass_through
from spillmr.engine.options import OUTPUT_FORMATS, Options, flag_of
from spillmr.errors import UsageError
from spillmr.inputs.chunks import SOURCE
from spillmr.inputs.paths import Lister
from spillmr.inputs.reading import FORMATS, InputFile, Reading
from spillmr.job import Input, Job, parameters

Arguments = Sequence[tuple[str | None, str]]
"""Input arguments in order, each with the input's name if it was given one."""

_COMBINING_ALONE = (
    aggregates.Sum,
    aggregates.Min,
    aggregates.Max,
    aggregates.First,
    aggregates.Last,
)


def check_fields(job: Job) -> None:
    for parameter in parameters(job):
        if parameter.required:
            raise UsageError(
                f"{type(job).__name__} needs {parameter.name} ({flag_of(parameter.name)})"
            )


def check_job(job: Job) -> None:
    name = type(job).__name__
    check_fields(job)
    for forms in (
        ("mapper", "map_batch", "map_stream"),
        ("reducer", "reduce_batch", "reduce_stream"),
    ):
        if len(defined := [form for form in forms if getattr(job, form) is not None]) > 1:
            raise UsageError(f"{name} defines both {' and '.join(defined)}; keep one")
    for member in ("reducer", "combiner"):
        value = getattr(job, member)
        if isinstance(value, type) or not (
            value is None or callable(value) or aggregates.is_declared(value)
        ):
            raise UsageError(f"{name}.{member} must be a method, or an aggregate such as Sum()")
    combiner = job.combiner
    if aggregates.is_declared(combiner) and not (
        isinstance(combiner, _COMBINING_ALONE) and combiner.of is None
    ):
        raise UsageError(
            f"{name}.combiner can be Sum, Min, Max, First or Last of whole values; "
            "declare other aggregates as the reducer, which then combines by itself"
        )
    if not isinstance(job.sort_values, bool | aggregates.By):
        raise UsageError(f"{name}.sort_values must be True or a spillmr.By")
    if job.output_format not in OUTPUT_FORMATS:
        raise UsageError(f"{name}.output_format is one of {', '.join(OUTPUT_FORMATS)}")
    columns = job.columns
    if columns is not None and (
        isinstance(columns, str)
        or not all(isinstance(column, str) for column in columns)
        or len(set(columns)) < len(columns)
    ):
        raise UsageError(f"{name}.columns must be a list of different names")


def list_files(job: Job, arguments: Arguments, options: Options, lister: Lister) -> list[InputFile]:
    name = type(job).__name__
    if callable(job.source):
        if arguments:
            raise UsageError(f"{name} has its own source, so it takes no input files")
        return [SOURCE]
    specs = inputs_of(job)
    named = _name_arguments(name, list(specs), arguments)
    if sum(path == "-" for _, path in named) > 1:
        raise UsageError("standard input can be read only once")
    readings = {each: _reading(each, spec, options) for each, spec in specs.items()}
    files = [file for each, path in named for file in lister.files(path, readings[each])]
    for each in {file.reading.input_name for file in files if file.kind != "part"}:
        if mapper_of(job, each).call is pass_through:
            raise UsageError(f"{name} has no mapper" + (f" for input {each!r}" if each else ""))
    return files


def _name_arguments(job: str, names: list[str], arguments: Arguments) -> list[tuple[str, str]]:
    if not arguments:
        raise UsageError(
            "no input given; name files, directories or globs, or - for standard input"
        )
    how = " ".join(f"--input {name}=PATH" for name in names)
    if all(name is None for name, _ in arguments) and len(arguments) == len(names):
        return [(name, path) for name, (_, path) in zip(names, arguments, strict=True)]
    named = [
        (names[0] if name is None and len(names) == 1 else name, path) for name, path in arguments
    ]
    for name, _ in named:
        if name not in names:
            raise UsageError(f"{job} takes {how}" if names[0] else f"{job} has no named inputs")
    if missing := [name for name in names if name not in dict(named)]:
        raise UsageError(f"input {missing[0]!r} is missing; {job} takes {how}")
    return [(name or "", path) for name, path in named]


def _reading(name: str, spec: Input, options: Options) -> Reading:
    if spec.format not in FORMATS:
        raise UsageError(f"an input format is one of {', '.join(FORMATS)}, not {spec.format!r}")
    chosen = options.input_format or spec.format
    if chosen == "lines" and spec.format in ("bytes", "text"):
        chosen = spec.format
    return Reading(
        input_name=name,
        directory=os.getcwd(),
        format=chosen,
        encoding=options.encoding,
        errors=options.encoding_errors,
        delimiter=options.delimiter,
        header=not options.no_header,
        skip_lines=options.skip_lines,
        whole_lines=bool(options.max_errors or options.sample),
        columns=None if spec.columns is None else tuple(spec.columns),
        as_text=spec.as_text,
        keep_record=spec.keep_record,
        share_batches=spec.share_batches,
    )
