"""The engine's options, declared once for the command line and for `spillmr.run`."""

import codecs
import contextlib
import dataclasses
import os
import re
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from spillmr.errors import UsageError
from spillmr.system.units import KIB, parse_duration, parse_size

MOST_REDUCERS = 10_000
PARTITIONERS = ("hash", "range", "first-letter")
INPUT_FORMATS = ("lines", "csv", "tsv", "jsonl", "parquet", "files", "paths")
QUOTINGS = ("double", "backslash", "none")
OUTPUT_FORMATS = ("tsv", "csv", "jsonl", "parquet", "text", "null")
COMPRESSIONS = ("gzip", "zstd", "none")
_OF_THE_RUN_ALONE = (
    *("memory", "workers", "store", "scheduler", "scratch", "timeout", "task_timeout"),
    *("output", "overwrite", "allow_empty", "resume", "recursive", "max_errors"),
    *("sample", "explain", "profile", "stats", "quiet", "verbose"),
)
"""Kept work outlives a change to these options, and to no other: a new one is safe unlisted."""


def _option(text: str, metavar: str = "", default: Any = None, **more: Any) -> Any:
    """A flag if it has no metavar. An `N` has its `least`; `choices` lists a name's words."""
    metadata = {"help": text, "metavar": metavar, **more}
    return dataclasses.field(default=default if metavar else False, metadata=metadata)


@dataclass(kw_only=True)
class Options:
    """A run's options, as `bind` and `prepare` are given them. Sizes are bytes, times seconds."""

    output: Any = _option(
        "A result directory, or one .tsv, .csv, .jsonl, .txt or .parquet file, "
        "whose lines .gz or .zst after that compresses. Default: standard output.",
        "PATH",
    )
    memory: Any = _option(
        "Ceiling for all the job's processes together. Default: a quarter of what the machine "
        "or container allows, at most 4G, for every two workers; up to half of what is free.",
        "SIZE",
    )
    workers: int | None = _option("Parallel tasks. Default: the usable cores.", "N", least=1)
    reducers: int | None = _option(
        "Result files; 0 is map-only. Default: the job's, else workers.", "N", least=0
    )
    split_size: Any = _option("Input for each map task. Default: from the input's size.", "SIZE")
    partitioner: Any = _option("Which reducer gets a key.", "NAME", choices=PARTITIONERS)
    store: Any = _option(
        "Where runs are kept.", "NAME", "local_disk", choices=("local_disk", "in_memory")
    )
    scheduler: Any = _option(
        "cpu_parallel, sequential (one process, for debugging) or a Dask address.",
        "NAME",
        "cpu_parallel",
    )
    no_combiner: bool = _option("Run the same job without combining.")
    input_format: str | None = _option("Default: the job's.", "NAME", choices=INPUT_FORMATS)
    encoding: str = _option("The inputs' encoding. Default: utf-8-sig.", "NAME", "utf-8-sig")
    encoding_errors: str = _option("As in Python's open. Default: strict.", "NAME", "strict")
    delimiter: str | None = _option("The character between cells; \\t is a tab.", "CHAR")
    no_header: bool = _option("CSV and TSV files have no header; columns are named 1, 2, ...")
    skip_lines: int = _option("Ignore each file's first N lines, such as a title.", "N", 0, least=0)
    quoting: str | None = _option(
        'How CSV and TSV cells hold a quote: doubled, as \\", or with no quoting at all.',
        "NAME",
        choices=QUOTINGS,
    )
    missing: Any = _option(
        "A CSV or TSV cell that stands for an empty one, such as NA. Repeatable.",
        "TEXT",
        (),
        repeated=True,
    )
    decimal_comma: bool = _option("Read 1.234,50 as a number.")
    thousands_comma: bool = _option("Read 1,234 as a whole number.")
    date_format: str | None = _option("How dates are written, as in %d/%m/%Y.", "FORMAT")
    recursive: bool = _option("Read the subfolders of input directories too.")
    output_format: str | None = _option(
        "Default: the job's, usually tsv.", "NAME", choices=OUTPUT_FORMATS
    )
    compress: str | None = _option(
        "How the result is compressed; for Parquet, its codec.", "NAME", choices=COMPRESSIONS
    )
    partition_by: Any = _option(
        "Put the rows in a folder for each value of these columns, as in day=2026-03-01/.",
        "COL[,COL]",
    )
    values_only: bool = _option("Write no keys. A dict or dataclass value is the row itself.")
    overwrite: bool = _option("Replace an earlier result, atomically.")
    allow_empty: bool = _option("Replace it even if no record was read.")
    resume: bool = _option("Keep finished tasks if this run stops, and reuse any that were kept.")
    incremental: bool = _option("Map only new or changed files. Implies --overwrite.")
    timeout: Any = _option("Fail if the run takes longer, as in 90s, 20m or 2h.", "DURATION")
    task_timeout: Any = _option("Fail if any one task takes longer.", "DURATION")
    max_errors: int = _option("Skip up to N bad records, and list them.", "N", 0, least=0)
    scratch: Any = _option(
        "Where runs spill: a folder or s3://... Default: .spillmr beside the output.", "DIR"
    )
    sample: int | None = _option(
        "Show what the job emits for its first N records; publish nothing.", "N", least=1
    )
    explain: bool = _option("Print the stages that would run, and run nothing.")
    profile: bool = _option("Show where the time went: the job's functions, and the engine.")
    stats: bool = _option("Print the statistics on standard error.")
    quiet: bool = _option("No progress or summary, even on a terminal.")
    verbose: bool = _option("Timestamped log lines on standard error.")

    to_directory = False
    """For `bind`: whether the step's result is a directory. It is worked out, not given."""

    @classmethod
    def of(cls, **given: Any) -> "Options":
        names = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in given if name not in names]:
            raise UsageError(f"no option {unknown[0]!r}; the options are: {', '.join(names)}")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None:
                setattr(self, field.name, _parsed(field, value))
        self.overwrite = self.overwrite or self.incremental
        if self.delimiter in ("\\t", "tab"):
            self.delimiter = "\t"
        self._check_values()

    def _check_values(self) -> None:
        if self.split_size is not None and self.split_size < KIB:
            raise UsageError("--split-size must be at least 1K")
        delimiter = self.delimiter
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'
        ):
            raise UsageError("--delimiter takes one ASCII character, not a quote or line ending")
        if self.decimal_comma and self.thousands_comma:
            raise UsageError("--decimal-comma and --thousands-comma cannot both hold")
        if self.date_format is not None:
            _check_date_format(self.date_format)
        try:
            "x".encode(self.encoding)
            codecs.lookup_error(self.encoding_errors)
        except (LookupError, ValueError) as error:
            raise UsageError(f"--encoding or --encoding-errors: {error}") from None
        if self.keeps_work and self.output is None:
            raise UsageError("--resume and --incremental need -o: work is kept for an output")
        if self.keeps_work and self.store != "local_disk":
            raise UsageError("--resume and --incremental need the local_disk store")

    @property
    def on_cluster(self) -> bool:
        return isinstance(self.scheduler, str) and "://" in self.scheduler and not self.sample

    @property
    def keeps_work(self) -> bool:
        return (self.resume or self.incremental) and not self.publishes_nothing

    @property
    def publishes_nothing(self) -> bool:
        return bool(self.sample or self.explain)

    def described(self) -> dict[str, Any]:
        """The options that differ from their defaults, as the manifest records them."""
        return {
            field.name: _described(value)
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) != field.default
        }


