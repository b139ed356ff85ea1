"""From the arguments a user gives to the input files, in input order."""

import glob
import os
import re
import sys
from collections.abc import Hashable, Iterator

from spillmr.errors import InputError, UsageError
from spillmr.inputs.changes import Sampler
from spillmr.inputs.paths.folders import VersionedTables, depth_of, is_partition, partition_of
from spillmr.inputs.paths.globs import SKIPPED_PREFIXES, expand, fixed_prefix
from spillmr.inputs.reading import (
    FrameFile,
    InputFile,
    PartFile,
    Reading,
    SavedFrame,
    changed_reading,
)
from spillmr.inputs.recognition import format_to_read, recognise
from spillmr.results.generation import generation_at
from spillmr.results.manifest import is_result, read_manifest
from spillmr.results.publishing.destination import is_marked
from spillmr.system import fs
from spillmr.system.files import file_system_of, kind_at

_DIGITS = re.compile(r"[0-9]+")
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
        is_file = output and kind_at(output) == "file"
        self._output_file_name = os.path.basename(output) if output and is_file else None
        self._sampler = Sampler()
        self._versioned = VersionedTables()

    def files(self, argument: str, reading: Reading) -> list[InputFile]:
        try:
            if isinstance(argument, SavedFrame):
                return [self._frame(argument, reading)]
            return self._in_their_tables(self._files(argument, reading), argument)
        except OSError as error:
            name, cause = error.filename or argument, error.strerror
            target = file_system_of(name).link_target(name)
            if target and isinstance(error, FileNotFoundError):
                cause = f"it is a link to {target}, which is missing"
            raise InputError(f"cannot read {name}: {cause}") from None

    def _in_their_tables(self, files: list[InputFile], argument: str) -> list[InputFile]:
        """Each file with the columns that its folders below the argument give it."""
        ignored = depth_of(argument if kind_at(argument) else fixed_prefix(argument))
        for file in files:
            if file.format == "parquet" and file.kind == "file":
                self._versioned.check_file(file.path, file.path == argument)
            # A result restores what its own folders stand for.
            path = file.generation.path_of("") if isinstance(file, PartFile) else file.path
            if "=" in path and (found := partition_of(os.path.dirname(path), ignored)):
                file.reading = changed_reading(file.reading, partition=found)
        return files

    def _files(self, argument: str, reading: Reading) -> list[InputFile]:
        if argument in ("-", "/dev/stdin") and sys.__stdin__ is None:
            # By now, its descriptor may belong to a file of ours.
            raise InputError("cannot read standard input: it is closed")
        if argument == "-":
            return [_pipe(argument, reading)]
        is_there = kind_at(argument) or file_system_of(argument).link_target(argument)
        if "://" in argument or not is_there:
            fs.refuse_url(argument, "download or mount it, or pipe it in")
        if is_there or not glob.has_magic(argument):
            return self._one_path(argument, reading)
        found = [
            file
            for path in sorted(expand(argument, self._is_own), key=natural_order)
            if not ("**" in argument and kind_at(path) == "folder")  # Its files are matched too.
            and not self._is_own(path)
            for file in self._named(path, reading)
        ]
        if not found:
            raise InputError(f"no file matches {argument}")
        return found

    def _one_path(self, path: str, reading: Reading) -> list[InputFile]:
        system = file_system_of(path)
        if self._output and fs.is_inside(system.resolve(path), self._output):
            raise self._is_output(path)
        found = list(self._named(path, reading))
        if not found and not is_result(path):
            kinds = (kind_at(os.path.join(path, name)) for name, _ in system.entries(path))
            has_unread_folders = not self._recursive and "folder" in kinds
            hint = "; --recursive reads its subfolders" if has_unread_folders else ""
            raise InputError(f"{path} has no files to read{hint}")
        return found

    def _is_own(self, path: str) -> bool:
        """Whether a path is our output or scratch. A user's file in that place is refused."""
        resolved = file_system_of(path).resolve(path)
        if self._output_file_name and resolved == self._output and not is_marked(resolved):
            raise self._is_output(path)
        return any(fs.is_inside(resolved, own) for own in self._own)

    def _is_output(self, path: str) -> UsageError:
        return UsageError(f"{path} is an input, so the output cannot replace it")

    def _named(self, path: str, reading: Reading) -> Iterator[InputFile]:
        status = file_system_of(path).status(path)
        if status.kind == "file" and not path.startswith(_READ_AS_PIPES):
            yield self._file(path, reading)
        elif status.kind != "folder":
            yield _pipe(path, reading)
        elif is_result(path):
            yield from self._parts(path, reading)
        else:
            yield from self._directory(path, reading, {status.identity})

    def _directory(
        self, directory: str, reading: Reading, above: set[Hashable], is_inner: bool = False
    ) -> Iterator[InputFile]:
        """Below a partition, which `is_inner` says, every folder is read."""
        system, prefix = file_system_of(directory), os.path.join(directory, "")
        kinds = dict(system.entries(directory))
        if reading.format != "paths" and any(kind != "file" for kind in kinds.values()):
            self._versioned.check_folder(directory)
        names = [
            name
            for name, kind in kinds.items()
            if not name.startswith(SKIPPED_PREFIXES) or (kind != "file" and is_partition(name))
        ]
        is_partitioned = any(map(is_partition, names)) and not any(
            _holds_data(prefix + name) for name in names if name != self._output_file_name
        )
        for name in sorted(names, key=natural_order):
            path = prefix + name
            descends = is_inner or (is_partitioned and is_partition(name))
            if kinds[name] == "file" and name != self._output_file_name:
                yield self._file(path, reading)
            elif self._is_own(path):
                continue
            elif (status := system.status(path)).kind == "file":
                yield self._file(path, reading)
            elif not (self._recursive or descends):
                continue
            elif is_result(path):
                yield from self._parts(path, reading)
            elif status.kind == "folder" and status.identity not in above:
                yield from self._directory(path, reading, above | {status.identity}, descends)

    def _parts(self, directory: str, given: Reading) -> Iterator[InputFile]:
        manifest = read_manifest(generation := generation_at(directory))
        if manifest.output_format == "null":
            raise InputError(f"{directory} holds no records: its output format was null")
        for part in manifest.parts:
            path = generation.path_of(part.name)
            try:
                version = generation.folder.status(part.name).version
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            file = PartFile(path, given, "part", part.bytes, version, generation=generation)
            yield _resolved(file)

    def _frame(self, saved: SavedFrame, reading: Reading) -> InputFile:
        if reading.format in ("files", "paths"):
            raise UsageError(f"{saved.label} is a table, but this job reads whole files")
        file = FrameFile(saved.label, reading, saved_at=str(saved), pieces=saved.pieces)
        with file_system_of(saved).open(saved) as opened:
            status = opened.status()
            file.size, file.version, file.format = status.size, status.version, "parquet"
            self._sampler.take(file, opened)
        return _resolved(file)

    def _file(self, path: str, reading: Reading) -> InputFile:
        with file_system_of(path).open(path) as opened:
            status = opened.status()
            file = InputFile(path, reading, "file", status.size, status.version)
            self._sampler.take(file, opened)
            if reading.format != "paths":
                recognise(file, opened)
        return _resolved(file)


def _holds_data(path: str) -> bool:
    """Hadoop marks a folder on S3 with an empty file beside it."""
    return kind_at(path) == "file" and file_system_of(path).status(path).size > 0


def _pipe(path: str, reading: Reading) -> InputFile:
    if reading.format == "paths":
        raise UsageError(f"{path} is a pipe, but this job is given the paths of files")
    return _resolved(InputFile(path, reading, "pipe"))


def _resolved(file: InputFile) -> InputFile:
    """The file, to be read in its own format if any table would do."""
    if (form := format_to_read(file, file.reading.format)) != file.reading.format:
        file.reading = changed_reading(file.reading, format=form)
    return file
