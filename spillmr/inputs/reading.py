"""An input file, and how it is to be read."""

import codecs
import os
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import msgspec

from spillmr.results.generation import Generation
from spillmr.system.files import OpenFile, Version, file_system_of
from spillmr.system.objects.urls import STORES, WEB

if TYPE_CHECKING:
    from spillmr.system.objects.fetching import Listed

ROOTS = (os.sep, *STORES, *WEB)
"""How a path begins that does not depend on the working directory."""
LINE_FORMATS = ("lines", "text", "bytes")
TABLE_FORMATS = ("csv", "tsv", "jsonl", "parquet")
FORMATS = ("lines", *TABLE_FORMATS, "files", "paths", "table", "bytes", "text")
_COMPRESSION_OF_EXTENSION = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".br": "brotli",
}
_FORMAT_OF_EXTENSION = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}


class Reading(msgspec.Struct, frozen=True, kw_only=True):
    """The options that turn a file's bytes into records. Many files share one."""

    input_name: str = ""
    directory: str = ""
    """What relative paths are relative to, since a task may run elsewhere."""
    format: str = "lines"
    encoding: str = "utf-8-sig"
    errors: str = "strict"
    delimiter: str | None = None
    quoting: str | None = None
    missing: tuple[str, ...] = ()
    """CSV and TSV cells that stand for an empty one."""
    decimal_comma: bool = False
    thousands_comma: bool = False
    date_format: str | None = None
    header: bool = True
    skip_lines: int = 0
    whole_lines: bool = False
    """Never cut the `text` format inside a line, as when a bad line is to be skipped."""
    decode_bytes: bool = False
    """Let the `bytes` format drop a byte-order mark and convert from `encoding`."""
    keep_nuls: bool = False
    columns: tuple[str, ...] | None = None
    kinds: tuple[Any, ...] | None = None
    """What each of `columns` is converted to, after its format's reader; see `Input.columns`."""
    where: tuple[Any, ...] = ()
    hidden: int = 0
    """So many of the last `columns` are read only for `where`."""
    partition: tuple[tuple[str, str], ...] = ()
    """The names and values of the `name=value` folders that the file lies in."""
    needs: tuple[str, ...] = ()
    as_text: bool = False
    compact: bool = False
    tsv_of: tuple[str, ...] = ()
    tsv_later: bool = False
    only: bool = False
    keep_record: bool = False
    share_batches: bool = False

    @property
    def is_raw(self) -> bool:
        return self.format == "parquet" or (self.format == "bytes" and not self.decode_bytes)

    @property
    def transcodes(self) -> bool:
        return not (self.is_raw or _is_utf8(self.encoding))


changed_reading = lru_cache(msgspec.structs.replace)
"""`Reading` with some fields changed, shared by the files that have the same."""


@cache
def _prefix(directory: str) -> str:
    """Joining each file's path anew is a twentieth of a small file's cost."""
    return os.path.join(directory, "")


@cache
def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class InputFile(msgspec.Struct, gc=False):
    """A file as it was when the job began. Kept small: there may be a million."""

    path: str
    reading: Reading
    kind: Literal["file", "pipe", "part", "step"] = "file"
    """A "part" is a `PartFile`, and a "step" a `StepFile`."""
    size: int = 0
    version: Version = 0
    """0 for a pipe or a step, which have none."""
    sample: int = 0
    """A hash of some of its bytes, or of all; see `changes`."""
    sampled_whole: bool = False
    compression: str | None = None
    """Of a stored file; see `recognition`. A pipe's shows once it is read."""
    format: str | None = None
    """What `recognition` found it to be: "" for nothing in particular, and None until asked."""

    @property
    def name(self) -> str:
        """What messages call it."""
        return "standard input" if self.path == "-" else self.path

    @property
    def location(self) -> str:
        return (
            self.path
            if self.path.startswith(ROOTS)
            else _prefix(self.reading.directory) + self.path
        )

    def open(self) -> OpenFile:
        """Only if it `is_stored`."""
        return file_system_of(location := self.location).open(location)

    @property
    def is_stored(self) -> bool:
        """Whether its bytes are there before the job begins, and can be read again."""
        return self.kind in ("file", "part")

    @property
    def can_be_cut(self) -> bool:
        """Whether a task can start reading in the middle."""
        if self.kind != "file":
            return self.kind == "part"
        if self.reading.format == "parquet":
            return True
        is_whole = self.reading.format in ("files", "paths")
        return not (is_whole or self.compression or self.reading.transcodes)


class ObjectFile(InputFile, kw_only=True):
    """In an object store or on the web. Its `path` has no secret, and neither has its pickle."""

    listed: "Listed"
    was_named: bool
    """Rather than found in a folder."""
    note: str = ""
    """What spillmr left with it, if spillmr wrote it."""

    def open(self) -> OpenFile:
        from spillmr.system.objects.fetching import Reader

        return Reader(self.listed)


class PartFile(InputFile, kw_only=True):
    """A part of an earlier result, which is kept from removal for as long as this exists."""

    generation: Generation


def version_of_remote_part(generation: Generation) -> Version:
    """Its manifest's checksum, which covers every part, and so spares a request for each."""
    return int.from_bytes(b"\1" + generation.success)


class Pieces(NamedTuple):
    """Of a saved frame."""

    offsets: list[int]
    rows: list[int]
    """The bytes and the rows before each piece, and then the totals."""
    large: dict[int, list[int]]
    """For each piece that is one large row, the bytes of its cells."""


class SavedFrame(str):
    """The path of a frame in scratch, as an input argument; see `frames`."""

    label: str
    pieces: Pieces

    def __new__(cls, path: str, label: str, pieces: Pieces) -> Self:
        saved = super().__new__(cls, path)
        saved.label, saved.pieces = label, pieces
        return saved

    def __getnewargs__(self) -> tuple[Any, ...]:
        return str(self), self.label, self.pieces

    def called(self, label: str) -> "SavedFrame":
        return SavedFrame(self, label, self.pieces)


class FrameFile(InputFile, kw_only=True):
    """Its `path` is its label, such as `<DataFrame left>`. To a job it is as Parquet is."""

    saved_at: str
    pieces: Pieces

    @property
    def location(self) -> str:
        return self.saved_at


class StepFile(InputFile, kw_only=True):
    """Stands among a stage's files for the result of the stage before."""

    columns: tuple[str, ...] | None
    """As that stage's job declares them."""
    types: tuple[Any, ...] | None = None
    """Their types, if it declares those too."""
    line_format: str
    after_semicolons: bool = False
    """Its text may have been copied from a file whose delimiter was found to be `;`."""


def compression_by_extension(path: str) -> str | None:
    return _COMPRESSION_OF_EXTENSION.get(path[path.rfind(".") :].lower())


def format_by_extension(path: str) -> str | None:
    stem, extension = os.path.splitext(path.lower())
    if extension in _COMPRESSION_OF_EXTENSION:
        extension = os.path.splitext(stem)[1]
    return _FORMAT_OF_EXTENSION.get(extension)
