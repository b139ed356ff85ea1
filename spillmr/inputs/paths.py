"""From the arguments a user gives to the input files, in input order."""

import glob
import os
import re
import stat
import sys
from collections.abc import Iterator

import msgspec

from spillmr.errors import InputError, UsageError
from spillmr.inputs.changes import Sampler, stamp_of
from spillmr.inputs.globs import SKIPPED_PREFIXES, Identity, expand, identity_of
from spillmr.inputs.reading import (
    COMPRESSIONS,
    TABLE_FORMATS,
    InputFile,
    PartFile,
    Reading,
    format_by_extension,
)
from spillmr.results.destination import is_marked
from spillmr.results.generation import Generation
from spillmr.results.manifest import is_result, read_manifest
from spillmr.system import fs

_DIGITS = re.compile(r"[0-9]+")
_CONTAINERS = (
    ".zip",
    ".7z",
    ".tgz",
    ".tar",
    *(f".tar{each}" for each in COMPRESSIONS),
    ".xlsx",
    ".ods",
)
_READ_AS_PIPES = ("/dev/std", "/dev/fd/", "/proc/")
"""What these name differs between processes, or has no true size."""


def natural_order(name: str) -> str:
    """A sort key under which `9` comes before `10`."""
    return _DIGITS.sub(_by_length, name).replace(os.sep, "\1") + "\0" + name


def _by_length(match: re.Match[str]) -> str:
    digits = match[0].lstrip("0")
    return f"{len(digits):03d}{digits}"


class Lister:
    """Lists input files, keeping clear of the run's own output and scratch."""

    def __init__(self, recursive: bool, output: str | None, scratch: list[str]) -> None:
        self._recursive = recursive
        self._output = output
        self._own = [*scratch, *([output] if output else [])]
        self._output_inode = os.stat(output).st_ino if output and os.path.isfile(output) else None
        self._readings: dict[tuple[Reading, str], Reading] = {}
        self._sampler = Sampler()

    def files(self, argument: str, reading: Reading) -> list[InputFile]:
        try:
            return self._files(argument, reading)
        except OSError as error:
            name, cause = error.filename or argument, error.strerror
            if isinstance(error, FileNotFoundError) and os.path.islink(name):
                cause = f"it is a link to {os.readlink(name)}, which is missing"
            raise InputError(f"cannot read {name}: {cause}") from None

    def _files(self, argument: str, reading: Reading) -> list[InputFile]:
        if argument in ("-", "/dev/stdin") and sys.__stdin__ is None:
            # By now, its descriptor may belong to a file of ours.
            raise InputError("cannot read standard input: it is closed")
        if argument == "-":
            return [self._pipe(argument, reading)]
        if "://" in argument or not os.path.lexists(argument):
            fs.refuse_url(argument, "download or mount it, or pipe it in")
        if os.path.lexists(argument) or not glob.has_magic(argument):
            if self._output and fs.is_inside(os.path.realpath(argument), self._output):
                raise self._is_output(argument)
            found = list(self._named(argument, reading))
            if not found and not is_result(argument):
                nested = any(entry.is_dir() for entry in os.scandir(argument))
                hint = (
                    "; --recursive reads its subfolders" if nested and not self._recursive else ""
                )
                raise InputError(f"{argument} has no files to read{hint}")
            return found
        found = [
            file
            for path in sorted(expand(argument, self._is_own), key=natural_order)
            if not ("**" in argument and os.path.isdir(path))  # Its files are matched too.
            and not self._is_own(path)
            for file in self._named(path, reading)
        ]
        if not found:
            raise InputError(f"no file matches {argument}")
        return found

    def _is_own(self, path: str) -> bool:
        """Whether a path is our output or scratch. A user's file in that place is refused."""
        resolved = os.path.realpath(path)
        if self._output_inode is not None and resolved == self._output and not is_marked(resolved):
            raise self._is_output(path)
        return any(fs.is_inside(resolved, own) for own in self._own)

    def _is_output(self, path: str) -> UsageError:
        return UsageError(f"{path} is an input, so the output cannot replace it")

    def _named(self, path: str, reading: Reading) -> Iterator[InputFile]:
        status = os.stat(path)
        if is_result(path):
            yield from self._parts(path, reading)
        elif stat.S_ISDIR(status.st_mode):
            yield from self._directory(path, reading, {identity_of(status)})
        elif stat.S_ISREG(status.st_mode) and not path.startswith(_READ_AS_PIPES):
            yield self._file(path, status, reading)
        else:
            yield self._pipe(path, reading)

    def _directory(
        self, directory: str, reading: Reading, above: set[Identity]
    ) -> Iterator[InputFile]:
        for name in sorted(os.listdir(directory), key=natural_order):
            if name.startswith(SKIPPED_PREFIXES):
                continue
            path = os.path.join(directory, name)
            status = os.lstat(path)
            may_be_ours = not stat.S_ISREG(status.st_mode) or status.st_ino == self._output_inode
            if may_be_ours:
                if self._is_own(path):
                    continue
                status = os.stat(path)
            identity = identity_of(status)
            if stat.S_ISREG(status.st_mode):
                yield self._file(path, status, reading)
            elif self._recursive and is_result(path):
                yield from self._parts(path, reading)
            elif self._recursive and stat.S_ISDIR(status.st_mode) and identity not in above:
                yield from self._directory(path, reading, above | {identity})

    def _parts(self, directory: str, reading: Reading) -> Iterator[InputFile]:
        manifest = read_manifest(generation := Generation(directory))
        if manifest.output_format == "null":
            raise InputError(f"{directory} holds no records: its output format was null")
        for part in manifest.parts:
            path = generation.path_of(part.name)
            try:
                status = generation.status(part.name)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            identity = part.bytes, status.st_ino, stamp_of(status)
            reading_of_part = self._resolved(path, reading)
            yield PartFile(path, reading_of_part, "part", *identity, generation=generation)

    def _file(self, path: str, status: os.stat_result, reading: Reading) -> InputFile:
        if path.lower().endswith(_CONTAINERS):
            raise InputError(
                f"{path} is an archive or a workbook; unpack it, or save its sheet as CSV"
            )
        reading = self._resolved(path, reading)
        file = InputFile(path, reading, "file", status.st_size, status.st_ino, stamp_of(status))
        self._sampler.take(file)
        return file

    def _pipe(self, path: str, reading: Reading) -> InputFile:
        reading = self._resolved(path, reading)
        if reading.format == "parquet":
            raise InputError(f"{path}: Parquet cannot be read from a pipe; save it to a file")
        return InputFile(path, reading, "pipe")

    def _resolved(self, path: str, reading: Reading) -> Reading:
        """The reading with `table` replaced by the file's own format."""
        if reading.format != "table":
            return reading
        chosen = format_by_extension(path) or TABLE_FORMATS[0]
        if (reading, chosen) not in self._readings:
            self._readings[reading, chosen] = msgspec.structs.replace(reading, format=chosen)
        return self._readings[reading, chosen]
