"""Where a result goes, whether it may go there, and the atomic step that puts it there."""

import contextlib
import os
import sys
from dataclasses import dataclass, field

from spillmr.errors import SpillmrError, UsageError
from spillmr.results.generation import Generation
from spillmr.results.manifest import EXTENSIONS, Manifest, is_result, names_on_disk, read_manifest
from spillmr.results.publishing.access import inherit_access
from spillmr.results.publishing.history import Attempt
from spillmr.results.remote import OWN, Note, hash_of
from spillmr.system import fs
from spillmr.system.compression import SUFFIXES
from spillmr.system.local_files import retire
from spillmr.system.objects import urls
from spillmr.system.workspace import Workspace

FILE_FORMATS = {extension: form for form, extension in EXTENSIONS.items()}
_COMPRESSIONS = {suffix: codec for codec, suffix in SUFFIXES.items()}
_UNWRITTEN_FILES = (
    ".json",
    ".ndjson",
    ".xlsx",
    ".xls",
    ".zip",
    ".gz",
    ".bz2",
    ".xz",
    ".zst",
    ".lz4",
    ".gzip",
    ".zstd",
)
_MARK = "user.spillmr.output"
NEVER_OVERWRITTEN = "so it is never overwritten; remove it yourself or choose another output"


@dataclass
class Destination:
    """A result directory or one merged file, on a disk. A run calls the methods in their order."""

    name: str
    """As the user gave it."""
    path: str
    """Resolved, so that a symbolic link goes on pointing at the result."""
    file_format: str | None
    compression: str | None = None
    """What a file's name says."""
    generation: str | None = field(default=None, init=False)
    """Where tasks write the parts, if they are not to be staged."""

    @classmethod
    def of(cls, name: str) -> "Destination":
        if not name:
            raise UsageError("the output's name is empty")
        if name == "-":
            raise UsageError("leave out -o to write to standard output")
        path = _resolved(name)
        is_bucket = urls.is_url(path) and not urls.split(path)[1]
        stem, extension = os.path.splitext("" if is_bucket else name.lower())
        if compression := _COMPRESSIONS.get(extension):
            extension = os.path.splitext(stem)[1]
        form = FILE_FORMATS.get(extension)
        if form == "parquet" and compression:
            raise UsageError(
                f"Parquet is compressed inside: name it {name[: len(stem)]}, "
                f"and pass --compress {compression}"
            )
        if not (form or is_bucket) and name.lower().endswith(_UNWRITTEN_FILES):
            raise UsageError(
                f"{name} looks like a file, but one must end in {', '.join(FILE_FORMATS)}, "
                "with any .gz or .zst after that; for a result directory of that name, add a slash"
            )
        return cls(name, path, form, compression)

    def held(self, keeps_work: bool) -> contextlib.AbstractContextManager[None]:
        """On a disk, the lock is that of the workspace beside it."""
        return contextlib.nullcontext()

    def is_taken(self) -> bool:
        """Whether publishing would replace something. An empty directory is nothing."""
        if os.path.isdir(self.path) and not self.file_format:
            return bool(names_on_disk(Generation(self.path)))
        return os.path.lexists(self.path)

    def check(self, overwrite: bool) -> None:
        if os.path.ismount(self.path) or fs.is_inside(os.getcwd(), self.path):
            raise UsageError(
                f"{self.name} is a mount point or holds the working directory, so it cannot be "
                "replaced in one step; name a new directory inside it"
            )
        if not self.is_taken():
            return
        if self.file_format:
            if not os.path.isfile(self.path):
                raise UsageError(f"{self.name} exists and is not a regular file")
        else:
            self._check_is_ours()
        self._check_is_wanted(overwrite)

    def _check_is_wanted(self, overwrite: bool) -> None:
        if not overwrite and self.is_taken():
            raise UsageError(f"{self.name} already exists; pass --overwrite to replace it")

    def _check_is_ours(self) -> None:
        refusal = NEVER_OVERWRITTEN
        if not is_result(self.path):
            raise UsageError(f"{self.name} already exists and is not a spillmr result, {refusal}")
        try:
            manifest = read_manifest(self.path)
        except SpillmrError as error:
            raise UsageError(f"{error}. {self.name} may hold anything, {refusal}") from None
        found = names_on_disk(Generation(self.path))
        folders = {n for n in found if os.path.isdir(os.path.join(self.path, n))}
        if foreign := sorted(found - manifest.file_names() | folders - manifest.folder_names()):
            raise UsageError(
                f"{self.name} holds {foreign[0]}, which spillmr did not write, {refusal}"
            )

    def attempt(self) -> Attempt:
        return Attempt(self.path)

    def begin(self) -> None:
        """Tasks are about to run."""

    def take(self, staged: str, manifest: Manifest | None) -> None:
        """Do all that is slow, so that `publish` need not be interrupted."""

    def publish(self, staged: str, home: Workspace, overwrite: bool, durable: bool) -> None:
        """Put `staged`, whose contents are on the disk, in place.

        The old result ends in `home`, unless someone is reading it.
        """
        self.check(overwrite)  # Again: the job may have run for hours.
        parent = os.path.dirname(self.path)
        with fs.writing_in(parent):
            if self.file_format:
                _mark(staged, self.path)
            if os.path.exists(self.path):
                inherit_access(self.path, staged)
            if self.file_format or not (os.path.isdir(self.path) and os.listdir(self.path)):
                os.rename(staged, self.path)
            elif fs.exchange(staged, self.path):
                retire(staged, self.path)
            else:
                retire(home.replace_in_two_steps(staged, self.path), self.path)
            if durable:
                fs.sync(parent)


def check_urls(output: str | None, scratch: str | None) -> None:
    for option, place in (("-o", output), ("--scratch", scratch)):
        if place and not place.startswith(urls.STORES):
            fs.refuse_url(urls.shown(place), f"{option} takes a path, or {', '.join(urls.STORES)}")
        elif place and option == "-o":
            urls.check(place)


def _resolved(name: str) -> str:
    if not name.startswith(urls.STORES):
        return os.path.realpath(name)
    bucket, key = urls.split(name)
    if OWN in key.split("/"):
        raise UsageError(f"{name} lies in {OWN}/, which spillmr keeps for itself")
    return f"{bucket}/{key}" if key else bucket


def _mark(staged: str, path: str) -> None:
    """Tag a result file, where the file system allows, so that it is not taken for an input."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.setxattr(staged, _MARK, os.fsencode(path))


def is_marked(path: str) -> bool:
    """Whether spillmr published this file, under this very name."""
    if path.startswith(urls.STORES):
        return Note.on(path).published_as == hash_of(path)
    try:
        return sys.platform == "linux" and os.getxattr(path, _MARK) == os.fsencode(path)
    except OSError:
        return False