def _described(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    return value if isinstance(value, str | int | float) else type(value).__name__


def _check_date_format(pattern: str) -> None:
    """It must give back a whole date: `strptime` would fill in what it lacks."""
    example = datetime(2003, 11, 22, tzinfo=UTC)
    with contextlib.suppress(ValueError, re.error), warnings.catch_warnings(action="ignore"):
        read = datetime.strptime(example.strftime(pattern), pattern)
        if (read.year, read.month) == (example.year, example.month):
            return
    raise UsageError(
        "--date-format takes the codes of strptime, with a year and a month, as in %d/%m/%Y; "
        f"not {pattern!r}"
    )


def _parsed(field: dataclasses.Field[Any], value: Any) -> Any:
    """An option's value as the engine uses it, checked by the rules of its declaration."""
    flag, rules = flag_of(field.name), field.metadata
    if isinstance(value, type):
        raise UsageError(f"{field.name} takes an instance, {value.__name__}(), not the class")
    match rules["metavar"]:
        case "SIZE":
            return parse_size(value, flag)
        case "DURATION":
            return parse_duration(value, flag)
        case "TEXT":
            texts = [value] if isinstance(value, str) else value
            if not isinstance(texts, list | tuple) or not all(isinstance(t, str) for t in texts):
                raise UsageError(f"{flag} takes a string or a list of them, not {value!r}")
            return tuple(dict.fromkeys(texts))
        case "COL[,COL]":
            return column_names(value, flag)
        case "PATH" | "DIR":
            if not isinstance(value, str | os.PathLike) or not os.fspath(value):
                raise UsageError(f"{flag} takes a path, not {value!r}")
            return os.fspath(value)
        case "N" if not (isinstance(value, int) and value >= rules["least"]):
            raise UsageError(f"{flag} takes a whole number of at least {rules['least']}")
        case "" if value not in (True, False):
            raise UsageError(f"{field.name} is True or False, not {value!r}")
        case "NAME" | "CHAR" | "FORMAT" if field.type is not Any and not isinstance(value, str):
            raise UsageError(f"{flag} takes a string, not {value!r}")
    if "choices" in rules and isinstance(value, str) and value not in rules["choices"]:
        raise UsageError(f"{flag} is one of {', '.join(rules['choices'])}, not {value!r}")
    return value


def column_names(value: Any, what: str) -> tuple[str, ...]:
    """From a list of names, or from one string with commas between them."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(n and isinstance(n, str) for n in names):
        raise UsageError(f"{what} takes the names of columns, not {value!r}")
    return tuple(names)


def shaping_options(options: Options) -> dict[str, Any]:
    """By flag, the values that kept work depends on."""
    names = (field.name for field in dataclasses.fields(options))
    return {flag_of(n): getattr(options, n) for n in names if n not in _OF_THE_RUN_ALONE}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def field_flag(name: str) -> str | None:
    """The command-line option for a job's field, or None if the engine has one of that name."""
    taken = name in Options.__dataclass_fields__ or name in ("input", "param", "help")
    return None if taken else flag_of(name)
