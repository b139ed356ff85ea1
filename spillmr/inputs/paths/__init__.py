"""From the arguments a user gives to the input files, in input order."""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING, Any, Self

from spillmr.errors import InputError, UsageError
from spillmr.inputs.changes import Sampler
from spillmr.inputs.paths.folders import VersionedTables, depth_of, is_partition, partition_of
from spillmr.inputs.paths.globs import SKIPPED_PREFIXES, expand, fixed_prefix
from spillmr.inputs.reading import (
    FrameFile,
    InputFile,
    ObjectFile,
    PartFile,
    Reading,
    SavedFrame,
    changed_reading,
    version_of_remote_part,
)
from spillmr.inputs.recognition import format_to_read, recognise
from spillmr.inputs.signatures import SIGNATURE_BYTES
from spillmr.results.generation import generation_at
from spillmr.results.manifest import MANIFEST, is_result, read_manifest
from spillmr.results.publishing.destination import is_marked
from spillmr.results.remote import is_generation
from spillmr.system import fs
from spillmr.system.files import file_system_of, kind_at
from spillmr.system.objects.urls import STORES, WEB, is_url, shown

if TYPE_CHECKING:
    from spillmr.inputs.paths.remote import RemoteInputs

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

    def __init__(
        self, recursive: bool, output: str | None, scratch: list[str], glimpses: str | None = None
    ) -> None:
        """What is read of objects meanwhile is kept in the file `glimpses`, for the next run."""
        self._glimpses, self._stack = glimpses, contextlib.ExitStack()
        self._recursive = recursive
        self._output = output
        self._own = [*scratch, *([output] if output else [])]
        may_be_a_file = output and (is_url(output) or kind_at(output) == "file")
        self._output_file_name = os.path.basename(output) if output and may_be_a_file else None
        self._sampler = Sampler()
        self._versioned = VersionedTables()

    def __enter__(self) -> Self:
        """It must be entered to list a URL, and stay so while headers and footers are read."""
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @cached_property
    def _remote(self) -> "RemoteInputs":
        from spillmr.inputs.paths.remote import RemoteInputs

        self._stack.enter_context((remote := RemoteInputs(self._glimpses)).glimpsed())
        return remote

    def files(self, argument: str, reading: Reading) -> list[InputFile]:
        return self.files_of([(argument, reading)])

    def files_of(self, arguments: list[tuple[str, Reading]]) -> list[InputFile]:
        remote = [each for each, _ in arguments if is_url(each) and type(each) is not SavedFrame]
        with self._remote.listing(remote) if remote else contextlib.nullcontext():
            found = list(starmap(self._files, arguments))
            if remote:
                self._remote.recognise()
                objects = (f for files in found for f in files if isinstance(f, ObjectFile))
                parquet = (f for f in objects if f.format == "parquet" and not f.listed.address)
                self._versioned.expect(file.path for file in parquet)
            for (argument, _), files in zip(arguments, found, strict=True):
                if not (isinstance(argument, SavedFrame) or argument.startswith(WEB)):
                    with _explained(argument):
                        self._put_in_their_tables(files, argument)
        return [_resolved(file) for files in found for file in files]

    def _put_in_their_tables(self, files: list[InputFile], argument: str) -> None:
        """Give each file the columns that its folders below the argument give it."""
        ignored = depth_of(argument if kind_at(argument) else fixed_prefix(argument))
        for file in files:
            if file.format == "parquet" and file.kind == "file":
                self._versioned.check_file(file.path, file.path == argument)
            # A result restores what its own folders stand for.
            path = file.generation.path_of("") if isinstance(file, PartFile) else file.path
            if "=" in path and (found := partition_of(os.path.dirname(path), ignored)):
                file.reading = changed_reading(file.reading, partition=found)

    def _files(self, argument: str, reading: Reading) -> list[InputFile]:
        with _explained(argument):
            if isinstance(argument, SavedFrame):
                return [self._frame(argument, reading)]
            if argument.startswith(WEB):
                return [self._remote.on_the_web(argument, reading)]
            return self._at(argument, reading)

    def _at(self, argument: str, reading: Reading) -> list[InputFile]:
        if argument in ("-", "/dev/stdin") and sys.__stdin__ is None:
            # By now, its descriptor may belong to a file of ours.
            raise InputError("cannot read standard input: it is closed")
        if argument == "-":
            return [_pipe(argument, reading)]
        is_there = kind_at(argument) or file_system_of(argument).link_target(argument)
        if ("://" in argument or not is_there) and not is_url(argument):
            fs.refuse_url(argument, f"an input's URL begins with {', '.join(STORES + WEB)}")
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
        if not found and not _is_result(path):
            kinds = (kind_at(os.path.join(path, name)) for name, _ in system.entries(path))
            has_unread_folders = not self._recursive and "folder" in kinds
            hint = "; --recursive reads its subfolders" if has_unread_folders else ""
            raise InputError(f"{path} has no files to read{hint}")
        return found

    def _is_own(self, path: str) -> bool:
        """Whether a path is our output or scratch. A user's file in that place is refused."""
        resolved = file_system_of(path).resolve(path)
        is_output = self._output_file_name and resolved == self._output
        if is_output and kind_at(path) == "file" and not is_marked(resolved):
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
        elif _is_result(path):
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
        if self._recursive or is_partitioned:
            system.will_list([directory], is_deep=True)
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
            elif _is_result(path):
                yield from self._parts(path, reading)
            elif status.kind == "folder" and status.identity not in above:
                yield from self._directory(path, reading, above | {status.identity}, descends)

    def _parts(self, directory: str, given: Reading) -> Iterator[InputFile]:
        manifest = read_manifest(generation := generation_at(directory))
        if manifest.output_format == "null":
            raise InputError(f"{directory} holds no records: its output format was null")
        shared = version_of_remote_part(generation) if is_url(directory) else 0
        for part in manifest.parts:
            path = generation.path_of(part.name)
            try:
                version = shared or generation.folder.status(part.name).version
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            file = PartFile(path, given, "part", part.bytes, version, generation=generation)
            yield file

    def _frame(self, saved: SavedFrame, reading: Reading) -> InputFile:
        if reading.format in ("files", "paths"):
            raise UsageError(f"{saved.label} is a table, but this job reads whole files")
        file = FrameFile(saved.label, reading, saved_at=str(saved), pieces=saved.pieces)
        with file_system_of(saved).open(saved) as opened:
            status = opened.status()
            file.size, file.version, file.format = status.size, status.version, "parquet"
            self._sampler.take(file, opened)
        return file

    def _file(self, path: str, reading: Reading) -> InputFile:
        if path.startswith(STORES):
            return self._remote.in_a_store(path, reading)
        with file_system_of(path).open(path) as opened:
            status = opened.status()
            file = InputFile(path, reading, "file", status.size, status.version)
            self._sampler.take(file, opened)
            if reading.format != "paths":
                recognise(file, opened.read_at(0, SIGNATURE_BYTES))
        return file


