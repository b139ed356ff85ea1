"""Finding the files for each of a job's inputs."""

import os
from collections.abc import Sequence

from spillmr.errors import UsageError
from spillmr.inputs.chunks import SOURCE
from spillmr.inputs.paths import Lister
from spillmr.inputs.reading import FORMATS, InputFile, Reading
from spillmr.job.base import Input, Job
from spillmr.job.calls import inputs_of, mapper_of, pass_through
from spillmr.job.options import Options

Arguments = Sequence[tuple[str | None, str]]
"""Input arguments in order, each with the input's name if it was given one."""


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