@contextlib.contextmanager
def _explained(argument: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name, cause = error.filename or shown(argument), error.strerror or error
        target = file_system_of(name).link_target(name)
        if target and isinstance(error, FileNotFoundError):
            cause = f"it is a link to {target}, which is missing"
        raise InputError(f"cannot read {name}: {cause}") from None


def _is_result(path: str) -> bool:
    """In a store, the listing spares a request for most folders."""
    signs = (kind_at(os.path.join(path, name)) for name in ("_spillmr", MANIFEST))
    # A generation with no manifest is unfinished or half swept, and must not pass for a folder.
    return is_generation(path) or ((not is_url(path) or any(signs)) and is_result(path))


def _holds_data(path: str) -> bool:
    """Hadoop marks a folder on S3 with an empty file beside it."""
    return kind_at(path) == "file" and file_system_of(path).status(path).size > 0


def _pipe(path: str, reading: Reading) -> InputFile:
    if reading.format == "paths":
        raise UsageError(f"{path} is a pipe, but this job is given the paths of files")
    return InputFile(path, reading, "pipe")


def _resolved(file: InputFile) -> InputFile:
    """The file, to be read in its own format if any table would do."""
    if (form := format_to_read(file, file.reading.format)) != file.reading.format:
        file.reading = changed_reading(file.reading, format=form)
    return file
